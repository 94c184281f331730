"""Reports what works on this machine, and how to mend the rest."""

import asyncio
import errno
import os
import shlex
import shutil
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil
from cryptography.exceptions import InvalidTag
from rich.console import Console
from rich.text import Text
from sqlalchemy.exc import DatabaseError

from roost.app import load_tracer
from roost.cli.doctor.channels import check_channels
from roost.cli.doctor.mcp_servers import check_oauth_servers
from roost.cli.doctor.providers import Finding, check_providers
from roost.config.data import signins
from roost.config.home import roost_home
from roost.config.loading import files
from roost.config.loading.faults import printable
from roost.config.loading.load import load
from roost.config.loading.trust import Untrusted
from roost.config.resolving.secret_values import with_secrets
from roost.core.errors import ConfigError, RoostError
from roost.core.settings.config import ResolvedAgent, ResolvedConfig, Server
from roost.core.settings.provider import LOGIN
from roost.redaction.redactor import Redactor
from roost.runtimes.confinement import sandbox_caveats, why_runs_fail
from roost.runtimes.programs import locate
from roost.sandbox import backends
from roost.store.secrets import values_in

COLOURS = {"ok": "green", "note": "yellow", "fail": "red"}
NO_SANDBOX = (
    "is not sandboxed. A command or MCP server that it runs can do all that your user can, "
    "which includes reading your keys and changing Roost's configuration and state."
)
DIFFERENCES = (
    "it listens on 127.0.0.1, not 0.0.0.0 (`server.host`)",
    "requests need a token (`auth.apiKey`, or --no-auth on loopback)",
    "`permissionMode` is enforced, so edits and commands need approval or `allowedTools`",
    "agents work in a folder of their own, not the server's, and file tools stay there (`cwd`)",
    "commands and MCP servers do not inherit the server's variables (`env`)",
    "they run in a sandbox, away from other files and private addresses (`mounts`)",
    "`disallowedTools` also covers MCP tools",
    "every skill that is found is offered (`skills`)",
    "WebSearch needs SearXNG or Brave (`webSearch`)",
    "a run ends after an hour of work (`timeoutSeconds`)",
    "sessions are kept in ROOST_HOME, and an unknown sessionId is a 404",
)


def doctor(config: Path | None, live: bool = False) -> bool:
    """Prints each finding, and says whether none is a failure."""
    console = Console(highlight=False, soft_wrap=True)
    failures = 0
    for level, text in _findings(config, live):
        failures += level == "fail"
        console.print(Text.assemble((f"{level:<6}", COLOURS[level]), printable(text)))
    console.print(f"\n{failures} to mend." if failures else "\nAll is well.")
    return not failures


def _findings(config: Path | None, live: bool) -> Iterator[Finding]:
    try:
        resolved = load(config)
    except Untrusted:
        raise
    except ConfigError as error:
        yield _home(roost_home())
        yield from (Finding("fail", line) for line in str(error).splitlines())
        yield from _typescript([config] if config else files.search_folders())
        return
    yield _home(roost_home())
    try:
        resolved = with_secrets(resolved, values_in(roost_home(), resolved.config.database))
        if resolved.config.database:
            yield Finding("ok", "PostgreSQL answers, and is empty or fits node.key.")
    except RoostError as error:
        yield Finding("fail", str(error))
    except (DatabaseError, InvalidTag, OSError):
        advice = "Restore the database and node.key from the same backup."
        yield Finding("fail", f"The stored secrets cannot be read. {advice}")
    if resolved.path:
        yield Finding("ok", f"Configuration: {resolved.path}")
    yield from (Finding("note", note) for note in resolved.notes)
    for name, agent in resolved.agents.items():
        yield from (Finding(level, f"Agent {name}: {text}") for level, text in _agent(agent))
    redactor = Redactor(value for own in resolved.secrets.values() for value in own.values())
    checked = asyncio.run(check_providers(resolved, live))
    checked += asyncio.run(check_oauth_servers(resolved))
    for level, text in [*checked, *asyncio.run(check_channels(resolved))]:
        yield Finding(level, redactor.text(text))  # An address can come from a secret.
    if resolved.config.tracing:
        try:
            load_tracer()
        except RoostError as error:
            yield Finding("fail", str(error))
    yield _port(resolved.config.server)
    yield from _sandbox(resolved)
    searched = [] if config else files.search_folders()
    yield from _typescript([*searched, *([resolved.path.parent] if resolved.path else [])])
    if _is_from_open_agent_runtime(resolved):
        yield Finding("note", "If the file comes from open-agent-runtime, Roost's defaults differ:")
        yield from (Finding("note", f"- {difference}") for difference in DIFFERENCES)


def _is_from_open_agent_runtime(resolved: ResolvedConfig) -> bool:
    """Says whether that program has left a sign here, and the file has no setting that it lacks."""
    path, config = resolved.path, resolved.config
    names_provider = config.providers or any(agent.provider for agent in config.agents)
    if path is None or path.suffix == ".py" or names_provider:
        return False
    left = Path.home() / ".openagent", path.parent / ".openagent", path.parent / "agent.config.ts"
    has_variable = any(name.startswith("OPENAGENT_") for name in os.environ)
    return has_variable or any(map(os.path.exists, left))


