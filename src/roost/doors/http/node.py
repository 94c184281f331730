"""Routes about the node, its agents and its sessions."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from roost.core.base import Json
from roost.core.run import Session, SessionChanges
from roost.doors.http.common import Limit, engine_of, paged
from roost.engine import operations
from roost.engine.switching import switch

router = APIRouter()


@router.get("/health")
@router.get("/v1/health")
async def health(request: Request) -> operations.Health:
    return operations.health(engine_of(request))


@router.get("/v1/metrics")
async def metrics(request: Request) -> Json:
    return await operations.metrics(engine_of(request))


@router.get("/v1/usage")
async def usage(request: Request, since: date | None = None) -> operations.UsageReport:
    return await operations.usage(engine_of(request), since)


@router.get("/v1/agents")
async def list_agents(
    request: Request, unavailable_too: Annotated[bool, Query(alias="all")] = False
) -> list[operations.AgentStatus]:
    return operations.list_agents(engine_of(request), unavailable_too)


@router.get("/v1/agents/{agent_id}")
async def get_agent(request: Request, agent_id: str) -> operations.AgentStatus:
    return operations.get_agent(engine_of(request), agent_id)


@router.get("/v1/sessions")
async def list_sessions(
    request: Request,
    response: Response,
    agent_id: Annotated[str | None, Query(alias="agentId")] = None,
    limit: Limit = 100,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]+\.[0-9]+_")] = None,
) -> list[Session]:
    page = await operations.list_sessions(engine_of(request), agent_id, limit, cursor)
    return paged(request, response, page)


@router.get("/v1/sessions/{session_id}")
async def get_session(
    request: Request, session_id: str, messages: bool = True
) -> operations.Transcript:
    return await operations.get_session(engine_of(request), session_id, messages)


@router.patch("/v1/sessions/{session_id}")
async def change_session(request: Request, session_id: str, body: SessionChanges) -> Session:
    return await switch(engine_of(request), session_id, body)


@router.delete("/v1/sessions/{session_id}")
async def delete_session(request: Request, session_id: str) -> Json:
    await operations.delete_session(engine_of(request), session_id)
    return {"ok": True}
