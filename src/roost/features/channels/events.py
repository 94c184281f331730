"""Stores what people have sent, encrypted, from before its acknowledgement until it is handled."""

import time
from collections.abc import Sequence

from sqlalchemy import Connection, delete, insert, select

from roost.core.rows import IncomingRow
from roost.features.channels import notes
from roost.features.channels.channel import Incoming
from roost.features.channels.places import Place, is_on
from roost.identity.key import NodeKey
from roost.store.db.statements import fetch_first, values_of
from roost.store.tables.chats import chat_events, chat_sessions, pairings

# No service delivers anything again after more than a day.
REMEMBERED_SECONDS = 2 * notes.DAY


def key_of(channel: str, incoming: Incoming) -> str:
    """Gives its name among all channels, which is also the idempotency key of its run."""
    return f"{channel}/{incoming.id}"


def add(connection: Connection, key: NodeKey, channel: str, incoming: Incoming) -> None:
    """Stores it, unless it has come before."""
    if notes.is_first(connection, key_of(channel, incoming), REMEMBERED_SECONDS):
        place = Place.of(channel, incoming.address)
        # In a direct chat, a command in one thread can open the next.
        queue = f"{place.chat}/{place.thread}" if place.is_group else place.chat
        sealed = key.encrypt(incoming.model_dump_json().encode(), f"event/{queue}")
        connection.execute(insert(chat_events), values_of(IncomingRow(queue, sealed, time.time())))


def decrypt(key: NodeKey, row: IncomingRow) -> Incoming:
    return Incoming.model_validate_json(key.decrypt(row.sealed, f"event/{row.queue}"))


def waiting_queues(connection: Connection, channel: str) -> Sequence[str]:
    query = select(chat_events.c.queue).where(chat_events.c.queue.startswith(f"{channel}:"))
    return connection.scalars(query.distinct()).all()


def known_chats(connection: Connection, channel: str) -> list[Place]:
    """Gives the direct chats of those who are paired, and the groups that have a session."""
    people = select(pairings.c.account).where(pairings.c.user.is_not(None))
    people = people.where(pairings.c.account.startswith(f"{channel}:"))
    groups = select(chat_sessions.c.chat).filter_by(account=None).distinct()
    groups = groups.where(is_on(chat_sessions, channel))
    found = [Place(account) for account in connection.scalars(people)]
    return found + [Place(chat, is_group=True) for chat in connection.scalars(groups)]


def oldest(connection: Connection, queue: str) -> IncomingRow | None:
    query = select(chat_events).filter_by(queue=queue).order_by(chat_events.c.number)
    return fetch_first(connection, IncomingRow, query.limit(1))


def remove(connection: Connection, row: IncomingRow) -> bool:
    """Says whether it was still there. A leader that thaws may find that its successor had it."""
    return bool(connection.execute(delete(chat_events).filter_by(number=row.number)).rowcount)
