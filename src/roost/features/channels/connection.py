"""Keeps a channel connected, stores what it hears, and records how the connection stands."""

import asyncio
import logging
import time
from dataclasses import dataclass
from functools import partial
from typing import Literal

from sqlalchemy import Connection

from roost.core.base import CamelRecord
from roost.core.errors import RoostError
from roost.engine.signals import wait_for_event
from roost.features.channels import events, notes, places
from roost.features.channels.channel import Address, BadCredentials, Incoming, Refused, Unreachable
from roost.features.channels.parts import Parts, pause

logger = logging.getLogger(__name__)
# Any replica can read the status. One that is not renewed was left by a server that died.
RENEW_SECONDS = 20
QUIET_SECONDS = 600
# A connection that ends sooner counts as a failure, so that a flapping one is not retried at once.
STEADY_SECONDS = 5
BAD_CREDENTIALS_SECONDS = 60
# A connection may have been deaf for a while before it was noticed.
OVERLAP_SECONDS = 600
HEARD_KEPT_SECONDS = 365 * notes.DAY


class ChannelStatus(CamelRecord):
    name: str
    title: str
    state: Literal["connected", "connecting", "off"] = "connecting"
    """`off` needs a change to the settings. While it is `connecting`, Roost keeps trying."""
    bot: str | None = None
    problem: str | None = None


def stored_status(connection: Connection, name: str) -> ChannelStatus | None:
    stored = notes.get(connection, f"status/{name}")
    return ChannelStatus.model_validate_json(stored) if stored else None


@dataclass
class ChannelConnection:
    """Is the channel's `Listener`."""

    _parts: Parts

    def __post_init__(self) -> None:
        self._kind = self._parts.kind
        self._status = ChannelStatus(name=self._kind.name, title=self._kind.title)
        self._has_changed = asyncio.Event()
        self._is_connected = asyncio.Event()
        self._logged_at: dict[str, float] = {}

    def connected(self, bot_name: str) -> None:
        if self._status.problem or self._status.bot != bot_name:
            logger.info("On %s as %s", self._kind.title, bot_name)
        self._change(state="connected", bot=bot_name, problem=None)
        self._is_connected.set()

    async def receive(self, incoming: Incoming) -> None:
        parts = self._parts
        await parts.database.write(lambda c: events.add(c, parts.key, self._kind.name, incoming))
        parts.has_news.set()

    async def group_moved(self, old_chat: str, new_chat: str) -> None:
        old, new = (f"{self._kind.name}:{chat}" for chat in (old_chat, new_chat))
        await self._parts.database.write(lambda c: places.move_group(c, old, new))

    async def keep_open(self) -> None:
        """Listens until it is cancelled."""
        failures, title = 0, self._kind.title
        while True:
            started, retry_after = time.monotonic(), 0.0
            try:
                await self._listen()
                self._change(state="connecting")
            except BadCredentials as error:
                retry_after = BAD_CREDENTIALS_SECONDS
                self._fail("off", str(error))
            except Unreachable as error:
                retry_after = error.retry_after
                self._fail("connecting", str(error))
            except (Refused, RoostError) as error:
                self._fail("connecting", f"{title}'s messages have to wait: {error}")
            except Exception:
                logger.exception("%s's messages have to wait", title)
                self._change(state="connecting", problem="Roost failed. Its log has the cause.")
            failures = 0 if time.monotonic() - started > STEADY_SECONDS else failures + 1
            await pause(failures, retry_after)

    async def keep_status(self) -> None:
        """Stores the status until it is cancelled."""
        name = f"status/{self._kind.name}"

        def store(connection: Connection) -> None:
            notes.put(connection, name, self._status.model_dump_json(), 2 * RENEW_SECONDS)

        while True:
            self._has_changed.clear()
            await self._parts.database.write(store)
            await wait_for_event(self._has_changed, RENEW_SECONDS)

    async def _listen(self) -> None:
        self._is_connected.clear()
        keeping_up = asyncio.create_task(self._keep_up())
        try:
            await self._parts.channel.listen(self)
        finally:
            keeping_up.cancel()
            await asyncio.wait([keeping_up])

    async def _keep_up(self) -> None:
        """Fetches what came while there was no connection, and then notes how long this lasts."""
        database, name = self._parts.database, f"heard/{self._kind.name}"
        await self._is_connected.wait()
        heard_until = time.time()
        try:
            if before := await database.read(lambda c: notes.get(c, name)):
                for chat in await database.read(lambda c: events.known_chats(c, self._kind.name)):
                    for incoming in await self._missed(chat.address, float(before)):
                        await self.receive(incoming)
            while True:
                # The time is one round old, as a machine that wakes may hold a dead connection.
                value, heard_until = str(heard_until), time.time()
                store = partial(notes.put, name=name, value=value, seconds=HEARD_KEPT_SECONDS)
                await database.write(store)
                await asyncio.sleep(RENEW_SECONDS)
        except Exception as error:  # The next connection starts from the time that is stored.
            title, is_bug = self._kind.title, not isinstance(error, RoostError)
            logger.warning("%s's missed messages have to wait: %s", title, error, exc_info=is_bug)

    async def _missed(self, chat: Address, heard_until: float) -> list[Incoming]:
        failures = 0
        while True:
            try:
                return await self._parts.channel.missed(chat, heard_until - OVERLAP_SECONDS)
            except Refused:  # The bot may have left that chat.
                return []
            except Unreachable as error:
                await pause(failures := failures + 1, error.retry_after)

    def _fail(self, state: str, problem: str) -> None:
        """Logs a problem once, however often it comes back."""
        now = time.monotonic()
        self._logged_at = {p: at for p, at in self._logged_at.items() if now - at < QUIET_SECONDS}
        if problem not in self._logged_at:
            logger.error("%s is not connected. %s", self._kind.title, problem)
        self._logged_at[problem] = now
        self._change(state=state, problem=problem)

    def _change(self, **fields: str | None) -> None:
        self._status = self._status.model_copy(update=fields)
        self._has_changed.set()
