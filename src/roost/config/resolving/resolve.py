"""Makes a `Config` ready to use on this machine."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from roost.config.data import api_formats
from roost.config.data.presets import PRESETS
from roost.config.data.programs import program_of
from roost.config.home import roost_home
from roost.config.loading import checks, files
from roost.config.loading.faults import ConfigProblem, Source, Unavailable, printable, suggest
from roost.config.loading.variables import Scope, expand, expand_settings, references, variable
from roost.config.resolving import endpoints, github, runtime_support
from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.settings.agent import Agent, Launch, WebSearch
from roost.core.settings.config import Auth, Config, ResolvedAgent, ResolvedConfig, SecretValues
from roost.core.settings.kinds import kind_of, runtime_names, unaliased
from roost.core.settings.mcp_server import McpServer
from roost.core.settings.provider import (
    LOCAL,
    LOGIN,
    STARTER_MODEL,
    Endpoint,
    Provider,
    is_http_url,
)

MAX_PROMPT_BYTES = 1024 * 1024
MAX_CHOICE_CHARACTERS = 200
# Settings of the model call. A switch drops those that the new runtime does not take.
TUNING = ("thinking", "web_search", "max_output_tokens", "context_window")


def resolve(config: Config, folder: Path, source: Source | None = None) -> ResolvedConfig:
    """Resolves every agent. Relative paths start from `folder`. Raises `ConfigError`."""
    folder, source = folder.absolute(), source or Source()
    if faults := list(checks.faults(checks.as_written(config))) or list(_misfits(config, folder)):
        raise source.error(faults)
    written = filter(None, (agent.system_prompt_file for agent in config.agents))
    prompts = [files.relative_to(folder, name) for name in written]
    read = [*prompts, *github.key_files(config.github, folder)]
    stamps = {path: files.stamp(path) for path in read}
    agents = {agent.address: _agent(agent, config, folder, {}) for agent in config.agents}
    faults = list(_unmetered(config, agents))
    named = list(references(config, "variable"))  # Before the next two are filled in.
    try:
        key = variable("OPENAGENT_HTTP_API_KEY") or expand(config.auth.api_key or "").strip()
        config = config.model_copy(update={"auth": Auth(api_key=key or None)})
    except Unavailable as error:
        faults.append(ConfigProblem(("auth", "apiKey"), str(error)))
    try:
        if config.database is not None:  # A copy would count as having the setting.
            config = config.model_copy(update={"database": _database(config.database)})
    except Unavailable as error:
        faults.append(ConfigProblem(("database",), str(error)))
    if faults:
        raise source.error(faults)
    if rootfs := config.sandbox.rootfs:
        sandbox = config.sandbox.model_copy(
            update={"rootfs": str(files.relative_to(folder, rootfs))}
        )
        config = config.model_copy(update={"sandbox": sandbox})
    notes = [
        printable(f"OPENAGENT_MODEL replaces {agent.model} with {model} for agent {agent.id}.")
        for agent in config.agents
        if agent.model and (model := _model(agent)) != agent.model
    ]
    hidden = files.hidden(folder, filter(None, [source.path, *read]))
    return ResolvedConfig(config, agents, source.path, hidden, notes, stamps, folder, named)


def _database(written: str) -> str:
    url = expand(written).strip()
    if not url.startswith(("postgresql://", "postgres://")):
        raise Unavailable("must start with postgresql://. Remove it to use SQLite in ROOST_HOME.")
    return url


def resolve_late(agent: Agent, resolved: ResolvedConfig) -> ResolvedAgent:
    """Resolves an agent with the secrets. By now a fault can only make it unavailable."""
    config = resolved.config
    found = _agent(agent, config, resolved.folder, resolved.secrets)
    if not found.problem and (faults := list(_unmetered(config, {agent.address: found}))):
        return replace(found, problem=printable(f"`budget`: {faults[0].text}"))
    return found


def with_overrides(
    resolved: ResolvedConfig, agent_id: str, changes: dict[str, str]
) -> ResolvedAgent:
    """Gives the agent with a session's `runtime`, `model` and `effort`. Raises `RoostError`."""
    found = resolved.agents[agent_id]
    chosen: dict[str, str] = {key: changes[key] for key in ("model", "effort") if key in changes}
    for key, value in chosen.items():
        if not 0 < len(value) <= MAX_CHOICE_CHARACTERS or not value.isprintable():
            raise RoostError(f"`{key}` must be 1 to {MAX_CHOICE_CHARACTERS} visible characters.")
    runtime = unaliased(changes.get("runtime", found.agent.runtime_name))
    if runtime == found.agent.runtime_name and not chosen:
        return found
    try:
        if why := found.agent.kind.why_no_switch or kind_of(runtime).why_no_switch:
            raise Unavailable(why)
        if runtime != found.agent.runtime_name:
            login = changes["runtime"] == kind_of(runtime).login_alias
            found = _on_runtime(resolved, found, runtime, chosen.get("model"), login)
        agent = found.agent.model_copy(update=chosen)
        endpoint = found.endpoint and api_formats.for_model(found.endpoint, agent.model)
        varied = replace(found, agent=agent, endpoint=endpoint)
        _check_varied(resolved, varied)
    except Unavailable as error:
        raise RoostError(printable(f"Agent {agent_id} cannot switch. {error}")) from None
    return varied


