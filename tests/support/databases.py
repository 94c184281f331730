"""Fixtures that put a test on SQLite, on PostgreSQL, or on each in turn."""

import sqlite3
from contextlib import closing

import pytest

on_both = pytest.mark.parametrize("database", ["sqlite", "postgresql"], indirect=True)
on_postgres = pytest.mark.parametrize("database", ["postgresql"], indirect=True)
on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture(scope="session")
def postgres():
    from support.postgres import Postgres

    server = Postgres()
    yield server
    server.close()


@pytest.fixture
def postgres_url(postgres):
    """Of an empty database."""
    url = postgres.create()
    yield url
    if postgres.process.poll() is not None:
        postgres.start()
    postgres.drop(url)


@pytest.fixture
def database(request):
    """The value for the `database` key. Without a mark above, `--database` chooses."""
    kind = getattr(request, "param", request.config.getoption("--database"))
    return request.getfixturevalue("postgres_url") if kind == "postgresql" else None


def execute(home, database, statement):
    """Run SQL behind Roost's back. Gives the rows."""
    if database:
        from support import postgres

        return postgres.execute(database, statement)
    with closing(sqlite3.connect(home / "roost.db")) as connection, connection:
        return connection.execute(statement).fetchall()
