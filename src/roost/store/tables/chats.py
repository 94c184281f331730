"""Declares the tables of the channels.

A `chat` is CHANNEL:ID. A direct chat's rows also have that as their `account`, so that they go
with its pairing. A group's have none.
"""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Index, Table, Text

from roost.core.rows import IncomingRow, OutgoingRow, PairingRow
from roost.store.tables.base import metadata, part_of, table_of

# Chat accounts, each as CHANNEL:ID. One has a `code` until it has a `user`.
pairings = table_of(
    "pairings", PairingRow, Column("user", ForeignKey("users.name")), key=["account"]
)

chat_events = table_of(
    "chat_events",
    IncomingRow,
    Index("chat_events_by_queue", "queue", "number"),
    sqlite_autoincrement=True,
)

chat_messages = table_of(
    "chat_messages",
    OutgoingRow,
    Column("account", part_of("pairings.account")),
    Index("chat_messages_by_chat", "chat", "number"),
    sqlite_autoincrement=True,
)


def _in_chat(name: str, noun: str, *more: Column[Any]) -> Table:
    return Table(
        name,
        metadata,
        Column("chat", Text, primary_key=True),
        Column(f"{noun}_id", part_of(f"{noun}s.id"), primary_key=True),
        Column("account", part_of("pairings.account")),
        Column("thread", Text, nullable=False),
        *more,
    )


# `seen` is the number of the last run that was looked at.
chat_sessions = _in_chat(
    "chat_sessions",
    "session",
    Column("is_current", Boolean, nullable=False),
    Column("seen", BigInteger, nullable=False),
)
# Runs whose answer is owed, and approvals that have buttons, each with the message that shows it.
chat_turns = _in_chat("chat_turns", "run", Column("message", Text))
chat_prompts = _in_chat("chat_prompts", "approval", Column("message", Text))

# Runs of schedules that notify an account, which therefore also gets their approvals.
chat_watches = Table(
    "chat_watches",
    metadata,
    Column("run_id", part_of("runs.id"), primary_key=True),
    Column("account", part_of("pairings.account"), primary_key=True),
)

# Messages that have arrived, commands too long for a button, and other things kept for a time.
chat_notes = Table(
    "chat_notes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
    Index("chat_notes_by_expiry", "expires_at"),
)