def _on_runtime(
    resolved: ResolvedConfig, found: ResolvedAgent, runtime: str, model: str | None, login: bool
) -> ResolvedAgent:
    agent, config = found.agent, resolved.config
    if not isinstance(agent.runtime, str):
        raise Unavailable("Its runtime is a Python object.")
    if found.is_defined:
        raise Unavailable("It was set up through the API, so an admin changes its runtime there.")
    known = [*runtime_names(), *config.runtimes]
    if runtime not in known:
        raise Unavailable(f"That is not a known runtime. {suggest(runtime, known)}")
    settings: Json = {
        "runtime": runtime,
        "command": None,
        "args": [],
        "provider": None,
        "model": model,
    }
    settings |= {name: None for name in TUNING if name in kind_of(runtime).not_taken}
    lenders = (
        other
        for other in resolved.agents.values()
        if other.agent.runtime == runtime and other.agent.namespace == agent.namespace
        if not (other.problem or other.is_defined)
    )
    endpoint, scope = found.endpoint, Scope.of(resolved.secrets)
    if login:
        endpoint, model = endpoints.choose_for(runtime, LOGIN, model, {}, scope)
    elif endpoint and _can_keep(endpoint, agent.runtime, runtime, config):
        endpoint, model = _keep(endpoint, runtime, config, scope), agent.model
    elif lender := next(lenders, None):
        endpoint, model = lender.endpoint, lender.agent.model
        settings["effort"] = lender.agent.effort
    else:
        endpoint, model = _choose(agent.model_copy(update=settings), config, resolved.folder, scope)
        settings["effort"] = None
    settings |= {"provider": endpoint.name if endpoint else None, "model": model}
    agent = agent.model_copy(update=settings)
    launch = launch_of(agent, config, resolved.folder, scope)
    return replace(found, agent=agent, endpoint=endpoint, launch=launch)


def _can_keep(endpoint: Endpoint, before: str, runtime: str, config: Config) -> bool:
    if endpoint.name == LOGIN:
        return program_of(before) == program_of(runtime)
    if endpoint.name == endpoints.OPENAGENT and endpoint.name not in config.providers:
        return not api_formats.mismatch(runtime, endpoint.name, Provider(api=endpoint.api))
    return not runtime_support.provider_misfit(runtime, endpoint.name, config)


def _keep(endpoint: Endpoint, runtime: str, config: Config, scope: Scope) -> Endpoint | None:
    """Keeps the provider, by name if it has one: the old runtime may have changed its format."""
    if endpoint.name in config.providers or endpoint.name in PRESETS:
        return endpoints.choose_for(runtime, endpoint.name, None, config.providers, scope)[0]
    return api_formats.adapt(endpoint, runtime, Provider(api=endpoint.api))


def _check_varied(resolved: ResolvedConfig, varied: ResolvedAgent) -> None:
    agent, endpoint, config = varied.agent, varied.endpoint, resolved.config
    faults = [
        fault for fault in runtime_support.unsupported(agent, config) if fault.keys != ("provider",)
    ]
    if _is_metered_or_a_program(varied):
        faults += runtime_support.unmetered(agent, endpoint, config.budget)
    if faults:
        raise Unavailable(f"`{(*faults[0].keys, 'budget')[0]}`: {faults[0].text}")
    # Any other name would have a caller choose what this machine downloads or opens.
    if endpoint and endpoint.name == LOCAL:
        local = [one.agent.model for one in resolved.agents.values() if one.endpoint == endpoint]
        if agent.model not in local:
            raise Unavailable("A local model has to be one that the configuration names.")


