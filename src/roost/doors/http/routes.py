"""Serves the routes that need not answer JSON: a new run, events, records, metrics and links."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from starlette.websockets import WebSocket, WebSocketDisconnect

from roost.core.errors import RoostError
from roost.core.rows import RunRow
from roost.core.run import (
    UNFINISHED,
    EntryId,
    Position,
    Run,
    RunRequest,
    SessionStatus,
    TranscriptEntry,
)
from roost.doors.common import (
    HEARTBEAT,
    TAKES_KEY,
    EventStream,
    caller_of,
    idempotency_key,
    run_headers,
    sse_frame,
)
from roost.doors.http.errors import refusal
from roost.doors.http.queries import Handler, StrictRoute
from roost.engine.engine import Engine
from roost.engine.operation import MAX_INTEGER
from roost.engine.operations.records import RecordOperations
from roost.engine.sessions.follow import Batch, SessionFollower
from roost.features.remote_hosts.connection import HostLinks
from roost.features.telemetry.metrics import Metric, Metrics
from roost.host.remote_protocol import LINK_PATH, MAX_HOST_MESSAGE
from roost.host.socket import LinkSocket, ProtocolViolation

ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class RunBody(RunRequest):
    stream: Any = True
    """`true` or `"raw"` streams every event, `"block"` leaves out deltas, and `false` waits."""
    background: bool = False
    """Answer at once, with 202 and the run."""


class _RunRoute(StrictRoute):
    """Spares a valid request FastAPI's handling of arguments, a twentieth of a short run."""

    def get_route_handler(self) -> Handler:
        general = super().get_route_handler()

        async def handle(request: Request) -> Response:
            is_json = request.headers.get("content-type") == "application/json"
            if not is_json or request.scope["query_string"]:
                return await general(request)
            try:
                body = RunBody.model_validate(await request.json())
            except (ValueError, RecursionError):
                return await general(request)  # It words the refusal.
            response: Response = await self.endpoint(request, request.path_params["agent_id"], body)
            return response

        return handle


def router(
    engine: Engine, follower: SessionFollower, records: RecordOperations, metrics: Metrics
) -> APIRouter:
    routes = APIRouter(route_class=StrictRoute)

    async def start_run(request: Request, agent_id: str, body: RunBody) -> Response:
        """Send an agent a message.

        By default the answer is a stream of the run's events. With `stream: false` it is the ended
        run, with the status 200 if that completed and 502 if not. Every answer has the headers
        `X-Run-ID` and `X-Session-ID`. A disconnect cancels nothing.
        """
        caller = caller_of(request, engine, "http")
        run = await engine.submit(caller, agent_id, body, body.background, idempotency_key(request))
        if body.background:
            return _run_response(await engine.get(run.id), 202)
        if body.stream is True or body.stream in ("raw", "block"):
            return _stream(engine, run, 0, deltas=body.stream != "block")
        try:
            ended = await engine.outcome(run.id)
        except RoostError as error:
            return refusal(error, run_headers(run.id, run.session_id))
        return _run_response(ended, 200 if ended.state == "completed" else 502)

    routes.add_api_route(
        "/v1/agents/{agent_id}/runs",
        start_run,
        methods=["POST"],
        response_model=Run,
        openapi_extra=TAKES_KEY,
        route_class_override=_RunRoute,
    )

    @routes.get("/v1/runs/{run_id}/events")
    async def follow_run(
        request: Request,
        run_id: str,
        stream: Literal["raw", "block"] = "raw",
        last_event_id: Annotated[int, Header(ge=0, le=MAX_INTEGER)] = 0,
    ) -> Response:
        """Stream a run's events, from the start or after `Last-Event-ID`.

        `stream=block` leaves out the deltas. The status is 204 when the run has ended and no event
        is left.
        """
        run = await engine.find(request.user, run_id)
        if run.state not in UNFINISHED and last_event_id >= await engine.last_event_id(run):
            return Response(status_code=204)  # Which tells an EventSource not to reconnect.
        return _stream(engine, run, last_event_id, deltas=stream == "raw")

    @routes.get("/v1/sessions/{session_id}/events")
    async def follow_session(
        request: Request,
        session_id: str,
        after: EntryId = "0.0",
        last_event_id: Annotated[EntryId | None, Header()] = None,
    ) -> StreamingResponse:
        """Stream the events of the session's runs, and its status whenever that changes.

        Each `entry` is a TranscriptEntry. The stream starts after `Last-Event-ID`, or else after
        `after`. It ends when the server stops, the session is deleted or the token loses its reach.

        A `status` comes on connecting too. It has `session`, `permissionMode`, `sandboxed`,
        `caveats`, `canSend`, `costUsd`, `tokens`, `runs` (the first 30 that are unfinished),
        `queued`, `openTasks` and `approvals`. It has no id, and can be ahead of the entries or
        behind them.
        """
        caller = caller_of(request, engine, "http")
        await follower.status(caller, session_id)  # A refusal has to come before the stream begins.

        async def frames() -> AsyncIterator[str]:
            start = Position.of(last_event_id or after)
            async with aclosing(follower.follow(caller, session_id, start)) as stream:
                async for news in stream:
                    if isinstance(news, SessionStatus):
                        yield sse_frame(news.model_dump_json(), "status")
                    else:
                        yield "".join(_entries(news)) if news else HEARTBEAT

        return EventStream(frames())

    @routes.get("/v1/sessions/{session_id}/record")
    async def export_record(request: Request, session_id: str) -> StreamingResponse:
        """Export the signed record of the session's ended runs, as JSON Lines."""
        pages = await records.export_record(caller_of(request, engine, "http"), session_id)
        return StreamingResponse(pages, media_type="application/jsonl")

    @routes.get("/metrics", response_class=PlainTextResponse)
    async def scrape(request: Request) -> PlainTextResponse:
        """Get the metrics of what the caller may see, in Prometheus's text format."""
        measured = await metrics.measure(caller_of(request, engine, "http"))
        text = "".join(line for metric in measured for line in _lines(metric))
        return PlainTextResponse(text, media_type="text/plain; version=0.0.4")

    return routes


