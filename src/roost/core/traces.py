"""A run's place in a trace. It is stored with the run, so any process can continue the trace."""

import hashlib
import re
from contextvars import ContextVar

_TRACEPARENT = re.compile("00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")

traceparent: ContextVar[str] = ContextVar("traceparent", default="")
"""The W3C header of the request that is being served."""


def span_id(run_id: str) -> str:
    return hashlib.sha256(run_id.encode()).hexdigest()[:16]


def place_of_root(run_id: str, header: str) -> str | None:
    """TRACE-PARENT, in hex. None if the caller does not record this trace."""
    if found := _TRACEPARENT.fullmatch(header):
        return f"{found[1]}-{found[2]}" if int(found[3], 16) & 1 else None
    return f"{run_id.replace('-', '')}-"


def place_below(run_id: str, place: str | None) -> str | None:
    """For a task of the run that has this place."""
    return place and f"{place.partition('-')[0]}-{span_id(run_id)}"
