"""Reserves money and tokens against every budget above a run."""

from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Literal

from sqlalchemy import Connection

from roost.config.data.prices import price
from roost.core.base import Json
from roost.core.budget import Amount, Budget, RunBudget, Usage
from roost.core.errors import RunFailed
from roost.core.rows import RunRow
from roost.core.settings.agent import Agent
from roost.core.settings.config import Config, ResolvedAgent
from roost.core.settings.provider import LOGIN, Endpoint
from roost.engine.access.principals import Principals
from roost.engine.runs.event_log import RunLog
from roost.store import locks, run_tree, runs, spend

WARN_AT = 0.8
# A run gets more than it needs only from this share of what is left, so others still fit.
SPARE_SHARE = 0.1
_NO_USAGE = Usage()
UNMETERED_RUN_USD = 0.10
"""What a run counts as when its model calls do not pass Roost."""


@dataclass(frozen=True)
class BudgetLimit:
    whose: str
    period: Literal["run", "day", "month"]
    unit: Literal["usd", "tokens"]
    size: float
    scope: Json
    """The columns that pick out the runs that it covers."""
    run_id: str | None = None
    """The run whose own limit it is, when that is one above this."""

    @property
    def key(self) -> str:
        key = f"{self.period}{self.unit.capitalize()}"
        return f"unattendedBudget.{key}" if "unattended" in self.scope else key

    @property
    def name(self) -> str:
        return f"{self.whose} budget {self.key}"

    def show(self, amount: float) -> str:
        return f"${amount:.4f}" if self.unit == "usd" else f"{amount:,.0f} tokens"


@dataclass(frozen=True)
class Balance:
    """Says how much of a limit is used. Its messages omit amounts that cover others' work."""

    limit: BudgetLimit
    spent: float
    held_by_others: float

    @property
    def left(self) -> float:
        return self.limit.size - self.spent - self.held_by_others

    def warning(self) -> str | None:
        limit = self.limit
        if self.spent < limit.size * WARN_AT or not self.spent:
            return None
        how_much = "all" if self.spent >= limit.size else f"over {WARN_AT:.0%}"
        if limit.period != "run":
            return f"{limit.name} is {how_much} spent."
        share = f"{limit.show(self.spent)} of {limit.show(limit.size)}"
        return f"{limit.name} is {how_much} spent: {share}."

    def is_far_from_warning(self, more: Amount) -> bool:
        taken: float = self.spent + self.held_by_others + getattr(more, self.limit.unit)
        return taken < self.limit.size * WARN_AT / 2

    def refusal(self, need: float) -> str:
        limit = self.limit
        if limit.period != "run":
            return (
                f"{limit.name} does not cover this model call, which needs about "
                f"{limit.show(need)}. Raise the budget, or wait for the next UTC {limit.period}. "
                "`roost usage` shows the budgets that you may see."
            )
        held = f", {limit.show(self.held_by_others)} is held" if self.held_by_others else ""
        return (
            f"{limit.name} of {limit.show(limit.size)} does not cover this model call: "
            f"{limit.show(self.spent)} is spent{held} and the call needs about "
            f"{limit.show(need)}. Raise the budget."
        )


def limits_of(whose: str, budget: RunBudget | None, scope: Json) -> list[BudgetLimit]:
    if budget is None:
        return []
    found = []
    if budget.run_usd is not None:
        found.append(BudgetLimit(whose, "run", "usd", budget.run_usd, scope))
    if budget.run_tokens is not None:
        found.append(BudgetLimit(whose, "run", "tokens", budget.run_tokens, scope))
    if isinstance(budget, Budget) and budget.day_usd is not None:
        found.append(BudgetLimit(whose, "day", "usd", budget.day_usd, scope))
    if isinstance(budget, Budget) and budget.month_usd is not None:
        found.append(BudgetLimit(whose, "month", "usd", budget.month_usd, scope))
    return found


def agent_limits(agent: Agent) -> list[BudgetLimit]:
    scope = {"namespace": agent.namespace, "agent_id": agent.address}
    return limits_of(f"Agent {agent.address}'s", agent.budget, scope)


def user_limits(principals: Principals, name: str) -> list[BudgetLimit]:
    return limits_of(f"User {name}'s", principals.user_budgets.get(name), {"owner": name})


def namespace_limits(principals: Principals, name: str) -> list[BudgetLimit]:
    budget = principals.namespace_budgets.get(name)
    return limits_of(f"Namespace {name}'s", budget, {"namespace": name})


def node_limits(config: Config) -> list[BudgetLimit]:
    return limits_of("The node's", config.budget, {"own_key": False})


def unmeterable(resolved: ResolvedAgent, limits: list[BudgetLimit]) -> str | None:
    """Says why one of these budgets could not hold for this agent."""
    endpoint, model = resolved.endpoint, resolved.agent.model or ""
    if endpoint is None:
        return None
    for limit in limits:
        if endpoint.name == LOGIN:
            return f"{limit.name} cannot hold: with provider login no model call passes Roost."
        if limit.unit == "usd" and _is_unpriced(resolved.agent, endpoint, model):
            advice = "Use runTokens, or add the model to its provider's prices."
            return f"{limit.name} cannot hold: {model} has no known price. {advice}"
    return None


