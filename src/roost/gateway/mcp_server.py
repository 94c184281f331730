"""Serves the engine's tools to one run, as a stateless MCP server (Streamable HTTP).

A call that takes over a second is answered as an event stream, with progress every 10 seconds. It
ends when the client cancels it or hangs up, and with the run. The approval of a call that was given
up stays until the run ends, and allowing it does nothing.
"""

import asyncio
import hashlib
import itertools
import json
import re
import secrets
from collections.abc import Awaitable, Callable

from aiohttp import web

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.events import Assistant, ToolOutput, ToolResult, ToolStarted
from roost.core.lenient_json import as_object, as_text
from roost.core.messages import File, Message, ToolUse
from roost.core.runtime import INTERRUPTED, Call, Context, OperationTool, Outcome, Turn

PATH = "/mcp"
SERVER_NAME = "roost"
VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26")
NAME_LIMIT = 51
"""An agent puts mcp__roost2__ before a name at most, and providers take 64 characters."""
QUICK_SECONDS = 1.0
"""A call that takes longer is answered as an event stream."""
PROGRESS_SECONDS = 10.0
_ABOUT = {"capabilities": {"tools": {}}, "serverInfo": {"name": SERVER_NAME, "version": "1"}}
Perform = Callable[[Call], Awaitable[Outcome]]


def served_tools(turn: Turn) -> dict[str, OperationTool]:
    """Gives the engine's tools by the names that they are served under. mcp__x__y is x_y."""
    served: dict[str, OperationTool] = {}
    for tool in turn.operations:
        name = tool.name
        if name.startswith("mcp__"):
            # Grok leaves out a tool whose own name has two underscores in a row.
            name = re.sub("_+", "_", name.removeprefix("mcp__")).strip("_")
            if len(name) > NAME_LIMIT or name in served:
                digest = hashlib.sha256(tool.name.encode()).hexdigest()
                name = f"{name[: NAME_LIMIT - 9].rstrip('_')}_{digest[:8]}"
        served[name] = tool
    return served


class EngineToolServer:
    def __init__(self, turn: Turn, perform: Perform) -> None:
        self._perform = perform
        self._tools = served_tools(turn)
        self._calls: dict[asyncio.Future[Outcome], object] = {}

    async def answer(self, incoming: web.BaseRequest, body: bytes) -> web.StreamResponse:
        if incoming.method != "POST":
            return web.Response(status=405, headers={"allow": "POST"})
        try:
            message = json.loads(body)
            # Half a surrogate pair, or NaN, could be neither stored nor sent on.
            json.dumps(message, ensure_ascii=False, allow_nan=False).encode()
        except (ValueError, RecursionError):
            return _error(None, -32700, "The body must be JSON.", 400)
        if not isinstance(message, dict):
            return _error(None, -32600, "Send one JSON-RPC message at a time.", 400)
        method, params = message.get("method"), as_object(message.get("params"))
        if method == "notifications/cancelled":
            self._cancel(params.get("requestId"))
        if (request_id := message.get("id")) is None or method is None:
            return web.Response(status=202)
        if method == "tools/call":
            return await self._call(incoming, request_id, params)
        if method == "initialize":
            wanted = params.get("protocolVersion")
            version = wanted if wanted in VERSIONS else VERSIONS[0]
            return web.json_response(_reply(request_id, {"protocolVersion": version, **_ABOUT}))
        if method == "tools/list":
            listed = [
                {"name": name, "description": tool.description, "inputSchema": tool.parameters}
                for name, tool in self._tools.items()
            ]
            return web.json_response(_reply(request_id, {"tools": listed}))
        if method == "ping":
            return web.json_response(_reply(request_id, {}))
        return _error(request_id, -32601, "Method not found")

    def _cancel(self, request_id: object) -> None:
        """Cancels a call, unless two clients have used its id and it is unclear which is meant."""
        meant = [work for work, its_id in self._calls.items() if its_id == request_id]
        if len(meant) == 1:
            meant[0].cancel()

    async def _call(
        self, incoming: web.BaseRequest, request_id: object, params: Json
    ) -> web.StreamResponse:
        name, given = as_text(params.get("name")), params.get("arguments")
        if name not in self._tools:
            known = ", ".join(self._tools) or "none"
            return _error(request_id, -32602, f"There is no such tool. The tools are: {known}.")
        if not isinstance(given, dict | None):
            return _error(request_id, -32602, "The arguments must be an object.")
        call_id, tool = f"call_{secrets.token_hex(12)}", self._tools[name]
        call = Call(id=call_id, tool_name=tool.name, input=given or {}, access=tool.access)
        work = asyncio.ensure_future(self._perform(call))
        self._calls[work] = request_id
        try:
            await asyncio.wait([work], timeout=QUICK_SECONDS)
            if work.done():
                return web.json_response(_reply(request_id, _result(work)))
            progress = as_object(params.get("_meta")).get("progressToken")
            return await _stream(incoming, request_id, progress, work)
        finally:
            del self._calls[work]
            work.cancel()


async def perform_and_log(context: Context, call: Call) -> Outcome:
    """Performs a call for a runtime that does not log its calls itself."""
    name = call.tool_name
    use = ToolUse(id=call.id, name=name, input=call.input)
    context.record(Assistant(message=Message(role="assistant", content=[use])))
    verdict = await context.approve(call)
    outcome = Outcome(text=verdict.text, code="denied")
    if verdict.allowed:
        context.record(ToolStarted(tool_use_id=call.id, tool_name=name, input=call.input))
        outcome = await context.call_operation(call.id, name, call.input)
    failed = outcome.code is not None
    shown = ToolOutput(tool_use_id=call.id, tool_name=name, output=outcome.text, is_error=failed)
    context.record(ToolResult(result=shown))
    return outcome


async def _stream(
    incoming: web.BaseRequest, request_id: object, progress: object, work: asyncio.Future[Outcome]
) -> web.StreamResponse:
    """Sends progress until the result, since several clients give up after a silent minute."""
    headers = {"content-type": "text/event-stream", "cache-control": "no-store"}
    response = web.StreamResponse(headers=headers)
    await response.prepare(incoming)
    for count in itertools.count(1):
        if work.done():
            break
        params = {"progressToken": progress, "progress": count}
        note = {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
        await response.write(b": waiting\n\n" if progress is None else _event(note))
        await asyncio.wait([work], timeout=PROGRESS_SECONDS)
    await response.write_eof(_event(_reply(request_id, _result(work))))
    return response


def _result(work: asyncio.Future[Outcome]) -> Json:
    try:
        outcome = work.result()
    except asyncio.CancelledError:
        outcome = Outcome(text=INTERRUPTED, code="interrupted")
    except RoostError as error:
        outcome = Outcome(text=str(error), code=error.code)
    content = [{"type": "text", "text": outcome.text}, *map(_file, outcome.images)]
    return {"content": content, "isError": outcome.code is not None}


def _file(file: File) -> Json:
    if file.media_type.startswith("image/"):
        return {"type": "image", "data": file.data, "mimeType": file.media_type}
    resource = {"uri": "roost:file", "blob": file.data, "mimeType": file.media_type}
    return {"type": "resource", "resource": resource}


def _reply(request_id: object, result: Json) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def _error(request_id: object, code: int, message: str, status: int = 200) -> web.Response:
    body = {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}
    return web.json_response(body, status=status)


def _event(message: Json) -> bytes:
    return f"event: message\ndata: {json.dumps(message)}\n\n".encode()
