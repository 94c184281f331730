"""Opens a node's database, brings its schema up to date and checks its key."""

from contextlib import ExitStack
from pathlib import Path

from sqlalchemy import Connection, insert, inspect, select, text
from sqlalchemy.exc import DatabaseError

from roost.core.errors import RoostError
from roost.core.extras import install_command
from roost.identity.key import write_private
from roost.store.db.backend import Backend
from roost.store.db.database import Database
from roost.store.db.sqlite import FILE, SQLite
from roost.store.restored import notice_dump
from roost.store.tables import REVISION
from roost.store.tables.base import facts, metadata

# Says where a home's state is, so that a configuration without `database` finds no stale state.
ELSEWHERE = "postgresql"
FIRST_RELEASED = "0002"


def connect(home: Path, url: str | None) -> Backend:
    if not url:
        if name := postgres_of(home):
            message, note = f"This node's state is in {name}.", home / ELSEWHERE
            advice = f"Use a configuration with that `database`, or delete {note} to use SQLite."
            raise RoostError(f"{message} {advice}", "bad_database")
        return SQLite(home / FILE)
    try:
        from roost.store.db.postgres import Postgres
    except ImportError:
        message = f"PostgreSQL needs an extra: {install_command('postgres')}"
        raise RoostError(message, "bad_database") from None
    return Postgres(url)


def open_database(home: Path, url: str | None, key_fingerprint: str) -> Database:
    def ready(connection: Connection) -> None:
        if url and (home / FILE).exists() and not revision(connection):
            advice = "Run `roost migrate-db`, or move that file away to start afresh."
            message = f"{backend.name} is empty, and this node's state is in {home / FILE}."
            raise RoostError(f"{message} {advice}", "bad_database")
        migrate(connection, backend.name)
        if not check_key(connection, backend.name, key_fingerprint):
            connection.execute(insert(facts).values(name="key", value=key_fingerprint))
        if url:
            notice_dump(connection)

    backend = connect(home, url)
    with ExitStack() as on_error:
        on_error.callback(backend.close)
        try:
            backend.write(ready)  # Exclusive, so only one of several replicas makes the schema.
        except DatabaseError as error:
            message = f"{backend.name} cannot be opened: {error.orig}"
            raise RoostError(message, "bad_database") from None
        if url:
            note_postgres(home, backend.name)
        elif isinstance(backend, SQLite):
            backend.allow_shrinking()
        backend.revision = REVISION
        on_error.pop_all()
    return Database(backend)


def postgres_of(home: Path) -> str | None:
    note = home / ELSEWHERE
    return note.read_text().strip() if note.exists() else None


def note_postgres(home: Path, name: str) -> None:
    if postgres_of(home) != name:
        write_private(home / ELSEWHERE, f"{name}\n")


def revision(connection: Connection) -> str:
    """Gives the schema's revision, which is empty where there is no schema yet."""
    if not inspect(connection).has_table("alembic_version"):
        return ""
    return str(connection.execute(text("SELECT version_num FROM alembic_version")).scalar_one())


def migrate(connection: Connection, name: str) -> None:
    found = revision(connection)
    if found > REVISION:
        raise RoostError(f"{name} was written by a newer Roost. Upgrade this one.", "bad_database")
    if not found:
        metadata.create_all(connection, checkfirst=False)
        connection.execute(
            text("CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)")
        )
        connection.execute(text("INSERT INTO alembic_version VALUES (:v)"), {"v": REVISION})
    elif found < FIRST_RELEASED:
        raise RoostError(f"{name} is from before Roost's first release.", "bad_database")
    elif found < REVISION:
        from alembic import command, config

        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "roost.store:migrations")
        command.upgrade(settings, "head")


def check_key(connection: Connection, name: str, fingerprint: str) -> bool:
    """Refuses another key than the database's, and says whether the database has one yet."""
    stored = connection.scalar(select(facts.c.value).where(facts.c.name == "key"))
    if stored not in (None, fingerprint):
        message = f"{name} was encrypted under another node.key. Put that key in ROOST_HOME."
        raise RoostError(message, "bad_key")
    return stored is not None
