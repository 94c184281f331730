"""Holds where a workflow's run stands, and stores it together with the events that say so."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel

from roost.core.events import Event, Landed, PassedCheck, Step
from roost.core.run import Landing, Run, StepStatus
from roost.core.settings.agent import Agent
from roost.engine.clones.state import Work
from roost.engine.runs.context import RunContext
from roost.features.workflows.settings import WorkflowStep
from roost.store import run_tree


class Plan(BaseModel):
    """Holds the settings that a run began with. No later edit reaches it."""

    steps: list[WorkflowStep]
    protect: list[str]
    setup: str | None
    copy_files: list[str]
    ignore: list[str] = []
    repositories: list[str]

    @classmethod
    def of(cls, agent: Agent) -> Self:
        return cls(**{name: getattr(agent, name) for name in cls.model_fields})

    def applied_to(self, agent: Agent) -> Agent:
        return agent.model_copy(update=dict(self))

    def index(self, step_id: str) -> int:
        return [step.id for step in self.steps].index(step_id)


class State(BaseModel):
    """Holds all that a later attempt needs to go on at the same step."""

    run_id: str
    plan: Plan
    task: str = ""
    """The messages that the work answers: this run's, after those of runs that left it."""
    statuses: dict[str, StepStatus]
    sessions: dict[str, str] = {}
    """The session of each `agent` step."""
    costs: dict[str, dict[str, float | None]] = {}
    """By step, and then by run."""
    done: list[str] = []
    """The steps that have passed, and have not been gone back over."""
    passed: dict[str, PassedCheck] = {}
    rounds: int = 0
    """How often steps have been done again."""

    work: Work | None = None
    """The clone's files, as they were last seen. Steps look at this, never at the clone."""
    holding: list[str] = []
    """The steps whose entry in `passed` covers that work."""
    conflicts: list[str] = []
    """The files in which the last merge of the base left markers."""
    last_copy: str | None = None
    """The copy of that work in which the last command passed, which the next may use."""

    current: str | None = None
    """The step that is under way."""
    has_turn: bool = False
    """In that step, the agent's turn is still to end."""
    turns: int = 0
    """Of the agent of that step, since the run last came to it."""
    feedback: str = ""
    """Why the work came back, for the next agent that takes a turn."""
    answer: str = ""
    """The last thing that an `agent` step said."""

    commit: str | None = None
    """The commit that is being landed."""
    pushed: str | None = None
    """The commit that this session last pushed for its pull request."""
    landed: Landed | None = None
    failure: tuple[str, str] | None = None
    """The error and the code with which the run is to fail."""
    has_answered: bool = False

    def saw(self, work: Work, is_clean_merge: bool = False) -> bool:
        """Notes the work as it is now, and says whether it has changed.

        Then nothing that it has passed holds, but for reviews and approvals after a clean merge.
        """
        before, self.work = self.work, work
        if before and (before.tree, before.base) == (work.tree, work.base):
            return False
        judged = [name for name in self.holding if not self.passed[name].command]
        self.holding, self.last_copy = judged if is_clean_merge else [], None
        return True

    def note_passed(self, step: WorkflowStep, check: PassedCheck | None) -> None:
        self.forget(step)
        self.done.append(step.id)
        if check:
            self.passed[step.id] = check
            self.holding.append(step.id)

    def forget(self, step: WorkflowStep) -> None:
        """Has the step count as not passed."""
        self.done = [name for name in self.done if name != step.id]
        self.holding = [name for name in self.holding if name != step.id]
        self.passed.pop(step.id, None)

    def update(self, step: WorkflowStep, **fields: object) -> None:
        self.statuses[step.id] = self.statuses[step.id].model_copy(update=fields)

    def add_cost(self, step: WorkflowStep, run: Run) -> None:
        """Counts an ended run of the step, once however often it is seen."""
        costs = self.costs.setdefault(step.id, {})
        costs[run.run_id] = run.cost_usd
        known = [cost for cost in costs.values() if cost is not None]
        self.update(step, cost_usd=round(sum(known), 10) if len(known) == len(costs) else None)

    def tries(self, step: WorkflowStep) -> int:
        return self.statuses[step.id].tries

    def checks(self) -> list[PassedCheck]:
        """Gives what holds for the work as it is, in the order of the steps."""
        return [self.passed[step.id] for step in self.plan.steps if step.id in self.holding]


@dataclass(frozen=True)
class Journal:
    """Commits the state and its events in one transaction, so that a kill cannot part them."""

    state: State
    context: RunContext

    async def cost_usd(self) -> float | None:
        return await self.context.log.commit(lambda c: run_tree.cost_usd(c, self.context.run))

    async def event(
        self,
        step: WorkflowStep,
        now: Literal["running", "waiting", "passed", "failed"],
        text: str,
        **fields: Any,
    ) -> Step:
        """Sets the step's state, and makes the event that tells of it."""
        cost = await self.cost_usd()
        self.state.update(step, state=now)
        return Step(
            step_id=step.id,
            kind=step.kind,
            state=now,
            tries=self.state.tries(step),
            text=f"{step.id}: {' '.join(text.split())}",
            cost_usd=cost,
            **fields,
        )

    async def save(self, *events: Event) -> None:
        state, recorder = self.state, self.context.recorder
        recorder.progress.steps = list(state.statuses.values())
        if landed := state.landed:
            recorder.progress.landed = Landing(**landed.model_dump(include={*Landing.model_fields}))
        recorder.save()
        await self.context.checkpoint(state.model_dump(mode="json"), *events, replace=True)
