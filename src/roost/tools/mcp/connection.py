"""Keeps one connection to an MCP server, from its start until it dies, idles or is closed."""

import asyncio
import base64
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

from mcp import Client, MCPError, types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from roost.core.base import Json
from roost.core.messages import File
from roost.tools.base import TEXT_LIMIT, Output, ToolError, cut
from roost.tools.files.read import attach, media_type_of
from roost.tools.mcp.transports import McpTransport

CONNECT_SECONDS = 30
CLOSE_SECONDS = 5
IDLE_SECONDS = 600
TOOL_LIMIT = 1000
FILE_LIMIT = 10


class SessionLost(ToolError):
    """The server has forgotten this connection, and did not run the call."""


class NotAuthorized(ToolError):
    """The request got no token that the server takes."""

    def __init__(self, error: OAuthError) -> None:
        super().__init__(str(error))
        self.error = error


class McpConnection:
    """Runs the SDK's client in a task of its own, since one task must enter and leave it."""

    def __init__(self, transport: McpTransport) -> None:
        self._transport = transport
        self.egress = transport.egress
        self._client: Client | None = None
        self._tools: list[types.Tool] | None = None
        self._fault: BaseException = ConnectionError("the connection closed")
        self._users = 0
        self._loop = asyncio.get_running_loop()
        self._used = self._loop.time()
        self._connected: asyncio.Future[None] = self._loop.create_future()
        self._closing = asyncio.Event()
        self.task = asyncio.create_task(self._serve())

    @property
    def alive(self) -> bool:
        return not self._closing.is_set()

    def close(self) -> None:
        if self.alive and not self._connected.done():
            self.task.cancel()
        self._closing.set()

    async def tools(self) -> list[types.Tool]:
        async with self._use() as client:
            if self._tools is None:
                try:
                    async with asyncio.timeout(CONNECT_SECONDS):
                        self._tools = await _list_tools(client)
                except Exception as error:
                    self._fault = _first(error)
                    raise await self._failure() from None
            return self._tools

    async def call(self, name: str, arguments: Json) -> Output:
        seconds = self._transport.server.timeout_seconds
        async with self._use() as client:
            try:
                async with asyncio.timeout(seconds):
                    result = await client.call_tool(name, arguments)
            except TimeoutError:
                # It may be stuck for good, so the next use starts afresh.
                if self._users == 1:
                    self.close()
                raise ToolError(f"no answer in {seconds:g} seconds (timeoutSeconds)") from None
            except SessionNotFoundError:
                self.close()
                raise SessionLost("it has forgotten the session") from None
            except ConnectionClosedError:
                raise await self._failure() from None
            except OAuthError as error:
                raise NotAuthorized(error) from None
            except (MCPError, ValueError, RuntimeError) as error:
                raise ToolError(cut(_cause(error))) from None
        return _output(result)

    @asynccontextmanager
    async def _use(self) -> AsyncIterator[Client]:
        self._users += 1
        try:
            if not self._connected.done():
                either = [self._connected, self.task]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not (self._client and self.alive):
                raise await self._failure()
            yield self._client
        finally:
            self._users -= 1
            self._used = self._loop.time()

    async def _failure(self) -> ToolError:
        self.close()
        await asyncio.wait([self.task])
        if isinstance(self._fault, OAuthError):
            return NotAuthorized(self._fault)
        # A URL can hold a key.
        url, cause = self._transport.server.url, _cause(self._fault)
        fault = cause.replace(url, "its URL") if url else cause
        stderr = self._transport.stderr.decode(errors="replace").strip()
        return ToolError(f"{fault}. Its stderr ends:\n{stderr}" if stderr else fault)

    async def _serve(self) -> None:
        client = Client(
            self._transport.open(self._closing.set),
            client_info=types.Implementation(name="roost", version=version("roost")),
            message_handler=self._notice,
            validate_tool_results=False,
            cache=None,
        )
        try:
            async with asyncio.timeout(CONNECT_SECONDS) as deadline, client:
                deadline.reschedule(None)
                self._client = client
                self._connected.set_result(None)
                await self._until_idle()
                deadline.reschedule(self._loop.time() + CLOSE_SECONDS)
        except Exception as error:
            self._fault = _first(error)
        finally:
            self._closing.set()

    async def _until_idle(self) -> None:
        while self.alive:
            left = IDLE_SECONDS if self._users else self._used + IDLE_SECONDS - self._loop.time()
            if left <= 0:
                self.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), left)

    async def _notice(self, message: Any) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._tools = None


async def _list_tools(client: Client) -> list[types.Tool]:
    if client.server_capabilities.tools is None:
        return []
    page = await client.list_tools()
    tools = page.tools
    while page.next_cursor and len(tools) <= TOOL_LIMIT:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    if len(tools) > TOOL_LIMIT:
        raise ValueError(f"it lists over {TOOL_LIMIT} tools")
    return tools


def _first(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _cause(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer in {CONNECT_SECONDS} seconds"
    return str(error) or type(error).__name__


def _output(result: types.CallToolResult) -> Output:
    texts: list[str] = []
    files: list[File] = []
    for block in result.content:
        part = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(part, types.TextContent | types.TextResourceContents):
            texts.append(part.text)
        elif isinstance(part, types.ResourceLink):
            texts.append(f"[Resource {part.name}: {part.uri}]")
        elif len(files) == FILE_LIMIT:
            texts.append(f"[Left out: a file beyond the first {FILE_LIMIT}]")
        else:
            data = part.blob if isinstance(part, types.BlobResourceContents) else part.data
            attached = _attached(data, part.mime_type)
            texts.append(attached.text)
            files += attached.images
    structured = result.structured_content
    if structured is not None and not _is_repeated(structured, texts):
        texts.append(json.dumps(structured, ensure_ascii=False))
    return Output(cut("\n".join(texts)) or "[No output]", bool(result.is_error), files)


def _is_repeated(structured: Any, texts: list[str]) -> bool:
    """Tells whether the text already holds the structured content, as the protocol advises."""
    values = list(map(_as_value, texts))
    if structured in values or structured in texts:
        return True
    # Python's SDK wraps a value that is not an object, and gives each item of a list its own text.
    wrapped = [*texts, *values, texts, values] if texts else []
    return any(structured == {"result": value} for value in wrapped)


def _as_value(text: str) -> Any:
    try:
        # A longer text is cut, with all that follows it.
        return json.loads(text) if len(text) <= TEXT_LIMIT else text
    except (ValueError, RecursionError):
        return text


def _attached(encoded: str, stated_type: str | None) -> Output:
    """Attaches a file, unless a provider would reject it, and with it every later call."""
    try:
        data = base64.b64decode(encoded)
        if media_type := media_type_of(data):
            return attach(data, "The file", media_type)
    except (ValueError, ToolError) as error:
        return Output(f"[Left out: {error}]")
    return Output(f"[Left out: a model cannot be shown this {stated_type or 'file'}]")
