"""Keeps a node's state in PostgreSQL, which several replicas may share.

The types at the end make it store, order and give back values as SQLite does.
"""

import json
import re
import select
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from sqlalchemy import Connection, NullPool, String, Text, create_engine, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.compiler import compiles

from roost.core.errors import RoostError
from roost.store.db.backend import (
    COMMITS,
    InDoubt,
    Job,
    Outdated,
    StorageUnavailable,
    T,
    Unmet,
    requirement,
)
from roost.store.db.pipeline import Pipeline
from roost.store.db.statements import pipeline_of

# An exclusive write takes this lock alone, and the others share it.
WRITE_LOCK = int.from_bytes(b"roost")
# How long a frozen or vanished replica can keep its locks, and how long a write waits for one.
FROZEN_SECONDS = 5
LOCK_SECONDS = 30
# The URL may set any of these.
DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "20000",
    "application_name": "roost",
}
SETTINGS = f"SET idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s'; SET lock_timeout = '1s'"
# Lost connection, lack of resources, shutdown, I/O error, a standby, idle for too long.
OUTAGES = ("08", "53", "57", "58", "25006", "25P03")
CONTENDED = ("55P03", "40P01")

_LOCK = f"SELECT pg_advisory_xact_lock({WRITE_LOCK})"
_SHARE = f"SELECT pg_advisory_xact_lock_shared({WRITE_LOCK})"
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# Each commit leaves its number here. pg_xact_status cannot stand in for this: after a crash, the
# id of a transaction that never reached the disk is given to another.
_PREPARE = f"""
    CREATE TABLE IF NOT EXISTS {COMMITS} (writer text PRIMARY KEY, number bigint, at timestamptz);
    DELETE FROM {COMMITS} WHERE at < now() - interval '30 days'"""
_UPSERT = f"""
    INSERT INTO {COMMITS} AS last VALUES ($1, {{}}, now())
    ON CONFLICT (writer) DO UPDATE SET number = {{}}, at = now() RETURNING number"""
