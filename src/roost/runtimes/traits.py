"""What the engine has to know about an agent's runtime without running it."""

from pathlib import Path
from types import ModuleType

from roost.core.agent import Agent
from roost.core.config import Config, ResolvedAgent
from roost.core.policy import Policy
from roost.core.provider import LOGIN
from roost.runtimes import catalog
from roost.sandbox import backends

OWN_SIGN_IN = (
    "It uses its own sign-in and calls its provider directly, so it holds that credential "
    "and no budget or maxTurns can stop it."
)


def is_command(agent: Agent) -> bool:
    return agent.runtime in ("command", "grok-build-cli")


def has_modes(agent: Agent) -> bool:
    return agent.runtime != "builtin" and not is_command(agent)


def is_sandboxed(config: Config, agent: Agent) -> bool:
    """A runtime that is a Python object starts its own processes, so it never is."""
    wants_one = agent.sandbox_mode != "off" and isinstance(agent.runtime, str)
    return wants_one and backends.working(config.sandbox) is not None


def problem(home: Path, resolved: ResolvedAgent) -> str | None:
    """Why the agent cannot run on this machine as it is configured."""
    agent = resolved.agent
    if not agent.is_program:
        return None
    return unenforceable(agent, agent.policy) or catalog.problem(
        home, agent.runtime, resolved.launch
    )


def unenforceable(agent: Agent, policy: Policy) -> str | None:
    why: str | None = _rules(agent).unenforceable(agent, policy) if agent.is_program else None
    return why


def caveats(resolved: ResolvedAgent) -> list[str]:
    agent, endpoint = resolved.agent, resolved.endpoint
    if not agent.is_program:
        return []
    signs_in = [OWN_SIGN_IN] if endpoint and endpoint.name == LOGIN else []
    return [*_rules(agent).unasked(agent), *signs_in]


def _rules(agent: Agent) -> ModuleType:
    from roost.runtimes import command
    from roost.runtimes.acp import profiles

    return command if is_command(agent) else profiles
