"""Describes the agents in a joined host's file to its hub."""

from pathlib import Path

from pydantic import ValidationError

from roost.config.data.prices import price
from roost.core.budget import Budget, Usage
from roost.core.errors import ConfigError
from roost.core.settings.agent import DEFAULT_NAMESPACE
from roost.core.settings.config import ResolvedAgent, ResolvedConfig
from roost.core.settings.remote import RemoteAgentSpec
from roost.host.remote_protocol import MAX_AGENTS
from roost.runtimes.confinement import sandbox_caveats

DESCRIPTION_CHARACTERS = 2000


def offered(resolved: ResolvedConfig) -> dict[str, ResolvedAgent]:
    """Gives the agents by id, without root agents, which belong to their own node."""
    return {one.agent.id: one for one in resolved.agents.values() if not one.agent.root}


def offers_of(home: Path, resolved: ResolvedConfig) -> list[RemoteAgentSpec]:
    """Describes each agent. Raises `ConfigError` for a file that a joined host cannot honour."""
    where, agents = resolved.path or "The configuration", offered(resolved)
    if resolved.config.budget != Budget():
        advice = "Give it to an agent, or to this host's namespace on the hub."
        raise ConfigError(f"{where}: a joined host has no `budget` of its own. {advice}")
    if len({one.agent.namespace for one in resolved.agents.values() if not one.agent.root}) > 1:
        raise ConfigError(f"{where}: a host joins one namespace, its token's. Remove `namespace`.")
    if not 0 < len(agents) <= MAX_AGENTS:
        raise ConfigError(f"{where}: a host offers 1 to {MAX_AGENTS} agents, and no root agent.")
    try:
        return [_offer(home, resolved, found) for found in agents.values()]
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(
            f"{where}: `{first['loc'][0]}` does not suit a hub: {first['msg']}."
        ) from None


def problem_of(home: Path, found: ResolvedAgent) -> str | None:
    agent = found.agent
    if agent.kind.why_not_on_host:
        return agent.kind.why_not_on_host
    if agent.package or agent.packs or agent.repositories:
        return "`package`, `packs` and `repositories` work only on a server, not on a joined host."
    if names := ", ".join(agent.oauth_servers):
        why = "People's tokens never go to a joined host."
        return f"MCP server {names}: `auth: oauth` works only on a server. {why}"
    return found.problem or agent.kind.problem(home, found)


def models_of(resolved: ResolvedConfig, found: ResolvedAgent) -> dict[str, str]:
    """Gives the file's models for this agent's provider, by the name that the hub knows."""
    peers = (one for one in resolved.agents.values() if one.endpoint == found.endpoint)
    return {shown(one.agent.model): one.agent.model for one in peers if one.agent.model}


def shown(model: str) -> str:
    """Gives a model's name without its folder, since a local model's name is its path."""
    return Path(model).name if model.startswith("/") else model


def _offer(home: Path, resolved: ResolvedConfig, found: ResolvedAgent) -> RemoteAgentSpec:
    agent, endpoint, models = found.agent, found.endpoint, models_of(resolved, found)
    sandboxed = agent.kind.is_sandboxed(agent)
    return RemoteAgentSpec(
        id=agent.id,
        namespace=None if agent.namespace == DEFAULT_NAMESPACE else agent.namespace,
        name=agent.name,
        description=agent.description[:DESCRIPTION_CHARACTERS],
        runtime=agent.runtime_name,
        provider=endpoint.name if endpoint else None,
        model=agent.model and shown(agent.model),
        models=list(models),
        unpriced=[
            name
            for name, model in models.items()
            if endpoint and price(endpoint, model, Usage()) is None
        ],
        has_modes=agent.kind.has_modes(agent),
        has_clones=agent.workspace == "clone",
        policy=agent.policy.model_copy(update={"sandboxed": sandboxed}),
        caveats=agent.kind.caveats(found) + sandbox_caveats(resolved, agent),
        is_ready=not problem_of(home, found),  # The reason may name a path or a variable.
        timeout_seconds=agent.timeout_seconds,
        budget=agent.budget,
        approvals=agent.approvals,
        approvers=agent.approvers,
        output_schema=agent.output_schema,
        fallback=agent.fallback,
        delegates=agent.delegates,
        shared_session=agent.shared_session,
        memory=agent.memory,
    )