def resolve_external(agent: Agent, secrets: SecretValues) -> ResolvedAgent:
    """Resolves an agent that works outside Roost, and so has no provider or folder here."""
    try:
        return ResolvedAgent(agent.kind.resolve(agent, secrets), None)
    except Unavailable as error:
        return ResolvedAgent(agent, None, printable(str(error)))


def _agent(agent: Agent, config: Config, folder: Path, secrets: SecretValues) -> ResolvedAgent:
    if agent.kind.is_external:
        return resolve_external(agent, secrets)
    endpoint, launch, problems = None, None, []
    nodes, own = Scope.of(secrets), Scope.of(secrets, agent.namespace)
    if agent.kind.needs_provider or agent.provider:
        try:
            endpoint, model = _choose(agent, config, folder, nodes)
            agent = agent.model_copy(update={"model": model})
        except Unavailable as error:
            # Many packages never call a model, and one that does is told then.
            if agent.provider or agent.model or not agent.package:
                problems.append(str(error))
            if problems and agent.provider is None and config.providers:
                problems.append("An entry under `providers` is used when `provider` names it.")
    if agent.provider == LOCAL and agent.model == STARTER_MODEL and agent.tools is None:
        agent = agent.model_copy(update={"tools": []})
    for step in (_read_prompt, _find_cwd, _find_mounts, partial(_fill_variables, scope=own)):
        try:
            agent = step(agent, folder)
        except Unavailable as error:
            problems.append(str(error))
    try:
        launch = launch_of(agent, config, folder, nodes)
    except Unavailable as error:
        problems.append(str(error))
    app = None
    try:
        app = github.ready(config.github, folder, nodes) if agent.repositories else None
    except Unavailable as error:
        problems.append(str(error))
    if endpoint and endpoint.name == LOGIN and agent.provider is None:
        # Not an error in the file: on a machine with a key, the limit would hold.
        problems += [
            f"There is no key, and {x.text}"
            for x in runtime_support.unmetered(agent, endpoint, config.budget)
        ]
    return ResolvedAgent(agent, endpoint, printable(" ".join(problems)) or None, launch, app)


def _choose(
    agent: Agent, config: Config, folder: Path, scope: Scope
) -> tuple[Endpoint | None, str | None]:
    if agent.kind.is_program:
        return endpoints.choose_for(
            agent.runtime, agent.provider, _model(agent), config.providers, scope
        )
    return endpoints.choose(agent.provider, _model(agent), config.providers, folder, scope)


def launch_of(
    agent: Agent, config: Config, folder: Path, scope: Scope | None = None
) -> Launch | None:
    entries = {unaliased(name): entry for name, entry in config.runtimes.items()}
    launch = entries.get(agent.runtime) if agent.kind.is_program else None
    if agent.command:
        launch = Launch(command=agent.command, args=agent.args, env=launch.env if launch else {})
    elif launch and agent.args:
        launch = launch.model_copy(update={"args": agent.args})
    if launch is None:
        return None
    if "/" in launch.command:
        launch = launch.model_copy(
            update={"command": str(files.relative_to(folder, launch.command))}
        )
    return expand_settings(launch, scope, "env", under=f"runtimes.{agent.runtime_name}")


def _model(agent: Agent) -> str | None:
    """Gives the model. OPENAGENT_MODEL replaces it only where no provider is named."""
    if agent.provider is None and agent.kind.is_own_loop and not agent.root:
        return variable("OPENAGENT_MODEL") or agent.model or None
    return agent.model or None


