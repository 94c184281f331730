"""Runs one channel: it listens, handles what has arrived, and sends what is owed."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from roost.core.errors import RoostError
from roost.engine.signals import RETRY_SECONDS, SESSION, Signals, wait_for_event
from roost.features.channels import events, outgoing, places, prompts
from roost.features.channels.connection import ChannelConnection
from roost.features.channels.delivery import Delivery
from roost.features.channels.incoming import Handler
from roost.features.channels.parts import Parts
from roost.features.channels.places import OwedTurn
from roost.features.channels.turns import TurnView

logger = logging.getLogger(__name__)
# What begins at another door, such as a pairing, is noticed this soon.
SWEEP_SECONDS = 1


class ChannelService:
    def __init__(self, parts: Parts, handler: Handler) -> None:
        self._parts = parts
        self._handler = handler
        self._delivery = Delivery(parts)
        self._tasks: dict[object, asyncio.Task[None]] = {}

    async def serve(self, signals: Signals) -> None:
        """Runs until it is cancelled."""
        connection = ChannelConnection(self._parts)
        self._start("status", connection.keep_status)
        self._start("sweep", self._sweep_always)
        try:
            with signals.listening(SESSION, lambda _: self._parts.has_news.set(), None):
                await connection.keep_open()
        finally:
            tasks = list(self._tasks.values())
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._parts.channel.close()

    async def _sweep_always(self) -> None:
        while True:
            self._parts.has_news.clear()
            await self._sweep()
            await wait_for_event(self._parts.has_news, SWEEP_SECONDS)

    async def _sweep(self) -> None:
        """Starts all that is owed. It is found in the store, so a restart needs nothing special."""
        database, channel = self._parts.database, self._parts.kind.name
        for queue in await database.read(lambda c: events.waiting_queues(c, channel)):
            self._start(("handle", queue), partial(self._drain, self._handler.handle_all, queue))
        if await database.read(lambda c: places.has_new_runs(c, channel)):
            await database.write(lambda c: places.adopt_runs(c, channel))
        known = set(self._tasks)  # A turn that ends during the read must not be told again.
        latest: dict[tuple[str, str], asyncio.Task[None] | None] = {}
        for turn in await database.read(lambda c: places.owed_turns(c, channel)):
            name, line = (turn.place.chat, turn.run_id), (turn.place.chat, turn.session_id)
            if name not in known:
                self._start(name, partial(self._tell, turn, latest.get(line)))
            latest[line] = self._tasks.get(name)
        await prompts.update(self._parts)
        for chat in await database.read(lambda c: outgoing.waiting_chats(c, channel)):
            self._start(("send", chat), partial(self._drain, self._delivery.send_all, chat))

    async def _drain(self, work: Callable[[str], Awaitable[None]], name: str) -> None:
        await work(name)
        self._parts.has_news.set()  # More may have been stored just after the work last looked.

    async def _tell(self, turn: OwedTurn, before: asyncio.Task[None] | None) -> None:
        await TurnView(self._parts, self._delivery, turn).tell(before)

    def _start(self, name: object, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Does the work, again after each error, unless work of that name is under way."""

        async def persist() -> None:
            while True:
                try:
                    return await work()
                except Exception as error:
                    title, is_bug = self._parts.kind.title, not isinstance(error, RoostError)
                    logger.warning("%s has to wait: %s", title, error, exc_info=is_bug)
                    await asyncio.sleep(RETRY_SECONDS)

        if name not in self._tasks:
            self._tasks[name] = asyncio.create_task(persist())
            self._tasks[name].add_done_callback(lambda _: self._tasks.pop(name))
