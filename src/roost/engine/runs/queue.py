"""Decides which runs work now, and for how long."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from roost.core.errors import RunFailed
from roost.core.garbage import Garbage
from roost.core.run import PRIORITIES
from roost.engine.runs.recorder import Recorder
from roost.engine.signals import ROOM, Signals

# A working run has several copies of its message and history in memory, so large ones take turns.
LARGE_BYTES = 2 * 2**20
MAX_LARGE_BYTES = 64 * 2**20


class QueueEntry:
    """Holds one run's place in the queue."""

    def __init__(self, session_id: str, priority: int) -> None:
        self.session_id = session_id
        self.priority = priority
        self.has_slot = asyncio.Event()
        self.size = 0
        """The bytes of its message and history, once it has begun."""

    @property
    def is_large(self) -> bool:
        return self.size > LARGE_BYTES


class Queue:
    """Gives out slots by priority. The runs of one session get theirs in order."""

    def __init__(self, slots: int, signals: Signals) -> None:
        self._signals = signals
        self._slots = slots
        self._sessions: dict[str, deque[QueueEntry]] = {}
        # By priority, the highest first. The dictionaries are sets that keep their order.
        self._ready: dict[int, dict[QueueEntry, None]] = {
            priority: {} for priority in PRIORITIES.values()
        }
        self._working: set[QueueEntry] = set()
        self._unstarted: set[QueueEntry] = set()
        self._garbage = Garbage()

    @property
    def queued(self) -> int:
        return len(self._unstarted)

    @property
    def working(self) -> int:
        return len(self._working)

    @property
    def room(self) -> int:
        return self._slots - len(self._working)

    def holds(self, session_id: str) -> bool:
        return session_id in self._sessions

    def resize(self, slots: int) -> None:
        self._slots = slots
        self._dispatch()

    def join(self, session_id: str, priority: int) -> QueueEntry:
        entry = QueueEntry(session_id, priority)
        line = self._sessions.setdefault(session_id, deque())
        line.append(entry)
        self._unstarted.add(entry)
        if len(line) == 1:
            self.want_slot(entry)
        return entry

    def start(self, entry: QueueEntry) -> None:
        self._unstarted.discard(entry)

    def want_slot(self, entry: QueueEntry) -> None:
        if entry not in self._working:
            self._ready[entry.priority][entry] = None
            self._dispatch()

    def free_slot(self, entry: QueueEntry) -> None:
        """Lets others work while the run waits. It stays first in its session."""
        entry.has_slot.clear()
        self._ready[entry.priority].pop(entry, None)
        self._working.discard(entry)
        self._dispatch()
        if self.room == 1:
            self._signals.send_here(ROOM)

    def leave(self, entry: QueueEntry) -> None:
        line = self._sessions[entry.session_id]
        was_first = line[0] is entry
        line.remove(entry)
        self._unstarted.discard(entry)
        self.free_slot(entry)
        self._garbage.add(entry.size)
        if not line:
            del self._sessions[entry.session_id]
        elif was_first:
            self.want_slot(line[0])

    def _dispatch(self) -> None:
        while self.room > 0 and (entry := self._next()):
            del self._ready[entry.priority][entry]
            self._working.add(entry)
            entry.has_slot.set()

    def _next(self) -> QueueEntry | None:
        """Gives the next to work. Only small runs pass a large one that does not fit yet."""
        is_blocked = False
        for ready in self._ready.values():
            for entry in ready:
                if not entry.is_large or (not is_blocked and self._fits(entry)):
                    return entry
                is_blocked = True
        return None

    def _fits(self, entry: QueueEntry) -> bool:
        """Says whether a large run has room. One that is over the limit works by itself."""
        used = sum(other.size for other in self._working if other.is_large)
        return not used or used + entry.size <= MAX_LARGE_BYTES


@dataclass(eq=False, repr=False)
class WorkTimer:
    """Times a run's work. While the run waits on others, its clock stops and it holds no slot."""

    _queue: Queue
    _entry: QueueEntry
    _recorder: Recorder
    _on_wait: Callable[[], None]
    _deadline: asyncio.Timeout | None = None
    seconds = 0.0
    _waits = 0

    @asynccontextmanager
    async def working(self, seconds: float) -> AsyncIterator[None]:
        """Fails the run once it has worked that long, over all its attempts."""
        self.seconds = seconds
        await self._entry.has_slot.wait()
        self._queue.start(self._entry)
        deadline = self._deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._start_clock()
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
            cause = f"The run worked past its timeoutSeconds of {self.seconds:g}."
            raise RunFailed(cause, "timeout") from None
        finally:
            self._deadline = None

    @asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        self._waits += 1
        self._queue.free_slot(self._entry)
        self._recorder.stop_clock()
        self._recorder.save(working=False)  # So a crash now is not held against the run.
        self._set_deadline(None)
        self._on_wait()
        try:
            yield
        finally:
            self._waits -= 1
            self._queue.want_slot(self._entry)
        await self._entry.has_slot.wait()
        if not self._waits and self._deadline:
            self._start_clock()
            self._recorder.save(working=True)

    def limit_to(self, seconds: float) -> None:
        """Replaces the working time of a run that is at work."""
        self.seconds = seconds
        self._recorder.stop_clock()
        self._start_clock()

    async def make_room(self, size: int) -> None:
        """Waits until that many bytes may be loaded, which only a large run has to."""
        self._entry.size = size
        if self._entry.is_large:
            async with self.waiting():
                pass

    def _start_clock(self) -> None:
        self._recorder.start_clock()
        left = self.seconds - self._recorder.progress.duration_ms / 1000
        self._set_deadline(asyncio.get_running_loop().time() + left)

    def _set_deadline(self, when: float | None) -> None:
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(when)
