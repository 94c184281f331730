"""Operations on runs and their approvals."""

from typing import Annotated

from pydantic import Field

from roost.core.base import CamelRecord
from roost.core.run import Approval, Decision, Run, State
from roost.engine.operations.base import Caller, Cursor, Limit, operation
from roost.store import approvals, runs
from roost.store.pages import Page


class Decided(CamelRecord):
    approval_id: str
    run_id: str
    decision: Decision


@operation("reach", reads_only=True)
async def list_runs(
    caller: Caller,
    agent_id: str | None = None,
    session_id: str | None = None,
    parent_run_id: str | None = None,
    root_run_id: str | None = None,
    state: State | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[Run]:
    """List runs, the newest first."""
    asked = {
        "agent_id": agent_id,
        "session_id": session_id,
        "parent_run_id": parent_run_id,
        "root_run_id": root_run_id,
        "state": state,
    }
    equal = {column: value for column, value in asked.items() if value is not None}
    return await caller.read(lambda c: runs.newest(c, caller.principal, equal, limit, cursor))


@operation("reach", reads_only=True)
async def get_run(
    caller: Caller, run_id: str, wait: Annotated[float, Field(ge=0, le=3600)] = 0
) -> Run:
    """Show a run. It waits up to `wait` seconds for the run to end or to wait on a person."""
    await caller.engine.find(caller.principal, run_id)
    return await caller.engine.get(run_id, wait)


@operation("reach")
async def cancel_run(caller: Caller, run_id: str) -> Run:
    """Cancel a run, and end its processes."""
    return await caller.engine.cancel(caller.principal, run_id)


@operation("reach")
async def retry_run(caller: Caller, run_id: str) -> Run:
    """Send an ended run's message again, in its session."""
    return await caller.engine.get((await caller.engine.retry(caller.principal, run_id)).id)


@operation("reach")
async def reassign_run(caller: Caller, run_id: str, agent_id: str) -> Run:
    """Send a run's message to another agent. An unfinished run is cancelled first."""
    run = await caller.engine.retry(caller.principal, run_id, agent_id)
    return await caller.engine.get(run.id)


@operation("reach", reads_only=True)
async def list_approvals(
    caller: Caller, limit: Limit = 100, cursor: Cursor = None
) -> Page[Approval]:
    """List the pending approvals, the oldest first."""
    return await caller.read(lambda c: approvals.oldest_pending(c, caller.principal, limit, cursor))


@operation("reach")
async def decide(
    caller: Caller,
    approval_id: str,
    decision: Decision,
    answer: Annotated[str | None, Field(max_length=100_000)] = None,
) -> Decided:
    """Decide an approval. `answer` answers a question, or gives the reason for a refusal."""
    approval = await caller.engine.decide(caller.principal, approval_id, decision, answer)
    return Decided(approval_id=approval.id, run_id=approval.run_id, decision=decision)
