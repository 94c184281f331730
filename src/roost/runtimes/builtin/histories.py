"""Spares a long session's turn the rebuilding of its whole history."""

from roost.core.base import Json
from roost.core.cache import MIN_ENTRIES, SessionCache, memory_of
from roost.runtimes.builtin.history import History


class Histories:
    """Remembers histories with the checkpoints that they came from.

    A history follows from its checkpoints alone. So one is used only if the stored checkpoints
    still begin with those, and it does not matter where or how the session went on meanwhile.
    """

    def __init__(self) -> None:
        self._cache = SessionCache[tuple[list[Json], History]]()

    def of(self, session: str, entries: list[Json]) -> History:
        """Gives the history that the entries add up to, for the caller to change."""
        kept, size = self._cache.take(session)
        if not kept or entries[: len(kept[0])] != kept[0]:
            kept, size = ([], History()), 0
        known, history = kept
        added = entries[len(known) :]
        for entry in added:
            history.apply(entry)
        if len(entries) < MIN_ENTRIES:
            return history
        size += 2 * memory_of(added)  # The messages take about as much as the entries.
        self._cache.put(session, (known + added, history), size)
        return history.copy()
