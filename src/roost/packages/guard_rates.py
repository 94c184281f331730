"""Guard's rate limits: sliding windows, in memory, for each package in each namespace."""

import time
from collections import defaultdict, deque

from roost.core.errors import RoostError
from roost.core.guard import Guard, RateLimit

WINDOWS = {"burst_size": 1, "calls_per_minute": 60, "calls_per_hour": 3600}
DIRECT, BY_AGENTS, STRICT = (10, 60, 1000), (20, 120, 2000), (10, 30, 500)


class Rates:
    def __init__(self) -> None:
        self._calls: dict[tuple[str, str], deque[float]] = defaultdict(deque)

    def take(self, guard: Guard, namespace: str, package: str, by_agent: bool) -> None:
        """Counts a call, or raises."""
        calls, now = self._calls[namespace, package], time.monotonic()
        while calls and now - calls[0] >= max(WINDOWS.values()):
            calls.popleft()
        defaults = STRICT if guard.strict else BY_AGENTS if by_agent else DIRECT
        own, general = (guard.rate_limits.get(key, RateLimit()) for key in (package, "default"))
        for (name, seconds), default in zip(WINDOWS.items(), defaults, strict=True):
            most = getattr(own, name) or getattr(general, name) or default
            if len(calls) >= most and now - calls[-most] < seconds:
                raise RoostError(
                    f"{package} has had its {most} calls in {seconds} s. Try again later, "
                    "or raise `guard.rateLimits`.",
                    "rate_limited",
                    429,
                )
        calls.append(now)
