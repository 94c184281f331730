"""Keeps short texts for a time, such as the ids of the messages that have arrived."""

import time

from sqlalchemy import Connection, delete, insert, select

from roost.store.tables.chats import chat_notes as notes

DAY = 86400


def get(connection: Connection, name: str) -> str | None:
    query = select(notes.c.value).filter_by(name=name).where(notes.c.expires_at > time.time())
    value: str | None = connection.scalar(query)
    return value


def put(connection: Connection, name: str, value: str, seconds: float) -> None:
    now = time.time()
    connection.execute(delete(notes).where((notes.c.name == name) | (notes.c.expires_at <= now)))
    connection.execute(insert(notes).values(name=name, value=value, expires_at=now + seconds))


def is_first(connection: Connection, name: str, seconds: float) -> bool:
    """Says whether this is the first call with that name within the time."""
    if get(connection, name):
        return False
    put(connection, name, "seen", seconds)
    return True