def _is_unpriced(agent: Agent, endpoint: Endpoint, model: str) -> bool:
    if (has_price := agent.kind.has_price(agent)) is not None:
        return not has_price
    return price(endpoint, model, _NO_USAGE) is None


def spent_in_period(connection: Connection, limit: BudgetLimit) -> float:
    return spend.spent_usd(connection, limit.scope, _start(limit))


def _start(limit: BudgetLimit) -> date:
    return spend.today() if limit.period == "day" else spend.today().replace(day=1)


def locks_of(limits: list[BudgetLimit]) -> list[str]:
    """Gives what to lock before holding any of these. The tree's lock guards a run's own limit."""
    return [locks.of_budget(limit.scope) for limit in limits if limit.period != "run"]


def balances(connection: Connection, run_id: str, limits: list[BudgetLimit]) -> list[Balance]:
    asked = run_tree.ask_alone(connection, run_id)
    used = [
        None
        if limit.period == "run"
        else spend.ask_used(connection, limit.scope, _start(limit), run_id)
        for limit in limits
    ]
    alone = asked()

    def of_run(limit: BudgetLimit) -> Balance:
        if (tree := alone) is None or limit.run_id:
            top = runs.find(connection, limit.run_id or run_id)
            tree = run_tree.totals(connection, top, except_held_by=run_id)
        if limit.unit == "usd":
            return Balance(limit, tree.usd, tree.held_usd)
        return Balance(limit, tree.tokens, tree.held_tokens)

    pairs = zip(limits, used, strict=True)
    return [Balance(limit, *sums()) if sums else of_run(limit) for limit, sums in pairs]


def reserve(
    connection: Connection, run_id: str, limits: list[BudgetLimit], need: Amount, wish: Amount
) -> tuple[Amount | str, list[Balance]]:
    """Gives what the run now holds, or why it cannot. No two runs get the same money.

    The transaction must hold `locks_of(limits)`.
    """
    found = balances(connection, run_id, limits)
    granted = dict(wish)
    for balance in found:
        unit = balance.limit.unit
        needed = getattr(need, unit)
        if needed > balance.left:
            return balance.refusal(needed), found
        granted[unit] = min(granted[unit], max(needed, balance.left * SPARE_SHARE))
    held = Amount(usd=granted["usd"], tokens=int(granted["tokens"]))
    runs.change(connection, run_id, held_usd=held.usd, held_tokens=held.tokens)
    return held, found


def unattended_limits(config: Config, namespace: str | None = None) -> list[BudgetLimit]:
    """Gives the one limit over the runs of schedules and webhooks, and their tasks.

    The agents on a namespace's own key have one apart, since their admin chooses their prices.
    """
    if (size := config.unattended_budget.day_usd) is None:
        return []
    scope: Json = {"unattended": True, "own_key": namespace is not None}
    if namespace is None:
        return [BudgetLimit("The node's", "day", "usd", size, scope)]
    scope["namespace"] = namespace
    return [BudgetLimit(f"Namespace {namespace}'s", "day", "usd", size, scope)]


async def admit_unattended(
    config: Config, resolved: ResolvedAgent, run: RunRow, log: RunLog
) -> list[BudgetLimit]:
    """Gives the limits that this attempt must reserve against. Raises `RunFailed`."""
    if not run.unattended:
        return []
    found = unattended_limits(config, run.namespace if run.own_key else None)
    if not _is_unmetered(resolved):
        return found
    # A run that goes on after a restart has been counted.
    is_new = run.host is None and (run.attempt == 1 or run.performer != run.agent_id)
    model = resolved.agent.model or ""
    count = partial(_count_unmetered, run=run, model=model, found=found)
    if is_new and (refusal := await log.commit(count, locks_of(found))):
        raise RunFailed(refusal, "budget_exceeded")
    return []


def _is_unmetered(resolved: ResolvedAgent) -> bool:
    """Says whether the agent calls models where Roost cannot see it."""
    agent = resolved.agent
    if resolved.endpoint:
        return resolved.endpoint.name == LOGIN
    return agent.kind.calls_models_itself(agent)


def _count_unmetered(
    connection: Connection, run: RunRow, model: str, found: list[BudgetLimit]
) -> str | None:
    for balance in balances(connection, run.id, found):
        if round(balance.left, 6) < UNMETERED_RUN_USD:
            return (
                f"{balance.limit.name} does not cover this run. Its model calls do not pass "
                f"Roost, so it counts as ${UNMETERED_RUN_USD:.2f}. "
                "Raise the budget, or wait for the next UTC day."
            )
    spend.add_unattended(connection, run, model, UNMETERED_RUN_USD)
    return None
