"""Holds the queries on runs as A2A tasks, and on their push configurations."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, exists, func, select, tuple_

from roost.core.access import Principal
from roost.core.rows import EventRow, PushRow, RunRow
from roost.core.run import UNFINISHED
from roost.store.db.statements import fetch_all, values_of
from roost.store.tables.features import pushes
from roost.store.tables.work import events, runs
from roost.store.visibility import seen_runs

# The events that change a task's status, and all that a task is made from.
CHANGES = ("user", "approval", "approval_resolved", "result")
TYPES = (*CHANGES, "assistant", "artifact", "partial_message", "system", "step")
Phase = Literal["submitted", "working", "input_required", "completed", "failed", "canceled"]

_OWN = events.c.run == runs.c.number
_CHANGES = _OWN & events.c.type.in_(CHANGES)
_LAST_CHANGE = select(events.c.at).where(_CHANGES).order_by(events.c.id.desc()).limit(1)
_CHANGED_AT = func.coalesce(_LAST_CHANGE.scalar_subquery(), runs.c.created_at)
# A task's place in a list: when it last changed, and its run's number.
TaskCursor = tuple[float, int]


class TaskFilter(NamedTuple):
    principal: Principal
    agent_id: str
    context: str
    phase: Phase | None
    since: float | None
    before: TaskCursor | None


def entries(connection: Connection, run: int, after: int, until: int) -> Sequence[EventRow]:
    return fetch_all(connection, EventRow, _entries(run, until).where(events.c.id > after))


def outline(connection: Connection, run: int, until: int, artifacts: bool) -> Sequence[EventRow]:
    """Gives the log from its start, less the deltas that a whole message has replaced."""
    said = select(func.max(events.c.id)).filter_by(run=run, type="assistant")
    last_said = connection.scalar(said.where(events.c.id <= until)) or 0
    is_needed: ColumnElement[bool] = (events.c.type != "partial_message") | (
        events.c.id > last_said
    )
    if not artifacts:
        is_needed = events.c.type.not_in(("partial_message", "artifact"))
    return fetch_all(connection, EventRow, _entries(run, until).where(is_needed))


def _entries(run: int, until: int) -> Any:
    query = select(events).filter_by(run=run).order_by(events.c.id)
    return query.where(events.c.type.in_(TYPES), events.c.id <= until)


def tasks(
    connection: Connection, wanted: TaskFilter, limit: int
) -> tuple[list[tuple[RunRow, TaskCursor]], int]:
    """Gives a page, the last to change first, and how many tasks there are on all pages."""
    principal, agent_id, context, phase, since, before = wanted
    where = [runs.c.agent_id == agent_id, seen_runs(principal)]
    if context:
        where.append((runs.c.session_id == context) | (runs.c.session_name == context))
    if phase:
        where.append(_in_phase(phase))
    if since is not None:
        where.append(since <= _CHANGED_AT)
    total = connection.scalar(select(func.count()).select_from(runs).where(*where)) or 0
    if before:
        where.append(tuple_(_CHANGED_AT, runs.c.number) < before)
    changed_at = _CHANGED_AT.label("changed_at")
    query = select(runs, changed_at).where(*where).order_by(changed_at.desc(), runs.c.number.desc())
    rows = connection.execute(query.limit(limit))
    return [(RunRow(*row[:-1]), (row.changed_at, row.number)) for row in rows], total


def _in_phase(phase: Phase) -> ColumnElement[bool]:
    def count(kind: str) -> ColumnElement[int]:
        return select(func.count()).where(_OWN, events.c.type == kind).scalar_subquery()

    unfinished, begun = runs.c.state.in_(UNFINISHED), exists().where(_CHANGES)
    asks = count("approval") > count("approval_resolved")
    return {
        "submitted": unfinished & ~begun,
        "working": unfinished & begun & ~asks,
        "input_required": unfinished & asks,
        "completed": runs.c.state == "completed",
        "failed": runs.c.state.in_(("failed", "expired")),
        "canceled": runs.c.state == "cancelled",
    }[phase]


def add_push(connection: Connection, push: PushRow) -> None:
    connection.execute(pushes.insert(), values_of(push))


def pushes_of(connection: Connection, run_id: str, owner: str) -> Sequence[PushRow]:
    query = select(pushes).filter_by(run_id=run_id, owner=owner).order_by(pushes.c.number)
    return fetch_all(connection, PushRow, query)


def remove_push(connection: Connection, number: int) -> None:
    connection.execute(pushes.delete().filter_by(number=number))


def has_open_pushes(connection: Connection) -> bool:
    return bool(connection.scalar(select(exists().where(pushes.c.is_open))))


def pushes_behind(connection: Connection, limit: int) -> Sequence[PushRow]:
    """Gives the configurations whose task has changed since their last notification."""
    news = exists().where(_CHANGES, events.c.id > pushes.c.told)
    query = select(pushes).join(runs).where(pushes.c.is_open, news)
    return fetch_all(connection, PushRow, query.order_by(pushes.c.number).limit(limit))


def advance_push(connection: Connection, push: PushRow, told: int, is_open: bool) -> bool:
    """Notes a notification. Gives False if another server was first, or the push is gone."""
    query = pushes.update().filter_by(number=push.number, told=push.told)
    return connection.execute(query.values(told=told, is_open=is_open)).rowcount == 1
