"""Declares what SQLite and PostgreSQL each provide."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from sqlalchemy import Connection

from roost.core.errors import RoostError

T = TypeVar("T")
Job = Callable[[Connection], T]
Later = Callable[[], T]
"""It gives the result of a statement. All that were asked for before it share a round trip."""
UNMET = "Roost requires "
# The table that PostgreSQL has beyond the schema. It holds none of the node's state.
COMMITS = "commits"


class StorageUnavailable(RoostError):
    """Says that the database could not be used, and that nothing was written."""

    def __init__(self, message: str, is_outage: bool = False) -> None:
        super().__init__(message, "storage_unavailable", 503)
        self.is_outage = is_outage


class Outdated(StorageUnavailable):
    """Says that a newer release has migrated the database, so this one may write no more."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} was written by a newer Roost. Upgrade this one.", is_outage=True)


class Unmet(Exception):
    """Says that what a transaction requires does not hold, and that nothing was written."""


def requirement(what: str, condition: str, number: str = "'0'") -> str:
    """Gives PostgreSQL's expression for that number, which fails unless the condition holds."""
    return f"CAST(CASE WHEN {condition} THEN {number}::text ELSE '{UNMET}{what}' END AS bigint)"


class InDoubt(RoostError):
    """Says that the connection broke during a commit. `settle` finds whether it took effect."""

    def __init__(self, result: Any, settle: Callable[[], bool], cause: StorageUnavailable) -> None:
        message = f"{cause} The change may or may not have been made."
        super().__init__(message, "outcome_unknown", 503)
        self.result, self.settle, self.cause = result, settle, cause


class Backend(Protocol):
    """Runs jobs in transactions, and blocks."""

    name: str
    """For messages, so it holds no password."""
    revision: str | None
    """Once it is set, a write fails with `Outdated` if another process has migrated the schema."""
    readers: int
    writers: int
    """So many threads may write side by side, when their jobs are not exclusive."""

    def read(self, job: Job[T], snapshot: bool = True) -> T:
        """Runs a job. With `snapshot`, all its statements see one moment."""

    def write(self, job: Job[T], exclusive: bool = True) -> T:
        """Runs and commits a job. An `exclusive` one keeps out every other, in any process."""

    def close(self) -> None: ...