def _read_prompt(agent: Agent, folder: Path) -> Agent:
    if agent.system_prompt_file is None:
        return agent
    path = files.relative_to(folder, agent.system_prompt_file)
    if not os.path.isfile(path):
        raise Unavailable(f"The prompt file {path} is not there. Correct `systemPromptFile`.")
    try:
        if path.stat().st_size > MAX_PROMPT_BYTES:
            raise Unavailable(f"The prompt file {path} is larger than 1 MiB. Shorten it.")
        prompt = path.read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise Unavailable(f"The prompt file {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        prompt = None
    if prompt is None or "\0" in prompt:
        raise Unavailable(f"The prompt file {path} is not UTF-8 text. Save it as UTF-8.")
    if not prompt:
        raise Unavailable(f"The prompt file {path} is empty. Write the prompt in it.")
    return agent.model_copy(update={"system_prompt": prompt, "system_prompt_file": None})


def _find_cwd(agent: Agent, folder: Path) -> Agent:
    if agent.cwd is None:
        return agent
    path = files.relative_to(folder, agent.cwd)
    if not os.path.isdir(path):
        raise Unavailable(f"The folder {path} does not exist. Create it, or correct `cwd`.")
    return agent.model_copy(update={"cwd": str(path.resolve())})


def _find_mounts(agent: Agent, folder: Path) -> Agent:
    paths = [files.relative_to(folder, written) for written in agent.mounts]
    for path in paths:
        if not os.path.exists(path):
            raise Unavailable(f"{path} does not exist. Create it, or correct `mounts`.")
        if path.resolve().is_relative_to(roost_home().resolve()):
            raise Unavailable(f"{path} is Roost's own state. Take it out of `mounts`.")
    return agent.model_copy(update={"mounts": list(map(str, paths))}) if paths else agent


def _fill_variables(agent: Agent, folder: Path, scope: Scope) -> Agent:
    agent = expand_settings(agent, scope, "env", "mcp_servers", "web_search")
    servers = {name: _server(name, server, folder) for name, server in agent.mcp_servers.items()}
    if agent.kind.is_program:
        return agent.model_copy(update={"mcp_servers": servers})
    search = agent.web_search or WebSearch(
        searxng_url=variable("SEARXNG_URL"), brave_key=variable("BRAVE_API_KEY")
    )
    if search.searxng_url and not is_http_url(search.searxng_url):
        raise Unavailable("The SearXNG address must start with http:// or https://.")
    configured = search if search.searxng_url or search.brave_key else None
    return agent.model_copy(update={"mcp_servers": servers, "web_search": configured})


def _server(name: str, server: McpServer, folder: Path) -> McpServer:
    if server.url is not None and not is_http_url(server.url):
        raise Unavailable(f"The `url` of MCP server {name} must start with http:// or https://.")
    if server.command and server.command.startswith(("./", "../", "~/")):
        return server.model_copy(update={"command": str(files.relative_to(folder, server.command))})
    return server


def _misfits(config: Config, folder: Path) -> Iterator[ConfigProblem]:
    for index, agent in enumerate(config.agents):
        for place, text in runtime_support.unsupported(agent, config):
            yield ConfigProblem(("agents", index, *place), text)
        if agent.cwd and _lacks_repository(agent, files.relative_to(folder, agent.cwd)):
            why = f"{agent.cwd} is not the top folder of a git repository. Correct it."
            yield ConfigProblem(("agents", index, "cwd"), why)


def _lacks_repository(agent: Agent, cwd: Path) -> bool:
    # A folder that is missing, as on a disk that is not mounted, only makes its agent unavailable.
    is_needed = agent.kind.needs_repository or (agent.workspace == "clone" and os.path.isdir(cwd))
    is_bare = os.path.isfile(cwd / "HEAD") and os.path.isdir(cwd / "objects")
    return is_needed and not (is_bare or os.path.exists(cwd / ".git"))


def _unmetered(config: Config, agents: dict[str, ResolvedAgent]) -> Iterator[ConfigProblem]:
    for index, found in enumerate(agents.values()):
        agent, endpoint = found.agent, found.endpoint
        by_chance = endpoint and endpoint.name == LOGIN and agent.provider is None
        if _is_metered_or_a_program(found) and not by_chance:
            for place, text in runtime_support.unmetered(agent, endpoint, config.budget):
                yield ConfigProblem(("agents", index, *place) if place else ("budget",), text)


def _is_metered_or_a_program(found: ResolvedAgent) -> bool:
    """Says whether limits can be checked: not for an unavailable agent or a Python object."""
    return bool(found.endpoint or (found.agent.kind.is_program and not found.problem))
