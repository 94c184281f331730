"""Finds the secrets in a configuration, and completes it with those that are stored."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from roost.config.data.presets import PRESETS
from roost.config.loading.faults import Unavailable
from roost.config.loading.variables import Scope, expand, references, variable
from roost.config.resolving.endpoints import OPENAGENT_KEYS
from roost.config.resolving.resolve import resolve_late
from roost.core.logs import SHORTEST_SECRET
from roost.core.settings.agent import DEFAULT_NAMESPACE, Agent
from roost.core.settings.config import Config, ResolvedAgent, ResolvedConfig, SecretValues

SECRET_NAME = re.compile(
    r"(^|[_-])(KEY|PASS|PAT|AUTH|DSN)$|[_-]PWD$|(APIKEY|TOKEN|CREDENTIAL|AUTHORIZATION|COOKIE)$"
    r"|SECRET|PASSW(OR)?D|PASSPHRASE",
    re.IGNORECASE,
)
SCHEME = re.compile(r"(Bearer|Basic|Token) +", re.IGNORECASE)
# With what is around it, or the password "postgres" would blank that word everywhere.
URL_PASSWORD = re.compile(r"://[^:@/]*:[^@/]+@")
# As in a URL's query, a connection string or an option. It too is taken whole.
ASSIGNMENT = re.compile(r"(?<![\w-])([\w-]+)=([^&;\s]+)")
EXPANDED = ("a2a", "env", "mcp_servers", "web_search")


def of_node(resolved: ResolvedConfig) -> Iterator[str | None]:
    config, scope = resolved.config, Scope.of(resolved.secrets)
    yield config.auth.api_key
    yield from _within(config.database or "")
    yield from map(scope.secrets.get, named_by_node(config))
    # A token that Roost made is known by its shape.
    yield from map(variable, ("ROOST_OWNER_TOKEN", *OPENAGENT_KEYS))
    for preset in PRESETS.values():
        yield from map(variable, (*preset.key_variables, preset.token_variable))
    named = [one.notify for one in config.schedules if one.notify and "${" in one.notify]
    named += [secret for one in config.channels.named().values() for secret in one.secrets()]
    for reference in [*named, *(webhook.secret for webhook in config.webhooks)]:
        with suppress(Unavailable):
            yield expand(reference, scope).strip()
    for provider in config.providers.values():
        for key in (provider.api_key, provider.auth_token, *provider.headers.values()):
            with suppress(Unavailable):
                yield SCHEME.sub("", expand(key or "", scope), count=1).strip()


def of_agent(found: ResolvedAgent) -> Iterator[str | None]:
    agent = found.agent
    if found.endpoint:
        yield from (found.endpoint.api_key, found.endpoint.auth_token)
        yield from (SCHEME.sub("", value, count=1) for value in found.endpoint.headers.values())
    if found.github:
        yield found.github.private_key
    if agent.a2a and not found.problem:
        yield agent.a2a.token
    if agent.web_search:
        yield agent.web_search.brave_key
    yield from _by_name(agent.env)
    yield from _by_name(found.launch.env if found.launch else {})
    for server in agent.mcp_servers.values():
        yield from _by_name(server.env)
        yield from _by_name(server.headers)
        yield from _by_name({"client_secret": server.client_secret or ""})
        for text in (server.url or "", *server.args):
            yield from _within(text)


def _by_name(values: Mapping[str, str]) -> Iterator[str]:
    for name, value in values.items():
        yield from _within(value)
        if _is_secret(name, value):
            secret = SCHEME.sub("", value, count=1).strip()
            # Alone, a short one could be an ordinary word.
            yield secret if len(secret) >= SHORTEST_SECRET else f"{name}={value}"


def _within(text: str) -> Iterator[str]:
    """Gives the credentials that are a part of a value, such as the password in a URL."""
    yield from URL_PASSWORD.findall(text)
    yield from (found[0] for found in ASSIGNMENT.finditer(text) if _is_secret(*found.groups()))


def _is_secret(name: str, value: str) -> bool:
    return bool(value and SECRET_NAME.search(name)) and "${" not in value


def with_secrets(loaded: ResolvedConfig, secrets: SecretValues) -> ResolvedConfig:
    """Resolves the unavailable agents again, since loading knows no secrets."""
    loaded = replace(loaded, secrets=secrets)
    again = {
        agent.address: resolve_late(agent, loaded)
        for agent in loaded.config.agents
        if secrets and loaded.agents[agent.address].problem
    }
    return replace(loaded, agents=loaded.agents | again)


def named_by(agent: Agent) -> set[str]:
    return set(references([getattr(agent, name) for name in EXPANDED], "secret"))


def named_by_node(config: Config) -> set[str]:
    """Names the default namespace's secrets that the node's own settings and root agents use."""
    sections = [value for name, value in config if name != "agents"]
    roots = (named_by(agent) for agent in config.agents if agent.root)
    return set(references(sections, "secret")).union(*roots)


def named_by_file(config: Config, namespace: str) -> set[str]:
    own = named_by_node(config) if namespace == DEFAULT_NAMESPACE else set()
    return own.union(*(named_by(one) for one in config.agents if one.namespace == namespace))
