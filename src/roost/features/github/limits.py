"""Holds requests back while GitHub has asked for a pause, since it may ban an App that goes on."""

import asyncio
import math
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from yarl import URL

from roost.core.errors import RoostError

MAX_WAIT_SECONDS = 60
# GitHub's advice for a secondary limit that names no time.
FIRST_PAUSE_SECONDS = 60
MAX_PAUSE_SECONDS = 3600


@dataclass
class RateLimit:
    """Tracks the pause of one installation."""

    _until: float = 0
    _refusals: int = 0

    async def wait(self) -> None:
        """Waits out a short pause, and raises for a long one."""
        while (seconds := self._until - time.monotonic()) > 0:
            if seconds > MAX_WAIT_SECONDS:
                raise self.failure()
            await asyncio.sleep(seconds)

    def note(self, status: int, headers: Mapping[str, str], message: str) -> bool:
        """Starts the pause that an answer asks for, and says whether the request was refused."""
        pause = _seconds_asked(headers)
        says_so = pause is not None or "rate limit" in message.lower()
        is_refused = status == 429 or (status == 403 and says_so)
        if is_refused and pause is None:
            pause = FIRST_PAUSE_SECONDS * 2**self._refusals
        self._refusals = self._refusals + 1 if is_refused else 0
        if pause is not None:
            self._until = max(self._until, time.monotonic() + min(pause, MAX_PAUSE_SECONDS))
        return is_refused

    def failure(self) -> RoostError:
        seconds = max(1, math.ceil(self._until - time.monotonic()))
        why = f"GitHub's rate limit is reached. Try again in {seconds} s."
        return RoostError(why, "github_error", 502)


_limits: dict[tuple[str, str], RateLimit] = defaultdict(RateLimit)


def limit_for(url: str) -> RateLimit:
    """Gives the limit that a request counts against. An App has one installation for an owner."""
    address = URL(url, encoded=True)
    owner = re.search(r"/repos/([^/]+)", address.raw_path)
    return _limits[address.raw_authority, owner[1].lower() if owner else ""]


def _seconds_asked(headers: Mapping[str, str]) -> float | None:
    try:
        if "Retry-After" in headers:
            return int(headers["Retry-After"])
        if headers.get("X-RateLimit-Remaining") == "0":
            # By GitHub's clock, since this machine's may differ.
            now = parsedate_to_datetime(headers["Date"]).timestamp()
            return int(headers["X-RateLimit-Reset"]) - now
    except (KeyError, ValueError):
        pass
    return None
