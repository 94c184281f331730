"""Operations on the node, each written once for every door."""

import time
from datetime import date
from typing import Literal

from sqlalchemy import Connection

from roost.core.base import CamelRecord, Json
from roost.core.budget import Usage
from roost.core.config import ResolvedAgent
from roost.core.messages import Message
from roost.core.progress import MESSAGE_TYPES, as_message
from roost.core.run import Approval, Run, Session
from roost.engine import budgets
from roost.engine.engine import Engine
from roost.runtimes import traits
from roost.store import approvals, events, runs, sessions, spend
from roost.store.pages import AnyRow, Page


class AgentStatus(CamelRecord):
    id: str
    name: str
    description: str
    status: Literal["ready", "unavailable"]
    problem: str | None
    runtime: str
    provider: str | None
    model: str | None
    namespace: str
    permission_mode: str
    approvals: Literal["wait", "deny"] | None
    sandboxed: bool
    caveats: list[str]
    """Which of Roost's protections do not hold for this agent, besides the sandbox."""
    tool_count: int
    """The length of `allowedTools`."""


class Health(CamelRecord):
    status: Literal["ok", "degraded"]
    agents: int
    """Those that are ready."""
    uptime: int
    """Milliseconds."""


class Transcript(CamelRecord):
    metadata: Session
    messages: list[Message]


class Spend(CamelRecord):
    day: date
    agent_id: str
    model: str
    runs: int
    usage: Usage
    cost_usd: float | None
    unpriced_calls: int
    """Model calls that `costUsd` leaves out."""


class BudgetStatus(CamelRecord):
    agent_id: str | None
    """Null for the node's."""
    key: str
    limit_usd: float
    spent_usd: float


class UsageReport(CamelRecord):
    spend: list[Spend]
    budgets: list[BudgetStatus]


def health(engine: Engine) -> Health:
    agents = _agents(engine)
    ready = sum(not found.problem for found in agents)
    status: Literal["ok", "degraded"] = "ok" if ready == len(agents) else "degraded"
    return Health(status=status, agents=ready, uptime=_uptime(engine))


def list_agents(engine: Engine, unavailable_too: bool) -> list[AgentStatus]:
    return [_status(found) for found in _agents(engine) if unavailable_too or not found.problem]


def get_agent(engine: Engine, agent_id: str) -> AgentStatus:
    return _status(engine.parts.agent(agent_id))


async def list_runs(engine: Engine, equal: Json, limit: int, cursor: int | None) -> Page[Run]:
    given = {column: value for column, value in equal.items() if value is not None}
    return await engine.parts.database.read(lambda c: runs.newest(c, given, limit, cursor))


async def list_approvals(engine: Engine, limit: int, cursor: int | None) -> Page[Approval]:
    return await engine.parts.database.read(lambda c: approvals.oldest_pending(c, limit, cursor))


async def list_sessions(
    engine: Engine, agent_id: str | None, limit: int, cursor: str | None
) -> Page[Session]:
    return await engine.parts.database.read(lambda c: sessions.newest(c, agent_id, limit, cursor))


async def get_session(engine: Engine, session_id: str, messages: bool) -> Transcript:
    def read(connection: Connection) -> Transcript:
        session = sessions.view(connection, session_id)
        logged = events.of_session(connection, session_id, MESSAGE_TYPES) if messages else []
        return Transcript(
            metadata=session, messages=[as_message(event.parse()) for event in logged]
        )

    return await engine.parts.database.read(read)


async def delete_session(engine: Engine, session_id: str) -> None:
    await engine.parts.database.write(lambda c: sessions.remove(c, session_id))
    await engine.parts.workspaces.remove_clone(session_id)


async def metrics(engine: Engine) -> Json:
    rows = await engine.parts.database.read(lambda c: spend.totals(c, ["agent_id"]))

    def tokens(*rows: AnyRow) -> Json:
        usage = sum(map(_usage, rows), Usage())
        return {"input": usage.total - usage.output_tokens, "output": usage.output_tokens}

    return {
        "totalRequests": sum(row.runs for row in rows),
        "totalTokens": tokens(*rows),
        "totalCost": _cost(*rows),
        "unpricedCalls": sum(row.unpriced_calls for row in rows),
        "agentMetrics": {
            row.agent_id: {"requests": row.runs, "tokens": tokens(row), "cost": _cost(row)}
            for row in rows
        },
        "uptime": _uptime(engine),
    }


async def usage(engine: Engine, since: date | None) -> UsageReport:
    resolved = engine.parts.resolved
    limits = budgets.node_limits(resolved.config)
    for found in resolved.agents.values():
        limits += budgets.agent_limits(found.agent)

    def read(connection: Connection) -> UsageReport:
        start = since or spend.today().replace(day=1)
        return UsageReport(
            spend=[
                Spend(
                    day=row.day,
                    agent_id=row.agent_id,
                    model=row.model,
                    runs=row.runs,
                    usage=_usage(row),
                    cost_usd=_cost(row),
                    unpriced_calls=row.unpriced_calls,
                )
                for row in spend.totals(connection, ["day", "agent_id", "model"], start)
            ],
            budgets=[
                BudgetStatus(
                    agent_id=limit.scope.get("agent_id"),
                    key=limit.key,
                    limit_usd=limit.size,
                    spent_usd=budgets.spent_in_period(connection, limit),
                )
                for limit in limits
                if limit.period != "run"
            ],
        )

    return await engine.parts.database.read(read)


def _agents(engine: Engine) -> list[ResolvedAgent]:
    return [engine.parts.agent(agent_id) for agent_id in engine.parts.resolved.agents]


def _status(found: ResolvedAgent) -> AgentStatus:
    agent = found.agent
    return AgentStatus(
        id=agent.id,
        name=agent.name or agent.id,
        description=agent.description,
        status="unavailable" if found.problem else "ready",
        problem=found.problem,
        runtime=agent.runtime_name,
        provider=found.endpoint.name if found.endpoint else agent.provider,
        model=agent.model,
        namespace=agent.namespace,
        permission_mode=agent.permission_mode,
        approvals=agent.approvals,
        sandboxed=False,
        caveats=traits.caveats(found),
        tool_count=len(agent.allowed_tools),
    )


def _usage(row: AnyRow) -> Usage:
    return Usage.model_validate(row, from_attributes=True)


def _cost(*rows: AnyRow) -> float | None:
    """Null, not 0, when all that was used has no known price."""
    usd = round(sum(float(row.usd) for row in rows), 10)
    return None if not usd and any(row.unpriced_calls for row in rows) else usd


def _uptime(engine: Engine) -> int:
    return int((time.monotonic() - engine.started) * 1000)
