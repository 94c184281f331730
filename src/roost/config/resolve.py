"""A `Config` made ready to use on this machine."""

import os
from collections.abc import Iterator
from pathlib import Path

from roost.config import checks, endpoints, files
from roost.config.faults import Fault, Source, Unavailable, printable
from roost.config.prices import price
from roost.config.variables import expand, expand_settings, variable
from roost.core.agent import Agent, McpServer, WebSearch
from roost.core.budget import Usage
from roost.core.config import Auth, Config, ResolvedAgent, ResolvedConfig
from roost.core.provider import LOCAL, STARTER_MODEL, is_http_url

MAX_PROMPT_BYTES = 1024 * 1024


def resolve(config: Config, folder: Path, source: Source | None = None) -> ResolvedConfig:
    """Relative paths start from `folder`. Raises `ConfigError`."""
    folder, source = folder.absolute(), source or Source()
    if faults := list(checks.faults(checks.as_written(config))):
        raise source.error(faults)
    written = filter(None, (agent.system_prompt_file for agent in config.agents))
    prompts = [files.relative_to(folder, name) for name in written]
    stamps = {path: files.stamp(path) for path in prompts}
    agents = {agent.id: _agent(agent, config, folder) for agent in config.agents}
    faults = list(_unpriced(config, agents))
    try:
        key = variable("OPENAGENT_HTTP_API_KEY") or expand(config.auth.api_key or "").strip()
        config = config.model_copy(update={"auth": Auth(api_key=key or None)})
    except Unavailable as error:
        faults.append(Fault(("auth", "apiKey"), str(error)))
    if faults:
        raise source.error(faults)
    notes = [
        printable(f"OPENAGENT_MODEL replaces {agent.model} with {model} for agent {agent.id}.")
        for agent in config.agents
        if agent.model and (model := _model(agent)) != agent.model
    ]
    hidden = files.hidden(folder, filter(None, [source.path, *prompts]))
    return ResolvedConfig(config, agents, source.path, hidden, notes, stamps)


def _agent(agent: Agent, config: Config, folder: Path) -> ResolvedAgent:
    endpoint, problems = None, []
    if isinstance(agent.runtime, str) or agent.provider:
        try:
            endpoint, model = endpoints.choose(
                agent.provider, _model(agent), config.providers, folder
            )
            agent = agent.model_copy(update={"model": model})
        except Unavailable as error:
            problems.append(str(error))
            if agent.provider is None and config.providers:
                problems.append("An entry under `providers` is used when `provider` names it.")
    if agent.provider == LOCAL and agent.model == STARTER_MODEL and agent.tools is None:
        agent = agent.model_copy(update={"tools": []})
    for step in (_read_prompt, _find_cwd, _fill_variables):
        try:
            agent = step(agent, folder)
        except Unavailable as error:
            problems.append(str(error))
    return ResolvedAgent(agent, endpoint, printable(" ".join(problems)) or None)


def _model(agent: Agent) -> str | None:
    """OPENAGENT_MODEL belongs with the other OPENAGENT_ variables: it spares a named provider."""
    if agent.provider is None and isinstance(agent.runtime, str):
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


def _fill_variables(agent: Agent, folder: Path) -> Agent:
    agent = expand_settings(agent, "env", "mcp_servers", "web_search")
    servers = {name: _server(name, server, folder) for name, server in agent.mcp_servers.items()}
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


def _unpriced(config: Config, agents: dict[str, ResolvedAgent]) -> Iterator[Fault]:
    for index, resolved in enumerate(agents.values()):
        agent, endpoint = resolved.agent, resolved.endpoint
        limited = agent.budget.counts_usd or config.budget.counts_usd
        if limited and endpoint and agent.model and price(endpoint, agent.model, Usage()) is None:
            yield Fault(
                ("agents", index, "budget") if agent.budget.counts_usd else ("budget",),
                f"a USD budget needs a price, and {agent.model} (agent {agent.id}) has none. "
                "Give its provider `prices`, or limit `runTokens` instead.",
            )
