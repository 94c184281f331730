"""Lists, cancels and retries runs, and decides their approvals."""

import json
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, cast

from pydantic import Field
from sqlalchemy import Connection

from roost.core.base import CamelRecord, Json
from roost.core.errors import Forbidden
from roost.core.rows import Page, RunFilter
from roost.core.run import MAX_ANSWER_CHARACTERS, Approval, Decision, Run, State
from roost.engine.access import authorize
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import Cursor, Limit, operation
from roost.engine.sessions.search import Searcher, Words
from roost.store import approvals, events, runs, signatures
from roost.store.db.database import Database


class ApprovalStatus(Approval):
    decision: str | None
    can_decide: bool
    """Whether the caller's rights allow it, be it pending or not."""


class Decided(CamelRecord):
    approval_id: str
    run_id: str
    decision: Decision


class TimelineStep(CamelRecord):
    id: int
    type: str
    at: datetime
    data: Json


@dataclass(frozen=True)
class RunOperations(Feature):
    database: Database
    search: Searcher
    catalog: Catalog

    @operation("anyone", "GET /v1/runs")
    async def list_runs(
        self,
        caller: Caller,
        agent_id: str | None = None,
        session_id: str | None = None,
        parent_run_id: str | None = None,
        root_run_id: str | None = None,
        sender: str | None = None,
        state: State | None = None,
        origin: str | None = None,
        search: Words = "",
        limit: Limit = 100,
        cursor: Cursor = None,
    ) -> Page[Run]:
        """List runs, newest first. `search` keeps those that have its words, or start with it.

        Each other filter keeps the runs whose field of that name has the value. An `origin` such as
        `schedule` finds all of that kind.
        """
        asked = {
            "agent_id": agent_id,
            "session_id": session_id,
            "parent_run_id": parent_run_id,
            "root_run_id": root_run_id,
            "sender": sender,
            "state": state,
            "origin": origin,
        }
        equal = cast(RunFilter, {name: value for name, value in asked.items() if value is not None})
        principal = caller.principal
        if search.strip():
            return await self.search.runs(principal, search, equal, limit, cursor)
        return await self.database.read(lambda c: runs.newest(c, principal, equal, limit, cursor))

    @operation("anyone", "GET /v1/runs/{run_id}")
    async def get_run(
        self, caller: Caller, run_id: str, wait: Annotated[float, Field(ge=0, le=3600)] = 0
    ) -> Run:
        """Show a run. It waits up to `wait` seconds for the run to end or to wait on a person."""
        await caller.engine.find(caller.principal, run_id)
        return await caller.engine.get(run_id, wait)

    @operation("anyone", "GET /v1/runs/{run_id}/timeline")
    async def get_timeline(
        self,
        caller: Caller,
        run_id: str,
        limit: Limit = 100,
        cursor: Annotated[int, Field(ge=0, lt=2**31)] = 0,
    ) -> Page[TimelineStep]:
        """List a run's events with their times, less the deltas. The cursor is an event's id."""

        def read(connection: Connection) -> Page[TimelineStep]:
            run = authorize.run(connection, caller.principal, run_id)
            steps: list[TimelineStep] = []
            size = 0
            with closing(signatures.covered(connection, run.number, cursor)) as rows:
                for row in rows:
                    if len(steps) == limit or size > events.PAGE_CHARACTERS:
                        return Page(steps, str(steps[-1].id))
                    data = json.loads(row.data)
                    steps.append(TimelineStep(id=row.id, type=row.type, at=row.at, data=data))
                    size += len(row.data)
            return Page(steps, None)

        return await self.database.read(read)

    @operation("anyone", "POST /v1/runs/{run_id}/cancel", 202)
    async def cancel_run(self, caller: Caller, run_id: str) -> Run:
        """Cancel a run and its tasks, which may have outlasted it, and end their processes.

        A run that has completed or failed, and has no open tasks, gives `run_ended`.
        """
        return await caller.engine.cancel(caller.principal, run_id)

    @operation("anyone", "POST /v1/runs/{run_id}/retry", 202)
    async def retry_run(self, caller: Caller, run_id: str, attended: bool = True) -> Run:
        """Send an ended run's message again in its session. If `attended`, it awaits approvals."""
        run = await caller.engine.retry(caller, run_id, None, attended)
        return await caller.engine.get(run.id)

    @operation("anyone", "POST /v1/runs/{run_id}/reassign", 202)
    async def reassign_run(
        self, caller: Caller, run_id: str, agent_id: str, attended: bool = True
    ) -> Run:
        """Send a run's message to another agent, in a new session.

        An unfinished run is cancelled first. If `attended`, the new run awaits approvals.
        """
        run = await caller.engine.retry(caller, run_id, agent_id, attended)
        return await caller.engine.get(run.id)

    @operation("anyone", "GET /v1/approvals")
    async def list_approvals(
        self, caller: Caller, limit: Limit = 100, cursor: Cursor = None
    ) -> Page[Approval]:
        """List the pending approvals, the oldest first."""
        return await self.database.read(
            lambda c: approvals.oldest_pending(c, caller.principal, limit, cursor)
        )

    @operation("anyone", "GET /v1/approvals/{approval_id}")
    async def get_approval(self, caller: Caller, approval_id: str) -> ApprovalStatus:
        """Get an approval, with its decision and whether the caller may make it."""

        def read(connection: Connection) -> ApprovalStatus:
            row = approvals.find(connection, approval_id)
            authorize.run(connection, caller.principal, row.run_id, "approval")
            can_decide = True
            try:
                authorize.approval(connection, self.catalog, caller.principal, row.id)
            except Forbidden:
                can_decide = False
            fields = dict(approvals.view(row))
            return ApprovalStatus(**fields, decision=row.decision, can_decide=can_decide)

        return await self.database.read(read)

    @operation("anyone", "POST /v1/approvals/{approval_id}")
    async def decide(
        self,
        caller: Caller,
        approval_id: str,
        decision: Decision,
        answer: Annotated[str | None, Field(max_length=MAX_ANSWER_CHARACTERS)] = None,
    ) -> Decided:
        """Decide an approval. `answer` answers a question, or gives the reason for a refusal."""
        approval = await caller.engine.decide(caller.principal, approval_id, decision, answer)
        return Decided(approval_id=approval.id, run_id=approval.run_id, decision=decision)
