"""Performs one attempt on the host. It is the runtime's context, and spools all that it is told."""

import asyncio
import itertools
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import lru_cache
from typing import Literal, NamedTuple

from roost.core.base import Json
from roost.core.budget import Amount, Charge
from roost.core.errors import RunFailed, crashed
from roost.core.events import GATHER_SECONDS, Event
from roost.core.runtime import Before, Call, Context, Outcome, Verdict, starts_work
from roost.host.protocol import (
    Asked,
    Checkpointed,
    Emitted,
    Ended,
    Expected,
    Failure,
    Frames,
    Reply,
    Settled,
    Spooled,
)
from roost.host.worker.spool import Spool
from roost.redaction.redactor import Redactor, use_in_logs
from roost.redaction.stream import EventRedactor

logger = logging.getLogger(__name__)
# Frames stay on disk, not in the server's memory, while this much is not acknowledged.
WINDOW_BYTES = 2**21
Interruption = Literal["cancelled", "stopped", "lost"]


class Job(NamedTuple):
    agent_id: str
    budgeted: bool
    secrets: list[str]
    run: Callable[[Context], AsyncGenerator[Event, None]]
    in_step: bool = False


@lru_cache(maxsize=16)
def redactor_of(*secrets: str) -> Redactor:
    return use_in_logs(Redactor(secrets))


class HostedAttempt:
    def __init__(self, key: str, spool: Spool, on_unsent: Callable[[], None]) -> None:
        self.key = key
        self.spool = spool
        self._on_unsent = on_unsent
        self._sent: int | None = None
        self._acknowledged = 0
        self._gathering: asyncio.TimerHandle | None = None
        """While it is set, new frames wait in the spool for more."""
        self._follows_delta = False
        self._budgeted = True
        self._in_step = False
        self._stored = asyncio.Event()
        self._ids = itertools.count(1)
        self._asked: dict[int, tuple[Asked, asyncio.Future[Reply]]] = {}
        self._interruption: Interruption | None = None
        self._task: asyncio.Task[None] | None = None
        self._has_ended = True
        self._redactor = redactor_of()
        self._events = EventRedactor(lambda: self._redactor)

    @property
    def is_working(self) -> bool:
        return not self._has_ended

    def start(self, job: Job) -> None:
        self._budgeted, self._has_ended = job.budgeted, False
        self._in_step = job.in_step
        self._redactor = redactor_of(*job.secrets)
        self._task = asyncio.create_task(self._perform(job))
        self._task.add_done_callback(lambda task: self._fail(task, job.agent_id))
        self._sent = 0
        self._gather()

    def interrupt(self, why: Interruption) -> None:
        if self._task and not self._interruption:
            self._interruption = why
            self._task.cancel()

    async def ended(self) -> None:
        if self._task:
            await asyncio.wait([self._task])

    # The link.

    def attach(self, cursor: int) -> None:
        self._sent = self._acknowledged = cursor
        self._stored.set()
        for asked, _ in self._asked.values():
            self._write(asked)
        self._stop_gathering()

    def detach(self) -> None:
        self._sent = None

    def acknowledge(self, cursor: int) -> None:
        self._acknowledged = cursor
        self._stored.set()
        self._on_unsent()

    def unsent(self) -> Frames | None:
        sent = self._sent
        if sent is None or sent >= self.spool.size or sent - self._acknowledged > WINDOW_BYTES:
            return None
        if self._gathering:
            return None
        self._sent, frames = self.spool.read(sent)
        if frames and isinstance(last := frames[-1], Ended):
            return Frames(key=self.key, cursor=self.spool.last, frames=frames[:-1], ended=last)
        if self._sent == self.spool.size and self.spool.caught_up.is_set():
            self._gather()
        return Frames(key=self.key, cursor=self._sent, frames=frames)

    def _gather(self) -> None:
        loop = asyncio.get_running_loop()
        self._gathering = loop.call_later(GATHER_SECONDS, self._stop_gathering)

    def _stop_gathering(self) -> None:
        if self._gathering:
            self._gathering.cancel()
        self._gathering = None
        self._on_unsent()

    def answer(self, reply: Reply) -> None:
        if reply.id in self._asked and not (future := self._asked[reply.id][1]).done():
            future.set_result(reply)

    # The context.

    async def approve(self, call: Call) -> Verdict:
        reply = await self._ask(Asked(id=next(self._ids), approve=call))
        return reply.verdict or Verdict(allowed=False)

    async def checkpoint(
        self, entry: Json, *events: Event, replace: bool = False, before: Before = None
    ) -> None:
        emitted = [Emitted.of(shown) for event in events for shown in self._events.feed(event)]
        self._write(Checkpointed(entry=entry, events=emitted, replace=replace))
        await self.spool.caught_up.wait()
        if starts_work(entry, events):
            await self.spool.sync()
        end = self.spool.size
        while self._in_step and self.is_working and not self._interruption:
            if self._acknowledged >= end:
                return
            self._stored.clear()
            await self._stored.wait()

    async def emit(self, event: Event) -> None:
        self.record(event)
        await self.spool.caught_up.wait()

    def record(self, event: Event) -> None:
        for shown in self._events.feed(event):
            self._write(Emitted.of(shown))

    async def call_operation(self, call_id: str, name: str, arguments: Json) -> Outcome:
        asked = Asked(id=next(self._ids), operation=(call_id, name, arguments))
        return (await self._ask(asked)).outcome

    async def recap(self) -> str:
        return (await self._ask(Asked(id=next(self._ids), recap=True))).recap

    async def reserve(self, need: Amount, wish: Amount) -> Amount:
        if not self._budgeted:
            return wish
        return (await self._ask(Asked(id=next(self._ids), reserve=(need, wish)))).held

    def settle(self, charge: Charge, held: Amount) -> None:
        self._write(Settled(charge=charge, held=held))

    def expect(self, charges: list[Charge]) -> None:
        self._write(Expected(charges=charges))

    async def _ask(self, asked: Asked) -> Reply:
        future = asyncio.get_running_loop().create_future()
        self._asked[asked.id] = (asked, future)
        try:
            self._write(asked)
            reply: Reply = await future
        finally:
            del self._asked[asked.id]
        if reply.failure:
            raise reply.failure.as_error()
        return reply

    async def _perform(self, job: Job) -> None:
        async with aclosing(job.run(self)) as events:
            async for event in events:
                await self.emit(event)
        # Here and not in the callback, so that it is sent together with the last frames.
        self._end(Ended(outcome="completed"))

    def _fail(self, task: asyncio.Task[None], agent_id: str) -> None:
        error = RuntimeError("it was cancelled") if task.cancelled() else task.exception()
        if error is None:
            return
        if self._interruption:
            return self._end(Ended(outcome=self._interruption))
        if not isinstance(error, RunFailed):
            logger.error("Attempt %s crashed", self.key, exc_info=error)
            error = crashed(agent_id, error)
        failure = Failure.of(error)
        shown = failure.model_copy(update={"message": self._redactor.error(failure.message)})
        self._end(Ended(outcome="failed", failure=shown))

    def _end(self, ended: Ended) -> None:
        for held in self._events.finish(is_cut=ended.outcome != "completed"):
            self._write(Emitted.of(held))
        self._write(ended)
        self._has_ended = True

    def _write(self, frame: Spooled) -> None:
        if self._has_ended:
            return
        self.spool.append(frame)
        is_delta = isinstance(frame, Emitted) and frame.type == "partial_message"
        can_wait = isinstance(frame, Emitted | Settled | Expected)
        if not can_wait or (is_delta and not self._follows_delta):
            self._stop_gathering()
        self._follows_delta = is_delta
