"""Serves `/mcp`, and the stream that tells an inbox agent's worker when to call it."""

import asyncio
import importlib
import json
from collections.abc import AsyncIterator
from contextlib import aclosing

from fastapi import APIRouter, Request, Response

from roost.doors.common import HEARTBEAT, EventStream, caller_of, sse_frame
from roost.engine.engine import Caller, Engine, Stopping
from roost.features.delegation.tasks import Delegation
from roost.features.inbox.operations import InboxOperations


def router(engine: Engine, delegation: Delegation, inbox: InboxOperations) -> APIRouter:
    routes = APIRouter()

    def caller(request: Request) -> Caller:
        # Workers try a call again after a 503, but not after a refusal inside a 200.
        if engine.is_stopping:
            raise Stopping
        return caller_of(request, engine, "mcp")

    @routes.post("/mcp")
    async def call_mcp(request: Request) -> Response:
        """Call the tools of delegation and of inbox agents, with MCP over Streamable HTTP.

        There is no MCP session, and the `initialize` handshake is optional. Send
        `Accept: application/json, text/event-stream`. A request may have 8 MiB. The first request
        after a start is slower, while the MCP library loads.

        A worker's tools ignore arguments that they do not know, and their results have `ok`.
        `report_status` also takes a `task` in words, and gives `resume_id`, `alias` and
        `inbox_count`. `get_inbox` gives up to `limit` entries: 10 by default, and 100 at most.
        `send_reply` gives `message_id` and `session_status`, once the run's end is stored.
        """
        # The SDK takes a second to import.
        await asyncio.to_thread(importlib.import_module, "roost.doors.mcp.server")
        from roost.doors.mcp.server import McpResponse

        return McpResponse(delegation, inbox, caller(request))

    @routes.get("/events/{alias}")
    async def follow_inbox(request: Request, alias: str) -> Response:
        """Tell the worker of an inbox agent whenever something waits for it.

        The answer is a stream of server-sent events, and each `data:` line is JSON with a `type`.
        The events are only hints: `get_inbox` says what waits.

        `connected` comes first. `new_task` says that a task waits, and comes again on connecting
        and every 15 seconds until the task is acknowledged. `new_message` says that someone has
        used `send_message`.

        `task_ended`, with `task_id` and `status`, says that an acknowledged task was cancelled,
        timed out or was lost. A message in the inbox says so too.

        `node_connection_superseded` says that another stream was opened for the alias, and that
        this one ends. When its stream closes, the agent shows as offline until its next call.
        """
        batches = await inbox.listen(caller(request), alias)

        async def frames() -> AsyncIterator[str]:
            async with aclosing(batches):
                async for hints in batches:
                    yield "".join(sse_frame(json.dumps(hint)) for hint in hints) or HEARTBEAT

        return EventStream(frames())

    return routes
