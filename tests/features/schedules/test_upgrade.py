"""Runs of database revision 0002 begin their schedule's history, and name their retries."""

import json
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa

from roost.store.db.opening import connect, migrate
from support.databases import on_both

FILES = Path(__file__).parents[2] / "store" / "revision-0002"
BLANKS = {str: "", int: 0, float: 0, bool: False, bytes: b"", dict: {}}


def insert(connection, name, **values):
    table = sa.Table(name, sa.MetaData(), autoload_with=connection)
    needed = [one for one in table.c if not one.nullable and one.name != "number"]
    blanks = {one.name: BLANKS.get(one.type.python_type, {}) for one in needed}
    connection.execute(table.insert().values(blanks | values))


@pytest.mark.slow
@on_both
def test_history_and_retries_are_filled_in(tmp_path, database):
    def create_released(connection):
        for statement in (FILES / f"{connection.dialect.name}.sql").read_text().splitlines():
            connection.exec_driver_sql(statement)
        insert(connection, "sessions", id="one")
        insert(connection, "schedules", id="daily", created_at=10)
        for run_id, at, state, key, first in [
            ("of-an-earlier-namesake", 5, "completed", "schedule/daily/5", None),
            ("good", 20, "completed", "schedule/daily/20", None),
            ("bad", 30, "cancelled", "schedule/daily/30", None),
            ("again", 31, "completed", None, "bad"),
            ("open", 40, "waiting", "schedule/daily/40", None),
        ]:
            fields = {"created_at": at, "idempotency_key": key, "retry_of": first}
            insert(connection, "runs", id=run_id, session_id="one", state=state, **fields)

    def upgrade_and_read(connection):
        migrate(connection, "the database")
        firings = "SELECT run_id, outcome FROM firings ORDER BY number"
        retries = "SELECT id, CAST(retries AS TEXT) FROM runs WHERE retries IS NOT NULL"
        return [connection.exec_driver_sql(query).all() for query in (firings, retries)]

    with closing(connect(tmp_path, database)) as backend:
        backend.write(create_released)
        firings, [(first, retries)] = backend.write(upgrade_and_read)
    assert firings == [("good", "completed"), ("bad", "failed"), ("open", "started")]
    assert (first, json.loads(retries)) == ("bad", ["again"])
