"""Has a step's agent take a turn, as a run below the workflow's own."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

from sqlalchemy import Connection, select

from roost.core.errors import Forbidden, NotFound, RoostError, RunFailed
from roost.core.messages import Block, Message
from roost.core.permissions.policy import Mode, is_stricter
from roost.core.rows import RunRow
from roost.core.run import UNFINISHED, Run, RunOptions
from roost.core.settings.agent import Agent
from roost.engine.access import authorize
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Engine, QueueFull
from roost.engine.runs.context import RunContext
from roost.engine.runs.submit import Submission, Submitter
from roost.engine.sessions.step import StepSession
from roost.features.workflows.settings import WorkflowStep
from roost.store import run_tree, runs, sessions
from roost.store.db.statements import fetch_all
from roost.store.tables.work import runs as runs_table

REVIEW_ORIGIN = "review:"
FULL_QUEUE_SECONDS = 1


@dataclass(frozen=True)
class StepAgents:
    """Starts the agents of one workflow run, for the person whose run it is."""

    engine: Engine
    catalog: Catalog
    principals: Principals
    submitter: Submitter
    context: RunContext

    async def check(self, step: WorkflowStep) -> None:
        """Raises if the step's agent could not take its turn, before anything is spent."""
        try:
            await self.submitter.check(await self._submission(step, []))
        except RoostError as error:
            raise RunFailed(f"Step {step.id} cannot run. {error}", error.code) from None

    async def start(
        self, step: WorkflowStep, key: str, content: list[Block], folder: str, session: str | None
    ) -> RunRow:
        """Starts a turn in the clone of that name. The same `key` gives the same run again."""
        parent, log = self.context.run, self.context.log
        key = f"{parent.id}/{step.id}/{key}"
        earlier = await log.commit(lambda c: runs.with_key(c, parent.owner, key))
        if earlier and earlier.parent_run_id == parent.id:
            return earlier
        asked = await self._submission(step, content)
        allowed = self._allowed(asked.resolved.agent)
        place = StepSession(folder=folder, allowed=allowed, timeout_seconds=step.timeout_seconds)

        def place_session(connection: Connection, run: RunRow) -> None:
            changes = sessions.find(connection, run.session_id).changes
            sessions.change(connection, run.session_id, changes=place.added_to(changes))

        asked = replace(asked, idempotency_key=key, fingerprint="step", on_store=place_session)
        continued = replace(asked, session_id=session)
        if await log.commit(lambda c: _has_session(c, continued)):
            asked = continued
        while True:
            try:
                return await self.engine.accept(asked)
            except QueueFull:  # The workflow was accepted, so its steps wait for room.
                async with self.context.approvals.waiting():
                    await asyncio.sleep(FULL_QUEUE_SECONDS)

    async def finish(self, run: RunRow) -> Run:
        """Waits, with no slot, for the turn and for all that it has set going."""
        waited = [run]
        async with self.context.approvals.waiting():
            while waited:
                for one in waited:
                    await self.engine.recover(one.session_id)
                    await self.engine.outcome(one.id)
                # A task's answer would wake the agent, which could then change the work.
                waited = await self.context.log.commit(lambda c: _unfinished_below(c, run))
        return await self.engine.get(run.id)

    async def _submission(self, step: WorkflowStep, content: list[Block]) -> Submission:
        parent, workflow = self.context.run, self.context.turn.agent
        person = (await self.principals.of_user(parent.owner)).acting_in(parent.session_owner)
        address = workflow.neighbour(step.performer or "")
        resolved = authorize.agent(self.catalog, person, address, "member")
        agent, limit = resolved.agent, self._limit()
        options = RunOptions(
            permission_mode=limit if limit and is_stricter(limit, agent.permission_mode) else None,
            approvals="deny" if agent.approvals == "deny" else parent.options.get("approvals"),
        )

        def check_parent(connection: Connection) -> None:
            if runs.find(connection, parent.id).cancel_requested:
                raise Forbidden("The workflow is being cancelled.")

        return Submission(
            resolved,
            person,
            Message(role="user", content=content),
            options,
            None,
            parent=parent,
            origin=f"{REVIEW_ORIGIN if step.review else 'step:'}{step.id}",
            sent_by=workflow.principal,
            via=parent.via + run_tree.path(parent.performer),
            priority=parent.priority,
            awaited=True,
            precondition=check_parent,
            title=f"{step.id}: {parent.summary}",
        )

    def _limit(self) -> Mode | None:
        """Gives the loosest mode that a step may have. None leaves each agent its own."""
        mode = self.context.turn.policy.mode
        is_asked_for = "permissionMode" in self.context.run.options
        return mode if is_asked_for or is_stricter(mode, "auto") else None

    def _allowed(self, agent: Agent) -> list[str]:
        """Gives what the agent may do unasked, where nobody has said what it may do.

        The checks run its code unasked in any case, so asking for each command would guard little.
        """
        limit = self._limit()
        has_own_policy = "permission_mode" in agent.model_fields_set or agent.allowed_tools
        if has_own_policy or (limit and is_stricter(limit, "auto")):
            return []
        # With `repositories`, a command could push.
        return ["Edit(**)"] if agent.repositories else ["Edit(**)", "Bash"]


def _has_session(connection: Connection, asked: Submission) -> bool:
    """Says whether the session is still there, and is with this agent and this person."""
    with suppress(NotFound):
        found = asked.session(connection)
        return found is not None and found.owner == (asked.sender.group or asked.sender.name)
    return False


def _unfinished_below(connection: Connection, run: RunRow) -> list[RunRow]:
    query = select(runs_table).where(run_tree.below(run), runs_table.c.state.in_(UNFINISHED))
    return list(fetch_all(connection, RunRow, query))
