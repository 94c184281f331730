"""Saves round trips to PostgreSQL: a statement waits until the result of a later one is needed.

It speaks to libpq through `psycopg.pq`. psycopg's cursors take several times the CPU for each
statement, and write each one to the socket by itself.
"""

import itertools
import re
import select
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGconn, PGresult
from sqlalchemy.exc import DatabaseError

from roost.store.db.backend import UNMET, Unmet

MAX_KNOWN_STATEMENTS = 500
# A requirement that is not met fails as a text that is no number.
_UNMET = re.compile(f"{UNMET}([a-z ]+)")
_NO_NUMBER = "22P02"
_CHANGES_SCHEMA = (b"ALTER", b"DROP")
_IN_TRANSACTION = (TransactionStatus.INTRANS, TransactionStatus.INERROR)
_Key = tuple[str, tuple[int, ...] | None]
"""It is a statement's text, and the types of its values."""


@dataclass(slots=True)
class Request:
    """Holds a statement, whose values are `$1` and so on, and its result once it has been sent."""

    sql: str
    values: Sequence[Any]
    result: PGresult | None = None


class Pipeline:
    """Sends the statements that it holds back in one round trip with the next that is executed.

    SQLAlchemy takes it for the driver's connection, to which it passes all that it has not itself.
    """

    def __init__(self, driver: psycopg.Connection[Any]) -> None:
        self.driver = driver
        self._unsent: list[Request] = []
        self._transformer = Transformer(driver)
        self._names: dict[_Key, bytes] = {}
        """It has the names of the prepared statements. One that has run only once has none."""
        self._numbers = itertools.count()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.driver, name)

    def cursor(self, name: str = "") -> "Cursor | psycopg.RawServerCursor[Any]":
        """Gives a cursor. One with a name stays on the server, and is read a part at a time."""
        if not name:
            return Cursor(self)
        self.send()
        return psycopg.RawServerCursor(self.driver, name)

    def rollback(self) -> None:
        self._unsent = []
        if self.driver.pgconn.transaction_status in _IN_TRANSACTION:
            self.hold_back("ROLLBACK")
            self.send()

    def commit(self) -> None:
        self.hold_back("COMMIT")
        self.send()

    def hold_back(self, sql: str, values: Sequence[Any] = ()) -> Request:
        request = Request(sql, values)
        self._unsent.append(request)
        return request

    def forget_prepared(self) -> None:
        """Takes a round trip of its own, since nothing may share one before a `BEGIN`."""
        later, self._names = self._unsent, {}
        self._unsent = [Request("DEALLOCATE ALL", ())]
        self.send()
        self._unsent = later

    def send(self) -> None:
        """Sends all that is held back. Raises the first error, as `DatabaseError` or `Unmet`."""
        is_idle = self.driver.pgconn.transaction_status == TransactionStatus.IDLE
        if is_idle and len(self._names) > MAX_KNOWN_STATEMENTS:
            self.forget_prepared()
        requests, self._unsent = self._unsent, []
        if not requests:
            return
        # A value that cannot be sent has to fail before anything is.
        dumped = [self._dump(request) for request in requests]
        errors: list[psycopg.Error] = []
        try:
            self._exchange(requests, dumped, errors)
        except BaseException as error:
            self.driver.close()  # Its results would be taken for those of the next statements.
            if not isinstance(error, psycopg.Error):
                raise
            errors.append(error)
        if not errors:
            return
        if errors[0].sqlstate == _NO_NUMBER and (found := _UNMET.search(str(errors[0]))):
            raise Unmet(found[1])
        raise DatabaseError(None, None, errors[0], connection_invalidated=self.driver.closed)

    def rows(self, result: PGresult) -> list[tuple[Any, ...]]:
        transformer = self._transformer
        transformer.set_pgresult(result)
        try:
            return transformer.load_rows(0, result.ntuples, tuple)
        finally:
            transformer.set_pgresult(None)

    def _dump(self, request: Request) -> tuple[_Key, Any, Any]:
        if not request.values:
            return (request.sql, None), None, None
        transformer = self._transformer
        values = transformer.dump_sequence(request.values, [PyFormat.AUTO] * len(request.values))
        return (request.sql, transformer.types), values, transformer.formats

    def _exchange(
        self,
        requests: list[Request],
        dumped: list[tuple[_Key, Any, Any]],
        errors: list[psycopg.Error],
    ) -> None:
        pgconn, names = self.driver.pgconn, self._names
        awaited: list[Request | _Key] = []
        pgconn.enter_pipeline_mode()
        for request, (key, values, formats) in zip(requests, dumped, strict=True):
            if key not in names:
                names[key] = b""
                pgconn.send_query_params(request.sql.encode(), values, key[1], formats)
            else:
                if not names[key]:
                    names[key] = b"roost_%d" % next(self._numbers)
                    pgconn.send_prepare(names[key], request.sql.encode(), key[1])
                    awaited.append(key)
                pgconn.send_query_prepared(names[key], values, formats)
            awaited.append(request)
        pgconn.pipeline_sync()
        while pgconn.flush():
            _wait(pgconn, select.POLLIN | select.POLLOUT)
        for one in awaited:
            result = _next_result(pgconn)
            pgconn.get_result()  # Each statement's results end with a None.
            if result.status == ExecStatus.FATAL_ERROR:
                errors.append(_error_of(result))
            if isinstance(one, Request):
                one.result = result
            elif result.status != ExecStatus.COMMAND_OK:
                names[one] = b""
        # Outside a transaction, the commit comes only now, and may fail.
        while (result := _next_result(pgconn)).status != ExecStatus.PIPELINE_SYNC:
            errors.append(_error_of(result))
            pgconn.get_result()
        pgconn.exit_pipeline_mode()


