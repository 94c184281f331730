"""Follows the outside program that works for an inbox agent, and each run that it is given."""

import asyncio
import os
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from roost.core.base import Json, Record
from roost.core.errors import RoostError, RunFailed
from roost.core.events import Assistant
from roost.core.messages import Message, Text
from roost.core.rows import RunRow
from roost.core.runtime import Call, Context, Outcome, Turn
from roost.engine.signals import wait_for_event

SILENCE_SECONDS = 600
MAX_UNSENT = 100
REPLACED = "Another worker took the place of the one that had this task"


def silence_seconds() -> float:
    return float(os.environ.get("ROOST_WORKER_SILENCE_SECONDS") or SILENCE_SECONDS)


class WorkerStream:
    """Holds the hints for a worker. One that lags may miss some, and still has its inbox."""

    def __init__(self) -> None:
        self.is_over = False
        self._unsent: deque[Json] = deque(maxlen=MAX_UNSENT)
        self._changed = asyncio.Event()

    def tell(self, hint: Json) -> None:
        self._unsent.append(hint)
        self._changed.set()

    def end(self) -> None:
        self.is_over = True
        self._changed.set()

    async def take(self, seconds: float) -> list[Json]:
        await wait_for_event(self._changed, seconds)
        self._changed.clear()
        hints = list(self._unsent)
        self._unsent.clear()
        return hints


class Worker:
    def __init__(self, on_presence: Callable[[], None]) -> None:
        self._on_presence = on_presence
        self.resume_id: str | None = None
        """It names the process, and is None until one reports to this start of the server."""
        self.stream: WorkerStream | None = None
        self._is_present = False
        self._heard = time.monotonic()
        self._replaced: deque[str] = deque(maxlen=20)

    @property
    def seconds_left(self) -> float:
        """Gives the time until it counts as silent."""
        return self._heard + silence_seconds() - time.monotonic()

    @property
    def is_online(self) -> bool:
        return self._is_present and self.seconds_left > 0

    def hear(self) -> None:
        if not self.is_online:
            self._on_presence()
        self._is_present, self._heard = True, time.monotonic()

    def leave(self) -> None:
        self._on_presence()
        self._is_present = False

    def reset(self) -> None:
        """Forgets the worker, since another replica may have heard from it meanwhile."""
        self.resume_id, self._is_present, self._heard = None, False, time.monotonic()
        if self.stream:
            self.stream.end()

    def introduce(self, resume_id: str) -> None:
        """Lets the newer process win, so that the older one's exit does not count for both."""
        if resume_id == self.resume_id:
            return
        if resume_id in self._replaced and self.is_online:
            message = "A newer worker has taken this alias. Stop one of the two."
            raise RoostError(message, "worker_replaced", 409)
        if self.resume_id:
            self._replaced.append(self.resume_id)
        self.resume_id = resume_id

    def tell(self, hint: Json) -> None:
        if self.stream:
            self.stream.tell(hint)

    @contextmanager
    def listening(self) -> Iterator[WorkerStream]:
        if older := self.stream:
            reason = "A newer connection has taken this alias."
            older.tell({"type": "node_connection_superseded", "reason": reason})
            older.end()
        stream = self.stream = WorkerStream()
        self.hear()
        try:
            yield stream
        finally:
            if self.stream is stream:
                self.stream = None
                self.leave()


class WorkerReply(Record):
    text: str
    failed: bool


class _Saved(Record):
    run_id: str
    holder: str | None
    reply: WorkerReply | None = None


class Delivery:
    """Takes one run from its worker's acknowledgement to its reply."""

    def __init__(self, run: RunRow, worker: Worker) -> None:
        self.run = run
        self.taken = asyncio.Event()
        """A worker has acknowledged it."""
        self.settled = asyncio.Event()
        """That is committed, or the run has ended."""
        self.was_held = False
        self.is_claimed = False
        """Some call has been told, or waits to be told, that it has the task."""
        self.holder: str | None = None
        """It is that worker's `resume_id`."""
        self.reply: WorkerReply | None = None
        self._worker = worker
        self._lost: str | None = None
        self._changed = asyncio.Event()
        self._context: Context | None = None
        self._calls: set[asyncio.Future[Outcome]] = set()

    def take(self) -> None:
        if not self.taken.is_set():
            self.holder = self._worker.resume_id
            self.taken.set()

    async def acknowledge(self) -> None:
        """Takes the task, and waits for a slot. A caller that gives up may try again."""
        self.take()
        self.is_claimed = True
        try:
            await self.settled.wait()
        except asyncio.CancelledError:
            self.is_claimed = False
            raise

    def answer(self, reply: WorkerReply) -> None:
        self.take()
        self.is_claimed, self.reply = True, self.reply or reply
        self._changed.set()

    def lose(self, why: str) -> None:
        self._lost = why
        self._changed.set()

    async def perform(
        self, turn: Turn, context: Context, offer: Callable[[], Awaitable[None]]
    ) -> None:
        saved = next((_Saved(**e) for e in turn.checkpoints if e["run_id"] == turn.run_id), None)
        if saved:
            self.is_claimed = True
        else:
            # No acknowledgement was ever confirmed, even if the run had begun before a crash.
            await offer()
            saved = _Saved(run_id=turn.run_id, holder=self.holder)
            await context.checkpoint(saved.model_dump(), replace=True)
        self.take()
        self.holder = saved.holder or self._worker.resume_id
        self.reply = saved.reply or self.reply
        self.was_held, self._context = True, context
        self.settled.set()
        try:
            reply = await self._wait_for_reply()
        finally:
            self._context = None
            for call in self._calls:
                call.cancel()
            await asyncio.gather(*self._calls, return_exceptions=True)
        if saved.reply is None:
            said = Assistant(message=Message(role="assistant", content=[Text(text=reply.text)]))
            entry = saved.model_copy(update={"reply": reply}).model_dump()
            await context.checkpoint(entry, *([] if reply.failed else [said]), replace=True)
        if reply.failed:
            raise RunFailed(f"The worker reports a failure: {reply.text}", "worker_failed")

    async def call(self, name: str, arguments: Json) -> Outcome:
        """Calls one of the agent's tools, and logs that as part of this run."""
        from roost.gateway.mcp_server import perform_and_log

        ended = RoostError("The task that this call belongs to has ended.", "run_ended", 409)
        if self._context is None:
            raise ended
        call_id = f"call_{secrets.token_hex(12)}"
        asked = Call(id=call_id, tool_name=name, input=arguments, access="read")
        work = asyncio.ensure_future(perform_and_log(self._context, asked))
        self._calls.add(work)
        work.add_done_callback(self._calls.discard)
        await asyncio.wait([work])
        if work.cancelled():
            raise ended
        return work.result()

    async def _wait_for_reply(self) -> WorkerReply:
        worker = self._worker
        while self.reply is None:
            if worker.resume_id not in (None, self.holder):
                self._lost = REPLACED
            elif worker.seconds_left <= 0:
                self._lost = f"The worker took this task and was silent for {silence_seconds():g} s"
            if self._lost:
                raise RunFailed(f"{self._lost}. It may have done part of it.", "worker_lost")
            await wait_for_event(self._changed, worker.seconds_left)
            self._changed.clear()
        return self.reply
