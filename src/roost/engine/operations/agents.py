"""Lists the agents, sets up a namespace's own, and says whether the node is healthy."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, ValidationError
from pydantic_core import PydanticSerializationError
from sqlalchemy import Connection
from yarl import URL

from roost.config.loading.validate import explain
from roost.config.resolving.api_agents import named_by_definition, resolve_defined
from roost.core.base import CamelRecord, Json
from roost.core.errors import NotFound, RoostError
from roost.core.run import too_large
from roost.core.settings.agent import DEFAULT_NAMESPACE, address_of
from roost.core.settings.config import ResolvedAgent
from roost.core.settings.definition import Definition
from roost.engine.access import authorize
from roost.engine.agents.catalog import Catalog
from roost.engine.agents.status import AgentStatus, AgentStatuses
from roost.engine.engine import Caller, Engine
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.identity.key import NodeKey
from roost.network import routes
from roost.store import agents, audit

MAX_AGENTS = 100
MAX_CHARACTERS = 2**18
MAX_SERVERS = 20
LOOK_UP_SECONDS = 5
Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]


class Health(CamelRecord):
    status: Literal["ok", "degraded"]
    agents: int
    """The number that are ready."""
    uptime: int
    """Milliseconds."""


@dataclass(frozen=True)
class AgentOperations(Feature):
    catalog: Catalog
    key: NodeKey
    statuses: AgentStatuses

    def health(self, engine: Engine) -> Health:
        """Says how the node is. Anyone may ask, so it covers only the default namespace."""
        agents = [found for found in self._agents() if found.agent.namespace == DEFAULT_NAMESPACE]
        ready = sum(not found.problem for found in agents)
        lacking = any(found.problem and not found.is_unlisted for found in agents)
        is_well = not lacking and not engine.is_stalled
        status: Literal["ok", "degraded"] = "ok" if is_well else "degraded"
        return Health(status=status, agents=ready, uptime=engine.uptime)

    @operation("anyone", "GET /v1/agents")
    async def list_agents(self, caller: Caller, all: bool = False) -> list[AgentStatus]:
        """List the agents that are ready, or all of them."""
        seen = (f for f in self._agents() if caller.principal.has("viewer", f.agent.namespace))
        shown = [found for found in seen if all or not found.problem]
        return await self.statuses.of_agents(caller.engine, caller.principal, shown)

    @operation("anyone", "GET /v1/agents/{agent_id}")
    async def get_agent(self, caller: Caller, agent_id: str) -> AgentStatus:
        """Show one agent."""
        found = authorize.agent(self.catalog, caller.principal, agent_id, "viewer")
        return (await self.statuses.of_agents(caller.engine, caller.principal, [found]))[0]

    def _agents(self) -> list[ResolvedAgent]:
        return [self.catalog.agent(address) for address in self.catalog.resolved.agents]

    @operation("admin", "PUT /v1/namespaces/{namespace}/agents/{agent_id}")
    async def set_agent(
        self, caller: Caller, namespace: str, agent_id: Id, definition: Definition
    ) -> AgentStatus:
        """Create or replace an agent that runs in the sandbox, on the namespace's own provider.

        The id has up to 64 letters, digits, dots, hyphens and underscores, and cannot be one that
        the configuration uses. A namespace has up to 100 such agents, each of up to 262,144
        characters. The definition is stored encrypted, and is never served back.

        Its settings mean what they do in agents.yaml. Any other setting is refused, and so is
        ${VARIABLE}. The agent gets neither the node's skills nor its web search.
        """
        address = address_of(namespace, agent_id)
        definition, data = _checked(definition, namespace, agent_id)
        node = self.catalog.resolved
        stored = self.catalog.definitions
        defined = {key: one for key, one in stored.items() if self._is_defined(key)}
        found = await asyncio.to_thread(resolve_defined, definition, defined, node)
        await _check_addresses(found, node.config.private_addresses)

        def store(connection: Connection) -> None:
            stored = self.catalog.definitions
            taken = {*node.agents, *stored} - ({address} if address in defined else set())
            # Ids name folders, and macOS ignores case in those.
            if address.casefold() in map(str.casefold, taken):
                message = "Another agent has this id (case does not count). Choose another."
                raise RoostError(message, "name_taken", 409)
            count = sum(one.namespace == namespace for one in stored.values())
            if address not in stored and count >= MAX_AGENTS:
                message = f"A namespace sets up {MAX_AGENTS} agents at most. Remove one."
                raise RoostError(message, "too_many", 409)
            agents.put(connection, self.key, namespace, agent_id, data)
            secrets = sorted(named_by_definition(definition))
            facts = {"runtime": definition.runtime, "model": found.agent.model, "secrets": secrets}
            audit.add(connection, caller.principal.name, "set_agent", address, namespace, **facts)

        await self.catalog.change(store)
        return self.statuses.status_of(self.catalog.agent(address))

    @operation("admin", "DELETE /v1/namespaces/{namespace}/agents/{agent_id}")
    async def remove_agent(self, caller: Caller, namespace: str, agent_id: str) -> Json:
        """Remove an agent that was set up this way, and cancel its runs. Its sessions stay."""
        address = address_of(namespace, agent_id)
        was_in_force = self._is_defined(address)

        def remove(connection: Connection) -> None:
            if not agents.remove(connection, namespace, agent_id):
                raise NotFound("agent")
            audit.add(connection, caller.principal.name, "remove_agent", address, namespace)

        await self.catalog.change(remove)
        if was_in_force:
            await caller.engine.cancel_all(agent_id=address)
            await caller.engine.cancel_all(performer=address)
        return {"ok": True}

    def _is_defined(self, address: str) -> bool:
        found = self.catalog.get(address)
        return found is not None and found.is_defined


def _checked(definition: Definition, namespace: str, agent_id: str) -> tuple[Definition, str]:
    """Gives the checked definition with its id and namespace, and the JSON to store."""
    if definition.id not in (None, agent_id) or definition.namespace not in (None, namespace):
        raise RoostError("`id` or `namespace` differs from where this was sent. Remove it.")
    definition = definition.model_copy(update={"id": agent_id, "namespace": namespace})
    try:
        data = definition.model_dump_json(exclude_defaults=True)
        if len(data) > MAX_CHARACTERS or len(definition.mcp_servers) > MAX_SERVERS:
            limits = f"{MAX_CHARACTERS:,} characters and {MAX_SERVERS} MCP servers"
            raise too_large(f"An agent may have {limits} at most")
        definition.as_agent(namespace, agent_id)
    except PydanticSerializationError:
        raise RoostError("Invalid request: some text in it is not valid Unicode") from None
    except ValidationError as error:
        detail = error.errors()[0]
        key = detail["loc"][0] if detail["loc"] else "agent"
        raise RoostError(f"Invalid request: {key}: {explain(detail)}") from None
    return definition, data


async def _check_addresses(found: ResolvedAgent, listed: list[str]) -> None:
    """Refuses a private address early. The protection is the same check on each connection."""
    urls = {f"The `url` of MCP server {n}": s.url for n, s in found.agent.mcp_servers.items()}
    urls["The provider's `baseUrl`"] = found.endpoint.base_url if found.endpoint else None
    urls |= {f"`{key}`": url for key, url in found.agent.kind.urls(found.agent).items()}
    for what, written in urls.items():
        if written is None or "${" in written:
            continue
        try:
            url = URL(written)
            host, port = url.raw_host or "", url.port or 0
            if routes.is_address(host):
                routes.allowed(host, port, [host], listed)
            with suppress(OSError):  # A name may not be known yet.
                async with asyncio.timeout(LOOK_UP_SECONDS):
                    await routes.look_up(host, port, listed)
        except (routes.NotPublic, ValueError):
            raise RoostError(f"{what} {routes.NOT_PUBLIC}") from None
