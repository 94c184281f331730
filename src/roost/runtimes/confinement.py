"""Works out the sandbox that an agent's settings call for, and what of it holds here."""

from pathlib import Path

from roost.core.settings.agent import Agent, is_owners
from roost.core.settings.config import Config, ResolvedAgent, ResolvedConfig
from roost.core.settings.provider import LOGIN
from roost.core.settings.sandbox import Confinement, unavailable
from roost.runtimes.programs import locate, logins
from roost.sandbox import backends
from roost.sandbox.confine import confine, programs_of

NO_COMMANDS = (
    "No sandbox works here, so it can run no command, search, stdio MCP server or package. "
    "`roost doctor` says how to mend that."
)


def has_sandbox(config: Config, agent: Agent) -> bool:
    """Says whether the agent is sandboxed, and the sandbox works."""
    kind = agent.kind
    return kind.is_sandboxed(agent) and (kind.is_remote or not backends.problem(config.sandbox))


def why_runs_fail(config: Config, agent: Agent) -> str | None:
    """Says why there is no sandbox for an agent that can do nothing without one."""
    if (mode := agent.sandbox_mode) == "off":
        return None
    is_required = mode == "required"
    if not agent.kind.is_sandboxed(agent):
        return "Its runtime is a Python object, which runs in the server." if is_required else None
    can_chat = agent.kind.is_own_loop and not is_required
    return None if can_chat else backends.problem(config.sandbox)


def sandbox_caveats(resolved: ResolvedConfig, agent: Agent) -> list[str]:
    """Lists where the sandbox does less than the agent's settings ask for."""
    config = resolved.config
    if why := why_runs_fail(config, agent):
        return [f"Its runs fail, since it requires the sandbox. {why}"]
    if not agent.kind.is_sandboxed(agent):
        return []
    if not has_sandbox(config, agent):
        return [NO_COMMANDS]
    found = []
    if agent.functions or agent.hooks:
        found.append("Its Python functions and hooks run in the server, outside the sandbox.")
    if agent.limits.processes and not backends.limits_processes(config.sandbox):
        found.append("`limits.processes` does not hold here; `roost doctor` says why.")
    return found


def check_required(resolved: ResolvedConfig, found: ResolvedAgent) -> None:
    """Raises `RunFailed` for an agent that may run only in a sandbox, and cannot have one."""
    agent = found.agent
    if why := why_runs_fail(resolved.config, agent):
        raise unavailable(f"Agent {agent.address} requires it. {why}")


def confinement_of(
    resolved: ResolvedConfig,
    home: Path,
    found: ResolvedAgent,
    workspace: Path,
    agent_home: Path,
    session_owner: str,
) -> Confinement | None:
    agent, endpoint = found.agent, found.endpoint
    check_required(resolved, found)
    if not agent.kind.is_sandboxed(agent):
        return None
    programs, path = list(programs_of(found)), ""
    writable, network = [workspace, agent_home], agent.network
    if agent.kind.is_program and not locate.problem(home, agent.runtime, found.launch):
        program = locate.files_of(home, agent.runtime, found.launch)
        programs, path = [*programs, *map(Path, program.files)], program.launch.env["PATH"]
    if endpoint and endpoint.name == LOGIN and network != "public":
        network = [*logins.domains(agent.runtime), *([] if network == "none" else network)]
    return confine(
        resolved,
        home,
        writable=writable,
        readable=[Path(mount) for mount in agent.mounts],
        programs=programs,
        path=path,
        network=network,
        memory_mb=agent.limits.memory_mb,
        processes=agent.limits.processes,
        for_owner=is_owners(agent, session_owner),
    )
