"""Plugs workflows into the engine: their runtime, and the tool with which a reviewer answers."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import Field

from roost.core.errors import RunFailed
from roost.core.events import Event, PlannedStep, Workflow
from roost.core.messages import Message
from roost.core.rows import RunRow
from roost.core.run import StepStatus
from roost.core.runtime import Turn
from roost.core.settings.agent import Agent
from roost.core.settings.config import ResolvedAgent
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.clones.clone import Clone
from roost.engine.engine import Caller, Engine
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.engine.runs.context import RunContext
from roost.engine.runs.event_log import RunLog
from roost.engine.runs.recorder import Recorder
from roost.engine.runs.runtimes import EngineRuntime
from roost.engine.runs.submit import Submitter
from roost.engine.runs.tools import AgentTool
from roost.engine.sessions.workspaces import Workspaces
from roost.features.github.app import Tokens
from roost.features.workflows import verdicts
from roost.features.workflows.agents import REVIEW_ORIGIN, StepAgents
from roost.features.workflows.checks import Checks
from roost.features.workflows.clones import WorkflowClones, remove_copies
from roost.features.workflows.kind import WORKFLOW
from roost.features.workflows.landing import Lander
from roost.features.workflows.pull_request import PullRequests
from roost.features.workflows.runner import Runner
from roost.features.workflows.settings import WorkflowStep
from roost.features.workflows.state import Journal, Plan, State
from roost.features.workflows.steps import Steps
from roost.store.checkpoints import Checkpoints
from roost.store.db.database import Database

Reason = Annotated[str, Field(min_length=1, max_length=20_000)]


@dataclass
class Workflows(Feature):
    database: Database
    catalog: Catalog
    principals: Principals
    checkpoints: Checkpoints
    submitter: Submitter
    workspaces: Workspaces

    def attach(self, engine: Engine) -> None:
        self.engine = engine
        tool = self.give_verdict.as_tool(engine, self.principals, "read", repeatable=True)
        self._tool = replace(tool, is_for=lambda run: (run.origin or "").startswith(REVIEW_ORIGIN))

    def runtimes(self) -> list[EngineRuntime]:
        return [WorkflowRuntime(self)]

    def tools(self, engine: Engine, agent: ResolvedAgent) -> list[AgentTool]:
        return [self._tool]

    @operation("anyone")
    async def give_verdict(self, caller: Caller, approved: bool, reason: Reason) -> str:
        """Give your verdict on the change that you review. Only this counts, not what you say.

        If you do not approve, the reason goes to the author, so say in it all that must change.
        """
        assert caller.invocation
        run, verdict = caller.invocation.run, verdicts.Verdict(approved=approved, reason=reason)
        await self.database.write(lambda c: verdicts.add(c, self.checkpoints, run, verdict))
        return "Your verdict is noted. End your turn."


@dataclass
class WorkflowRuntime(EngineRuntime):
    """Performs a workflow's run in the server, so that only Roost decides what has passed."""

    feature: Workflows
    tokens: Tokens = field(default_factory=Tokens)

    def takes(self, agent: Agent, message: Message | None) -> bool:
        return bool(agent.runtime == WORKFLOW)

    async def run(self, turn: Turn, context: RunContext) -> AsyncGenerator[Event, None]:
        context.has_operations = True  # Its cost is that of the runs below it.
        run, parts = context.run, self.feature
        stored = State.model_validate(turn.checkpoints[-1]) if turn.checkpoints else None
        state = stored if stored and stored.run_id == run.id else _first_state(turn)
        place = run.session_id, run.id
        message = await context.log.commit(lambda c: parts.checkpoints.message(c, *place))

        clone = self._clone(state.plan.applied_to(turn.agent), run)
        journal, clones = Journal(state, context), WorkflowClones(clone, context)
        agents = StepAgents(parts.engine, parts.catalog, parts.principals, parts.submitter, context)
        checks = Checks(journal, clones, message.text)
        lander = Lander(journal, clones, checks, self._pull_requests(state.plan, clone))
        if state is not stored:
            await _begin(journal, clone, stored, message.text)
        if not any(status.tries for status in state.statuses.values()):
            await _check_steps(state, agents, lander)
        await Runner(state, journal, clones, Steps(journal, clones, agents, checks), lander).run()
        await remove_copies(clone)
        if state.landed:
            work = await clone.snapshot()
            if not work.left_out and (work.tree == state.landed.tree or not work.files):
                await clone.remove()
        return
        yield  # Each event is stored with the state, so none is yielded.

    async def abandon(self, run: RunRow, log: RunLog, recorder: Recorder) -> None:
        # One that never began may be queued behind a run that uses its copies.
        if recorder.progress.steps and (found := self.feature.catalog.get(run.agent_id)):
            await remove_copies(self._clone(found.agent, run))

    def _clone(self, agent: Agent, run: RunRow) -> Clone:
        parts = self.feature
        return parts.workspaces.clone(
            parts.catalog.resolved, agent, run.session_owner, run.session_id
        )

    def _pull_requests(self, plan: Plan, clone: Clone) -> PullRequests | None:
        if not any(step.land == "pull-request" for step in plan.steps):
            return None
        found, repository = self.feature.catalog.agent(clone.agent.address), plan.repositories[0]
        if found.github is None or repository not in found.agent.repositories:
            raise RunFailed(f"The workflow is no longer granted {repository}.", "forbidden")
        return PullRequests(found.github, repository, self.tokens, clone.store)


def _first_state(turn: Turn) -> State:
    plan = Plan.of(turn.agent)
    statuses = {step.id: StepStatus(id=step.id, kind=step.kind) for step in plan.steps}
    return State(run_id=turn.run_id, plan=plan, statuses=statuses)


async def _begin(journal: Journal, clone: Clone, earlier: State | None, message: str) -> None:
    """Stores the plan. Where an earlier run left work, this one carries on with it."""
    if (source := clone.state().source) != clone.agent.cwd:
        why = f"This session's clone is of {source}, and a workflow works only on its own `cwd`."
        raise RunFailed(f"{why} Start a new session.", "workspace_error")
    state, work = journal.state, await clone.snapshot()
    await remove_copies(clone)
    state.saw(work)
    state.task = message
    if earlier:
        state.pushed = earlier.pushed
    if earlier and work.files:
        state.sessions, state.conflicts = earlier.sessions, earlier.conflicts
        state.task = earlier.task if message in earlier.task else f"{earlier.task}\n\n{message}"
    steps = list(map(_planned, state.plan.steps))
    await journal.save(Workflow(steps=steps, protect=state.plan.protect))


async def _check_steps(state: State, agents: StepAgents, lander: Lander) -> None:
    assert state.work
    for step in state.plan.steps:
        if step.performer:
            await agents.check(step)
        elif step.land:
            await lander.check(step, state.work)


def _planned(step: WorkflowStep) -> PlannedStep:
    return PlannedStep(
        id=step.id,
        kind=step.kind,
        agent=step.performer,
        command=step.command,
        question=step.approve,
        land=step.land,
        max_tries=step.max_tries if step.until else None,
        back=step.back,
    )
