"""Work that is due at times on the wall clock."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from roost.core.errors import RoostError

logger = logging.getLogger(__name__)
Clock = Callable[[], float]
# Timers stand still while a machine sleeps, and the clock can be set.
LONGEST_SLEEP_SECONDS = 30
RETRY_SECONDS = 5


class Alarm:
    def __init__(self, now: Clock = time.time) -> None:
        self.now = now
        self.lock = asyncio.Lock()
        """For work that must not interleave with what is due."""
        self.echo: Callable[[], None] = lambda: None
        """Passes a ring on to the other replicas, of which the leader does the work."""
        self._rung = asyncio.Event()

    def ring(self) -> None:
        """Something may be due sooner than was thought."""
        self.hear()
        self.echo()

    def hear(self) -> None:
        self._rung.set()

    async def repeat(self, what: str, work: Callable[[], Awaitable[float | None]]) -> None:
        """Until cancelled. `work` does what is due, and says when more will be."""
        while True:
            self._rung.clear()
            try:
                due = await work()
                seconds = LONGEST_SLEEP_SECONDS if due is None else due - self.now()
            except Exception as error:
                is_bug = not isinstance(error, RoostError)
                logger.warning("%s have to wait: %s", what, error, exc_info=is_bug)
                seconds = RETRY_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout(min(seconds, LONGEST_SLEEP_SECONDS)):
                    await self._rung.wait()
