"""Says how a firing went, and why if it did not go well."""

from datetime import datetime

from roost.core.errors import RoostError
from roost.core.rows import ScheduleRow
from roost.core.run import UNFINISHED, Run
from roost.features.schedules.settings import Firing

ENDINGS = {"cancelled": "The run was cancelled.", "expired": "The run expired before it started."}


def of_run(at: datetime, run: Run) -> Firing:
    """Describes the firing that started this run."""
    if run.state in UNFINISHED or run.state == "completed":
        outcome = "completed" if run.state == "completed" else "started"
        return Firing(at=at, outcome=outcome, run_id=run.run_id)
    error, code = run.error or ENDINGS.get(run.state), run.code or run.state
    return Firing(at=at, outcome="failed", run_id=run.run_id, error=error, code=code)


def still_running(run: Run, is_offline: bool) -> str:
    """Says what the run of the last firing is doing, which keeps the next one from starting."""
    if run.approvals:
        is_question = run.approvals[0].kind == "question"
        doing = f"it waits for a person's {'answer' if is_question else 'approval'}"
    elif is_offline:
        doing = f"it waits for {run.agent_id}, which is offline"
    else:
        doing = "it waits in the queue" if run.state == "queued" else "it is still at work"
    return f"The run of the last firing has not ended: {doing}."


def lost_role(row: ScheduleRow) -> RoostError:
    return RoostError(
        f"It runs as {row.owner}, who no longer has the role member in the namespace "
        f"{row.namespace}.",
        "forbidden",
        403,
    )


def explained(error: RoostError, row: ScheduleRow) -> RoostError:
    """Words a refusal for someone who sent no request, and so cannot tell what was not found."""
    message = {
        "agent_not_found": f"Its agent, {row.agent_id}, no longer exists.",
        "session_not_found": "The session that it sends to was deleted, or is out of its reach.",
    }.get(error.code)
    return RoostError(message, error.code, error.status) if message else error
