"""Holds the queries on the runs that answered a chat client's history."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, exists, insert, select, update

from roost.core.events import Logged
from roost.core.rows import CompletionRow, RunRow
from roost.core.run import UNFINISHED
from roost.store.db.statements import fetch_all, fetch_first, values_of
from roost.store.tables.features import completions
from roost.store.tables.work import events, runs

MAX_ALIKE = 20
MAX_RETOLD_RUNS = 500
# The official SDKs pause for 8 seconds at most before a retry.
PAUSE_SECONDS = 10
# Long enough for a restart of the server.
OWED_SECONDS = 60
# From a request's start until its run is stored.
ACCEPT_SECONDS = 2


class Match(NamedTuple):
    completion: CompletionRow
    session_id: str
    number: int


def add(connection: Connection, completion: CompletionRow) -> None:
    connection.execute(insert(completions), values_of(completion))


def alike(connection: Connection, asked: str, answer: str) -> list[Match]:
    """Gives the latest completions with this answer, and the latest whose client left early."""
    query = select(completions, runs.c.session_id, runs.c.number).join_from(completions, runs)
    query = query.where(completions.c.asked == asked)
    query = query.order_by(runs.c.number.desc()).limit(MAX_ALIKE)
    return [
        Match(CompletionRow(*row[:-2]), *row[-2:])
        for fits in (completions.c.answer == answer, completions.c.answer.is_(None))
        for row in connection.execute(query.where(fits))
    ]


def of_run(connection: Connection, run: RunRow) -> Match | None:
    found = fetch_first(connection, CompletionRow, select(completions).filter_by(run_id=run.id))
    return Match(found, run.session_id, run.number) if found else None


def runs_until(connection: Connection, last: RunRow) -> Sequence[RunRow]:
    """Gives this run and those before it in its session, the newest first."""
    query = select(runs).where(runs.c.session_id == last.session_id, runs.c.number <= last.number)
    query = query.order_by(runs.c.number.desc()).limit(MAX_RETOLD_RUNS)
    return fetch_all(connection, RunRow, query)


def answer_events(connection: Connection, run: int) -> Sequence[Logged]:
    """Gives the events that the content of a whole answer is made from."""
    query = select(*events.c["id", "type", "data"]).where(events.c.run == run)
    query = query.where(events.c.type.in_(("system", "assistant", "result")))
    return fetch_all(connection, Logged, query.order_by(events.c.id))


def retried(
    connection: Connection, asked: str, fingerprint: str | None, timeout: float
) -> RunRow | None:
    """Gives the run of this very request, if a client can have given up on it a moment ago.

    The first try may have made no run, so an earlier one that asked the same must not count.
    """
    is_pending = _is_pending()
    # An answer that went into a dead connection counts as sent, and its client times out.
    began = time.time() - timeout
    timed_out = runs.c.created_at.between(began - PAUSE_SECONDS, began + ACCEPT_SECONDS)
    query = select(runs).join_from(completions, runs)
    query = query.where(completions.c.asked == asked, runs.c.fingerprint == fingerprint)
    query = query.where(is_pending | timed_out).order_by(is_pending.desc(), runs.c.number.desc())
    return fetch_first(connection, RunRow, query.limit(1))


def orphaned(
    connection: Connection, asked: str, fingerprint: str | None, restart: float
) -> RunRow | None:
    """Gives the run of this very request, if a restart kept its client from the answer."""
    query = select(runs).join_from(completions, runs)
    query = query.where(completions.c.asked == asked, runs.c.fingerprint == fingerprint)
    query = query.where(_is_pending(), runs.c.created_at < restart, ~runs.c.cancel_requested)
    query = query.where(runs.c.state.in_((*UNFINISHED, "completed")))
    return fetch_first(connection, RunRow, query.order_by(runs.c.number.desc()).limit(1))


def _is_pending() -> ColumnElement[bool]:
    recently = time.time() - OWED_SECONDS
    is_recent = exists().where(events.c.run == runs.c.number, events.c.at > recently)
    return completions.c.answer.is_(None) & (runs.c.state.in_(UNFINISHED) | is_recent)


def answer(connection: Connection, run_id: str, answer: str, used_tools: bool) -> None:
    values = {"answer": answer} | ({"has_more": True} if used_tools else {})
    connection.execute(update(completions).filter_by(run_id=run_id).values(values))


def take(connection: Connection, run_id: str) -> bool:
    """Claims the right to go on from this run, which only one request gets."""
    query = update(completions).filter_by(run_id=run_id, taken=False).values(taken=True)
    return connection.execute(query).rowcount == 1


def give_back(connection: Connection, run_id: str) -> None:
    """Lets another request go on from the run before this one, which came to nothing."""
    own = select(completions.c.follows).filter_by(run_id=run_id, taken=False)
    if before := connection.scalar(own):
        connection.execute(update(completions).filter_by(run_id=before).values(taken=False))
        query = update(completions).filter_by(run_id=run_id)
        connection.execute(query.values(follows=None, taken=True))
