"""Performs one try at an `agent`, `run`, `review` or `approve` step."""

from dataclasses import dataclass, replace

from roost.core.base import Json
from roost.core.messages import Block, Text
from roost.core.rows import RunRow
from roost.core.run import APPROVE_CHANGE, Run
from roost.core.runtime import Call
from roost.engine.clones.state import Work
from roost.features.workflows import protection, verdicts, wording
from roost.features.workflows.agents import StepAgents
from roost.features.workflows.checks import Checks
from roost.features.workflows.clones import WorkflowClones
from roost.features.workflows.outcome import Outcome
from roost.features.workflows.settings import WorkflowStep
from roost.features.workflows.state import Journal

REVIEWED_CHARACTERS = 100_000
# An approval is polled by every open page, and is copied to the log of each run above.
APPROVED_CHARACTERS = 20_000


@dataclass(frozen=True)
class Steps:
    journal: Journal
    clones: WorkflowClones
    agents: StepAgents
    checks: Checks

    async def agent(self, step: WorkflowStep) -> Outcome:
        state = self.journal.state
        if state.has_turn:
            key, session = str(state.tries(step)), state.sessions.get(step.id)
            content = self._prompt(step, is_first=not (session and state.statuses[step.id].run_id))
            row = await self.agents.start(step, key, content, self.clones.clone.path.name, session)
            state.sessions[step.id] = row.session_id
            run = await self._follow(step, row, f"{step.agent} is at work.")
            if run.state != "completed":
                return _unfinished(step, run)
            state.saw(await self.clones.clone.snapshot())
            state.has_turn, state.feedback, state.answer = False, "", run.text
            await self.journal.save()
        assert state.work
        return await self.checks.run(step, state.work)

    async def run(self, step: WorkflowStep, work: Work) -> Outcome:
        outcome = await self.checks.run(step, work)
        return replace(outcome, result="refused") if outcome.result == "retry" else outcome

    async def review(self, step: WorkflowStep, work: Work) -> Outcome:
        """Has the reviewer work in a copy, so that no runtime or setting lets it reach the work."""
        state, context = self.journal.state, self.journal.context
        diff, is_cut = await self.clones.shown_diff(work, REVIEWED_CHARACTERS)
        request = wording.review_request(state, work, diff, is_cut)
        content: list[Block] = [Text(text=request)]
        content += [block for block in context.turn.message.content if block.type == "file"]
        content += [Text(text=f"\n\n{step.message}")] if step.message else []
        copy = f"review-{state.plan.index(step.id)}-{state.tries(step)}"
        if failure := await self.checks.make_copy(copy, work):
            return replace(failure, result="refused")
        if changed := protection.instructions(work.paths):
            await self.clones.put_back(copy, work, changed)
        outcome = await self._ask_reviewer(step, work, content, self.clones.copy(copy).path.name)
        await self.clones.copy(copy).forget()
        return outcome

    async def _ask_reviewer(
        self, step: WorkflowStep, work: Work, content: list[Block], folder: str
    ) -> Outcome:
        state = self.journal.state
        session, reminder = None, list[Block]([Text(text=wording.NO_VERDICT)])
        for number, message in enumerate([content, reminder]):
            key = f"{state.tries(step)}.{number}"
            row = await self.agents.start(step, key, message, folder, session)
            run = await self._follow(step, row, f"{step.review} is reviewing.")
            if run.state != "completed":
                return _unfinished(step, run)
            if verdict := await self._verdict(row):
                break
            session = row.session_id
        else:
            text = f"{step.review} gave no verdict with the tool give_verdict."
            return Outcome("fatal", text, f"It said: {run.text}", "rejected")
        by, name = f"agent:{run.fallback_agent_id or run.agent_id}", step.review
        fields = {"tree": work.tree, "by": by, "reason": verdict.reason, "run_id": run.run_id}
        if verdict.approved:
            return Outcome("passed", f"{name} approved.", fields=fields)
        text = f"{name} did not approve."
        return Outcome("refused", text, verdict.reason, "rejected", fields=fields)

    async def approve(self, step: WorkflowStep, work: Work) -> Outcome:
        journal, question = self.journal, step.approve or ""
        # The tree is part of the id, so a decision can never count for other work.
        call_id = f"{step.id}/{journal.state.tries(step)}/{work.tree}"
        call = Call(id=call_id, tool_name=APPROVE_CHANGE, input=await self._asked(step, work))
        await journal.save(await journal.event(step, "waiting", question, tree=work.tree))
        approval = await journal.context.approvals.ask_person(call, step.timeout_seconds)
        if approval is None or approval.decided_by is None:
            why = "nobody decided in time" if approval else "nobody can be asked in this run"
            return Outcome("fatal", f"A person has to approve, and {why}.", code="approval_needed")
        by, reason = approval.decided_by, approval.answer or None
        fields = {"tree": work.tree, "by": by, "reason": reason}
        if approval.decision in ("allow_once", "allow_always"):
            return Outcome("passed", f"{by} approved.", fields=fields)
        return Outcome("refused", f"{by} did not approve.", reason or "", "rejected", fields=fields)

    def _prompt(self, step: WorkflowStep, is_first: bool) -> list[Block]:
        state, feedback = self.journal.state, self.journal.state.feedback
        if is_first:
            texts = [step.message, feedback, wording.rules_for(step, state)]
            added = (Text(text=f"\n\n{text}") for text in texts if text)
            return [*self.journal.context.turn.message.content, *added]
        again = "The steps before yours were done again, so the work may have changed."
        return [Text(text=feedback or f"{again} Do your step again. {step.message or ''}".strip())]

    async def _follow(self, step: WorkflowStep, row: RunRow, text: str) -> Run:
        journal = self.journal
        journal.state.update(step, run_id=row.id)
        ids = {"run_id": row.id, "session_id": row.session_id}
        await journal.save(await journal.event(step, "running", text, **ids))
        run = await self.agents.finish(row)
        journal.state.add_cost(step, run)
        return run

    async def _verdict(self, row: RunRow) -> verdicts.Verdict | None:
        context = self.journal.context
        return await context.log.commit(lambda c: verdicts.last(c, context.checkpoints, row))

    async def _asked(self, step: WorkflowStep, work: Work) -> Json:
        state = self.journal.state
        checks, cost = state.checks(), await self.journal.cost_usd()
        diff, is_cut = await self.clones.shown_diff(work, APPROVED_CHARACTERS)
        return {
            "question": step.approve,
            "step": step.id,
            "summary": "\n".join(wording.summary(state, work, cost)),
            "tree": work.tree,
            "base": self.clones.clone.state().branch,
            "sessionId": self.journal.context.run.session_id,
            "land": next((one.land for one in state.plan.steps if one.land), None),
            "files": [one.model_dump() for one in work.files],
            "checks": [
                {"step": one.step_id, "command": one.command} for one in checks if one.command
            ],
            "reviews": [
                {"step": one.step_id, "by": one.by, "reason": one.reason}
                for one in checks
                if one.kind == "review"
            ],
            "costUsd": cost,
            "diff": diff,
            "diffIsCut": is_cut,
        }


def _unfinished(step: WorkflowStep, run: Run) -> Outcome:
    """Fails the workflow as its step's run failed, since no other step can mend that."""
    ended = "was cancelled" if run.state == "cancelled" else run.state
    text, fields = f"The run of {step.performer} {ended}.", {"run_id": run.run_id}
    return Outcome("fatal", text, run.error or "", run.code or "task_failed", fields=fields)
