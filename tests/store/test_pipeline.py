"""Statements as they are sent to PostgreSQL: prepared, in batches, and with large values."""

from contextlib import closing

import pytest
from sqlalchemy import func, select, text
from sqlalchemy.exc import DatabaseError

from roost.store.db.opening import connect, open_database
from roost.store.db.pipeline import MAX_KNOWN_STATEMENTS
from roost.store.db.statements import insert_rows, pipeline_of
from roost.store.tables.base import facts
from support.databases import on_both


@pytest.fixture
def backend(tmp_path, postgres_url):
    with closing(connect(tmp_path, postgres_url)) as backend:
        yield backend


def scalar(backend, sql, **values):
    return backend.read(lambda connection: connection.scalar(text(sql), values))


def test_prepared_statements_stay_few(backend):
    for number in range(2 * MAX_KNOWN_STATEMENTS):
        assert [scalar(backend, f"SELECT {number}") for _ in range(2)] == [number] * 2
    prepared = scalar(backend, "SELECT count(*) FROM pg_prepared_statements")
    assert 0 < prepared <= MAX_KNOWN_STATEMENTS


def test_a_statement_that_was_to_be_prepared_behind_an_error_still_works(backend):
    def divide(connection, by):
        pipeline_of(connection).hold_back("SELECT 1 / $1", [by])
        return connection.scalar(text("SELECT 7"))

    assert backend.read(lambda c: divide(c, 1)) == 7
    with pytest.raises(DatabaseError, match="division by zero"):
        backend.read(lambda c: divide(c, 0))
    assert backend.read(lambda c: divide(c, 1)) == 7


def test_a_prepared_statement_outlives_a_change_of_its_column(backend):
    def change(connection):
        connection.exec_driver_sql("CREATE TABLE one AS SELECT 1 AS value")
        found = [connection.scalar(text("SELECT value FROM one")) for _ in range(3)]
        connection.exec_driver_sql("ALTER TABLE one ALTER value TYPE text")
        return [*found, connection.scalar(text("SELECT value FROM one"))]

    assert backend.write(change) == [1, 1, 1, "1"]


def test_a_value_that_cannot_be_sent_spoils_nothing(backend):
    process = scalar(backend, "SELECT pg_backend_pid()")
    with pytest.raises(UnicodeEncodeError):
        scalar(backend, "SELECT :half", half="\ud800")
    assert scalar(backend, "SELECT pg_backend_pid()") == process


def test_large_values_pass_both_ways_in_one_round_trip(backend):
    """Neither side may wait to write while the other does."""
    large = bytes(range(256)) * 2**15

    def echo(connection):
        pipeline = pipeline_of(connection)
        asked = [pipeline.hold_back("SELECT $1::bytea", [large]) for _ in range(3)]
        pipeline.send()
        return [pipeline.rows(one.result) == [(large,)] for one in asked]

    assert backend.read(echo) == [True] * 3


@on_both
async def test_any_count_of_rows_is_inserted_whole(tmp_path, database):
    counts = [1, 8, 9, 31, 32, 33, 75]
    rows = [[(f"row/{count}/{at}", f"$1 \0 {at}") for at in range(count)] for count in counts]
    stored = select(facts).where(func.substr(facts.c.name, 1, 4) == "row/")
    with closing(open_database(tmp_path, database, "k")) as opened:
        await opened.write(lambda c: [insert_rows(c, facts, some) for some in rows])
        found = await opened.read(lambda c: c.execute(stored).all())
    assert sorted(map(tuple, found)) == sorted(row for some in rows for row in some)
