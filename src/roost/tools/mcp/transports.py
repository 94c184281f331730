"""Connects to an MCP server by stdio, SSE or HTTP. Importing this loads the MCP SDK."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE
from typing import Any

import anyio
import httpx2
from anyio.abc import ObjectSendStream
from mcp import types
from mcp.client.oauth import Challenge
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from roost.core.settings.mcp_server import McpServer
from roost.core.settings.sandbox import Confinement
from roost.gateway.egress import Egress
from roost.network.transports import Client, open_client
from roost.sandbox.launcher import Launcher
from roost.tools.http_transport import AgentTransport

STDERR_LIMIT = 2000
EXIT_SECONDS = 1.0

Incoming = AsyncIterable[SessionMessage | Exception]
MESSAGE_LIMIT = 32 * 2**20
TOO_LARGE = f"it sent a message of over {MESSAGE_LIMIT >> 20} MiB"
QUOTE_LIMIT = 300
# These describe the body as it came, and not as it is once unpacked.
BODY_HEADERS = ("content-encoding", "content-length", "transfer-encoding")


@dataclass
class McpTransport:
    """Carries one connection to a server."""

    server: McpServer
    launcher: Launcher
    cwd: Path
    home: Path
    env: dict[str, str]
    confinement: Confinement | None = None
    name: str = ""
    """Is its key under `mcpServers`."""
    auth: httpx2.Auth | None = None
    """Adds a person's token to each request of the http transport."""
    on_other_line: Callable[[bytearray], None] = lambda _: None
    """Takes each line from a stdio server that is no message, such as a banner or a log."""
    stderr: bytes = b""
    """Holds the last of what a stdio server wrote there."""

    def __post_init__(self) -> None:
        is_stdio = self.server.transport == "stdio"
        self.egress = Egress(self.confinement) if self.confinement and is_stdio else None

    @asynccontextmanager
    async def open(self, on_close: Callable[[], None]) -> AsyncIterator[tuple[Any, Any]]:
        """Gives the streams for the SDK's client, which does not itself say when they close."""
        sink, source = anyio.create_memory_object_stream[SessionMessage | Exception]()

        async def relay(incoming: Incoming) -> None:
            with sink, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in incoming:
                    await sink.send(message)
            on_close()

        async with AsyncExitStack() as stack:
            stack.enter_context(source)
            incoming, outgoing = await self._streams(stack, sink)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(relay, incoming)
                yield source, outgoing
                tasks.cancel_scope.cancel()

    async def _streams(
        self, stack: AsyncExitStack, sink: ObjectSendStream[SessionMessage | Exception]
    ) -> tuple[Incoming, Any]:
        url, headers = self.server.url or "", self.server.headers
        if self.server.transport == "stdio":
            return await stack.enter_async_context(self._stdio())
        is_sse = self.server.transport == "sse"
        transport = CheckedAnswers(
            AgentTransport(self.confinement),
            self.name,
            sink if is_sse else None,
            self.auth is not None,
        )

        def make_client(headers: Any = None, timeout: Any = None, auth: Any = None) -> Client:
            return open_client(transport, headers=headers, timeout=timeout, auth=auth)

        if is_sse:
            # An idle stream is normal, and each call has its own deadline.
            events = sse_client(
                url,
                headers,
                timeout=30,
                sse_read_timeout=86_400,
                max_sse_event_size=MESSAGE_LIMIT,
                httpx_client_factory=make_client,
            )
            incoming, outgoing = await stack.enter_async_context(events)
            return incoming, outgoing
        client = make_client(headers=headers, timeout=httpx2.Timeout(30, read=None), auth=self.auth)
        await stack.enter_async_context(client)
        return await stack.enter_async_context(
            streamable_http_client(url, http_client=client, max_sse_event_size=MESSAGE_LIMIT)
        )

    @asynccontextmanager
    async def _stdio(self) -> AsyncIterator[tuple[Incoming, Any]]:
        tag = f"mcp-{secrets.token_hex(8)}"
        outgoing, queued = anyio.create_memory_object_stream[SessionMessage]()
        tasks: list[asyncio.Task[None]] = []
        try:
            if self.egress:
                await self.egress.listen()
            process = await self.launcher.start(
                [self.server.command or "", *self.server.args],
                tag=tag,
                cwd=self.cwd,
                home=self.home,
                env=self.env | self.server.env,
                stdin=PIPE,
                confinement=self.confinement,
                socket=self.egress.socket if self.egress else None,
            )
            assert process.stdin and process.stdout and process.stderr
            tasks.append(asyncio.create_task(_write(queued, process.stdin)))
            tasks.append(asyncio.create_task(self._keep_stderr(process.stderr)))
            try:
                yield _read(process.stdout, self.on_other_line), outgoing
            finally:
                # The end of its input asks a server to exit, and the end of its output shows it.
                process.stdin.close()
                tasks.append(asyncio.create_task(_discard(process.stdout)))
                await asyncio.wait(tasks[1:], timeout=EXIT_SECONDS)
        finally:
            try:
                await self.launcher.end(tag)
            finally:
                for task in tasks:
                    task.cancel()
                outgoing.close()
                queued.close()
                if self.egress:
                    self.egress.close()

    async def _keep_stderr(self, stderr: asyncio.StreamReader) -> None:
        while chunk := await stderr.read(2**16):
            self.stderr = (self.stderr + chunk)[-STDERR_LIMIT:]


