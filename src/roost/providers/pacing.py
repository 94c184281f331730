"""Has many streams read together and less often, since a read costs more than a delta does.

What comes meanwhile waits in aiohttp's buffer. Pausing the socket would save more, but under TLS
uvloop then loses what a provider sends before it hangs up.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import aiohttp

FEW_STREAMS = 40
SECONDS_A_STREAM = 0.001
MAX_SECONDS = 0.1


class Pacer:
    def __init__(self) -> None:
        self._streams = 0
        self._waiting: dict[aiohttp.StreamReader, asyncio.Event] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._ends_cleanly: set[str] = set()
        """Only these providers are paced, since aiohttp drops its buffer when a stream is cut."""

    @contextmanager
    def reading(self, provider: str, content: aiohttp.StreamReader) -> Iterator[None]:
        """Counts a stream for the time of a block, and notes how it ends."""
        content.on_eof(partial(self._wake, content))
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1
            self._waiting.pop(content, None)
            if content.exception():
                self._ends_cleanly.discard(provider)
            elif content.is_eof():
                self._ends_cleanly.add(provider)

    def paces(self, provider: str) -> bool:
        return self._streams > FEW_STREAMS and provider in self._ends_cleanly

    async def wait(self, content: aiohttp.StreamReader) -> None:
        """Waits until all streams are next read, or this one has ended."""
        if content.is_eof():
            return
        if self._timer is None:
            seconds = min(self._streams * SECONDS_A_STREAM, MAX_SECONDS)
            self._timer = asyncio.get_running_loop().call_later(seconds, self._wake_all)
        due = self._waiting[content] = asyncio.Event()
        await due.wait()

    def _wake(self, content: aiohttp.StreamReader) -> None:
        if due := self._waiting.pop(content, None):
            due.set()

    def _wake_all(self) -> None:
        self._timer = None
        for content in list(self._waiting):
            self._wake(content)
