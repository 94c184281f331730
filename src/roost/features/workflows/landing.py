"""Performs a `land` step: puts the tree that passed into the repository, once."""

import asyncio
from dataclasses import dataclass, replace

from roost.core.errors import RoostError
from roost.core.events import Landed, Passed
from roost.engine.clones import snapshots
from roost.engine.clones.state import Work
from roost.features.workflows import wording
from roost.features.workflows.checks import Checks
from roost.features.workflows.clones import WorkflowClones
from roost.features.workflows.outcome import Outcome
from roost.features.workflows.pull_request import PullRequests
from roost.features.workflows.settings import WorkflowStep
from roost.features.workflows.state import Journal
from roost.store import audit


@dataclass(frozen=True)
class Lander:
    journal: Journal
    clones: WorkflowClones
    checks: Checks
    pull_requests: PullRequests | None

    async def check(self, step: WorkflowStep, work: Work) -> None:
        """Raises if the step could only fail, so that a run finds out before it spends anything."""
        branch = self.clones.clone.state().branch
        if step.land != "branch" and branch is None:
            why = f"`land: {step.land}` needs a branch, and `cwd` has none checked out."
            raise RoostError(f"{why} Check one out, and start a new session.", "no_branch")
        if self.pull_requests and branch and work.base:
            await self.pull_requests.check_base(branch, work.base)

    async def land(self, step: WorkflowStep, work: Work) -> Outcome:
        state, journal, clone = self.journal.state, self.journal, self.clones.clone
        if state.commit is None:
            if flaw := await self.checks.flaw(work):
                return replace(flaw, result="refused", back=self._last_agent_step())
            await journal.save(await journal.event(step, "running", "Landing.", tree=work.tree))
            if await clone.base_tip() != work.base:
                return await self._catch_up(work)
            await self.check(step, work)
            # With the commit stored first, a later attempt can tell whether it has landed.
            state.commit = await snapshots.commit(clone, work.tree, [work.base], self._message())
            context = journal.context
            context.log.sync_next_commit()
            await journal.save(Passed(tree=work.tree, checks=state.checks()))
        if state.landed is None:
            await self._put_despite_cancel(step, work, state.commit)
        if state.landed is None:
            state.commit = None
            return await self._catch_up(work)
        return Outcome("passed", state.landed.text, fields={"tree": work.tree})

    async def _put_despite_cancel(self, step: WorkflowStep, work: Work, commit: str) -> None:
        """Lets a landing that has begun end, or a cancelled run could hide that it landed."""
        putting = asyncio.create_task(self._put(step, work, commit))
        try:
            await asyncio.shield(putting)
        except asyncio.CancelledError:
            await asyncio.gather(putting, return_exceptions=True)
            raise

    async def _put(self, step: WorkflowStep, work: Work, commit: str) -> None:
        """Lands the commit and stores that it has, unless the base has just moved."""
        assert step.land
        state, context, clone = self.journal.state, self.journal.context, self.clones.clone
        async with clone.held():
            if clone.work(work.tree).base != work.base:
                return
            try:
                merge = step.land == "merge"
                taken = await clone.put(work.tree, commit=commit, merge=merge, exact=True)
            except RoostError as error:
                if error.code == "base_moved":
                    return
                # A take by hand then brings this commit, whose message has the checks.
                clone.kept.save(clone.work(work.tree).model_copy(update={"commit": commit}))
                raise
        branch, commit, url = taken.merged_into or taken.branch, taken.commit, None
        text = f"{'Merged into' if merge else 'Put on the branch'} {branch} as {commit[:12]}."
        if self.pull_requests:
            url = await self._open(self.pull_requests, work, commit)
            text = f"The pull request {url} has the work, as {commit[:12]}."
        state.landed = Landed(
            how=step.land, branch=branch, commit=commit, tree=work.tree, url=url, text=text
        )
        run, details = context.run, {"how": step.land, "branch": branch, "commit": commit}
        context.log.defer(
            lambda c: audit.add(c, run.owner, "land_workflow", run.id, run.namespace, **details)
        )
        await self.journal.save(state.landed)

    async def _open(self, pull_requests: PullRequests, work: Work, commit: str) -> str:
        state, context, clone = self.journal.state, self.journal.context, self.clones.clone
        facts = wording.as_list(wording.summary(state, work, await self.journal.cost_usd()))
        run = context.run
        origin = f"Made by the Roost workflow `{run.agent_id}` in run {run.id}, for {run.owner}."
        body = wording.paragraphs(
            wording.task_beyond_subject(state.task), wording.last_words(state), facts, origin
        )
        text = {"title": wording.subject(state.task), "body": body}
        await pull_requests.push(commit, clone.branch, state.pushed)
        url = await pull_requests.open(
            commit, clone.branch, clone.state().branch or "", context.recorder.redactor().json(text)
        )
        state.pushed = commit
        return url

    async def _catch_up(self, work: Work) -> Outcome:
        """Merges the moved base in. Reviews and approvals hold only if nothing else has changed."""
        state, clone, back = self.journal.state, self.clones.clone, self._last_agent_step()
        branch = clone.state().branch or "The base"
        conflicts = await clone.catch_up(keep_conflicts=back is not None)
        now = await clone.snapshot()
        # After a crash the clone may be merged already, so the merge is worked out again.
        expected = await self.clones.merged(work, now.base) if now.base else None
        conflicts = conflicts or (expected.conflicts if expected else [])
        if conflicts:
            state.saw(now)
            state.conflicts = conflicts
            where = wording.listed(conflicts)
            text = f"{branch} has moved, and the work conflicts with it in {where}."
            advice = (
                f"Roost has merged {branch} into the work, and left conflict markers. "
                "Resolve them so that both changes hold."
            )
            return Outcome("refused", text, advice if back else "", "merge_conflict", back)
        state.saw(now, is_clean_merge=expected is not None and expected.tree == now.tree)
        text = f"{branch} has moved. It is merged in, and the work is checked again."
        return Outcome("base_moved", text, fields={"tree": now.tree})

    def _last_agent_step(self) -> str | None:
        return next((one.id for one in reversed(self.journal.state.plan.steps) if one.agent), None)

    def _message(self) -> str:
        state, context = self.journal.state, self.journal.context
        message = wording.paragraphs(
            wording.subject(state.task),
            wording.task_beyond_subject(state.task),
            "\n".join(map(wording.describe, state.checks())),
            f"Roost-Session: {context.run.session_id}\nRoost-Run: {context.run.id}",
        )
        return context.recorder.redactor().text(message)
