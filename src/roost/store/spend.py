"""Stores what was spent, as daily totals and as a traced run's calls, and sums what is held."""

import time
from collections.abc import Sequence
from datetime import UTC, date, datetime
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Table,
    Text,
    bindparam,
    func,
    literal_column,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite

from roost.core.access import Principal
from roost.core.base import Json
from roost.core.budget import Charge
from roost.core.rows import RunRow
from roost.store.db.backend import Later
from roost.store.db.statements import ask, write
from roost.store.run_tree import path
from roost.store.tables.work import charges, runs, spend
from roost.store.visibility import seen

_COUNTERS = [column for column in spend.c if not column.primary_key]
_ZERO = {column.name: 0 for column in _COUNTERS}
_ADD = {
    name: query.on_conflict_do_update(
        index_elements=list(spend.primary_key),
        set_={column: column + query.excluded[column.name] for column in _COUNTERS},
    )
    for name, query in (("sqlite", sqlite.insert(spend)), ("postgresql", postgresql.insert(spend)))
}


class SpendTotals(NamedTuple):
    """Holds the sums of one group. What it was not grouped by is empty."""

    runs: int
    calls: int
    unpriced_calls: int
    input_tokens: int
    output_tokens: int
    cache_creation_input_tokens: int
    cache_read_input_tokens: int
    usd: float
    unattended_usd: float
    day: str = ""
    agent_id: str = ""
    model: str = ""
    via: str = ""
    owner: str = ""


class PastAgent(NamedTuple):
    namespace: str
    address: str
    is_defined: bool
    """It was set up through the API."""


def today() -> date:
    return datetime.now(UTC).date()


def count_run(connection: Connection, run: RunRow, model: str) -> None:
    _add(connection, run, model, {"runs": 1})


def add_charge(connection: Connection, run: RunRow, charge: Charge) -> None:
    counts = {"calls": 1, "unpriced_calls": int(charge.usd is None), "usd": charge.usd or 0}
    if run.unattended:
        counts["unattended_usd"] = charge.usd or charge.assumed_usd
    _add(connection, run, charge.model, counts | dict(charge.usage))


def add_unattended(connection: Connection, run: RunRow, model: str, usd: float) -> None:
    _add(connection, run, model, {"unattended_usd": usd})


def _add(connection: Connection, run: RunRow, model: str, counts: Json) -> None:
    row = {"day": str(today()), "model": model, **_ZERO, **counts}
    row |= {"namespace": run.namespace, "agent_id": run.performer, "owner": run.owner}
    row |= {"via": run.via, "own_key": run.own_key}
    write(connection, _ADD[connection.dialect.name], row)


def past_agents(connection: Connection) -> list[PastAgent]:
    """Gives each agent that has had a run, the latest first, and within a day the file's first."""
    agent = spend.c["namespace", "agent_id", "own_key"]
    query = select(*agent).group_by(*agent).order_by(func.max(spend.c.day).desc(), spend.c.own_key)
    return [PastAgent(*row) for row in connection.execute(query)]


def spent_usd(connection: Connection, scope: Json, since: date) -> float:
    return connection.scalar(_spent(*scope), _bound(scope) | {"since": str(since)}) or 0.0


def ask_used(
    connection: Connection, scope: Json, since: date, except_run: str
) -> Later[tuple[float, float]]:
    """Gives what is spent and what is held. Two statements could miss a call that is settled."""
    bound = _bound(scope) | {"since": str(since), "run": except_run}
    rows = ask(connection, _used(*scope), bound)
    return lambda: next((spent or 0.0, held or 0.0) for spent, held in rows())


# Every model call asks these, and building a query costs more than running it.
@cache
def _used(*scope: str) -> Select[Any, Any]:
    return select(_spent(*scope).scalar_subquery(), _held(*scope).scalar_subquery())


@cache
def _spent(*scope: str) -> Select[Any]:
    usd = spend.c.unattended_usd if "unattended" in scope else spend.c.usd
    columns = [name for name in scope if name != "unattended"]
    query = select(func.sum(usd)).where(spend.c.day >= bindparam("since"))
    return query.where(*_within(spend, spend.c.agent_id, columns))


def _held(*scope: str) -> Select[Any]:
    query = select(func.sum(runs.c.held_usd)).where(*_within(runs, runs.c.performer, scope))
    is_started = runs.c.state.in_([literal_column("'running'"), literal_column("'waiting'")])
    return query.where(is_started, runs.c.id != bindparam("run"))


def _within(
    table: Table, agent: ColumnElement[str], scope: Sequence[str]
) -> list[ColumnElement[bool]]:
    """Matches a budget's scope. An agent's also covers what others spend on the tasks it sends."""
    if "agent_id" in scope:
        passed_on = func.replace(table.c.via, bindparam("via", type_=Text), "") != table.c.via
        return [(agent == bindparam("agent_id")) | passed_on]
    return [table.c[name] == bindparam(name) for name in scope]


def _bound(scope: Json) -> Json:
    return scope | {"via": path(scope.get("agent_id", ""))}


def totals(
    connection: Connection,
    principal: Principal,
    by: list[str],
    since: date | None = None,
    until: date | None = None,
) -> Sequence[SpendTotals]:
    keys = [spend.c[name] for name in by]
    query = select(*keys, *(func.sum(column).label(column.name) for column in _COUNTERS))
    query = query.where(seen(spend, principal))
    if since:
        query = query.where(spend.c.day >= str(since))
    if until:
        query = query.where(spend.c.day <= str(until))
    rows = connection.execute(query.group_by(*keys).order_by(*keys))
    return [SpendTotals(**row._asdict()) for row in rows]


def add_traced_call(connection: Connection, run: int, charge: Charge) -> None:
    values = {"run": run, "data": charge.model_dump_json(), "at": time.time()}
    connection.execute(charges.insert(), values)


def traced_calls(connection: Connection, run: int) -> list[tuple[float, Charge]]:
    """Gives the model calls of a traced run, each with the time when it was stored."""
    rows = connection.execute(select(charges).filter_by(run=run))
    return [(row.at, Charge.model_validate_json(row.data)) for row in rows]
