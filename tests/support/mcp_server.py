"""A real MCP server: `python mcp_server.py [stdio|http|sse] [PORT]`.

Over HTTP (at /mcp) and SSE (at /sse) it listens on loopback and prints its port first.
"""

import asyncio
import os
import socket
import sys


def stdio_settings(**more):
    """An entry for an agent's `mcpServers`."""
    return {"transport": "stdio", "command": sys.executable, "args": [__file__], **more}


def build():
    from mcp.server.mcpserver import Context, Image, MCPServer
    from mcp.types import ToolAnnotations

    server = MCPServer("test", log_level="ERROR")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def echo(text: str) -> str:
        """Give the text back."""
        return text

    @server.tool()
    def pid() -> int:
        return os.getpid()

    @server.tool()
    def variable(name: str) -> str:
        return os.environ.get(name, "unset")

    @server.tool()
    def header(name: str, context: Context) -> str:
        return context.request_context.request.headers[name]

    @server.tool()
    def picture() -> Image:
        return Image(data=b"\x89PNG\r\n\x1a\n", format="png")

    @server.tool()
    def fail() -> str:
        raise ValueError("failed on purpose")

    @server.tool()
    def die() -> str:
        print("dying on purpose", file=sys.stderr, flush=True)
        os._exit(1)

    @server.tool()
    async def hang() -> str:
        await asyncio.Event().wait()

    for name in os.environ.get("EXTRA_TOOLS", "").split():
        server.tool(name=name)(lambda answer=name: answer)
    return server


def main(transport="stdio", port="0"):
    if transport == "stdio":
        return build().run()
    import uvicorn

    listener = socket.create_server(("127.0.0.1", int(port)))
    print(listener.getsockname()[1], flush=True)
    app = build().sse_app() if transport == "sse" else build().streamable_http_app()
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


if __name__ == "__main__":
    main(*sys.argv[1:])
