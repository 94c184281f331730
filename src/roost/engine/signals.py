"""Tells one part of the server that another has stored something. The listener reads the store."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from roost.core.errors import RoostError

logger = logging.getLogger(__name__)
Listener = Callable[[str], None]
Clock = Callable[[], float]
# Timers stand still while a machine sleeps, and the clock can be set.
LONGEST_SLEEP_SECONDS = 30
RETRY_SECONDS = 5
CHANGE_SECONDS = 0.05

SESSION = "session"
"""A run of the session with this id was accepted or has ended, or a setting has changed."""
ERASED = "erased"
"""The last rows of a deleted session are gone."""
DUE = "due"
"""The `Wakeup` with this name may have work."""
ROOM = "room"
"""A slot has come free where none was."""
CHANGED = "changed"
"""Something that a page shows may be different."""
STOPPING = "stopping"


class Signals:
    """Passes signals, each a topic and a subject, to listeners. In a cluster one may get lost."""

    def __init__(self) -> None:
        self._listeners: dict[tuple[str, str | None], list[Listener]] = {}
        self._has_change = False

    def send(self, topic: str, subject: str = "") -> None:
        """Tells the listeners of every replica. Call it after the commit."""
        self.send_here(topic, subject)

    def send_here(self, topic: str, subject: str = "") -> None:
        """Tells the listeners of this process."""
        for key in ((topic, subject), (topic, None)):
            for listener in list(self._listeners.get(key, ())):
                listener(subject)

    def note_change(self) -> None:
        """Sends `CHANGED` in a moment, once for all the changes that come until then."""
        if not self._has_change:
            self._has_change = True
            asyncio.get_running_loop().call_later(CHANGE_SECONDS, self._send_change)

    def wake_all(self, *topics: str) -> None:
        """Tells each listener of these topics in this process, whatever its subject."""
        for (topic, subject), listeners in list(self._listeners.items()):
            for listener in listeners if topic in topics else ():
                listener(subject or "")

    def listen(self, topic: str, listener: Listener, subject: str | None = None) -> None:
        """Adds a listener for one subject, or for all of them."""
        self._listeners.setdefault((topic, subject), []).append(listener)

    @contextmanager
    def listening(self, topic: str, listener: Listener, subject: str | None) -> Iterator[None]:
        """Adds a listener for the time of a block."""
        self.listen(topic, listener, subject)
        try:
            yield
        finally:
            self._listeners[topic, subject].remove(listener)
            if not self._listeners[topic, subject]:
                del self._listeners[topic, subject]

    def _send_change(self) -> None:
        self._has_change = False
        self.send(CHANGED)


class Wakeup:
    """Repeats work that is due at times on the wall clock."""

    def __init__(self, signals: Signals, name: str, now: Clock = time.time) -> None:
        self.now = now
        self._signals = signals
        self._name = name
        self._is_due = asyncio.Event()
        signals.listen(DUE, lambda _: self._is_due.set(), name)

    def notify(self) -> None:
        """Says that something may be due sooner than was thought."""
        self._signals.send(DUE, self._name)

    async def repeat(self, work: Callable[[], Awaitable[float | None]]) -> None:
        """Runs until cancelled. `work` does what is due, and says when more will be."""
        while True:
            self._is_due.clear()
            try:
                due = await work()
                seconds = LONGEST_SLEEP_SECONDS if due is None else due - self.now()
            except Exception as error:
                is_bug = not isinstance(error, RoostError)
                logger.warning("%s have to wait: %s", self._name, error, exc_info=is_bug)
                seconds = RETRY_SECONDS
            await wait_for_event(self._is_due, min(seconds, LONGEST_SLEEP_SECONDS))


async def wait_for_event(event: asyncio.Event, seconds: float) -> bool:
    """Waits for the event at most so long, and says whether it is set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
