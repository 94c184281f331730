"""Finds the settings that an agent's runtime or provider cannot honour. None is ever ignored."""

from collections.abc import Iterator

from roost.config.data import api_formats
from roost.config.data.prices import price
from roost.config.data.programs import PROGRAMS
from roost.config.loading import checks
from roost.config.loading.faults import ConfigProblem
from roost.core.budget import Budget, Usage
from roost.core.settings.agent import Agent
from roost.core.settings.config import Config
from roost.core.settings.kinds import all_kinds, kind_of
from roost.core.settings.provider import LOCAL, LOGIN, Endpoint, Provider


def unsupported(agent: Agent, config: Config) -> Iterator[ConfigProblem]:
    """Yields what is wrong on any machine. Each key path starts at the agent."""
    kind = agent.kind
    if agent.fallback and "fallback" not in kind.not_taken:
        address = agent.neighbour(agent.fallback)
        if any(other.address == address and other.kind.is_external for other in config.agents):
            why = "an inbox agent or an A2A agent cannot keep to this one's limits. Name another."
            yield ConfigProblem(("fallback",), why)
        elif any(other.address == address and other.steps for other in config.agents):
            yield ConfigProblem(("fallback",), "a workflow cannot take over a run. Name another.")
    if not kind.is_external:
        for other in all_kinds().values():
            for name, why in other.own_settings.items():
                if other is not kind and _is_set(agent, name):
                    yield ConfigProblem((_key(name),), why)
        if agent.provider and (misfit := provider_misfit(agent.runtime, agent.provider, config)):
            yield ConfigProblem(("provider",), misfit)
        yield from checks.tool_faults(agent)
    for name in kind.not_taken:
        if _is_set(agent, name) and (name != "sandbox" or agent.sandbox != "off"):
            yield ConfigProblem((_key(name),), kind.why_not_taken(agent.runtime_name))
    for key, why in kind.faults(agent, config):
        yield ConfigProblem((key,) if isinstance(key, str) else key, why)


def provider_misfit(runtime: object, name: str, config: Config) -> str | None:
    """Says why the runtime cannot use the provider of that name."""
    kind = kind_of(runtime)
    if name == LOGIN:
        why = f"`login` is the sign-in of a coding agent ({', '.join(PROGRAMS)})."
        return (
            None if kind.coding_agent else f"{why} Use one of them, or name a provider with a key."
        )
    if not kind.is_program:
        return None
    if name == LOCAL:
        return "`local` serves only `runtime: builtin`. For a model on this machine, use ollama."
    return api_formats.mismatch(str(runtime), name, config.providers.get(name, Provider()))


def unmetered(agent: Agent, endpoint: Endpoint | None, node: Budget) -> Iterator[ConfigProblem]:
    """Yields the limits that nothing could enforce. The node's budget has an empty key path."""
    if endpoint and endpoint.name != LOGIN:
        counts_usd = agent.budget.counts_usd or node.counts_usd
        if counts_usd and agent.model and price(endpoint, agent.model, Usage()) is None:
            yield ConfigProblem(
                ("budget",) if agent.budget.counts_usd else (),
                f"a USD budget needs a price, and {agent.model} (agent {agent.id}) has none. "
                "Give its provider `prices`, or limit `runTokens` instead.",
            )
        return
    how = "with `provider: login`" if endpoint else "with no `provider`"
    why = (
        f"cannot hold for agent {agent.id}: {how}, its model calls do not pass Roost. "
        "Name a provider with a key, or remove the limit."
    )
    if agent.max_turns:
        yield ConfigProblem(("maxTurns",), f"a limit on model calls {why}")
    if _limits(agent.budget):
        yield ConfigProblem(("budget",), f"a budget {why}")
    elif endpoint and _limits(node):
        yield ConfigProblem((), f"the node's budget {why}")


def _limits(budget: Budget) -> bool:
    return any(limit is not None for _, limit in budget)


def _is_set(agent: Agent, name: str) -> bool:
    return bool(getattr(agent, name) != Agent.model_fields[name].default)


def _key(name: str) -> str:
    return Agent.model_fields[name].alias or name
