"""Searches for the lists of sessions and runs, and keeps the index whole in the background."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from roost.core.access import Principal
from roost.core.errors import RoostError
from roost.core.rows import Page, RunFilter
from roost.core.run import Run, Session
from roost.engine.engine import Engine
from roost.engine.feature import RunEnd
from roost.engine.operation import MAX_INTEGER
from roost.engine.sessions.erase import PAUSE_SECONDS
from roost.engine.sessions.search import Searcher
from roost.engine.signals import ERASED, Signals, Wakeup
from roost.features.search import index, pages
from roost.store.db.backend import Job, StorageUnavailable, T
from roost.store.db.database import Database

# Compacting rewrites the whole index, so it then rests this many times as long as it took.
REST_FACTOR = 20


@dataclass
class Search(Searcher):
    database: Database
    signals: Signals
    is_server: bool

    def __post_init__(self) -> None:
        self._wakeup = Wakeup(self.signals, "Changes to the search index")
        self._is_whole = False
        self.signals.listen(ERASED, lambda _: self._wakeup.notify())

    async def sessions(
        self, principal: Principal, words: str, agent_id: str | None, limit: int, cursor: str | None
    ) -> Page[Session]:
        if cursor and not cursor.isdecimal():
            raise RoostError("Invalid request: this cursor is not from a search.")
        skipped = int(cursor or 0)
        return await self.read(
            lambda c: pages.of_sessions(c, principal, words, agent_id, limit, skipped)
        )

    async def runs(
        self, principal: Principal, words: str, equal: RunFilter, limit: int, cursor: int | None
    ) -> Page[Run]:
        return await self.read(lambda c: pages.of_runs(c, principal, words, equal, limit, cursor))

    async def read(self, search: Job[T]) -> T:
        """Runs a search. With no server to fill the index in the background, it does that first."""
        if not self.is_server:
            await self._add_missing()
        return await self.database.read(search)

    def renamed(self, connection: Connection, session_id: str, title: str | None) -> None:
        index.set_title(connection, session_id, title)

    def run_ended(self, connection: Connection, end: RunEnd) -> None:
        index.add(connection, end.run)

    async def serve(self, engine: Engine) -> None:
        self._is_whole = False
        await self._wakeup.repeat(self._maintain)

    async def close(self) -> None:
        """Compacts after a command that has deleted something, since no server may follow it."""
        with suppress(StorageUnavailable):
            if not self.is_server and await self.database.read(index.needs_compacting):
                await self._compact()

    async def _maintain(self) -> None:
        await self._add_missing()
        while await self.database.read(index.needs_compacting):
            began = time.monotonic()
            await self._compact()
            await asyncio.sleep(REST_FACTOR * (time.monotonic() - began))

    async def _add_missing(self) -> None:
        """Indexes the runs of an earlier release, the newest first."""
        below = MAX_INTEGER
        while not self._is_whole:
            if words := await self.database.read(partial(index.read_missing, below=below)):
                await self.database.write(partial(index.add_missing, words=words))
                below = min(words)
                await asyncio.sleep(PAUSE_SECONDS if self.is_server else 0)
            else:
                self._is_whole = True

    async def _compact(self) -> None:
        is_first = True
        while await self.database.write(partial(index.compact_some, is_first=is_first)):
            is_first = False
            await asyncio.sleep(PAUSE_SECONDS)
        while await self.database.shrink():
            await asyncio.sleep(PAUSE_SECONDS)
