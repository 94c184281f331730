"""Queries on schedules and on the deliveries of inbound webhooks."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, exists, func, insert, select, update

from roost.core.access import Principal
from roost.core.base import Json
from roost.core.run import UNFINISHED
from roost.store.pages import AnyRow
from roost.store.reach import seen
from roost.store.tables import deliveries, runs, schedules

_IS_WORKING = exists().where(runs.c.id == schedules.c.open_run_id, runs.c.state.in_(UNFINISHED))
_IS_LIVE = schedules.c.next_run_at.is_not(None) | schedules.c.open_run_id.is_not(None)


def add(connection: Connection, values: Json) -> AnyRow:
    return connection.execute(insert(schedules).values(values).returning(schedules)).one()


def get(connection: Connection, schedule_id: str) -> AnyRow | None:
    return connection.execute(select(schedules).filter_by(id=schedule_id)).first()


def change(connection: Connection, schedule_id: str, **values: object) -> None:
    connection.execute(update(schedules).filter_by(id=schedule_id).values(values))


def remove(connection: Connection, schedule_id: str) -> None:
    connection.execute(delete(schedules).filter_by(id=schedule_id))


def remove_of(connection: Connection, owner: str) -> None:
    connection.execute(delete(schedules).filter_by(owner=owner))


def unfinished(connection: Connection) -> Sequence[AnyRow]:
    return connection.execute(select(schedules).where(_IS_LIVE)).all()


def configured(connection: Connection) -> Sequence[AnyRow]:
    return connection.execute(select(schedules).where(schedules.c.source.is_not(None))).all()


def count_live(connection: Connection, **equal: str) -> int:
    """Those that were created by a call, and have a firing ahead or under way."""
    query = select(func.count()).select_from(schedules).filter_by(source=None, **equal)
    return connection.execute(query.where(_IS_LIVE)).scalar_one()


def newest(
    connection: Connection, principal: Principal, equal: Json, limit: int, cursor: int | None
) -> Sequence[AnyRow]:
    query = select(schedules).filter_by(**equal).where(seen(schedules, principal))
    if cursor:
        query = query.where(schedules.c.number < cursor)
    return connection.execute(query.order_by(schedules.c.number.desc()).limit(limit + 1)).all()


def due(connection: Connection, now: float) -> Sequence[str]:
    query = select(schedules.c.id).where(schedules.c.next_run_at <= now)
    return connection.scalars(query.order_by(schedules.c.next_run_at, schedules.c.number)).all()


def next_due(connection: Connection) -> float | None:
    soonest: float | None = connection.scalar(select(func.min(schedules.c.next_run_at)))
    return soonest


def unreported(connection: Connection) -> Sequence[str]:
    """Those whose run has ended, or is gone, and has not been reported."""
    query = select(schedules.c.id).where(schedules.c.open_run_id.is_not(None), ~_IS_WORKING)
    return connection.scalars(query).all()


def prune(connection: Connection, before: float) -> None:
    is_old = schedules.c.source.is_(None) & (schedules.c.fired_at < before)
    connection.execute(delete(schedules).where(is_old, ~_IS_LIVE))


def claim_delivery(connection: Connection, values: Json) -> AnyRow:
    """The earlier delivery with this body or this id, or else this one, stored."""
    for column in ("digest", "id"):
        same = {"webhook_id": values["webhook_id"], column: values[column]}
        if earlier := connection.execute(select(deliveries).filter_by(**same)).first():
            return earlier
    return connection.execute(insert(deliveries).values(values).returning(deliveries)).one()


def settle_delivery(connection: Connection, delivery: AnyRow, run_id: str) -> None:
    query = update(deliveries).filter_by(webhook_id=delivery.webhook_id, digest=delivery.digest)
    connection.execute(query.values(run_id=run_id))
