"""Implements the context that a runtime is handed."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pydantic_core import to_json
from sqlalchemy import Connection

from roost.core.base import Json
from roost.core.budget import Amount, Charge
from roost.core.errors import RunFailed
from roost.core.events import Event, Notice
from roost.core.messages import Thinking, as_text, clip
from roost.core.progress import MESSAGE_TYPES, as_message
from roost.core.rows import RunRow
from roost.core.runtime import INTERRUPTED, Before, Call, Outcome, Turn, Verdict, starts_work
from roost.engine.runs import budgets
from roost.engine.runs.approvals import Approvals
from roost.engine.runs.event_log import RunLog
from roost.engine.runs.recorder import Recorder
from roost.engine.runs.tools import AgentTool, Invocation
from roost.store import events
from roost.store.checkpoints import Checkpoints

# A runtime that yields faster than the disk writes is held back after this many events.
MAX_UNCOMMITTED = 2000


@dataclass(eq=False, repr=False)
class RunContext:
    """Answers the calls that one attempt's runtime makes on the engine."""

    run: RunRow
    turn: Turn
    log: RunLog
    recorder: Recorder
    checkpoints: Checkpoints
    approvals: Approvals
    limits: list[budgets.BudgetLimit]
    _tools: dict[str, AgentTool]

    def __post_init__(self) -> None:
        self.host: str | None = self.run.host
        self.cursor: int = self.run.host_cursor
        self.leaving = False
        self._balances: list[budgets.Balance] = []
        self.has_operations = self.run.attempt > 1 or self.run.host is not None
        """It says whether an operation may have been called, and so have sent a task."""

    async def approve(self, call: Call) -> Verdict:
        self.recorder.open()
        tool = self._tools.get(call.tool_name)
        if tool and tool.judge:
            call = tool.judge(self.turn, call)
        elif call.guard:  # A runtime does not judge its own calls.
            call = call.model_copy(update={"guard": None})
        verdict = await self.approvals.approve(call)
        if not verdict.allowed:
            self.recorder.deny(call, verdict)
        return verdict

    async def emit(self, event: Event) -> None:
        self.recorder.record(event)
        if self.log.last_id - self.log.committed_id > MAX_UNCOMMITTED:
            await self.log.flush()

    def record(self, event: Event) -> None:
        # Only the local host, which runs the programs, is told the secrets.
        is_redacted = self.host is not None and self.turn.agent.kind.is_program
        self.recorder.record(event, is_redacted)

    def keep(self, entry: Json, *events: Event, replace: bool) -> None:
        data, session = to_json(entry), self.run.session_id
        for event in events:
            self.record(event)
        if replace:
            self.log.defer(lambda c: self.checkpoints.clear(c, session))
        self.log.defer(lambda c: self.checkpoints.add(c, session, self.run.id, data))

    async def checkpoint(
        self, entry: Json, *events: Event, replace: bool = False, before: Before = None
    ) -> None:
        self.keep(entry, *events, replace=replace)
        if starts_work(entry, events):
            self.log.sync_next_commit()
        if not (before == "end" or (before == "reserve" and self.limits)):
            await self.log.flush()

    async def advance(self, host: str, cursor: int) -> None:
        if self.host is None:  # If this were lost, the run would be given to a host again.
            self.log.sync_next_commit()
        self.host, self.cursor = host, cursor
        self.log.change(host=host, host_cursor=cursor)
        await self.log.flush()

    async def call_operation(self, call_id: str, name: str, arguments: Json) -> Outcome:
        if (tool := self._tools.get(name)) is None:
            return Outcome(text=f"There is no tool named {name}.", code="tool_not_found")
        self.has_operations = True
        invocation = Invocation(self.run, self.turn, self, call_id, self.approvals.waiting)
        place, stored = (self.run.session_id, self.run.id, call_id), self.checkpoints
        if not tool.repeatable and (
            earlier := await self.log.commit(lambda c: stored.call(c, *place))
        ):
            return earlier
        if not tool.hidden:
            call = Call(id=call_id, tool_name=name, input=arguments, access=tool.offer.access)
            if not (verdict := await self.approve(call)).allowed:
                return Outcome(text=verdict.text, code="denied")
        if tool.repeatable:
            return await tool.perform(invocation, arguments)
        unknown = Outcome(text=INTERRUPTED, code="interrupted")
        self.log.sync_next_commit()
        await self.log.commit(lambda c: stored.add_call(c, *place, unknown))
        outcome = await tool.perform(invocation, arguments)
        await self.log.commit(lambda c: stored.add_call(c, *place, outcome))
        return outcome

    async def recap(self) -> str:
        return await self.log.commit(lambda c: recap(c, self.run))

    async def reserve(self, need: Amount, wish: Amount) -> Amount:
        if not self.limits:
            return wish
        held, balances = await self.log.commit(
            lambda c: budgets.reserve(c, self.run.id, self.limits, need, wish),
            budgets.locks_of(self.limits),
        )
        self._balances = balances
        if isinstance(held, str):
            raise RunFailed(held, "budget_exceeded")
        self._warn(balances)
        return held

    def settle(self, charge: Charge, held: Amount) -> None:
        self.recorder.charge(charge, held)

    def expect(self, charges: list[Charge]) -> None:
        """Does nothing, since only a host's spool outlives its process."""

    async def warn_of_budgets(self) -> None:
        """Warns of budgets at the end, since the last call can be the one that passes the mark."""
        progress = self.recorder.progress
        own = Amount(usd=progress.priced_usd, tokens=progress.usage.total)
        is_safe = self._balances and all(one.is_far_from_warning(own) for one in self._balances)
        if self.limits and (self.has_operations or not is_safe):
            self._warn(
                await self.log.commit(lambda c: budgets.balances(c, self.run.id, self.limits))
            )

    def _warn(self, balances: list[budgets.Balance]) -> None:
        warned = self.recorder.progress.warned
        for balance in balances:
            if balance.limit.name not in warned and (warning := balance.warning()):
                warned.append(balance.limit.name)
                self.recorder.record(Notice(message=warning))
                self.recorder.save()


MAX_CHARACTERS = 24_000
TEXT_CHARACTERS = 4_000
TOOL_CHARACTERS = 400


def recap(connection: Connection, run: RunRow) -> str:
    """Gives the latest part of the conversation as text, or "" when nothing was said."""
    return from_lines(_lines(connection, run), MAX_CHARACTERS)


def from_lines(newest_first: Iterable[str], characters: int) -> str:
    lines: list[str] = []
    for line in newest_first:
        if characters < 0:
            lines.append("(Earlier messages are left out.)")
            break
        lines.append(line)
        characters -= len(line)
    opening = "You are taking over this conversation. What it shows as done is done."
    return "\n".join(["<recap>", opening, *reversed(lines), "</recap>"]) if lines else ""


def _lines(connection: Connection, run: RunRow) -> Iterator[str]:
    found = events.newest_first(connection, run.session_id, MESSAGE_TYPES)
    for _, group in itertools.groupby(found, lambda pair: pair[0]):
        logged = [event for _, event in group]
        # A message that no agent took up, such as one that a hook refused, stays out.
        if not any(event.type == "assistant" for event in logged):
            continue
        for event in logged:
            message = as_message(event.parse())
            said = [
                clip(as_text(block), TEXT_CHARACTERS if block.type == "text" else TOOL_CHARACTERS)
                for block in message.content
                if not isinstance(block, Thinking)
            ]
            yield f"{message.sender or event.type}: {' '.join(said)}"
