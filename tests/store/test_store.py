"""The database: its schema, its key, its lock and its fence."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from roost import Agent, Assistant, Config, Notice, Roost, RoostError
from roost.store.tables import REVISION, metadata


class Gated:
    """Says one thing, waits until it is let through, and says another."""

    def __init__(self):
        self.gate = asyncio.Event()

    async def run(self, turn, context):
        yield Notice(message="before")
        await self.gate.wait()
        yield Assistant(
            message={"role": "assistant", "content": [{"type": "text", "text": "after"}]}
        )


def node(home, runtime=None):
    return Roost(Config(agents=[Agent(id="a", runtime=runtime or Gated())]), home=home)


def execute(home, statement):
    with closing(sqlite3.connect(home / "roost.db")) as database, database:
        return database.execute(statement).fetchall()


@pytest.fixture
async def home(tmp_path):
    async with node(tmp_path):
        pass
    return tmp_path


async def refusal(home):
    with pytest.raises(RoostError) as caught:
        async with node(home):
            pass
    return str(caught.value)


def test_the_migrations_make_the_schema_that_a_new_home_gets(home):
    migrated, new = create_engine("sqlite://"), create_engine(f"sqlite:///{home}/roost.db")
    for engine in (migrated, new):
        with engine.begin() as connection:
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", "roost.store:migrations")
            command.upgrade(settings, "head")
            context = MigrationContext.configure(connection)
            assert compare_metadata(context, metadata) == []
            assert context.get_current_revision() == REVISION
        engine.dispose()


async def test_a_second_engine_is_refused(home):
    async with node(home):
        assert "Another Roost" in await refusal(home)


async def test_a_lost_key_is_named(home):
    (home / "node.key").unlink()
    assert "another node.key" in await refusal(home)


async def test_a_database_from_a_later_release_is_left_alone(home):
    execute(home, "UPDATE alembic_version SET version_num = '9999'")
    assert "newer Roost" in await refusal(home)


async def test_a_damaged_database_is_named(home):
    (home / "roost.db").write_bytes(b"not a database" * 100)
    assert "roost.db cannot be opened" in await refusal(home)


async def test_a_stale_attempt_cannot_write(home):
    runtime = Gated()
    async with node(home, runtime) as roost:
        with pytest.raises(RoostError):
            async for event in roost.stream("a", "go"):
                if isinstance(event, Notice):
                    execute(home, "UPDATE runs SET attempt = attempt + 1")
                    runtime.gate.set()
    assert execute(home, "SELECT type FROM events") == [("system",), ("user",), ("system",)]
    assert execute(home, "SELECT state FROM runs") == [("running",)]