_NUMBER = "$2::bigint"
_IF_IN_TIME = requirement("a commit in time", f"last.number < {_NUMBER}", _NUMBER)
_REVISION = "the same revision"
_HAS_REVISION = "EXISTS (SELECT FROM alembic_version WHERE version_num = $3)"
_MARK = _UPSERT.format(_NUMBER, _IF_IN_TIME)
_MARK_IF_CURRENT = _UPSERT.format(requirement(_REVISION, _HAS_REVISION, _NUMBER), _IF_IN_TIME)
# A whole transaction may still be on its way. The higher number makes it fail when it arrives.
_SETTLE = _UPSERT.format(
    f"{_NUMBER} + 1", f"CASE last.number WHEN {_NUMBER} THEN {_NUMBER} ELSE {_NUMBER} + 1 END"
)
# The idle timeout does not run while a client has sent half of a pipeline.
_END_FROZEN = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user
      AND application_name = current_setting('application_name')
      AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted)
      AND wait_event_type = 'Client' AND state_change < now() - interval '{FROZEN_SECONDS}s'"""
# PostgreSQL's text cannot hold NUL. This noncharacter stands for it with "0", or itself with "1".
ESCAPE = "\uffff"
_ESCAPED = re.compile(f"{ESCAPE}[01]")


def conninfo(url: str) -> str:
    """Adds Roost's defaults to a URL. libpq's complaint is not shown, since it quotes the URL."""
    with suppress(psycopg.Error, ValueError):
        given: dict[str, Any] = conninfo_to_dict(url)
        # These are where the rest of a password lands when it has a bare @ or /.
        has_stray = "@" in given.get("host", "").lstrip("@") + given.get("dbname", "")
        if not has_stray and not given.get("port", "").strip("0123456789,"):
            return make_conninfo(**(DEFAULTS | given | {"client_encoding": "UTF8"}))
    advice = "In a password, write @ as %40, / as %2F and % as %25."
    raise RoostError(f"`database` is not a valid PostgreSQL URL. {advice}", "bad_database")


class _Writer(threading.local):
    """Numbers the commits of one thread."""

    def __init__(self) -> None:
        self.name = uuid.uuid4().hex
        self.number = 0


class Postgres:
    readers = 4
    writers = 6

    def __init__(self, url: str) -> None:
        self._conninfo = conninfo(url)
        where = conninfo_to_dict(self._conninfo)
        address = ":".join(str(where[part]) for part in ("host", "port") if part in where)
        self.name = f"PostgreSQL at {address}/{where.get('dbname', '')}"
        self.revision: str | None = None
        # In autocommit the driver sends no BEGIN, so ours can share a round trip with what follows.
        self._engine = create_engine(
            "postgresql+psycopg://",
            isolation_level="AUTOCOMMIT",
            paramstyle="numeric_dollar",
            json_serializer=strict_json,
            use_native_hstore=False,
            poolclass=NullPool,
        )
        dialect = self._engine.dialect
        dialect.colspecs = {**dialect.colspecs, String: EscapedText}
        event.listen(self._engine, "do_connect", self._connect)
        self._idle: list[tuple[Connection, Pipeline]] = []
        """It stands in for SQLAlchemy's pool, which took a twentieth of a replica's CPU."""
        self._writer = _Writer()
        self._is_prepared = False

    def read(self, job: Job[T], snapshot: bool = True) -> T:
        with self._outages(), self._checkout() as (connection, pipeline):
            if not snapshot:
                return job(connection)
            pipeline.hold_back(_SNAPSHOT)
            result = job(connection)
            pipeline.commit()
            return result

    def write(self, job: Job[T], exclusive: bool = True) -> T:
        deadline, was_cut = time.monotonic() + LOCK_SECONDS, False
        with self._outages():
            while True:
                try:
                    return self._write(job, exclusive)
                except DBAPIError as error:
                    if error.connection_invalidated and not was_cut:
                        was_cut = True  # Before the commit, so nothing was written.
                    elif _state(error) not in CONTENDED or time.monotonic() > deadline:
                        raise
                    else:
                        self._execute(_END_FROZEN)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].invalidate()

    def _write(self, job: Job[T], exclusive: bool) -> T:
        if not self._is_prepared:
            self._execute(f"{_LOCK}; {_PREPARE}")
            self._is_prepared = True
        writer = self._writer
        writer.number += 1
        mark = writer.name, writer.number
        with self._checkout() as (connection, pipeline):
            pipeline.hold_back(_BEGIN)
            pipeline.hold_back(_LOCK if exclusive else _SHARE)
            if self.revision:
                pipeline.hold_back(_MARK_IF_CURRENT, (*mark, self.revision))
            else:
                pipeline.hold_back(_MARK, mark)
            result = job(connection)
            try:
                pipeline.commit()
            except DBAPIError as error:
                if not error.connection_invalidated:
                    raise
                writer.name = uuid.uuid4().hex  # The old row is kept for the answer.
                settle = partial(self._has_committed, mark)
                raise InDoubt(result, settle, self._unavailable(error)) from None
            return result

    def _has_committed(self, mark: tuple[str, int]) -> bool:
        """Says whether a commit took effect. It waits for that transaction, if it is still open."""
        with self._outages(), self._checkout() as (connection, pipeline):
            pipeline.hold_back(_BEGIN)
            found = connection.exec_driver_sql(_SETTLE, mark).scalar()
            pipeline.commit()
            return bool(found == mark[1])

    def _execute(self, statement: str) -> None:
        with self._checkout() as (connection, _):
            connection.exec_driver_sql(statement)

    @contextmanager
    def _checkout(self) -> Iterator[tuple[Connection, Pipeline]]:
        connection, pipeline = self._take_connection()
        try:
            yield connection, pipeline
        finally:
            with suppress(DBAPIError):
                pipeline.rollback()
            if pipeline.driver.closed:
                connection.invalidate()
                self.close()  # The others may be cut too, and would each wait for their timeout.
            else:
                self._idle.append((connection, pipeline))

    def _take_connection(self) -> tuple[Connection, Pipeline]:
        with suppress(IndexError):
            while True:
                connection, pipeline = self._idle.pop()
                if not _has_ended(pipeline):
                    return connection, pipeline
                connection.invalidate()
        connection = self._engine.connect()
        made = pipeline_of(connection)
        assert made
        return connection, made

    def _connect(self, _dialect: object, _record: object, _: object, options: Any) -> Any:
        connection = psycopg.connect(
            self._conninfo,
            autocommit=True,
            context=options["context"],
            prepare_threshold=None,  # If psycopg had prepared any, a rollback would drop all.
        )
        if connection.info.parameter_status("server_encoding") != "UTF8":
            connection.close()
            advice = "Create it with ENCODING 'UTF8'."
            raise RoostError(f"{self.name} cannot hold all text. {advice}", "bad_database")
        connection.adapters.register_loader("numeric", PlainNumbers)
        connection.execute(SETTINGS)
        return Pipeline(connection)

    @contextmanager
    def _outages(self) -> Iterator[None]:
        try:
            yield
        except Unmet as unmet:
            if str(unmet) == _REVISION:
                raise Outdated(self.name) from None
            raise
        except DBAPIError as error:
            state = _state(error)
            is_cut = isinstance(error.orig, psycopg.OperationalError) and not state
            if is_cut or error.connection_invalidated or state.startswith(OUTAGES + CONTENDED):
                raise self._unavailable(error) from None
            raise

    def _unavailable(self, error: DBAPIError) -> StorageUnavailable:
        cause = str(error.orig).partition("\n")[0].rstrip(". ")
        return StorageUnavailable(f"{self.name} is unavailable: {cause}.", is_outage=True)


def _has_ended(connection: Pipeline) -> bool:
    """Says whether the server has ended an idle connection, which hears nothing else."""
    poll = select.poll()
    poll.register(connection.driver.fileno(), select.POLLIN)
    return bool(poll.poll(0))


def _state(error: DBAPIError) -> str:
    return getattr(error.orig, "sqlstate", None) or ""


@compiles(Text, "postgresql")
def _bytewise(*_: object, **options: object) -> str:
    """Orders text by its bytes, whatever the database's locale."""
    return 'TEXT COLLATE "C"'


class EscapedText(String):
    render_bind_cast = True

    def bind_processor(self, dialect: object) -> Callable[[Any], Any]:
        return _escape

    def result_processor(self, dialect: object, coltype: object) -> Callable[[Any], Any]:
        return _unescape


def _escape(text: str | None) -> str | None:
    return text and text.replace(ESCAPE, f"{ESCAPE}1").replace("\0", f"{ESCAPE}0")


def _unescape(text: str | None) -> str | None:
    if text is None or ESCAPE not in text:
        return text
    return _ESCAPED.sub(lambda found: "\0" if found[0][1] == "0" else ESCAPE, text)


class PlainNumbers(Loader):
    """Loads a `numeric`, such as a sum of integers, as an int or a float and not a Decimal."""

    def load(self, data: Buffer) -> float:
        digits = bytes(data)
        return float(digits) if b"." in digits else int(digits)


def strict_json(value: object) -> str:
    """Writes JSON in which NaN and infinity are null, as they are when they are served."""
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))
