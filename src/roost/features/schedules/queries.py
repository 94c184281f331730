"""Reads and writes schedules."""

from collections.abc import Sequence
from typing import TypedDict, Unpack

from sqlalchemy import Connection, delete, exists, func, insert, or_, select, update

from roost.core.access import Principal
from roost.core.base import Record
from roost.core.budget import RunBudget
from roost.core.errors import NotFound
from roost.core.permissions.policy import Mode
from roost.core.rows import ScheduleChanges, ScheduleRow
from roost.core.run import UNFINISHED
from roost.identity.key import NodeKey
from roost.store.db.statements import fetch_all, fetch_first, values_of
from roost.store.tables.features import schedules
from roost.store.tables.work import runs
from roost.store.visibility import seen

_IS_WORKING = exists().where(runs.c.id == schedules.c.open_run_id, runs.c.state.in_(UNFINISHED))
_KEEP_LIVE = ("next_run_at", "open_run_id", "paused_by")
_IS_LIVE = or_(*(schedules.c[name].is_not(None) for name in _KEEP_LIVE))


class ScheduleFilter(TypedDict, total=False):
    owner: str
    created_by: str
    agent_id: str


class MakerLimits(Record):
    """Holds what a schedule takes over from the run in which an agent made it."""

    maker: str
    mode: Mode
    budget: RunBudget | None
    via: str


class ScheduledRequest(Record):
    """Holds what a firing needs exactly, and so is stored encrypted."""

    message: str
    shown: str = ""
    """The message, less the secrets of the time. They may be forgotten before it is."""
    session_id: str | None = None
    notify: str | None = None
    bounds: MakerLimits | None = None


def request_of(key: NodeKey, row: ScheduleRow) -> ScheduledRequest:
    return ScheduledRequest.model_validate_json(key.decrypt(row.sealed, f"schedule/{row.id}"))


def is_live(row: ScheduleRow) -> bool:
    """Says whether it has a firing ahead or under way, or is paused."""
    return any(getattr(row, name) is not None for name in _KEEP_LIVE)


def find(connection: Connection, principal: Principal, schedule_id: str) -> ScheduleRow:
    row = get(connection, schedule_id)
    if row is None or not principal.sees(row.namespace, row.owner):
        raise NotFound("schedule")
    return row


def add(connection: Connection, schedule: ScheduleRow) -> None:
    connection.execute(insert(schedules), values_of(schedule))


def replace(connection: Connection, schedule: ScheduleRow) -> None:
    """Stores a schedule's new settings, and leaves its past firings alone."""
    query = update(schedules).filter_by(id=schedule.id)
    query = query.values(namespace=schedule.namespace, agent_id=schedule.agent_id)
    query = query.values(timing=schedule.timing, sealed=schedule.sealed, source=schedule.source)
    connection.execute(query)


def get(connection: Connection, schedule_id: str) -> ScheduleRow | None:
    return fetch_first(connection, ScheduleRow, select(schedules).filter_by(id=schedule_id))


def change(connection: Connection, schedule_id: str, **values: Unpack[ScheduleChanges]) -> None:
    connection.execute(update(schedules).filter_by(id=schedule_id).values(values))


def remove(connection: Connection, schedule_id: str) -> None:
    connection.execute(delete(schedules).filter_by(id=schedule_id))


def remove_of(connection: Connection, owner: str) -> None:
    connection.execute(delete(schedules).filter_by(owner=owner))


def unfinished(connection: Connection) -> Sequence[ScheduleRow]:
    return fetch_all(connection, ScheduleRow, select(schedules).where(_IS_LIVE))


def configured(connection: Connection) -> Sequence[ScheduleRow]:
    query = select(schedules).where(schedules.c.source.is_not(None))
    return fetch_all(connection, ScheduleRow, query)


def count_live(connection: Connection, **equal: Unpack[ScheduleFilter]) -> int:
    """Counts the schedules that were created by a call, and are live."""
    query = select(func.count()).select_from(schedules).filter_by(source=None, **equal)
    return connection.execute(query.where(_IS_LIVE)).scalar_one()


def newest(
    connection: Connection,
    principal: Principal,
    equal: ScheduleFilter,
    limit: int,
    cursor: int | None,
) -> Sequence[ScheduleRow]:
    query = select(schedules).filter_by(**equal).where(seen(schedules, principal))
    if cursor:
        query = query.where(schedules.c.number < cursor)
    query = query.order_by(schedules.c.number.desc()).limit(limit + 1)
    return fetch_all(connection, ScheduleRow, query)


def due(connection: Connection, now: float) -> Sequence[str]:
    query = select(schedules.c.id).where(schedules.c.next_run_at <= now)
    return connection.scalars(query.order_by(schedules.c.next_run_at, schedules.c.number)).all()


def next_due(connection: Connection) -> float | None:
    soonest: float | None = connection.scalar(select(func.min(schedules.c.next_run_at)))
    return soonest


def unreported(connection: Connection) -> Sequence[str]:
    """Gives the schedules whose run has ended, or is gone, and has not been reported."""
    query = select(schedules.c.id).where(schedules.c.open_run_id.is_not(None), ~_IS_WORKING)
    return connection.scalars(query).all()


def prune(connection: Connection, before: float) -> None:
    is_old = schedules.c.source.is_(None) & (schedules.c.fired_at < before)
    connection.execute(delete(schedules).where(is_old, ~_IS_LIVE))
