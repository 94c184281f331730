"""Reports what has been spent."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

from sqlalchemy import Connection

from roost.core.access import Principal
from roost.core.base import CamelRecord, Json, omitted
from roost.core.budget import Usage
from roost.core.errors import RoostError
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.engine.runs import budgets
from roost.store import spend
from roost.store.db.database import Database
from roost.store.spend import SpendTotals

# What `by` can name, with the column of each.
KEYS = {"day": "day", "user": "owner", "agent": "agent_id", "model": "model"}


class Spend(CamelRecord):
    day: date | None = omitted()
    user: str | None = omitted()
    """Who pays: whoever began the work, or owns the schedule."""
    agent_id: str | None = omitted()
    model: str | None = omitted()
    """A row has those of these four that `by` names."""
    runs: int
    usage: Usage
    cost_usd: float | None
    unpriced_calls: int
    """Model calls that `costUsd` leaves out."""


class BudgetStatus(CamelRecord):
    agent_id: str | None
    namespace: str | None
    user: str | None
    """Whose it is. All three are null for the node's."""
    key: str
    limit_usd: float
    spent_usd: float


class UsageReport(CamelRecord):
    spend: list[Spend]
    budgets: list[BudgetStatus]


@dataclass(frozen=True)
class UsageOperations(Feature):
    database: Database
    catalog: Catalog
    principals: Principals

    @operation("anyone", "GET /v1/metrics")
    async def get_metrics(self, caller: Caller) -> Json:
        """Show the runs, tokens and cost of all time, in total and by agent."""
        rows = await self.database.read(lambda c: spend.totals(c, caller.principal, ["agent_id"]))

        def tokens(*rows: SpendTotals) -> Json:
            usage = sum(map(_usage, rows), Usage())
            return {"input": usage.total - usage.output_tokens, "output": usage.output_tokens}

        return {
            "totalRequests": sum(row.runs for row in rows),
            "totalTokens": tokens(*rows),
            "totalCost": _cost(*rows),
            "unpricedCalls": sum(row.unpriced_calls for row in rows),
            "agentMetrics": {
                row.agent_id: {"requests": row.runs, "tokens": tokens(row), "cost": _cost(row)}
                for row in rows
            },
            "uptime": caller.engine.uptime,
        }

    @operation("anyone", "GET /v1/usage")
    async def get_usage(
        self,
        caller: Caller,
        since: date | None = None,
        until: date | None = None,
        by: str = "day,agent,model",
    ) -> UsageReport:
        """Show spend from `since` through `until` (default: this month), and budgets.

        Days are UTC. `by` says what a row stands for: any of day, user, agent and model, with
        commas between. Costs leave out the calls with no known price, which `unpricedCalls` counts.
        """
        start, grouped = since or (until or spend.today()).replace(day=1), _columns(by)
        if until and until < start:
            raise RoostError("The last day of the period is before its first.").at("until")
        limits = [limit for limit in self._limits_seen(caller.principal) if limit.period != "run"]

        def read(connection: Connection) -> UsageReport:
            rows = spend.totals(connection, caller.principal, grouped, start, until)
            shown = [_spend(row, grouped) for row in rows]
            return UsageReport(spend=shown, budgets=list(_statuses(connection, limits)))

        return await self.database.read(read)

    def _limits_seen(self, principal: Principal) -> Iterator[budgets.BudgetLimit]:
        """Yields the budgets whose spending the principal may see, since it includes others'."""
        config, agents = self.catalog.config, self.catalog.resolved.agents.values()
        administered = [one for one in agents if principal.has("admin", one.agent.namespace)]
        if principal.is_owner:
            yield from budgets.node_limits(config) + budgets.unattended_limits(config)
        for name in {found.agent.namespace for found in administered if found.is_defined}:
            yield from budgets.unattended_limits(config, name)
        for name in self.principals.namespace_budgets:
            if principal.has("admin", name):
                yield from budgets.namespace_limits(self.principals, name)
        for name in self.principals.user_budgets if principal.is_owner else [principal.name]:
            yield from budgets.user_limits(self.principals, name)
        for found in administered:
            yield from budgets.agent_limits(found.agent)


def _columns(by: str) -> list[str]:
    names = {name.strip() for name in by.split(",")}
    if not names <= KEYS.keys():
        raise RoostError(f"Invalid request: by takes {', '.join(KEYS)}, with commas between")
    return [column for name, column in KEYS.items() if name in names]


def _spend(row: SpendTotals, columns: list[str]) -> Spend:
    keys = {"user" if name == "owner" else name: getattr(row, name) for name in columns}
    counts = {"runs": row.runs, "unpriced_calls": row.unpriced_calls}
    return Spend(**keys, **counts, usage=_usage(row), cost_usd=_cost(row))


def _statuses(connection: Connection, limits: list[budgets.BudgetLimit]) -> Iterator[BudgetStatus]:
    for limit in limits:
        spent = budgets.spent_in_period(connection, limit)
        # Every node has this one, so it is listed only on a day when it is used.
        if spent or "unattended" not in limit.scope:
            yield BudgetStatus(
                agent_id=limit.scope.get("agent_id"),
                namespace=limit.scope.get("namespace"),
                user=limit.scope.get("owner"),
                key=limit.key,
                limit_usd=limit.size,
                spent_usd=spent,
            )


def _usage(row: SpendTotals) -> Usage:
    return Usage.model_validate(row, from_attributes=True)


def _cost(*rows: SpendTotals) -> float | None:
    """Gives the cost, which is None and not 0 when nothing that was used has a known price."""
    usd = round(sum(float(row.usd) for row in rows), 10)
    return None if not usd and any(row.unpriced_calls for row in rows) else usd
