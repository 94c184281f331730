"""Reading a session's signed record. It is a stream, and so no tool."""

from collections.abc import AsyncIterator

from roost.engine import reach
from roost.engine.operations.base import Caller
from roost.engine.sealing import Export


async def export_record(caller: Caller, session_id: str) -> AsyncIterator[str]:
    """Refuses before the first page, while a door can still say why."""
    await caller.read(lambda c: reach.session(c, caller.principal, session_id))
    return _pages(caller, Export(session_id))


async def _pages(caller: Caller, export: Export) -> AsyncIterator[str]:
    while page := await caller.read(export.page):
        yield page
