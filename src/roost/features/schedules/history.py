"""Keeps the history of each schedule's firings."""

from contextlib import suppress

from sqlalchemy import Connection, delete, insert, select, update

from roost.core.access import Principal
from roost.core.errors import NotFound
from roost.core.rows import FiringRow, Page, page
from roost.core.run import Run
from roost.engine.access import authorize
from roost.features.schedules import reasons
from roost.features.schedules.settings import Firing, as_time
from roost.store import runs
from roost.store.db.statements import fetch_all, values_of
from roost.store.tables.features import firings

MAX_KEPT = 1000


class PastFiring(Firing):
    started_by: str | None
    """Who had it run at once. Null for a firing at one of its times."""
    run: Run | None
    """Null if it started none, or if that run's session is deleted."""


def add(connection: Connection, schedule_id: str, firing: Firing, started_by: str | None) -> None:
    """Adds a firing, and drops the oldest ones beyond the most that are kept."""
    at, why = firing.at.timestamp(), {"error": firing.error, "code": firing.code}
    row = FiringRow(schedule_id, at, firing.outcome, 0, firing.run_id, started_by=started_by, **why)
    connection.execute(insert(firings), values_of(row))
    numbers = select(firings.c.number).filter_by(schedule_id=schedule_id)
    too_old = numbers.order_by(firings.c.number.desc()).offset(MAX_KEPT)
    connection.execute(delete(firings).where(firings.c.number.in_(too_old)))


def has_run(connection: Connection, schedule_id: str, run_id: str) -> bool:
    query = select(firings.c.number).filter_by(schedule_id=schedule_id, run_id=run_id)
    return connection.scalar(query) is not None


def end(connection: Connection, schedule_id: str, firing: Firing) -> None:
    """Stores how a firing's run ended. The run's own words stay with it, and go when it goes."""
    query = update(firings).filter_by(schedule_id=schedule_id, run_id=firing.run_id)
    connection.execute(query.values(outcome=firing.outcome, code=firing.code))


def newest(
    connection: Connection, principal: Principal, schedule_id: str, limit: int, cursor: int | None
) -> Page[PastFiring]:
    query = select(firings).filter_by(schedule_id=schedule_id).order_by(firings.c.number.desc())
    if cursor:
        query = query.where(firings.c.number < cursor)
    rows = fetch_all(connection, FiringRow, query.limit(limit + 1))
    return page(rows, limit, lambda row: _view(connection, principal, row), lambda row: row.number)


def _view(connection: Connection, principal: Principal, row: FiringRow) -> PastFiring:
    at, run = as_time(row.at), None
    if row.run_id:
        with suppress(NotFound):
            run = runs.view(connection, authorize.run(connection, principal, row.run_id))
    known = dict(reasons.of_run(at, run)) if run else row._asdict() | {"at": at}
    return PastFiring(**known | {"started_by": row.started_by, "run": run})
