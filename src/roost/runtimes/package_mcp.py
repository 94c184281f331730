"""One call of an MCP package's tool, in a server of its own. Importing this loads the MCP SDK."""

import asyncio
from contextlib import ExitStack

from roost.core.agent import McpServer
from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.runtime import Context
from roost.gateway.egress import Refusals
from roost.packages.running_place import Place
from roost.packages.running_tools import LIST_TOOLS, PackTool
from roost.runtimes.builtin.tools.base import ToolError
from roost.runtimes.builtin.tools.mcp_connection import Connection
from roost.runtimes.builtin.tools.mcp_transports import Transport
from roost.sandbox.launcher import Launcher


async def call_server(
    launcher: Launcher, tool: PackTool, arguments: Json, place: Place, context: Context
) -> object:
    """The caller holds the deadline."""
    package = tool.package
    command, *args = package.server_command or [""]
    server = McpServer(command=command, args=args, timeout_seconds=86_400)
    transport = Transport(server, launcher, place.cwd, place.home, place.env, place.confinement)
    connection = Connection(transport)
    try:
        with ExitStack() as stack:
            if transport.egress:
                refusals = Refusals()
                refusals.send_to(context.record)
                stack.enter_context(transport.egress.serving(refusals))
            if tool.tool is LIST_TOOLS:
                declared = {one.name for one in package.manifest.capabilities.tools}
                return [
                    {"name": one.name, "description": one.description, "schema": one.input_schema}
                    for one in await connection.tools()
                    if not declared or one.name in declared
                ]
            output = await connection.call(tool.tool.name, arguments)
    except ToolError as error:
        raise RoostError(f"The server of {package.name} failed: {error}", "server_error") from None
    finally:
        connection.close()
        await asyncio.wait([connection.task])
    if output.is_error:
        raise RoostError(f"{package.name} failed: {output.text}", "tool_error")
    return output.text