async def _discard(stdout: asyncio.StreamReader) -> None:
    while await stdout.read(2**16):
        pass


async def _write(queued: AsyncIterable[SessionMessage], stdin: asyncio.StreamWriter) -> None:
    async for entry in queued:
        line = entry.message.model_dump_json(by_alias=True, exclude_unset=True)
        # A server that has gone is noticed by the reader.
        with suppress(OSError, RuntimeError):
            stdin.write(f"{line}\n".encode())
            await stdin.drain()


async def _read(
    stdout: asyncio.StreamReader, on_other_line: Callable[[bytearray], None]
) -> AsyncIterator[SessionMessage]:
    pending = bytearray()
    while chunk := await stdout.read(2**16):
        pending += chunk
        if len(pending) > MESSAGE_LIMIT:
            raise ValueError(TOO_LARGE)
        if b"\n" not in chunk:
            continue
        *lines, pending = pending.split(b"\n")
        for line in lines:
            if b'"jsonrpc"' not in line:
                on_other_line(line)
                continue
            try:
                text = line.decode("utf-8-sig", "replace")
                message = jsonrpc_message_adapter.validate_json(text, by_name=False)
            except ValueError:
                continue
            yield SessionMessage(message)


@dataclass(eq=False)
class CheckedAnswers(httpx2.AsyncBaseTransport):
    """Fails a request whose answer is too large or refuses the credential, and says why.

    The SDK would read a body of any size, and would not tell which status it got.
    """

    inner: httpx2.AsyncBaseTransport
    name: str
    sse_messages: ObjectSendStream[SessionMessage | Exception] | None
    """Takes the replies of the sse transport, which do not come in an answer."""
    has_auth: bool
    """The client answers a challenge itself, by refreshing its token."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response = await self.inner.handle_async_request(request)
        response.request = request
        is_stream = response.headers.get("content-type", "").lower().startswith("text/event-stream")
        may_stream = request.method == "GET" or self.sse_messages is None
        if response.is_success and is_stream and may_stream:
            return response
        body = await _read_body(response)
        is_challenge = self.has_auth and Challenge.from_response(response, str(request.url))
        if response.status_code in (401, 403) and not is_challenge:
            return await self._fail(request, response.status_code, self._refusal(response, body))
        if len(body) > MESSAGE_LIMIT:
            return await self._fail(request, 502, TOO_LARGE)
        headers = [pair for pair in response.headers.multi_items() if pair[0] not in BODY_HEADERS]
        return httpx2.Response(response.status_code, headers=headers, content=body)

    async def aclose(self) -> None:
        await self.inner.aclose()

    def _refusal(self, response: httpx2.Response, body: bytes) -> str:
        fault = "missing" if response.status_code == 401 else "lacks a permission"
        why = (
            f"it answered HTTP {response.status_code}, so its credential is wrong or {fault}. "
            f"Check `mcpServers.{self.name}.headers`"
        )
        if self.has_auth:
            why = "it answered HTTP 403, so the account that is signed in lacks a permission"
        if body and "json" in response.headers.get("content-type", ""):
            why += f". It said: {body[:QUOTE_LIMIT].decode(errors='replace')}"
        return why

    async def _fail(self, request: httpx2.Request, status: int, why: str) -> httpx2.Response:
        """Answers with a JSON-RPC error, so that other calls on the connection go on."""
        if self.sse_messages and request.method == "GET":
            raise httpx2.ConnectError(why)
        sent = json.loads(request.content or "{}")
        if not ("id" in sent and "method" in sent):
            return httpx2.Response(status)
        error = types.ErrorData(code=types.INTERNAL_ERROR, message=why)
        reply = types.JSONRPCError(jsonrpc="2.0", id=sent["id"], error=error)
        if self.sse_messages:
            await self.sse_messages.send(SessionMessage(reply))
            return httpx2.Response(202)
        return httpx2.Response(status, json=reply.model_dump(exclude_unset=True))


async def _read_body(response: httpx2.Response) -> bytes:
    """Reads a body, and stops just past the limit, which counts unpacked bytes."""
    body = bytearray()
    async with aclosing(response):
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MESSAGE_LIMIT:
                break
    return bytes(body)
