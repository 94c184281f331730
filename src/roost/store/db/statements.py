"""Runs statements, and turns what they find into typed rows.

On PostgreSQL `write`, `ask`, `require` and `lock` take no round trip of their own. They go, in
their order, with the next statement whose result is needed, or with the commit. So their errors
are raised there.
"""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from sqlalchemy import (
    Boolean,
    ClauseElement,
    Connection,
    Delete,
    Dialect,
    Executable,
    Insert,
    Table,
    Update,
    bindparam,
)
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.selectable import ReturnsRows

from roost.core.base import Json
from roost.store.db.backend import Later, Unmet, requirement

if TYPE_CHECKING:
    from roost.store.db.pipeline import Pipeline

# An insert has up to `FEW_ROWS` or exactly `MANY_ROWS`, so that its text takes only a few forms.
FEW_ROWS, MANY_ROWS = 8, 32
R = TypeVar("R")
Statement = Insert | Update | Delete
Rows = Sequence[Sequence[Any]]
_Conversions = Sequence[tuple[int, Callable[[Any], Any]]]
"""It has the positions of the values that the driver holds differently, each with its function."""


class _Compiled(NamedTuple):
    sql: str
    names: Sequence[str]
    conversions: _Conversions
    constants: Json

    def bind(self, row: Mapping[str, Any]) -> list[Any]:
        row = {**self.constants, **row} if self.constants else row
        values = map(row.__getitem__, self.names)
        return _converted(values, self.conversions) if self.conversions else list(values)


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
    pairs = zip(row._fields, row, strict=True)
    values = {name: value for name, value in pairs if value is not None}
    values.pop("number", None)
    return values


def write(connection: Connection, statement: Statement, *rows: Mapping[str, Any]) -> None:
    """Runs a statement on the driver's own connection, which spares most of `execute`'s cost.

    `statement` is a constant, and has no `in_` with a list of values.
    """
    compiled = _compile(statement, connection.dialect, tuple(rows[0]))
    driver = _driver(connection)
    if isinstance(driver, sqlite3.Connection):
        driver.executemany(compiled.sql, map(compiled.bind, rows))
    else:
        for row in rows:
            driver.hold_back(compiled.sql, compiled.bind(row))


def insert_rows(connection: Connection, table: Table, rows: Rows) -> None:
    """Inserts rows as `write` does. Each has a value for every column, in the table's order."""
    driver, done = _driver(connection), 0
    run = driver.execute if isinstance(driver, sqlite3.Connection) else driver.hold_back
    while left := len(rows) - done:
        count = MANY_ROWS if left >= MANY_ROWS else min(left, FEW_ROWS)
        compiled = _compile_insert(table, connection.dialect, count)
        values = chain.from_iterable(rows[done : done + count])
        run(compiled.sql, _converted(values, compiled.conversions))
        done += count


def ask(connection: Connection, query: Any, bound: Json) -> Later[Rows]:
    """Runs a constant query, as `write` does. Call what it gives, once, for the rows."""
    compiled = _compile(query, connection.dialect, tuple(bound))
    driver = _driver(connection)
    if isinstance(driver, sqlite3.Connection):
        rows = driver.execute(compiled.sql, compiled.bind(bound)).fetchall()
        if rows and (conversions := _result_conversions(query, connection.dialect, ())):
            rows = [_converted(row, conversions) for row in rows]
        return lambda: rows
    request = driver.hold_back(compiled.sql, compiled.bind(bound))

    def fetch() -> Rows:
        if request.result is None:
            driver.send()
        assert request.result
        if not request.result.ntuples:
            return []
        types = tuple(map(request.result.ftype, range(request.result.nfields)))
        conversions = _result_conversions(query, connection.dialect, types)
        return [_converted(row, conversions) for row in driver.rows(request.result)]

    return fetch


def require(connection: Connection, what: str, query: Any, bound: Json) -> None:
    """Fails the transaction with `Unmet(what)`, unless the constant query finds a row."""
    if pipeline := pipeline_of(connection):
        compiled = _compile(query, connection.dialect, ())
        check = requirement(what, f"EXISTS ({compiled.sql})")
        pipeline.hold_back(f"SELECT {check}", compiled.bind(bound))
    elif not ask(connection, query, bound)():
        raise Unmet(what)


def lock(connection: Connection, *names: str) -> None:
    """Keeps out, until the commit, every other transaction that locks one of these names.

    It takes them in sorted order. SQLite has one writer, and needs none.
    """
    if names and (pipeline := pipeline_of(connection)):
        keys = [_key(name) for name in sorted(set(names))]
        calls = ", ".join(f"pg_advisory_xact_lock(${at + 1}::bigint)" for at in range(len(keys)))
        pipeline.hold_back(f"SELECT {calls}", keys)


def pipeline_of(connection: Connection) -> "Pipeline | None":
    """Gives the driver's connection to PostgreSQL, or None on SQLite."""
    driver = _driver(connection)
    return None if isinstance(driver, sqlite3.Connection) else driver


def _driver(connection: Connection) -> "sqlite3.Connection | Pipeline":
    return cast("sqlite3.Connection | Pipeline", connection.connection.dbapi_connection)


def _converted(row: Iterable[Any], conversions: _Conversions) -> list[Any]:
    values = list(row)
    for position, convert in conversions:
        values[position] = convert(values[position])
    return values


def _key(name: str) -> int:
    digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


@lru_cache(maxsize=512)
def _compile(statement: ClauseElement, dialect: Dialect, names: tuple[str, ...]) -> _Compiled:
    compiled = statement.compile(dialect=dialect, column_keys=list(names))
    assert isinstance(compiled, SQLCompiler)
    binds = compiled.binds
    bound = compiled.positiontup or []
    processors = [binds[name].type.dialect_impl(dialect).bind_processor(dialect) for name in bound]
    conversions = [
        (position, one)
        for position, one in enumerate(processors)
        if one and not isinstance(binds[bound[position]].type, Boolean)  # Both drivers take those.
    ]
    constants = {name: binds[name].value for name in bound if not binds[name].required}
    return _Compiled(compiled.string, bound, conversions, constants)


@lru_cache(maxsize=64)
def _compile_insert(table: Table, dialect: Dialect, count: int) -> _Compiled:
    rows = [
        {column: bindparam(f"{column.name}_{row}", type_=column.type) for column in table.c}
        for row in range(count)
    ]
    return _compile(table.insert().values(rows), dialect, ())


@lru_cache(maxsize=256)
def _result_conversions(
    query: ReturnsRows, dialect: Dialect, types: tuple[int, ...]
) -> _Conversions:
    """Says how to read a query's rows. PostgreSQL names the columns' `types`; SQLite does not."""
    processors = [
        column.type.dialect_impl(dialect).result_processor(dialect, oid)
        for column, oid in zip_longest(query.exported_columns, types)
    ]
    return [(position, one) for position, one in enumerate(processors) if one]