def _home(home: Path) -> Finding:
    there = next(path for path in (home, *home.parents) if os.path.lexists(path))
    if not os.path.isdir(there) or not os.access(there, os.W_OK | os.X_OK):
        advice = "Set ROOST_HOME to a folder of your own."
        return Finding("fail", f"ROOST_HOME: {there} is not a folder you can write to. {advice}")
    if there != home:
        return Finding("ok", f"ROOST_HOME: {home} will be made at the first start.")
    if home.stat().st_mode & 0o077:
        mend = f"chmod 700 {shlex.quote(str(home))}"
        return Finding("fail", f"ROOST_HOME: other users can open {home}. Run: {mend}")
    return Finding("ok", f"ROOST_HOME: {home} is writable, and yours alone.")


def _sandbox(resolved: ResolvedConfig) -> Iterator[Finding]:
    config, settings = resolved.config, resolved.config.sandbox
    agents = {name: found.agent for name, found in resolved.agents.items()}
    passed_over = backends.passed_over(settings)
    if problem := backends.problem(settings):
        is_wanted = any(agent.kind.is_sandboxed(agent) for agent in agents.values())
        yield Finding("fail" if is_wanted else "note", f"Sandbox: {problem}")
    else:
        yield Finding("ok", f"Sandbox: {backends.working(settings)} works.")
        if any(agent.limits.memory_mb or agent.limits.processes for agent in agents.values()):
            yield Finding("note", f"Sandbox limits: {backends.describe_limits(settings)}")
        if passed_over:
            yield Finding("note", f"Sandbox: the first choice is stronger, but {passed_over}")
    if passed_over:
        yield Finding("note", f"Sandbox: {backends.APPARMOR_FIX}")
    for name, agent in agents.items():
        if not (
            agent.kind.is_sandboxed(agent)
            or agent.kind.calls_other_server
            or agent.sandbox == "required"
        ):
            yield Finding("note", f"Agent {name} {NO_SANDBOX}")
        level: Literal["note", "fail"] = "fail" if why_runs_fail(config, agent) else "note"
        for caveat in sandbox_caveats(resolved, agent):
            yield Finding(level, f"Agent {name}: {caveat}")


def _typescript(folders: list[Path]) -> Iterator[Finding]:
    for path in dict.fromkeys(folder / "agent.config.ts" for folder in folders):
        if os.path.exists(path):
            advice = "Move its agents to agents.yaml or agent_config.py."
            yield Finding("note", f"{path} is ignored: Roost does not read TypeScript. {advice}")


def _agent(resolved: ResolvedAgent) -> Iterator[Finding]:
    agent, endpoint = resolved.agent, resolved.endpoint
    if resolved.problem:
        yield Finding("fail", resolved.problem)
    if agent.kind.is_program:
        yield from _program(resolved)
    if resolved.problem:
        return
    model = agent.model or "its default model"
    uses = f"{model} from {endpoint.name}" if endpoint else agent.runtime_name
    yield Finding("ok", f"uses {uses}" + (f", in {agent.cwd}" if agent.cwd else ""))
    if agent.cwd and not os.access(agent.cwd, os.R_OK | os.X_OK):
        yield Finding("fail", f"you cannot open {agent.cwd}. Change its permissions, or `cwd`.")
    if agent.workspace == "clone" and not shutil.which("git"):
        yield Finding("fail", "`workspace: clone` needs git on PATH. Install git.")
    for name, server in agent.mcp_servers.items():
        path = server.env.get("PATH") or agent.env.get("PATH")
        if server.command and not shutil.which(server.command, path=path):
            advice = "Install it or give its full path; its arguments go in `args`."
            yield Finding("fail", f"MCP server {name}: {server.command} is not on PATH. {advice}")


def _program(resolved: ResolvedAgent) -> Iterator[Finding]:
    agent, endpoint, home = resolved.agent, resolved.endpoint, roost_home()
    if resolved.problem and not resolved.launch and not agent.kind.coding_agent:
        return
    if problem := locate.problem(home, agent.runtime, resolved.launch):
        yield Finding("fail", problem)
    else:
        yield Finding("ok", f"runs {locate.files_of(home, agent.runtime, resolved.launch).command}")
    if refusal := agent.kind.unenforceable(agent, agent.policy):
        yield Finding("fail", refusal)
    yield from (Finding("note", caveat) for caveat in agent.kind.caveats(resolved))
    if endpoint and endpoint.name == LOGIN:
        if source := signins.source(home, agent.runtime):
            yield Finding("ok", f"has the sign-in from {source}. It was not tried.")
        else:
            advice = signins.how_to_sign_in(agent.runtime)
            yield Finding("fail", f"is not signed in. To sign in, {advice}.")


def _port(server: Server) -> Finding:
    where = f"Port {server.port} on {server.host}"
    family = socket.AF_INET6 if ":" in server.host else socket.AF_INET
    try:
        with socket.socket(family) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((server.host, server.port))
    except (OSError, TypeError) as error:  # TypeError is a host name that cannot be encoded
        if getattr(error, "errno", None) != errno.EADDRINUSE:
            return Finding("fail", f"{where}: {error}. Change `server.host` or `server.port`.")
        if _roost_listens_on(server.port):
            return Finding("ok", f"{where} is in use by `roost serve`.")
        advice = "Stop the program that has it, or change `server.port`."
        return Finding("fail", f"{where} is in use. {advice}")
    return Finding("ok", f"{where} is free.")


def _roost_listens_on(port: int) -> bool:
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            command = process.cmdline()
            if "serve" not in command or "roost" not in (Path(word).name for word in command):
                continue
            if any(each.laddr and each.laddr.port == port for each in process.net_connections()):
                return True
    return False
