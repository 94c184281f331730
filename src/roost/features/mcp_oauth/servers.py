"""Finds the MCP servers that people sign in to, and the addresses at which they do so."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from roost.core.access import Principal
from roost.core.errors import NotFound, RoostError
from roost.core.settings.agent import Agent
from roost.core.settings.config import Config, ResolvedConfig
from roost.core.settings.definition import DefinedAgent
from roost.core.settings.mcp_server import McpServer
from roost.core.settings.provider import is_http_url
from roost.identity.home_lock import find_server_info
from roost.network.proxies import is_loopback
from roost.network.routes import authority

ID_CHARACTERS = 12


@dataclass(frozen=True)
class OAuthServer:
    """Holds an entry under `mcpServers` that has `auth: oauth`."""

    name: str
    namespace: str
    settings: McpServer
    is_defined: bool
    """A namespace's admin has set its agents up through the API."""
    agents: list[str] = field(default_factory=list)
    """The addresses of the agents that have it."""

    @property
    def url(self) -> str:
        return self.settings.url or ""

    @property
    def host(self) -> str:
        """Gives its host and port, which can be shown. The rest of a URL can hold a key."""
        parts = urlsplit(self.url)
        return authority(
            parts.hostname or "", parts.port or (80 if parts.scheme == "http" else 443)
        )

    @property
    def account(self) -> str:
        """Names a sign-in. It holds for no other namespace, URL, client or scopes.

        Nor does an admin's agent, whose model they may control, get one made for the file's agents.
        """
        scopes = sorted(self.settings.scopes or [])
        return digest(self.namespace, self.is_defined, self.url, self.settings.client_id, scopes)

    @property
    def id(self) -> str:
        return digest(self.name, self.account)[:ID_CHARACTERS]


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def of_agent(agent: Agent) -> list[OAuthServer]:
    is_defined = isinstance(agent, DefinedAgent)
    return [
        OAuthServer(name, agent.namespace, settings, is_defined, [agent.address])
        for name, settings in agent.oauth_servers.items()
    ]


def of_node(resolved: ResolvedConfig) -> list[OAuthServer]:
    """Lists each server once, with all the agents that have it."""
    found: dict[str, OAuthServer] = {}
    for one in resolved.agents.values():
        for server in of_agent(one.agent):
            is_unfilled = one.problem and "${" in server.settings.model_dump_json()
            if is_unfilled or not is_http_url(server.url):
                continue
            if found.setdefault(server.id, server) is not server:
                found[server.id].agents.extend(server.agents)
    return sorted(found.values(), key=lambda server: (server.name, server.namespace))


def usable_by(principal: Principal, resolved: ResolvedConfig) -> list[OAuthServer]:
    return [server for server in of_node(resolved) if principal.has("member", server.namespace)]


def find(principal: Principal, resolved: ResolvedConfig, wanted: str) -> OAuthServer:
    """Gives the server that has this name, or whose id starts so."""
    usable = usable_by(principal, resolved)
    found = [server for server in usable if server.name == wanted]
    found = found or [server for server in usable if wanted and server.id.startswith(wanted)]
    if not found:
        raise NotFound("server")
    if len(found) > 1:
        ids = "; ".join(f"{one.id} for {', '.join(one.agents)}" for one in found)
        raise RoostError(f"{wanted} fits several servers. Give one's id: {ids}.", "ambiguous")
    return found[0]


def is_safe_for_tokens(url: str) -> bool:
    """Says whether OAuth allows this address, which takes HTTPS or loopback."""
    parts = urlsplit(url)
    return parts.scheme == "https" or is_loopback(parts.hostname or "")


def page_address(config: Config, home: Path) -> str:
    """Gives the address of Roost's page, with a slash at its end."""
    public = config.server.public_url
    return f"{public.rstrip('/')}/" if public else _loopback_address(config, home)


def return_address(config: Config, home: Path) -> str:
    """Gives the page's address to which an authorization server may send a browser back."""
    page = page_address(config, home)
    return page if is_safe_for_tokens(page) else _loopback_address(config, home)


def _loopback_address(config: Config, home: Path) -> str:
    info = find_server_info(home)
    port = urlsplit(info.url).port if info and info.is_server else config.server.port
    return f"http://127.0.0.1:{port}/"
