"""Runs a step's command on exactly the tree that may land."""

import re
import time
from dataclasses import dataclass, replace

from roost.core.errors import RunFailed
from roost.engine.clones.state import Work
from roost.features.workflows import protection, wording
from roost.features.workflows.clones import WorkflowClones, remove_copies
from roost.features.workflows.outcome import Outcome
from roost.features.workflows.settings import WorkflowStep
from roost.features.workflows.state import Journal

COMMAND_SECONDS = 1800
# Linux takes 128 KiB in one variable.
MAX_MESSAGE_BYTES = 120_000
ADDED_MARKER = re.compile(rb"^\+(<{7}|>{7}) ", re.MULTILINE)


@dataclass(frozen=True)
class Checks:
    """Checks the work in a copy, where no ignored file or process of the agent's can reach."""

    journal: Journal
    clones: WorkflowClones
    message: str

    async def flaw(self, work: Work) -> Outcome | None:
        """Finds what no command could make up for: a protected file, or an open conflict."""
        state, tree = self.journal.state, work.tree
        steps, protect = state.plan.steps, state.plan.protect
        commands = [one.command for one in steps if one.command]
        if found := await protection.violations(commands, protect, work, self.clones.read):
            text = f"The work changes {wording.listed(found)}, which is protected."
            advice = (
                "Put that back as it was. If the task needs the change, say so: a person can "
                f'allow it with "!{found[0]}" at the end of the workflow\'s `protect`.'
            )
            return Outcome("retry", text, advice, fields={"tree": tree})
        for path in state.conflicts:
            if ADDED_MARKER.search(await self.clones.diff(work, path)):
                text = f"{path} still has conflict markers."
                return Outcome("retry", text, "Resolve the conflict.", fields={"tree": tree})
        return None

    async def run(self, step: WorkflowStep, work: Work) -> Outcome:
        if flaw := await self.flaw(work):
            return flaw
        if not step.command:
            return Outcome("passed", "Done.", fields={"tree": work.tree})
        journal, state = self.journal, self.journal.state
        fields = {"command": step.command, "tree": work.tree}
        # What a command leaves in a copy is trusted only once that command has passed.
        copy, state.last_copy = state.last_copy, None
        text = f"Running `{step.command}`."
        await journal.save(await journal.event(step, "running", text, **fields))
        if copy is None or not self.clones.copy(copy).exists:
            # A replica that has lost the run may still be at work in its attempt's copy.
            copy = f"check-{journal.context.run.attempt}"
            await remove_copies(self.clones.clone)
            if failure := await self.make_copy(copy, work):
                return replace(failure, fields=failure.fields | fields)
        outcome = await self._command(step, step.command, copy, work)
        if outcome.result == "passed":
            state.last_copy = copy
        return replace(outcome, fields=outcome.fields | fields)

    async def make_copy(self, name: str, work: Work) -> Outcome | None:
        """Makes a copy of the work, or says that the work has broken `setup`."""
        try:
            replaced = await self.clones.make_copy(name, work)
        except RunFailed as failure:
            if failure.code != "setup_failed":
                raise
            text = "`setup` failed on a fresh checkout of the work."
            output = self.journal.context.recorder.redactor().error(str(failure))
            return Outcome("retry", text, output, fields={"output": output})
        if replaced:
            text = f"The work adds {wording.listed(replaced)}, which `setup` changes."
            advice = "Leave what `setup` makes out of the work, or add it as `setup` leaves it."
            return Outcome("retry", text, advice)
        return None

    async def _command(self, step: WorkflowStep, command: str, copy: str, work: Work) -> Outcome:
        seconds, start = step.timeout_seconds or COMMAND_SECONDS, time.monotonic()
        message = self.message.replace("\0", "").encode()[:MAX_MESSAGE_BYTES]
        env = {"ROOST_MESSAGE": message.decode(errors="ignore")}
        code, output = await self.clones.run(copy, command, env, seconds)
        duration_ms = round((time.monotonic() - start) * 1000)
        fields = {"exit_code": code, "output": output, "duration_ms": duration_ms}
        if code is None:
            text = f"`{command}` did not end within the step's timeoutSeconds of {seconds:g}."
            return Outcome("fatal", text, output, "timeout", fields=fields)
        if code:
            text = f"`{command}` failed with exit code {code}."
            may_retry = step.run or code in (1, *step.retry_on)
            if not may_retry:
                text += " Only 1 and the codes in `retryOn` give the agent another try."
            return Outcome("retry" if may_retry else "fatal", text, output, fields=fields)
        if altered := await self.clones.altered(copy, work):
            text = f"`{command}` changed {wording.listed(altered)}, so what passed is not the work."
            advice = "Make those changes part of the work, for example by running the command."
            return Outcome("retry", text, advice, fields=fields)
        return Outcome("passed", f"`{command}` passed.", fields=fields)
