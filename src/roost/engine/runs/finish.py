"""Stores a run's end, with all that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from roost.core.errors import RunFailed
from roost.core.progress import Progress
from roost.core.rows import RunRow
from roost.core.run import RunOptions
from roost.core.settings.config import ResolvedAgent
from roost.engine.coordinator import Coordinator
from roost.engine.feature import Feature, RunEnd, overriding
from roost.engine.runs.record import sign_run
from roost.identity.key import NodeKey
from roost.sandbox.launcher import Launcher
from roost.store import run_tree, runs


@dataclass
class Finisher:
    """Ends a run's processes, signs its record, and lets each feature act on its end."""

    launcher: Launcher
    key: NodeKey
    coordinator: Coordinator
    features: Sequence[Feature]

    def __post_init__(self) -> None:
        self._with_run_ended = overriding(self.features, Feature.run_ended)

    async def end_processes(self, run: RunRow) -> None:
        await self.launcher.end(run.id)

    def finish(
        self,
        run: RunRow,
        signer: ResolvedAgent | None,
        progress: Progress,
        has_begun: bool,
        connection: Connection,
    ) -> RunEnd:
        """Does its part of the transaction that ends the run."""
        stored = runs.ask_for(connection, run.id)
        receipt = sign_run(self.key, run, signer, connection)
        run = stored()._replace(receipt=receipt)
        self.coordinator.release(connection, run)
        is_cut = run.has_children and run.state != "completed"
        cancelled = run_tree.request_cancel_below(connection, run) if is_cut else []
        end = RunEnd(run, progress, has_begun, cancelled)
        for feature in self._with_run_ended:
            feature.run_ended(connection, end)
        return end


def approval_needed(run: RunRow, progress: Progress) -> RunFailed | None:
    """Gives the failure of a run that went without an approval, unless its caller chose that."""
    approvals = RunOptions.model_validate(run.options).approvals
    if not progress.undecided or approvals == "deny":
        return None
    why = "nobody decided in time" if approvals == "wait" else "nobody could be asked"
    return RunFailed(
        f"{', '.join(progress.undecided)} needed a person's approval, and {why}. "
        "Retry the run to be asked, or allow such calls in the agent's allowedTools.",
        "approval_needed",
    )
