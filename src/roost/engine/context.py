"""The context that a runtime is handed."""

from pydantic_core import to_json

from roost.core.base import Json
from roost.core.budget import Amount, Charge
from roost.core.errors import RunFailed
from roost.core.events import Event, Notice
from roost.core.run import DeniedCall
from roost.core.runtime import Call, Verdict
from roost.engine import budgets
from roost.engine.approvals import Approvals
from roost.engine.log import RunLog
from roost.engine.recap import recap
from roost.engine.recorder import Recorder
from roost.store import runs
from roost.store.checkpoints import Checkpoints
from roost.store.pages import AnyRow


class RunContext:
    def __init__(
        self,
        run: AnyRow,
        log: RunLog,
        recorder: Recorder,
        checkpoints: Checkpoints,
        approvals: Approvals,
        limits: list[budgets.Limit],
    ) -> None:
        self.approvals = approvals
        self.host: str | None = run.host
        self.cursor: int = run.host_cursor
        self.leaving = False
        self._run = run
        self._log = log
        self._recorder = recorder
        self._checkpoints = checkpoints
        self._limits = limits

    async def approve(self, call: Call) -> Verdict:
        self._recorder.open()
        verdict = await self.approvals.approve(call)
        if not verdict.allowed:
            self._recorder.progress.denied[call.id] = DeniedCall(
                tool_use_id=call.id, tool_name=call.tool_name, input=call.input, reason=verdict.text
            )
            self._recorder.save()
        return verdict

    def record(self, event: Event) -> None:
        self._recorder.record(event)

    def keep(self, entry: Json, *events: Event, replace: bool) -> None:
        data, session = to_json(entry), self._run.session_id
        for event in events:
            self._recorder.record(event)
        if replace:
            self._log.defer(lambda c: self._checkpoints.clear(c, session))
        self._log.defer(lambda c: self._checkpoints.add(c, session, self._run.id, data))

    async def checkpoint(self, entry: Json, *events: Event, replace: bool = False) -> None:
        self.keep(entry, *events, replace=replace)
        await self._log.flush()

    async def advance(self, host: str, cursor: int) -> None:
        self.host, self.cursor = host, cursor
        await self._log.commit(
            lambda c: runs.change(c, self._run.id, host=host, host_cursor=cursor)
        )

    async def recap(self) -> str:
        return await self._log.commit(lambda c: recap(c, self._run))

    async def reserve(self, need: Amount, wish: Amount) -> Amount:
        if not self._limits:
            return wish
        held, standings = await self._log.commit(
            lambda c: budgets.reserve(c, self._run.id, self._limits, need, wish)
        )
        self._warn(standings)
        if isinstance(held, str):
            raise RunFailed(held, "budget_exceeded")
        return held

    def settle(self, charge: Charge, held: Amount) -> None:
        self._recorder.charge(charge, held)

    async def warn_of_budgets(self) -> None:
        """The last call of a run can be the one that passes the mark."""
        if self._limits:
            self._warn(
                await self._log.commit(lambda c: budgets.standings(c, self._run.id, self._limits))
            )

    def _warn(self, standings: list[budgets.Standing]) -> None:
        warned = self._recorder.progress.warned
        for standing in standings:
            if standing.limit.name not in warned and (warning := standing.warning()):
                warned.append(standing.limit.name)
                self._recorder.record(Notice(message=warning))
                self._recorder.save()
