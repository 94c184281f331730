"""Offers the tools of an agent's MCP servers, and keeps the connections to them."""

import asyncio
import hashlib
import re
from collections.abc import Container
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from roost.core.base import Json
from roost.core.permissions.policy import Policy
from roost.core.permissions.rules import matches
from roost.core.runtime import Turn
from roost.providers.calls import ToolSchema
from roost.sandbox.files import number_of
from roost.sandbox.launcher import Launcher
from roost.tools.arguments import check_text
from roost.tools.base import Action, Output, Tool, ToolError, ToolSet
from roost.tools.mcp.pool import ConnectionPool
from roost.tools.shell.sandboxes import Sandboxes

if TYPE_CHECKING:
    from mcp import types

    from roost.tools.mcp.connection import McpConnection

NAME_LIMIT = 64


class McpServers:
    def __init__(self, launcher: Launcher, sandboxes: Sandboxes) -> None:
        self._sandboxes = sandboxes
        self._launcher = launcher
        self._pool = ConnectionPool()
        self._loaded = False

    async def add_to(self, offer: ToolSet, turn: Turn) -> None:
        policy = turn.policy
        servers = [
            name
            for name in turn.agent.mcp_servers
            if not matches(f"mcp__{name}__*", policy.disallowed)
        ]
        if servers and not self._loaded:
            # The SDK takes about a second to import.
            await asyncio.to_thread(import_module, f"{__package__}.connection")
            self._loaded = True
        listed: dict[str, list[types.Tool]] = {}
        answers = await asyncio.gather(*(self._list(server, turn) for server in servers))
        for server, answer in zip(servers, answers, strict=True):
            if isinstance(answer, ToolError):
                offer.mcp_servers.append({"name": server, "status": "failed"})
                offer.warnings.append(f"The MCP server {server} did not connect: {answer}")
            else:
                offer.mcp_servers.append({"name": server, "status": "connected"})
                listed[server] = answer
        for name, (server, tool) in name_tools(listed, set(offer.tools), policy).items():
            offer.tools[name] = self._tool(name, server, tool)

    async def close(self) -> None:
        await self._pool.close()

    def _connection(self, name: str, turn: Turn) -> "McpConnection":
        connection = self._find_or_open(name, turn)
        if connection.egress:
            self._sandboxes.of(turn).admit(connection.egress)
        return connection

    def _find_or_open(self, name: str, turn: Turn) -> "McpConnection":
        from roost.tools.mcp.connection import McpConnection
        from roost.tools.mcp.transports import McpTransport

        agent, server = turn.agent, turn.agent.mcp_servers[name]
        confinement = turn.confinement
        sandbox = confinement and confinement.model_dump_json()
        settings = (name, server.model_dump_json(), sandbox, *agent.env.items())
        key = (
            agent.namespace,
            agent.id,
            turn.workspace,
            number_of(turn.workspace),
            turn.home,
            *settings,
        )
        given = server, self._launcher, turn.workspace, turn.home, agent.env, confinement, name
        return self._pool.find_or_open(key, lambda: McpConnection(McpTransport(*given)))

    async def _list(self, server: str, turn: Turn) -> "list[types.Tool] | ToolError":
        try:
            return await self._connection(server, turn).tools()
        except ToolError as error:
            return error

    def _tool(self, name: str, server: str, tool: "types.Tool") -> Tool:
        def prepare(given: Json, turn: Turn) -> Action:
            check_arguments(tool, given)
            return partial(self._call, server, tool.name, given, turn)

        parallel = bool(tool.annotations and tool.annotations.read_only_hint)
        schema = ToolSchema(name, tool.description or tool.name, parameters_of(tool))
        return Tool(schema, "other", parallel, prepare)

    async def _call(self, server: str, tool: str, given: Json, turn: Turn) -> Output:
        from roost.tools.mcp.connection import SessionLost

        try:
            try:
                return await self._connection(server, turn).call(tool, given)
            except SessionLost:
                return await self._connection(server, turn).call(tool, given)
        except ToolError as error:
            raise ToolError(f"The call to the MCP server {server} failed: {error}") from None


def name_tools(
    listed: "dict[str, list[types.Tool]]", taken: set[str], policy: Policy
) -> "dict[str, tuple[str, types.Tool]]":
    """Gives each tool that the policy offers, with its server, by a name that was not `taken`."""
    found = [(f"mcp__{one}__{tool.name}", one, tool) for one in listed for tool in listed[one]]
    named = {}
    # A name that needs no change has the first claim, whether or not it is offered.
    for plain, server, tool in sorted(found, key=lambda e: (safe_name(e[0]) != e[0], e[0])):
        name = _free_name(plain, taken)
        taken.add(name)
        # People may write either spelling in the agent's lists.
        if any(matches(spelling, policy.disallowed) for spelling in (plain, name)):
            continue
        if policy.offers(plain) or policy.offers(name):
            named[name] = server, tool
    return named


def parameters_of(tool: "types.Tool") -> Json:
    return {"type": "object", "properties": {}, **tool.input_schema}


def check_arguments(tool: "types.Tool", given: Json) -> None:
    check_text(given)
    required = tool.input_schema.get("required")
    needed = [str(key) for key in required] if isinstance(required, list) else []
    if missing := [key for key in needed if key not in given]:
        raise ToolError(f"Invalid arguments. These are required: {', '.join(missing)}")


def safe_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _free_name(plain: str, taken: Container[str]) -> str:
    name, seed = safe_name(plain), plain
    while len(name) > NAME_LIMIT or name in taken:
        seed = hashlib.sha256(seed.encode(errors="replace")).hexdigest()
        name = f"{safe_name(plain)[: NAME_LIMIT - 9]}_{seed[:8]}"
    return name
