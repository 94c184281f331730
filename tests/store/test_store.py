"""The database: its schema, its key, its lock and its fence."""

import asyncio
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, insert, select

from roost import Agent, Assistant, Config, Notice, Roost, RoostError
from roost.store import events
from roost.store.db.backend import COMMITS
from roost.store.db.opening import connect, migrate
from roost.store.tables import REVISION
from roost.store.tables.base import metadata
from roost.store.tables.people import audit
from roost.store.tables.search import FTS
from support.databases import execute, on_both, on_sqlite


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


class Home(NamedTuple):
    path: Path
    database: str | None

    def node(self, runtime=None):
        agents = [Agent(id="a", runtime=runtime or Gated())]
        return Roost(Config(agents=agents, database=self.database), home=self.path)

    def execute(self, statement):
        return execute(*self, statement)

    async def refusal(self):
        with pytest.raises(RoostError) as caught:
            async with self.node():
                pass
        return str(caught.value)


@pytest.fixture
async def home(tmp_path, database):
    home = Home(tmp_path, database)
    async with home.node():
        pass
    return home


@pytest.mark.slow
@on_both
def test_a_migrated_database_has_the_schema_that_a_new_one_gets(home, request):
    def create_released(connection):
        schema = Path(__file__).with_name("revision-0002") / f"{connection.dialect.name}.sql"
        for statement in schema.read_text().splitlines():
            connection.exec_driver_sql(statement)

    def migrate_and_compare(connection):
        migrate(connection, "the database")
        undeclared = (COMMITS, "procrast", FTS)
        ours = {"include_name": lambda name, *_: not str(name).startswith(undeclared)}
        context = MigrationContext.configure(connection, opts=ours)
        assert compare_metadata(context, metadata) == []
        assert context.get_current_revision() == REVISION

    (home.path / "old").mkdir()
    old = Home(home.path / "old", home.database and request.getfixturevalue("postgres").create())
    with closing(connect(*old)) as backend:
        backend.write(create_released)
    for place in (old, home):
        with closing(connect(*place)) as backend:
            backend.write(migrate_and_compare)


@on_both
async def test_a_second_engine_is_refused(home):
    async with home.node():
        assert "Another Roost" in await home.refusal()


@on_both
async def test_a_lost_key_is_named(home):
    (home.path / "node.key").unlink()
    assert "another node.key" in await home.refusal()


@on_both
async def test_a_database_from_a_later_release_is_left_alone(home):
    home.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "newer Roost" in await home.refusal()


@on_sqlite
async def test_a_damaged_database_is_named(home):
    (home.path / "roost.db").write_bytes(b"not a database" * 100)
    assert "roost.db cannot be opened" in await home.refusal()


@on_both
async def test_a_stale_attempt_cannot_write(home):
    runtime = Gated()
    async with home.node(runtime) as roost:
        with suppress(RoostError):
            async for event in roost.stream("a", "go"):
                if isinstance(event, Notice) and not runtime.gate.is_set():
                    home.execute("UPDATE runs SET attempt = attempt + 1")
                    runtime.gate.set()
    types = [name for (name,) in home.execute("SELECT type FROM events ORDER BY id")]
    # A replica takes the run up again, with a `resumed` notice and then a second "before".
    again = ["system", "system", "assistant", "result", "done"] if home.database else []
    assert types == ["system", "user", "system", *again]
    assert home.execute("SELECT state FROM runs") == [("completed" if again else "running",)]


@on_both
def test_values_come_back_and_sort_alike_in_each_database(home):
    names = ["", "\0", "B", "_x", "a", "a\0b", "é", "\uffff", "\uffff0", "\uffff1", "😀"]
    details = {"nul": "\0", "half": "\ud800", "big": 2**70}

    def fill(connection):
        for name in names:
            row = {"at": 0.1, "actor": name, "action": "", "subject": "", "details": details}
            connection.execute(insert(audit).values(row))

    with closing(connect(*home)) as backend:
        backend.write(fill)

        def found(query):
            return backend.read(lambda connection: connection.scalars(query).all())

        assert found(select(audit.c.actor).order_by(audit.c.number)) == names
        plain = [name for name in names if "\0" not in name]
        assert (
            found(select(audit.c.actor).where(audit.c.actor.in_(plain)).order_by("actor")) == plain
        )
        assert found(select(audit.c.details).filter_by(actor="a\0b")) == [details]
        assert [type(total) for total in found(select(func.sum(audit.c.number)))] == [int]
        assert backend.read(lambda connection: events.after(connection, 1, 2**40)) == []
