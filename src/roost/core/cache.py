"""Keeps what was worked out for the latest long sessions, within a limit on memory."""

import sys
import threading
from typing import Generic, TypeVar

T = TypeVar("T")
MAX_BYTES = 32 * 2**20
MAX_SESSION_BYTES = MAX_BYTES // 2
MIN_ENTRIES = 16
"""A session with fewer checkpoints is cheap to load, and most have no further turn."""


class SessionCache(Generic[T]):
    """Holds one value for each session, and drops the oldest first. Threads may share it."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[T, int]] = {}
        self._size = 0
        self._lock = threading.RLock()

    def take(self, session: str) -> tuple[T | None, int]:
        """Removes a session's value, and gives it with its size."""
        with self._lock:
            value, size = self._kept.pop(session, (None, 0))
            self._size -= size
        return value, size

    def put(self, session: str, value: T, size: int) -> None:
        with self._lock:
            self.take(session)
            if size <= MAX_SESSION_BYTES:
                self._kept[session] = value, size
                self._size += size
            while self._size > MAX_BYTES:
                self.take(next(iter(self._kept)))


def memory_of(value: object) -> int:
    """Gives the bytes that parsed JSON takes in memory, without the keys, which are shared."""
    size = sys.getsizeof(value)
    if isinstance(value, dict):
        return size + sum(map(memory_of, value.values()))
    return size + sum(map(memory_of, value)) if isinstance(value, list) else size
