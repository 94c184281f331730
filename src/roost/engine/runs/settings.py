"""Works out which agent performs an attempt, under which policy and budgets."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.permissions.policy import Policy, is_stricter
from roost.core.rows import RunRow
from roost.core.run import RunOptions
from roost.core.settings.config import ResolvedAgent
from roost.engine.access import authorize
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.runs import budgets
from roost.engine.sessions.step import StepSession


@dataclass(frozen=True)
class EffectiveSettings:
    resolved: ResolvedAgent
    policy: Policy
    tightened: bool
    """The mode is stricter than the agent's own, so no pre-approval counts."""
    limits: list[budgets.BudgetLimit]


class SettingsRequest(NamedTuple):
    """Holds what a run's settings follow from, besides the configuration."""

    user: str
    agent_id: str
    changes: Json
    """The session's changes apply to its own agent, not to a fallback."""
    options: RunOptions
    ancestors: Sequence[RunRow] = ()


def effective_settings(
    catalog: Catalog, principals: Principals, request: SettingsRequest, performer: str | None = None
) -> EffectiveSettings:
    """Works out the policy and the budgets. `performer` is the fallback, once it has taken over."""
    user, agent_id, changes, options, ancestors = request
    asked = catalog.agent(agent_id)
    own = asked.agent
    given = authorize.session_mode(own, changes)
    mode = options.permission_mode or given
    if is_stricter(given, mode) and not authorize.may_widen(user, own):
        mode = given  # The agent has left its sandbox since the run was sent.
    if own.kind.is_remote and is_stricter(own.permission_mode, mode):
        mode = own.permission_mode  # Its host's file has been tightened since.
    limits = budgets.limits_of("The request's", options.budget, {})
    limits += [] if asked.is_defined else budgets.node_limits(catalog.config)
    limits += budgets.namespace_limits(principals, own.namespace)
    limits += budgets.user_limits(principals, user)
    limits += [limit for above in ancestors for limit in _inherited(catalog, above)]
    if performer is None or performer == agent_id:
        is_as_asked = not changes and not asked.problem
        resolved = asked if is_as_asked else catalog.ready_agent(agent_id, changes)
        policy = resolved.policy.in_mode(mode)
    else:
        resolved = catalog.ready_agent(performer)
        policy = resolved.policy.within(asked.policy.in_mode(mode))
        limits += [limit for limit in budgets.agent_limits(own) if limit.period == "run"]
    sandboxed = resolved.agent.kind.is_sandboxed(resolved.agent)
    inherited = [rule for above in ancestors for rule in _disallowed(catalog, above)]
    disallowed = list(dict.fromkeys([*policy.disallowed, *inherited]))
    policy = policy.model_copy(update={"sandboxed": sandboxed, "disallowed": disallowed})
    if sandboxed and policy.mode == "default" and (step := StepSession.of(changes)):
        policy = policy.model_copy(update={"allowed": [*policy.allowed, *step.allowed]})
    limits += budgets.agent_limits(resolved.agent)
    why = resolved.agent.kind.unenforceable(resolved.agent, policy)
    if why := why or budgets.unmeterable(resolved, limits):
        raise RoostError(why, "unenforceable")
    return EffectiveSettings(
        resolved, policy, is_stricter(policy.mode, own.permission_mode), limits
    )


def _inherited(catalog: Catalog, above: RunRow) -> list[budgets.BudgetLimit]:
    asked = RunOptions.model_validate(above.options).budget
    limits = budgets.limits_of("The sender's", asked, {})
    for address in {above.agent_id, above.performer} & catalog.resolved.agents.keys():
        limits += budgets.agent_limits(catalog.resolved.agents[address].agent)
    return [replace(limit, run_id=above.id) for limit in limits]


def _disallowed(catalog: Catalog, above: RunRow) -> list[str]:
    addresses = sorted({above.agent_id, above.performer} & catalog.resolved.agents.keys())
    agents = [catalog.resolved.agents[address].agent for address in addresses]
    return [rule for agent in agents for rule in agent.policy.disallowed]


def live_policy(
    catalog: Catalog, policy: Policy, derive: Callable[[], EffectiveSettings]
) -> Callable[[], Policy]:
    """Makes a function that gives the policy in force, since a run can outlast many edits."""
    derived_from = catalog.resolved

    def current() -> Policy:
        nonlocal policy, derived_from
        if derived_from is not catalog.resolved:
            derived_from = catalog.resolved
            with suppress(RoostError):  # Without its agent, the run keeps what it had.
                policy = derive().policy
        return policy

    return current
