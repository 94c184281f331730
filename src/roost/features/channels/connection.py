"""Keeps a channel connected, stores what it hears, and records how the connection stands."""

import asyncio
import logging
import time
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection

from roost.core.base import CamelRecord
from roost.core.errors import RoostError
from roost.engine.signals import wait_for_event
from roost.features.channels import events, notes, places
from roost.features.channels.channel import BadCredentials, Incoming, Refused, Unreachable
from roost.features.channels.parts import Parts, pause

logger = logging.getLogger(__name__)
# Any replica can read the status. One that is not renewed was left by a server that died.
RENEW_SECONDS = 20
QUIET_SECONDS = 600
# A connection that ends sooner counts as a failure, so that a flapping one is not retried at once.
STEADY_SECONDS = 5
BAD_CREDENTIALS_SECONDS = 60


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
        self._logged_at: dict[str, float] = {}

    def connected(self, bot_name: str) -> None:
        if self._status.problem or self._status.bot != bot_name:
            logger.info("On %s as %s", self._kind.title, bot_name)
        self._change(state="connected", bot=bot_name, problem=None)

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
                await self._parts.channel.listen(self)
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
