"""Runs statements, and turns what they find into typed rows.

On PostgreSQL `write`, `ask`, `require` and `lock` take no round trip of their own. They go, in
their order, with the next statement whose result is needed, or with the commit. So their errors
are raised there.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from sqlalchemy import ClauseElement, Connection, Delete, Dialect, Executable, Insert, Update
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.selectable import ReturnsRows

from roost.core.base import Json
from roost.store.db.backend import Later, Unmet, requirement

if TYPE_CHECKING:
    from roost.store.db.pipeline import PipelinedConnection

R = TypeVar("R")
Statement = Insert | Update | Delete
Rows = Sequence[Sequence[Any]]
_Processor = Callable[[Any], Any] | None


class _Compiled(NamedTuple):
    sql: str
    is_positional: bool
    parameters: Sequence[tuple[str, _Processor]]
    constants: Json

    def bind(self, row: Mapping[str, Any]) -> Any:
        row = {**self.constants, **row} if self.constants else row
        if self.is_positional:
            return tuple([f(row[name]) if f else row[name] for name, f in self.parameters])
        return {name: f(row[name]) if f else row[name] for name, f in self.parameters}


def fetch_all(
    connection: Connection, kind: type[R], query: Executable, bound: Json | None = None
) -> list[R]:
    """Gives each row as a `kind`. The query selects its fields, in their order."""
    return [kind(*row) for row in connection.execute(query, bound).all()]


def fetch_first(
    connection: Connection, kind: type[R], query: Executable, bound: Json | None = None
) -> R | None:
    row = connection.execute(query, bound).first()
    return None if row is None else kind(*row)


def values_of(row: NamedTuple) -> Json:
    """Gives what to insert. The database fills in the number and the nulls."""
    values = row._asdict().items()
    return {name: value for name, value in values if value is not None and name != "number"}


def write(connection: Connection, statement: Statement, *rows: Mapping[str, Any]) -> None:
    """Runs a statement at a third of the cost of SQLAlchemy's `execute`.

    `statement` is a constant, and has no `in_` with a list of values.
    """
    compiled = _compile(statement, connection.dialect, tuple(rows[0]))
    if pipeline := pipeline_of(connection):
        for row in rows:
            pipeline.hold_back(compiled.sql, compiled.bind(row))
    else:
        connection.exec_driver_sql(compiled.sql, [compiled.bind(row) for row in rows])


def ask(connection: Connection, query: Any, bound: Json) -> Later[Rows]:
    """Runs a constant query, as `write` does. Call what it gives, once, for the rows."""
    if not (pipeline := pipeline_of(connection)):
        rows = connection.execute(query, bound).all()
        return lambda: rows
    compiled = _compile(query, connection.dialect, tuple(bound))
    cursor = pipeline.hold_back(compiled.sql, compiled.bind(bound))

    def fetch() -> Rows:
        if cursor.pgresult is None:
            send(connection)
        assert cursor.pgresult
        types = tuple(map(cursor.pgresult.ftype, range(cursor.pgresult.nfields)))
        processors = _result_processors(query, connection.dialect, types)
        return [
            [f(value) if f else value for f, value in zip(processors, row, strict=True)]
            for row in cursor.fetchall()
        ]

    return fetch


def require(connection: Connection, what: str, query: Any, bound: Json) -> None:
    """Fails the transaction with `Unmet(what)`, unless the constant query finds a row."""
    if pipeline := pipeline_of(connection):
        compiled = _compile(query, connection.dialect, ())
        check = requirement(what, f"EXISTS ({compiled.sql})")
        pipeline.hold_back(f"SELECT {check}", compiled.bind(bound))
    elif connection.execute(query, bound).first() is None:
        raise Unmet(what)


def lock(connection: Connection, *names: str) -> None:
    """Keeps out, until the commit, every other transaction that locks one of these names.

    It takes them in sorted order. SQLite has one writer, and needs none.
    """
    if names and (pipeline := pipeline_of(connection)):
        keys = [_key(name) for name in sorted(set(names))]
        calls = ", ".join(["pg_advisory_xact_lock(%s::bigint)"] * len(keys))
        pipeline.hold_back(f"SELECT {calls}", keys)


def send(connection: Connection) -> None:
    """Sends what PostgreSQL's connection holds back."""
    connection.exec_driver_sql("")


def pipeline_of(connection: Connection) -> "PipelinedConnection | None":
    """Gives the driver's connection to PostgreSQL, or None on SQLite."""
    is_postgres = connection.dialect.name == "postgresql"
    return connection.connection.driver_connection if is_postgres else None


def _key(name: str) -> int:
    digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


@lru_cache(maxsize=512)
def _compile(statement: ClauseElement, dialect: Dialect, names: tuple[str, ...]) -> _Compiled:
    compiled = statement.compile(dialect=dialect, column_keys=list(names))
    assert isinstance(compiled, SQLCompiler)
    binds = compiled.binds
    parameters = [
        (name, binds[name].type.dialect_impl(dialect).bind_processor(dialect))
        for name in compiled.positiontup or compiled.bind_names.values()
    ]
    constants = {name: binds[name].value for name, _ in parameters if not binds[name].required}
    return _Compiled(compiled.string, compiled.positional, parameters, constants)


@lru_cache(maxsize=256)
def _result_processors(
    query: ReturnsRows, dialect: Dialect, types: tuple[int, ...]
) -> list[_Processor]:
    return [
        column.type.dialect_impl(dialect).result_processor(dialect, oid)
        for column, oid in zip(query.exported_columns, types, strict=True)
    ]
