"""Lists come a page at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sqlalchemy import Row

T = TypeVar("T")
AnyRow = Row[*tuple[Any, ...]]


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    cursor: str | None
    """Where the next page starts. None on the last."""


def page(
    rows: Sequence[AnyRow],
    limit: int,
    view: Callable[[AnyRow], T],
    cursor: Callable[[AnyRow], object],
) -> Page[T]:
    """`rows` was fetched with `limit + 1`, to learn whether more follow."""
    more = len(rows) > limit
    return Page([view(row) for row in rows[:limit]], str(cursor(rows[limit - 1])) if more else None)
