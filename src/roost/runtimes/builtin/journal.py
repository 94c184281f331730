"""The history and its checkpoints, kept in step."""

from roost.core.base import Json
from roost.core.events import Event
from roost.core.runtime import Context, Turn
from roost.runtimes.builtin.history import History


class Journal:
    def __init__(self, turn: Turn, context: Context) -> None:
        self.history = History(turn.checkpoints)
        self.context = context

    async def write(self, entry: Json, *events: Event) -> None:
        await self.context.checkpoint(entry, *events, replace=entry["kind"] == "compacted")
        self.history.apply(entry)