def _run_response(run: Run, status: int) -> Response:
    headers = run_headers(run.run_id, run.session_id)
    return Response(run.model_dump_json(), status, headers, "application/json")


def _stream(engine: Engine, run: RunRow, after: int, deltas: bool) -> Response:
    async def frames() -> AsyncIterator[str]:
        async with aclosing(engine.follow(run, after)) as batches:
            async for batch in batches:
                shown = [
                    f"id: {id}\nevent: {type}\ndata: {data}\n\n"
                    for id, type, data in batch
                    if deltas or type != "partial_message"
                ]
                if shown:
                    yield "".join(shown)
                elif not batch:
                    yield HEARTBEAT

    return EventStream(frames(), run_headers(run.id, run.session_id))


def _entries(batch: Batch) -> Iterator[str]:
    """Gives a frame for each `Entry`, put together by hand because its data is JSON already."""
    for event, type, data in batch.events:
        id = f"{batch.run.number}.{event}"
        entry = f'{{"id":"{id}","runId":"{batch.run.id}","type":"{type}","data":{data}}}'
        if type == "user":
            timed = TranscriptEntry.model_validate_json(entry).sent(batch.run.created_at)
            entry = timed.model_dump_json()
        yield sse_frame(entry, "entry", id)


def _lines(metric: Metric) -> Iterator[str]:
    yield f"# HELP {metric.name} {metric.help}\n# TYPE {metric.name} {metric.type}\n"
    for labels, value, suffix in metric.samples:
        pairs = ",".join(f'{name}="{text.translate(ESCAPES)}"' for name, text in labels.items())
        yield f"{metric.name}{suffix}{f'{{{pairs}}}' if pairs else ''} {value}\n"


def link_router(links: HostLinks) -> APIRouter:
    """Serves the WebSocket that joined hosts connect to."""
    routes = APIRouter()

    @routes.websocket(LINK_PATH)
    async def link(websocket: WebSocket) -> None:
        """Connect a joined host to the server. Only `roost join` speaks this protocol."""
        socket = _Socket(websocket)
        await websocket.accept()
        await links.converse(websocket.auth, LinkSocket(socket, socket.receive, MAX_HOST_MESSAGE))

    return routes


class _Socket:
    """Adapts Starlette's WebSocket, which raises RuntimeError for any use once it has closed."""

    def __init__(self, websocket: WebSocket) -> None:
        self._websocket = websocket

    async def receive(self) -> str | None:
        try:
            message = await self._websocket.receive()
        except RuntimeError:
            return None
        if message.get("bytes") is not None:
            raise ProtocolViolation("bytes in place of text")
        return message.get("text")

    async def send_str(self, data: str) -> None:
        try:
            await self._websocket.send_text(data)
        except (WebSocketDisconnect, RuntimeError):
            raise ConnectionResetError from None

    async def close(self) -> None:
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):
            await self._websocket.close()
