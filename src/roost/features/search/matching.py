"""Asks the index for the runs that have a query's words. Only this differs between databases."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, column, func, or_, select, table, text

from roost.features.search.words import Term
from roost.store.db.statements import fetch_all
from roost.store.sessions import DELETED
from roost.store.tables.search import FTS, VECTOR, run_words
from roost.store.tables.work import runs, sessions

RECENT_RUNS = 1000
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
    return search(connection, query, below)


def _in_sqlite(connection: Connection, query: Query, below: int | None) -> Hits:
    # A word holds only letters and digits, so none can end its quotes.
    parts = [f'"{term.word}"' + "*" * term.is_start for term in query.terms]
    parts += ["({})".format(" OR ".join(f'"{one}"' for one in some)) for some in query.labels]
    statement = query.rows(_FTS.c.rowid).where(_FTS.c[FTS].match(" AND ".join(parts)))
    if below:
        statement = statement.where(_FTS.c.rowid < below)
    with connection.execute(statement) as rows:
        yield from (Hit(*row) for row in rows)


def _in_postgres(connection: Connection, query: Query, below: int | None) -> Hits:
    """Reads the newest rows first, since the index gives a common word's rows only all at once."""
    # The planner takes a tsvector to be cheap, and would make one of every row.
    connection.exec_driver_sql("SET LOCAL enable_seqscan = off")
    number, words = run_words.c.run, run_words.c.words
    top = (connection.scalar(select(func.max(number))) or 0) + 1
    below = min(below or top, top)
    floor = below - RECENT_RUNS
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