class Column(NamedTuple):
    name: str
    type_code: int


class Cursor:
    """Is the cursor that SQLAlchemy uses."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.description: list[Column] | None = None
        self.rowcount = -1
        self._rows: Iterator[tuple[Any, ...]] = iter(())

    def execute(self, sql: str, values: Sequence[Any] = ()) -> None:
        if ";" in sql and not values:  # A pipeline takes no script.
            self._pipeline.send()
            self._show([self._pipeline.driver.execute(sql).pgresult])
        else:
            self.executemany(sql, [values])

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        requests = [self._pipeline.hold_back(sql, values) for values in rows]
        self._pipeline.send()
        self._show([request.result for request in requests])

    def _show(self, given: list[PGresult | None]) -> None:
        results = [result for result in given if result]
        self.rowcount = sum(result.command_tuples or 0 for result in results)
        last = results[-1]
        if last.status == ExecStatus.TUPLES_OK:
            names = ((last.fname(at) or b"").decode() for at in range(last.nfields))
            self.description = [Column(name, last.ftype(at)) for at, name in enumerate(names)]
            self._rows = iter(self._pipeline.rows(last))
        elif (last.command_status or b"").startswith(_CHANGES_SCHEMA):
            self._pipeline.forget_prepared()  # One whose columns have changed would fail.

    def fetchone(self) -> tuple[Any, ...] | None:
        return next(self._rows, None)

    def fetchmany(self, size: int = 1) -> list[tuple[Any, ...]]:
        return list(itertools.islice(self._rows, size))

    def fetchall(self) -> list[tuple[Any, ...]]:
        return list(self._rows)

    def close(self) -> None:
        self._rows = iter(())


def _next_result(pgconn: PGconn) -> PGresult:
    while pgconn.is_busy():
        _wait(pgconn, select.POLLIN)
    if (result := pgconn.get_result()) is None:
        raise psycopg.OperationalError("the connection is lost")
    return result


def _wait(pgconn: PGconn, events: int) -> None:
    """Waits for the socket, and reads what has come, so that the server is never blocked."""
    poll = select.poll()
    poll.register(pgconn.socket, events)
    poll.poll()
    pgconn.consume_input()


def _error_of(result: PGresult) -> psycopg.Error:
    state = (result.error_field(DiagnosticField.SQLSTATE) or b"").decode()
    message = result.get_error_message()
    try:
        return psycopg.errors.lookup(state)(message, info=result)
    except KeyError:  # libpq's own errors have no state.
        return psycopg.OperationalError(message, info=result)
