"""Pairings, topics, a waiting approval and an unsent message of revision 0002 work on.

That release wrote telegram.tar.gz, and telegram.json has what its chats showed. Never remake them.
"""

import contextlib
import json
import os
import sqlite3
import tarfile
import time
from pathlib import Path

import sqlalchemy as sa

from roost.store.db.opening import connect
from support.channels import STATUS_MARKS, Person, settings_of
from support.channels_all import every_service
from support.databases import on_both
from support.server import until

FILES = Path(__file__).parents[2] / "store/revision-0002"
SHOWN = json.loads((FILES / "telegram.json").read_text())


def unpack(home):
    with tarfile.open(FILES / "telegram.tar.gz") as archive:
        archive.extractall(home, filter="data")
    with contextlib.closing(sqlite3.connect(home / "roost.db")) as database, database:
        for table in ("approvals", "telegram_notes"):  # As if it had been written today.
            database.execute(f"UPDATE {table} SET expires_at = ?", [time.time() + 3600])


def move_to_postgres(home, url):
    """Copies the rows into that release's schema for PostgreSQL."""
    source, stored = sa.create_engine(f"sqlite:///{home}/roost.db"), sa.MetaData()
    stored.reflect(source)

    def copy(connection):
        for statement in (FILES / "postgresql.sql").read_text().splitlines():
            connection.exec_driver_sql(statement)
        for table in stored.sorted_tables:
            rows = [dict(row) for row in reader.execute(table.select()).mappings()]
            for row in [] if table.name == "alembic_version" else rows:
                connection.execute(table.insert(), {k: v for k, v in row.items() if v is not None})
            if rows and "number" in table.primary_key.columns:
                sequence = f"pg_get_serial_sequence('{table.name}', 'number')"
                connection.exec_driver_sql(f"SELECT setval({sequence}, 1000)")

    with source.connect() as reader, contextlib.closing(connect(home, url)) as backend:
        backend.write(copy)
    source.dispose()
    (home / "roost.db").unlink()


@on_both
def test_the_chats_go_on_and_the_newer_services_join_them(serve, database):
    unpack(home := Path(os.environ["ROOST_HOME"]))
    if database:
        move_to_postgres(home, database)
    with every_service() as services:
        telegram, *newer = services
        telegram.restore(SHOWN["chats"])
        owner, member = (Person(telegram, chat) for chat in SHOWN["chats"])
        telegram.push(*SHOWN["handled"])
        server = serve({"id": "a"}, channels=settings_of(services))

        member.sees("/steer")
        assert member.ask("[[count]]", "count=2")["thread"] == ""
        asked = owner.sees("asks to use Bash")
        owner.thread = asked["thread"]
        owner.press(asked, "Allow")
        assert owner.sees("Allowed by owner")["id"] == asked["id"]
        assert owner.sees("result: ")["text"].split() == ["result:", "x"]
        assert owner.ask("[[count]]", "count=3")["thread"] == owner.thread != ""
        until(lambda: not [text for text in owner.texts if text.startswith(STATUS_MARKS)])
        for once in ("count=1", "in the queue", "echo x"):
            assert sum(once in text for text in owner.texts) == 1

        for count, service in enumerate(newer, 4):
            same = service.person().pair(server)
            same.thread = same.ask(f"/sessions {owner.session_id()}", "Carrying on")["thread"]
            same.ask("[[count]]", f"count={count}")
