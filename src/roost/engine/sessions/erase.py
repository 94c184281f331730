"""Erases deleted sessions and records in batches. After a crash, retention's sweep goes on."""

import asyncio
import itertools
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from roost.core.rows import KeptRecordRow, SessionRow
from roost.engine.runs.record import RecordExport
from roost.engine.sessions.workspaces import Workspaces
from roost.engine.signals import ERASED, SESSION, Signals
from roost.store import audit, kept_records, pruning
from roost.store.db.backend import Job
from roost.store.db.database import Database

# Between two batches, so that live runs have the writer most of the time.
PAUSE_SECONDS = 0.02


@dataclass(frozen=True)
class SessionEraser:
    database: Database
    signals: Signals
    workspaces: Workspaces

    async def erase(self, session: SessionRow) -> None:
        """Erases all that is left of a session that is marked as deleted."""
        self.signals.send(SESSION, session.id)
        await self.workspaces.remove(session.owner, session.id)
        if await self.database.read(lambda c: kept_records.get(c, session.id, "copying")):
            await self._copy_record(session.id)
        await self._erase_in_batches(lambda c: pruning.erase_some(c, session.id))
        self.signals.send(ERASED)

    async def erase_record(self, record: KeptRecordRow, actor: str) -> None:
        """Deletes a record that outlived its session."""

        def mark(connection: Connection) -> None:
            if kept_records.get(connection, record.session_id):
                kept_records.mark_deleted(connection, record.session_id)
                audit.add(connection, actor, "delete_record", record.session_id, record.namespace)

        await self.database.delete(mark)
        await self._erase_in_batches(lambda c: kept_records.erase_some(c, record.session_id))

    async def _erase_in_batches(self, erase_some: Job[bool]) -> None:
        while await self.database.delete(erase_some):
            await asyncio.sleep(PAUSE_SECONDS)
        while await self.database.shrink():
            await asyncio.sleep(PAUSE_SECONDS)

    async def _copy_record(self, session_id: str) -> None:
        export = RecordExport(session_id)
        for number in itertools.count():
            lines = await self.database.read(export.page)
            add = partial(kept_records.add_page, session_id=session_id, number=number, lines=lines)
            if not await self.database.write(add):
                return
