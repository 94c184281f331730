"""Asks the index for the runs that have a query's words. Only this differs between databases."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, column, func, or_, select, table, text

from roost.engine.operation import MAX_INTEGER
from roost.features.search.words import Term
from roost.store.db.statements import fetch_all
from roost.store.sessions import DELETED
from roost.store.tables.search import FTS, VECTOR, run_words
from roost.store.tables.work import runs, sessions

RECENT_IN_SQLITE, RECENT_IN_POSTGRES = 400, 1000
_FTS = table(FTS, column("rowid"), column(FTS))


class Hit(NamedTuple):
    number: int
    run_id: str
    session_id: str


Hits = Generator[Hit, None, None]


@dataclass(frozen=True)
class Query:
    terms: Sequence[Term]
    labels: Sequence[Sequence[str]]
    """A run has a label from each of these lists. They only make the search fast."""
    conditions: Sequence[ColumnElement[bool]]
    """These decide which runs may be found. They may name the tables of runs and of sessions."""

    def rows(self, number: ColumnElement[Any]) -> Select[int, str, str]:
        """Selects the hits among the runs that have these numbers, the newest first."""
        query = select(number, runs.c.id, runs.c.session_id)
        # Adding 0 makes the database start from the index, and not ask it once for each run.
        query = query.join_from(number.table, runs, runs.c.number == number + 0).join(sessions)
        query = query.where(sessions.c.updated_at != DELETED, *self.conditions)
        return query.order_by(number.desc())


def hits(connection: Connection, query: Query, below: int | None = None) -> Hits:
    """Yields the runs before that number that match, the newest first, as far as they are read."""
    search = _in_sqlite if connection.dialect.name == "sqlite" else _in_postgres
    return search(connection, query, below or MAX_INTEGER)


def _in_sqlite(connection: Connection, query: Query, below: int) -> Hits:
    """Looks for the start of a word in the newest rows itself, as the index gathers all at once."""
    # A word holds only letters and digits, so none can end its quotes.
    parts = [f'"{term.word}"' for term in query.terms if not term.is_start]
    parts += ["({})".format(" OR ".join(f'"{one}"' for one in some)) for some in query.labels]
    if start := next((term for term in query.terms if term.is_start), None):
        number = _FTS.c.rowid if parts else run_words.alias().c.run
        newest = select(number).where(number < below).order_by(number.desc())
        newest = newest.where(_has_all(parts)) if parts else newest
        is_recent = run_words.c.run.in_(newest.limit(RECENT_IN_SQLITE))
        has_start = func.instr(run_words.c.words, start.pattern) > 0
        yield from _lazily(connection, query.rows(run_words.c.run).where(is_recent, has_start))
        if not (floor := connection.scalar(newest.offset(RECENT_IN_SQLITE - 1).limit(1))):
            return
        below, parts = floor, [*parts, f'"{start.word}"*']
    number = _FTS.c.rowid
    yield from _lazily(connection, query.rows(number).where(_has_all(parts), number < below))


def _has_all(parts: Sequence[str]) -> ColumnElement[bool]:
    return _FTS.c[FTS].match(" AND ".join(parts))


def _lazily(connection: Connection, statement: Select[int, str, str]) -> Hits:
    with connection.execute(statement) as rows:
        yield from (Hit(*row) for row in rows)


def _in_postgres(connection: Connection, query: Query, below: int) -> Hits:
    """Reads the newest rows first, since the index gives a common word's rows only all at once."""
    # The planner takes a tsvector to be cheap, and would make one of every row.
    connection.exec_driver_sql("SET LOCAL enable_seqscan = off")
    number, words = run_words.c.run, run_words.c.words
    top = (connection.scalar(select(func.max(number))) or 0) + 1
    below = min(below, top)
    floor = below - RECENT_IN_POSTGRES
    has_all = [words.contains(term.pattern) for term in query.terms]
    has_all += [or_(*(words.contains(f"{one[1:]} ") for one in some)) for some in query.labels]
    yield from _in_pages(connection, query, number, below, number >= floor, *has_all)
    if floor <= 1:
        return
    parts = [f"'{term.word}'" + ":*" * term.is_start for term in query.terms]
    parts += ["({})".format(" | ".join(f"'{one}'" for one in some)) for some in query.labels]
    is_match = text(f"{VECTOR} @@ CAST(:words AS tsquery)").bindparams(words=" & ".join(parts))
    found = select(number).where(is_match).cte().prefix_with("MATERIALIZED")
    yield from _in_pages(connection, query, found.c.run, floor)


def _in_pages(
    connection: Connection,
    query: Query,
    number: ColumnElement[int],
    below: int,
    *conditions: ColumnElement[bool],
) -> Hits:
    """Fetches ever larger pages, since PostgreSQL sends all that a query finds, read or not."""
    statement, size = query.rows(number).where(*conditions), 64
    while True:
        found = fetch_all(connection, Hit, statement.where(number < below).limit(size))
        yield from found
        if len(found) < size:
            return
        below, size = found[-1].number, size * 4
