"""Calls an MCP package's tool, in a server of its own. Importing this loads the MCP SDK."""

import asyncio
from contextlib import ExitStack

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.runtime import Context
from roost.core.settings.agent import McpServer
from roost.packages.run.environment import PackageEnvironment
from roost.packages.run.tools import LIST_TOOLS, PackTool
from roost.sandbox.launcher import Launcher
from roost.tools.base import ToolError
from roost.tools.mcp.connection import McpConnection
from roost.tools.mcp.transports import McpTransport


async def call_server(
    launcher: Launcher,
    tool: PackTool,
    arguments: Json,
    environment: PackageEnvironment,
    context: Context,
) -> object:
    """Starts the server, makes one call and ends it. The caller holds the deadline."""
    package, refusals = tool.package, environment.refusals
    command, *args = package.server_command or [""]
    server = McpServer(command=command, args=args, timeout_seconds=86_400)
    transport = McpTransport(
        server,
        launcher,
        environment.cwd,
        environment.home,
        environment.env,
        environment.confinement,
    )
    connection = McpConnection(transport)
    try:
        with ExitStack() as stack:
            if transport.egress:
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
        why = refusals.added_to(f"The server of {package.name} failed: {error}")
        raise RoostError(why, "server_error") from None
    finally:
        connection.close()
        await asyncio.wait([connection.task])
    if output.is_error:
        raise RoostError(refusals.added_to(f"{package.name} failed: {output.text}"), "tool_error")
    return output.text
