"""Gives a run the tools of the servers that its person is signed in to.

The server makes the calls, whatever the runtime, so no host, sandbox or agent is told a token.
"""

import asyncio
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from roost.core.base import Json
from roost.core.events import Notice
from roost.core.permissions.rules import matches
from roost.core.rows import RunRow
from roost.core.runtime import OperationTool, Outcome, Turn
from roost.engine.feature import Feature
from roost.engine.runs.tools import AgentTool, Invocation, RunTools
from roost.features.mcp_oauth import servers
from roost.features.mcp_oauth.operations import McpSignIns
from roost.features.mcp_oauth.servers import OAuthServer
from roost.sandbox.launcher import Launcher
from roost.tools.base import ToolError
from roost.tools.mcp.servers import check_arguments, name_tools, parameters_of, safe_name

if TYPE_CHECKING:
    from mcp import types

    from roost.features.mcp_oauth.connections import Connections


class McpOAuthTools(Feature):
    def __init__(self, sign_ins: McpSignIns, launcher: Launcher) -> None:
        self._sign_ins = sign_ins
        self._launcher = launcher
        self._connections: Connections | None = None

    async def tools_for_run(self, run: RunRow, turn: Turn) -> RunTools | None:
        wanted = [
            server
            for server in servers.of_agent(turn.agent)
            if not matches(f"mcp__{server.name}__*", turn.policy.disallowed)
        ]
        if not wanted:
            return None
        offer, by_name = RunTools(), {server.name: server for server in wanted}
        listed = await asyncio.gather(*(self._list(one, run, turn, offer) for one in wanted))
        taken = {tool.offer.name for tool in offer.tools}
        named = name_tools(dict(zip(by_name, listed, strict=True)), taken, turn.policy)
        for name, (server, tool) in named.items():
            described = OperationTool(
                name=name,
                description=tool.description or tool.name,
                parameters=parameters_of(tool),
                access="other",
                user=run.owner,
            )
            offer.tools.append(AgentTool(described, partial(self._call, by_name[server], tool)))
        # In an order that stays, since a change restarts a coding agent.
        offer.tools.sort(key=lambda tool: tool.offer.name)
        offer.servers.sort(key=lambda server: str(server["name"]))
        return offer

    async def close(self) -> None:
        if self._connections:
            await self._connections.close()

    async def _load(self) -> "Connections":
        if self._connections is None:
            # The library takes about a second to import.
            module = await asyncio.to_thread(import_module, f"{__package__}.connections")
            self._connections = self._connections or module.Connections(self._launcher)
        return self._connections

    async def _list(
        self, server: OAuthServer, run: RunRow, turn: Turn, offer: RunTools
    ) -> "list[types.Tool]":
        """Gives a server's tools, and notes in `offer` whether it connected."""
        connections = await self._load()
        from roost.features.mcp_oauth.connections import NeedsSignIn

        status, tools = "connected", []
        try:
            tools = await connections.tools(await self._sign_ins.account(run.owner, server), turn)
        except NeedsSignIn as need:
            status, advice = "needs-auth", self._advice(server, run, need)
            offer.warnings.append(advice)
            offer.tools.append(_sign_in_tool(server, advice))
        except ToolError as error:
            status = "failed"
            offer.warnings.append(f"The MCP server {server.name} did not connect: {error}")
        offer.servers.append({"name": server.name, "status": status})
        return tools

    async def _call(
        self, server: OAuthServer, tool: "types.Tool", invocation: Invocation, given: Json
    ) -> Outcome:
        connections, run = await self._load(), invocation.run
        from roost.features.mcp_oauth.connections import NeedsSignIn

        try:
            check_arguments(tool, given)
            account = await self._sign_ins.account(run.owner, server)
            output = await connections.call(account, invocation.turn, tool.name, given)
        except NeedsSignIn as need:
            advice = self._advice(server, run, need)
            invocation.context.record(Notice(message=advice))
            return Outcome(text=advice, code="needs_sign_in")
        except ToolError as error:
            text = f"The call to the MCP server {server.name} failed: {error}"
            return Outcome(text=text, code="tool_failed")
        code = "tool_failed" if output.is_error else None
        return Outcome(text=output.text, code=code, images=output.images)

    def _advice(self, server: OAuthServer, run: RunRow, need: ToolError) -> str:
        """Says how to sign in. Anyone may read it, such as in a group."""
        usable = servers.of_node(self._sign_ins.catalog.resolved)
        is_unique = sum(one.name == server.name for one in usable) == 1
        word = server.name if is_unique and server.name == safe_name(server.name) else server.id
        return (
            f"For the MCP server {server.name}, {run.owner} {need}. Open {self._sign_ins.link()} "
            f"or send `/mcp login {word}` in a chat, or run `roost mcp login {word}`."
        )


def _sign_in_tool(server: OAuthServer, advice: str) -> AgentTool:
    """Makes the tool that stands for a server's own, so that the model knows why it lacks them."""

    async def call(invocation: Invocation, given: Json) -> str:
        return f"Tell the user this. The tools come with their next message after that. {advice}"

    offer = OperationTool(
        name=f"mcp__{safe_name(server.name)[:48]}__sign_in",
        description=f"The tools of {server.name} need the user to sign in. This says how they do.",
        parameters={"type": "object", "properties": {}},
        access="read",
    )
    return AgentTool(offer, call, repeatable=True)
