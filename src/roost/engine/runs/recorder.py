"""Turns what happens in a run into its log and its totals."""

import base64
import hashlib
import time
from functools import partial
from typing import Unpack

from roost.core.base import Json
from roost.core.budget import Amount, Charge
from roost.core.errors import RoostError
from roost.core.events import (
    Assistant,
    Done,
    Error,
    Event,
    Init,
    Notice,
    Result,
    ToolOutput,
    ToolResult,
    User,
)
from roost.core.messages import File, Message, ToolUse
from roost.core.progress import MESSAGE_TYPES, Progress
from roost.core.rows import RunColumns, RunRow
from roost.core.run import DeniedCall, State
from roost.core.runtime import Call, Verdict
from roost.engine.agents.catalog import Secrets
from roost.engine.runs.event_log import RunLog
from roost.identity.key import NodeKey
from roost.redaction.stream import EventRedactor, Withheld, redacted
from roost.store import approvals, runs, sessions, spend
from roost.store.checkpoints import Checkpoints

SUBTYPES = {
    None: "success",
    "max_turns": "error_max_turns",
    "budget_exceeded": "error_max_budget_usd",
    "hook_refused": "error_during_execution",
}


class Recorder:
    def __init__(
        self, run: RunRow, log: RunLog, checkpoints: Checkpoints, secrets: Secrets, key: NodeKey
    ) -> None:
        self.progress = Progress.model_validate_json(run.progress)
        self.message: Message | None = None
        self.run = run
        self.redactor = partial(secrets.redactor, run.namespace)
        self._events = EventRedactor(self.redactor)
        self._log = log
        self._checkpoints = checkpoints
        self._open_calls: dict[str, str] = {}
        self._working_since: float | None = None
        self._facts: dict[str, object] = {"run_id": run.id, "session_id": run.session_id}
        self._servers: list[Json] = []
        self._stores_withheld = False
        self._early: list[Event] = []
        self._key = key
        self._has_stored_withheld = run.withheld is not None
        if run.withheld and run.host:
            self._events.restore(Withheld.model_validate_json(key.decrypt(run.withheld, run.id)))

    async def load_message(self) -> Message:
        """Gives the run's message, from the store if no attempt has loaded it."""
        if self.message is None:
            place = self.run.session_id, self.run.id
            self.message = await self._log.commit(lambda c: self._checkpoints.message(c, *place))
        return self.message

    def begin(self, run: RunRow, message: Message, facts: dict[str, object]) -> None:
        """Begins an attempt. `facts` are what the engine adds to the `init` event."""
        self.run, self.message, self._stores_withheld = run, message, False
        self._facts |= facts
        self._servers = []

    def add_servers(self, servers: list[Json]) -> None:
        """Adds MCP servers to those that the runtime lists in its `init` event."""
        self._servers += servers

    def store_withheld(self) -> None:
        """Begins to store the text that redaction holds back, which a host sends only once."""
        self._stores_withheld = True

    def open(self, init: Init | None = None) -> None:
        """Starts the log with `init` and `user`, once, whatever its runtime does."""
        if self._log.last_id:
            return
        init = init or Init()
        facts = self._facts | {"mcp_servers": [*init.mcp_servers, *self._servers]}
        self._log.append(redacted(init.model_copy(update=facts), self.redactor()))
        if self.message:
            self.record(User(message=_without_data(self.message), sender=self.run.sender))
        while self._early:
            self.record(self._early.pop(0))

    def warn(self, message: str) -> None:
        """Logs a warning, but not before the runtime has given its `init`."""
        if self._log.last_id:
            self.record(Notice(message=message))
        else:
            self._early.append(Notice(message=message))

    def record(self, event: Event, is_redacted: bool = False) -> None:
        """Redacts and logs an event. The local host redacts deltas, so a crash loses none."""
        if isinstance(event, Init):
            self.open(event)
            if choices := self.redactor().json(event.choices):
                self._log.defer(lambda c: sessions.change(c, self.run.session_id, choices=choices))
            return
        if not self._log.last_id:
            self.open()
        is_done = is_redacted and event.type == "partial_message"
        for shown in [event] if is_done else self._events.feed(event):
            self._append(shown)
        if self._stores_withheld or self._has_stored_withheld:
            self._save_withheld()

    def _save_withheld(self) -> None:
        withheld = self._events.withheld() if self._stores_withheld else None
        if withheld:
            sealed = self._key.encrypt(withheld.model_dump_json().encode(), self.run.id)
            self._log.change(withheld=sealed)
        elif self._has_stored_withheld:
            self._log.change(withheld=None)
        self._has_stored_withheld = withheld is not None

    def _append(self, event: Event) -> None:
        self._log.append(event)
        if self.progress.first_token_ms is None and event.type in ("partial_message", "assistant"):
            self.progress.first_token_ms = max(0, round((time.time() - self.run.created_at) * 1000))
        if event.type in MESSAGE_TYPES:
            self.progress.add_message(event)
            self._follow_calls(event)
            self.save()

    def deny(self, call: Call, verdict: Verdict) -> None:
        run_id, key = self.run.id, f"{call.id}/{call.digest}"
        denied = DeniedCall(
            tool_use_id=call.id, tool_name=call.tool_name, input=call.input, reason=verdict.text
        )
        denied = redacted(denied, self.redactor())
        self._log.defer(lambda c: approvals.add_denial(c, run_id, key, denied))
        self.progress.has_denials = True
        is_needed = verdict.is_undecided and call.kind == "tool"
        if is_needed and denied.tool_name not in self.progress.undecided:
            self.progress.undecided.append(denied.tool_name)
        self.save()

    def charge(self, charge: Charge, held: Amount) -> None:
        self.progress.add_charge(charge)
        run = self.run
        self._log.charge(lambda c: spend.add_charge(c, run, charge))
        if run.trace:
            self._log.defer(lambda c: spend.add_traced_call(c, run.number, charge))
        self.save(held_usd=held.usd, held_tokens=held.tokens)

    def start_clock(self) -> None:
        self._working_since = time.monotonic()

    def stop_clock(self) -> None:
        self._tick()
        self._working_since = None

    def save(self, **columns: Unpack[RunColumns]) -> None:
        self._tick()
        self._log.change(**columns | runs.progress_columns(self.progress))

    def end(self, state: State, failure: RoostError | None, cost_usd: float | None) -> None:
        """Logs the run's last events. `cost_usd` includes the tasks that it sent."""
        self.stop_clock()
        for held in self._events.finish(is_cut=state != "completed"):
            self._append(held)
        self._close_calls()
        progress = self.progress
        if failure:
            # An exception's text can hold half a surrogate pair, which JSON cannot.
            progress.error = self.redactor().error(str(failure).encode(errors="replace").decode())
            progress.code = failure.code
        self.record(
            Result(
                subtype="cancelled"
                if state == "cancelled"
                else SUBTYPES.get(progress.code, "error"),
                run_id=self.run.id,
                session_id=self.run.session_id,
                state=state,
                code=progress.code,
                is_error=state != "completed",
                errors=[progress.error] if progress.error else [],
                num_turns=progress.turns,
                total_cost_usd=cost_usd,
                cost=cost_usd,
                duration_ms=progress.duration_ms,
                duration_api_ms=progress.api_ms,
                usage=progress.usage,
                model_usage=progress.model_usage,
                output=progress.output if state == "completed" else None,
            )
        )
        if progress.error and progress.code == "runtime_crashed":
            self.record(Error(error=progress.error))
        self.record(Done())
        self.save(state=state, working=False, held_usd=0, held_tokens=0)
        self._log.defer(lambda c: sessions.change(c, self.run.session_id, updated_at=time.time()))

    def _follow_calls(self, event: Event) -> None:
        if isinstance(event, Assistant):
            uses = (block for block in event.message.content if isinstance(block, ToolUse))
            self._open_calls |= {use.id: use.name for use in uses}
        elif isinstance(event, ToolResult):
            run, call_id = self.run, event.result.tool_use_id
            self._open_calls.pop(call_id, None)
            # A provider may give a later call the same id, and that call must start afresh.
            self._log.defer(lambda c: approvals.use_up(c, run.id, call_id))
            self._log.defer(lambda c: self._checkpoints.forget_call(c, run.session_id, call_id))

    def _close_calls(self) -> None:
        why = "The run ended before this call had a result."
        for call_id, name in list(self._open_calls.items()):
            result = ToolOutput(tool_use_id=call_id, tool_name=name, output=why, is_error=True)
            self.record(ToolResult(result=result))

    def _tick(self) -> None:
        if self._working_since is not None:
            elapsed = round((time.monotonic() - self._working_since) * 1000)
            self.progress.duration_ms += elapsed
            self._working_since += elapsed / 1000


def _without_data(message: Message) -> Message:
    """Replaces each attachment by its hash. Its bytes stay in the checkpoint."""
    content = [_hashed(block) if isinstance(block, File) else block for block in message.content]
    return message.model_copy(update={"content": content})


def _hashed(file: File) -> File:
    digest = hashlib.sha256(base64.b64decode(file.data)).hexdigest()
    return file.model_copy(update={"data": "", "sha256": digest})
