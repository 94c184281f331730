"""Sends one attempt to a host, and turns the frames that come back into calls on its context."""

import asyncio
import contextlib
import logging
from typing import Protocol

from roost.core.base import Json, Record
from roost.core.errors import RunFailed, crashed
from roost.core.events import Event
from roost.core.runtime import Context, Turn
from roost.host.protocol import (
    Asked,
    Checkpointed,
    Emitted,
    Ended,
    Failure,
    Frames,
    Order,
    Reply,
    Settled,
    Start,
    attempt_key,
)
from roost.host.socket import Socket

logger = logging.getLogger(__name__)
CANCEL_SECONDS = 8


class FrameQueue:
    """Holds an attempt's frames until they are stored. None says that the connection is gone."""

    def __init__(self) -> None:
        self.waiting = 0
        """In characters."""
        self._queue: asyncio.Queue[tuple[Frames | None, int]] = asyncio.Queue()

    def put(self, frames: Frames | None, size: int = 0) -> None:
        self.waiting += size
        self._queue.put_nowait((frames, size))

    async def get(self) -> Frames | None:
        frames, size = await self._queue.get()
        self.waiting -= size
        return frames


class HostConnection:
    def __init__(self, socket: Socket) -> None:
        self.queues: dict[str, FrameQueue] = {}
        """By attempt."""
        self.is_open = True
        self._socket = socket
        self._outbox: asyncio.Queue[str] = asyncio.Queue()
        self._unsent = 0
        self._sending = asyncio.create_task(self._send_all())

    @property
    def backlog(self) -> int:
        """Counts the characters that wait in memory, in both directions."""
        return self._unsent + sum(queue.waiting for queue in self.queues.values())

    def send(self, message: Record) -> None:
        """Queues a message. A break loses nothing: both sides catch up when the host is back."""
        if self.is_open:
            text = message.model_dump_json()
            self._unsent += len(text)
            self._outbox.put_nowait(text)

    def end(self) -> None:
        """Stops using the socket, and leaves it open."""
        self.is_open = False
        for queue in self.queues.values():
            queue.put(None)
        self._sending.cancel()

    async def close(self) -> None:
        self.end()
        await self._socket.close()

    async def _send_all(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                text = await self._outbox.get()
                self._unsent -= len(text)
                await self._socket.send_str(text)


class HostLost(Exception):
    """Says that the attempt is over and the run is not. An orderly stop is not `crashed`."""

    def __init__(self, crashed: bool) -> None:
        self.crashed = crashed


class LinkContext(Context, Protocol):
    """Is a context that can commit a host's frames together with their number."""

    host: str | None
    """Whose the attempt is. None until it is handed over."""
    cursor: int
    leaving: bool
    """The server is shutting down, and the host should carry on."""

    def keep(self, entry: Json, *events: Event, replace: bool) -> None:
        """Stores a checkpoint without waiting for the commit."""

    async def advance(self, host: str, cursor: int) -> None:
        """Commits the cursor with all that came before it."""


class ReachableHost(Protocol):
    name: str

    async def connect(self) -> HostConnection:
        """Waits until there is an open connection."""


class AttemptProxy:
    """Follows one hosted attempt in the server."""

    def __init__(
        self, host: ReachableHost, turn: Turn, context: LinkContext, in_step: bool = False
    ) -> None:
        self._host = host
        self._in_step = in_step
        self._turn = turn
        self._context = context
        self._key = attempt_key(turn.run_id, turn.attempt)
        self._connection: HostConnection | None = None
        self._answering: dict[int, asyncio.Task[None]] = {}
        self._cancelled = False

    async def perform(self) -> None:
        following = asyncio.create_task(self._follow())
        try:
            ended = await asyncio.shield(following)
        except asyncio.CancelledError:
            if self._context.host and not self._context.leaving:
                # Listen on until the agent has stopped, since what it used must be charged.
                self._cancelled = True
                self._send(Order(message="cancel", key=self._key))
                await asyncio.wait([following], timeout=self._patience())
            raise
        finally:
            tasks = [following, *self._answering.values()]
            for task in tasks:
                task.cancel()
            # One may have failed as it was cancelled, such as when the run was taken over.
            await asyncio.gather(*tasks, return_exceptions=True)
            if self._connection:
                self._connection.queues.pop(self._key, None)
        if ended.failure:
            raise ended.failure.as_error()
        if ended.outcome != "completed":
            raise HostLost(crashed=ended.outcome == "lost")

    def _patience(self) -> float:
        return CANCEL_SECONDS

    def _opening(self) -> Record:
        return Start(key=self._key, turn=self._turn, in_step=self._in_step)

    async def _connect(self) -> HostConnection:
        return await self._host.connect()

    async def _follow(self) -> Ended:
        context, name = self._context, self._host.name
        while True:
            self._connection = connection = await self._connect()
            queue = connection.queues[self._key] = FrameQueue()
            if context.host is None:
                await context.advance(name, 0)
                connection.send(self._opening())
            else:
                connection.send(Order(message="attach", key=self._key, cursor=context.cursor))
            if self._cancelled:
                connection.send(Order(message="cancel", key=self._key))
            while frames := await queue.get():
                self._apply(frames)
                await context.advance(name, frames.cursor)
                if frames.ended:
                    return frames.ended
                connection.send(Order(message="ack", key=self._key, cursor=frames.cursor))

    def _apply(self, frames: Frames) -> None:
        for frame in frames.frames:
            match frame:
                case Emitted():
                    self._context.record(frame.as_event())
                case Checkpointed():
                    events = [emitted.as_event() for emitted in frame.events]
                    self._context.keep(frame.entry, *events, replace=frame.replace)
                case Settled():
                    self._context.settle(frame.charge, frame.held)
                case Asked() if frame.id not in self._answering:
                    self._answering[frame.id] = asyncio.create_task(self._answer(frame))

    async def _answer(self, asked: Asked) -> None:
        answer: Json
        try:
            if asked.approve:
                answer = {"verdict": await self._context.approve(asked.approve)}
            elif asked.operation:
                answer = {"outcome": await self._context.call_operation(*asked.operation)}
            elif asked.reserve:
                answer = {"held": await self._context.reserve(*asked.reserve)}
            else:
                answer = {"recap": await self._context.recap()}
        except RunFailed as error:
            answer = {"failure": Failure.of(error)}
        except Exception as error:  # With no reply, the agent would wait for ever.
            logger.exception("A call from run %s failed", self._turn.run_id)
            answer = {"failure": Failure.of(crashed(self._turn.agent.id, error))}
        del self._answering[asked.id]
        self._send(Reply(key=self._key, id=asked.id, **answer))

    def _send(self, message: Order | Reply) -> None:
        if self._connection:
            self._connection.send(message)
