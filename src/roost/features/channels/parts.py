"""Holds what the parts of one running channel share."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from roost.core.access import Principal
from roost.core.errors import NotFound
from roost.engine.access.principals import Principals
from roost.engine.coordinator import Coordinator
from roost.engine.engine import Engine
from roost.features.channels import pairing, places
from roost.features.channels.channel import Channel
from roost.features.channels.kind import ChannelKind
from roost.features.channels.places import Place
from roost.identity.key import NodeKey
from roost.store.db.database import Database

LONGEST_PAUSE_SECONDS = 30


@dataclass(frozen=True)
class Parts:
    kind: ChannelKind
    channel: Channel[Any]
    engine: Engine
    database: Database
    principals: Principals
    key: NodeKey
    coordinator: Coordinator
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    """It is set once something is stored that the channel may have to act on."""

    async def principal(self, account: str, place: Place) -> Principal | None:
        """Gives an account's user with the rights that they have now, or None for a stranger."""
        user = await self.database.read(lambda c: pairing.user_of(c, account))
        if user is None:
            return None
        principal = await self.principals.of_user(user)
        if place.is_group:
            group = await self.database.read(lambda c: places.group_owner(c, place.chat))
            return principal.acting_in(group)
        return principal

    async def may_read(self, place: Place, run_id: str) -> bool:
        """Says whether a chat may still be told of a run. A group has only its own sessions."""
        if place.is_group:
            return True
        if (principal := await self.principal(place.chat, place)) is None:
            return False
        try:
            await self.engine.find(principal, run_id)
        except NotFound:
            return False
        return True


async def pause(failures: int, retry_after: float) -> None:
    """Waits as long as a rate limit asks, or else longer after each failure."""
    await asyncio.sleep(retry_after or min(2 ** min(failures, 10) / 4, LONGEST_PAUSE_SECONDS))
