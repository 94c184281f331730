"""Takes a workflow's run from step to step, and back where one does not pass."""

import textwrap
from dataclasses import dataclass

from roost.core.errors import RoostError, RunFailed
from roost.core.events import Assistant, Event, Notice, Passed, PassedCheck
from roost.core.markdown import as_written
from roost.core.messages import Message, Text, clip
from roost.engine.clones.state import Work
from roost.engine.engine import Stopping
from roost.features.workflows import wording
from roost.features.workflows.clones import WorkflowClones
from roost.features.workflows.landing import Lander
from roost.features.workflows.outcome import Outcome
from roost.features.workflows.settings import WorkflowStep
from roost.features.workflows.state import Journal, State
from roost.features.workflows.steps import Steps
from roost.store.db.backend import StorageUnavailable

MAX_ROUNDS = 16
MAX_ERROR_CHARACTERS = 2000


@dataclass(frozen=True)
class Runner:
    """Goes on from the stored state. All that it does may be cut short, and done again."""

    state: State
    journal: Journal
    clones: WorkflowClones
    steps: Steps
    lander: Lander

    async def run(self) -> None:
        state = self.state
        while not state.failure and (step := await self._step()):
            await self._end(step, await self._perform(step))
        if not state.has_answered:
            await self._answer()
        if state.failure:
            raise RunFailed(*state.failure)

    async def _step(self) -> WorkflowStep | None:
        """Gives the step that is under way, or begins the next. None means that none is left."""
        state, steps = self.state, self.state.plan.steps
        if state.current:
            return steps[state.plan.index(state.current)]
        step = next((one for one in steps if one.id not in state.done), None)
        state.has_turn = bool(step and step.agent)
        if not (state.has_turn or state.landed or state.has_answered):
            await self._look_at_work()
            step = self._stale_step() or step
        if step is None or state.failure:
            return None
        # A landing that waits for the checks after a moved base is still the same try.
        if state.statuses[step.id].state != "running":
            state.update(step, state="running", tries=state.tries(step) + 1)
        state.current, state.turns = step.id, state.turns + state.has_turn
        await self.journal.save()
        return step

    async def _look_at_work(self) -> None:
        """Notices a change that no step made, such as one by a process that an agent left."""
        state, before, now = self.state, self.state.work, await self.clones.clone.snapshot()
        if not state.saw(now) or before is None:
            return
        what = f"{wording.listed(await self.clones.differing(before, now)) or 'The base'} changed"
        state.rounds += 1
        if state.rounds > MAX_ROUNDS:
            state.failure = f"The work keeps changing between steps. Last, {what}.", "check_failed"
        said = f"{what} after the last step, so what the work had passed no longer counts."
        await self.journal.save(Notice(message=said))

    def _stale_step(self) -> WorkflowStep | None:
        """Gives the first step that has passed, but not for the work as it is now."""
        state, steps = self.state, self.state.plan.steps
        for index, step in enumerate(steps):
            is_stale = step.id in state.passed and step.id not in state.holding
            if is_stale and not _is_asked_again(step, steps[index:]):
                return step
        return None

    async def _perform(self, step: WorkflowStep) -> Outcome:
        try:
            if step.agent:
                return await self.steps.agent(step)
            work = self.state.work
            assert work
            if step.run:
                return await self.steps.run(step, work)
            if self._has_nothing_to_land(step, work):
                said = wording.last_words(self.state)
                return Outcome(
                    "fatal", "No file is changed, so nothing can land.", said, "no_changes"
                )
            if step.review:
                return await self.steps.review(step, work)
            if step.approve:
                return await self.steps.approve(step, work)
            return await self.lander.land(step, work)
        except (Stopping, StorageUnavailable):
            raise
        except RoostError as error:
            text, _, detail = str(error).partition("\n")
            return Outcome("fatal", text, detail, error.code)

    def _has_nothing_to_land(self, step: WorkflowStep, work: Work) -> bool:
        ahead = self.state.plan.steps[self.state.plan.index(step.id) :]
        is_final = any(one.land for one in ahead) and not any(one.agent for one in ahead)
        return is_final and not work.files

    async def _end(self, step: WorkflowStep, outcome: Outcome) -> None:
        """Stores how a try has ended, and where the run goes from there."""
        state, journal = self.state, self.journal
        if outcome.result == "base_moved":
            event = await journal.event(step, "running", outcome.text, **outcome.fields)
        elif outcome.result == "passed":
            event = await journal.event(step, "passed", outcome.text, **outcome.fields)
            self._pass(step, outcome)
        else:
            fields = {"reason": outcome.text} | outcome.fields
            why = textwrap.shorten(outcome.detail, 200) if "by" in fields else ""
            why += "." if why[-1:].isalnum() else ""
            event = await journal.event(step, "failed", f"{outcome.text} {why}", **fields)
            back, then = self._fail(step, outcome)
            event = event.model_copy(update={"back": back, "text": f"{event.text} {then}".strip()})
        state.current = None
        journal.context.log.change(crashes=0)  # The limit on crashes is for one step.
        await journal.save(event)

    def _pass(self, step: WorkflowStep, outcome: Outcome) -> None:
        check = None
        if step.command or step.review or step.approve:
            fields = {"step_id": step.id, "kind": step.kind} | outcome.fields
            check = PassedCheck.model_validate(fields)
        self.state.note_passed(step, check)
        self.state.turns = 0

    def _fail(self, step: WorkflowStep, outcome: Outcome) -> tuple[str | None, str]:
        """Decides what follows a failed try. Gives the step to go back to, and that in words."""
        state, back = self.state, outcome.back or step.back
        state.feedback = f"The work did not pass the step {step.id}. {outcome.in_full}"
        if outcome.result == "retry" and step.id in state.done:
            back = step.id  # It had passed, before the work or its base changed.
        elif outcome.result == "retry" and state.turns < step.max_tries:
            return None, f"That was try {state.turns} of {step.max_tries}."
        if outcome.result == "fatal" or back is None or state.rounds >= MAX_ROUNDS:
            error = f"Step {step.id} did not pass"
            if outcome.result != "fatal" and back:
                error += f", and the run has gone back {MAX_ROUNDS} times"
            elif outcome.result == "retry" and state.turns > 1:
                error += f" in {state.turns} tries"
            error += f". {outcome.text}\n\n{clip(outcome.detail.strip(), MAX_ERROR_CHARACTERS)}"
            state.failure = error.strip(), outcome.code
            return None, ""
        state.rounds, state.turns = state.rounds + 1, 0
        for one in state.plan.steps[state.plan.index(back) :]:
            state.forget(one)
            state.update(one, state="pending")
        return back, f"Back to {back}."

    async def _answer(self) -> None:
        """Says what became of the work, in words that any door can show."""
        state, events = self.state, list[Event]()
        assert state.work
        session = self.journal.context.run.session_id
        kept = f"The work is kept: `roost sessions diff {session[:8]}` shows it."
        kept = kept if state.work.files else "No file is changed."
        if state.landed:
            opening = as_written(state.landed.text)
        elif state.failure and state.failure[1] == "checkout_dirty":
            take = f"`roost sessions take {session[:8]} --merge`"
            opening = f"The work has passed. Once your checkout is ready, {take} merges it."
        elif state.failure:
            opening = f"Nothing has landed. {kept} Another message here starts the steps again."
        else:
            opening = f"All steps have passed, and none of them lands the work. {kept}"
            events.append(Passed(tree=state.work.tree, checks=state.checks()))
        text = opening
        if state.landed or not state.failure:
            lines = wording.summary(state, state.work, await self.journal.cost_usd())
            text = wording.paragraphs(opening, wording.as_list(lines), wording.last_words(state))
        events.append(Assistant(message=Message(role="assistant", content=[Text(text=text)])))
        state.has_answered = True
        await self.journal.save(*events)


def _is_asked_again(step: WorkflowStep, onward: list[WorkflowStep]) -> bool:
    """Says whether it approves an early stage, such as a plan, and a person sees the rest later."""
    kinds = [one.kind for one in onward]
    return bool(step.approve) and "agent" in kinds and "approve" in kinds[kinds.index("agent") :]
