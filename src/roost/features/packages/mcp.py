"""Calls an MCP package's tool, in a server of its own. Importing this loads the MCP SDK."""

import asyncio
import mimetypes
from contextlib import ExitStack, suppress

from pydantic_core import from_json, to_json

from roost.core.base import Json
from roost.core.errors import RoostError, RunFailed
from roost.core.runtime import Context, Turn
from roost.core.settings.mcp_server import McpServer
from roost.packages.run.environment import PackageEnvironment
from roost.packages.run.files import ReturnedFiles
from roost.packages.run.tools import LIST_TOOLS, PackTool
from roost.sandbox.launcher import Launcher
from roost.tools.base import ToolError
from roost.tools.mcp.connection import McpConnection
from roost.tools.mcp.transports import McpTransport

FILE_PIECE = b'{"type": "file"'


async def call_server(
    launcher: Launcher,
    tool: PackTool,
    arguments: Json,
    environment: PackageEnvironment,
    turn: Turn,
    context: Context,
) -> object:
    """Starts the server, makes one call and ends it. The caller holds the deadline."""
    package, refusals = tool.package, environment.refusals
    files = ReturnedFiles(package.name, turn, environment.redactor)
    too_large: list[RunFailed] = []

    def take_file(line: bytearray) -> None:
        if line.startswith(FILE_PIECE) and not too_large:
            try:
                with suppress(ValueError):  # It is a log of the server's own.
                    files.add(from_json(line))
            except RunFailed as error:
                too_large.append(error)

    command, *args = environment.command("mcp_server")
    args += [to_json(environment.folders).decode(), *(package.server_command or [""])]
    server = McpServer(command=command, args=args, timeout_seconds=86_400)
    transport = McpTransport(
        server,
        launcher,
        environment.cwd,
        environment.home,
        environment.env,
        environment.confinement,
        on_other_line=take_file,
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
        why = environment.explained(f"The server of {package.name} failed: {error}")
        raise RoostError(why, "server_error") from None
    finally:
        connection.close()
        await asyncio.wait([connection.task])
    if output.is_error:
        why = environment.explained(f"{package.name} failed: {output.text}")
        raise RoostError(why, "tool_error")
    if too_large:
        raise too_large[0]
    lines = [output.text]
    for number, image in enumerate(output.images, 1):
        lines.append(f"/file-{number}{mimetypes.guess_extension(image.media_type) or ''}")
        files.add({"names": [lines[-1]], "data": image.data})
    return await files.keep("\n".join(lines), context)
