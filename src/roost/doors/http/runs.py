"""Routes that start, follow and steer runs."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from roost.core.base import Body, Json
from roost.core.errors import RoostError
from roost.core.run import Approval, Decision, Run, RunRequest, State
from roost.doors.http.common import MAX_INTEGER, Cursor, Limit, engine_of, paged
from roost.doors.http.errors import refusal
from roost.engine import operations
from roost.engine.engine import Engine
from roost.store.pages import AnyRow

router = APIRouter(prefix="/v1")
STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class RunBody(RunRequest):
    stream: Any = True
    """true or "raw" sends every event, "block" leaves out deltas, and anything else waits."""
    background: bool = False
    """Answer at once, with 202 and the run."""


class ReassignBody(Body):
    agent_id: str


class DecisionBody(Body):
    decision: Decision
    answer: str | None = Field(None, max_length=100_000)
    """The answer to a question, or the reason for a refusal."""


@router.post("/agents/{agent_id}/runs", response_model=Run)
async def start_run(
    request: Request,
    agent_id: str,
    body: RunBody,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> Response:
    engine = engine_of(request)
    run = await engine.submit(request.user, agent_id, body, body.background, idempotency_key)
    if body.background:
        return _run_response(await engine.get(run.id), 202)
    if body.stream is True or body.stream in ("raw", "block"):
        return _stream(engine, run, 0, deltas=body.stream != "block")
    try:
        ended = await engine.outcome(run.id)
    except RoostError as error:
        return refusal(error, _ids(run.id, run.session_id))
    return _run_response(ended, 200 if ended.state == "completed" else 502)


@router.get("/runs")
async def list_runs(
    request: Request,
    response: Response,
    agent_id: Annotated[str | None, Query(alias="agentId")] = None,
    session_id: Annotated[str | None, Query(alias="sessionId")] = None,
    parent_run_id: Annotated[str | None, Query(alias="parentRunId")] = None,
    state: State | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> list[Run]:
    equal = {
        "agent_id": agent_id,
        "session_id": session_id,
        "parent_run_id": parent_run_id,
        "state": state,
    }
    page = await operations.list_runs(engine_of(request), equal, limit, cursor)
    return paged(request, response, page)


@router.get("/runs/{run_id}")
async def get_run(
    request: Request, run_id: str, wait: Annotated[float, Query(ge=0, le=3600)] = 0
) -> Run:
    return await engine_of(request).get(run_id, wait)


@router.get("/runs/{run_id}/events")
async def follow_run(
    request: Request,
    run_id: str,
    stream: Literal["raw", "block"] = "raw",
    last_event_id: Annotated[int, Header(ge=0, le=MAX_INTEGER)] = 0,
) -> Response:
    engine = engine_of(request)
    return _stream(engine, await engine.find(run_id), last_event_id, deltas=stream == "raw")


@router.post("/runs/{run_id}/cancel", status_code=202)
async def cancel_run(request: Request, run_id: str) -> Run:
    return await engine_of(request).cancel(run_id)


@router.post("/runs/{run_id}/retry", status_code=202, response_model=Run)
async def retry_run(request: Request, run_id: str) -> Response:
    engine = engine_of(request)
    run = await engine.retry(request.user, run_id)
    return _run_response(await engine.get(run.id), 202)


@router.post("/runs/{run_id}/reassign", status_code=202, response_model=Run)
async def reassign_run(request: Request, run_id: str, body: ReassignBody) -> Response:
    engine = engine_of(request)
    run = await engine.retry(request.user, run_id, body.agent_id)
    return _run_response(await engine.get(run.id), 202)


@router.get("/approvals")
async def list_approvals(
    request: Request, response: Response, limit: Limit = 100, cursor: Cursor = None
) -> list[Approval]:
    page = await operations.list_approvals(engine_of(request), limit, cursor)
    return paged(request, response, page)


@router.post("/approvals/{approval_id}")
async def decide(request: Request, approval_id: str, body: DecisionBody) -> Json:
    engine = engine_of(request)
    approval = await engine.decide(request.user, approval_id, body.decision, body.answer)
    return {"approvalId": approval.id, "runId": approval.run_id, "decision": approval.decision}


def _ids(run_id: str, session_id: str) -> dict[str, str]:
    return {"X-Run-ID": run_id, "X-Session-ID": session_id}


def _run_response(run: Run, status: int) -> Response:
    headers = _ids(run.run_id, run.session_id)
    return Response(run.model_dump_json(), status, headers, "application/json")


def _stream(engine: Engine, run: AnyRow, after: int, deltas: bool) -> Response:
    async def frames() -> AsyncIterator[str]:
        async with aclosing(engine.follow(run, after)) as batches:
            async for batch in batches:
                if not batch:
                    yield ": waiting\n\n"
                elif text := "".join(
                    f"id: {id}\nevent: {type}\ndata: {data}\n\n"
                    for id, type, data in batch
                    if deltas or type != "partial_message"
                ):
                    yield text

    headers = STREAM_HEADERS | _ids(run.id, run.session_id)
    return StreamingResponse(frames(), headers=headers, media_type="text/event-stream")
