"""Declares the tables of schedules, webhooks, the outbox, A2A pushes, completions and chats."""

from typing import Any

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, ForeignKey, Index, Table, Text

from roost.core.rows import (
    CompletionRow,
    DeliveryRow,
    McpTokenRow,
    OutboxRow,
    OutgoingRow,
    PairingRow,
    PushRow,
    ScheduleRow,
)
from roost.store.tables.base import metadata, part_of, table_of

schedules = table_of(
    "schedules",
    ScheduleRow,
    Column("last_firing", JSON(none_as_null=True)),
    Index("schedules_by_id", "id", unique=True),
    Index("schedules_by_time", "next_run_at"),
    Index("schedules_by_run", "open_run_id"),
    Index("schedules_by_owner", "owner"),
)

# These outlive their runs, since a signature is good for ever.
deliveries = table_of(
    "deliveries",
    DeliveryRow,
    Index("deliveries_by_id", "webhook_id", "id", unique=True),
    key=["webhook_id", "digest"],
)

outbox = table_of(
    "outbox", OutboxRow, Index("outbox_by_topic", "topic", "number"), sqlite_autoincrement=True
)

pushes = table_of(
    "pushes",
    PushRow,
    Column("run_id", part_of("runs.id"), nullable=False),
    Index("pushes_by_run", "run_id", "owner", "id", unique=True),
    Index("pushes_by_state", "is_open"),
    sqlite_autoincrement=True,
)

# One for each run that came through the OpenAI door. It holds digests, and no text.
completions = table_of(
    "completions",
    CompletionRow,
    Column("run_id", part_of("runs.id"), primary_key=True),
    Index("completions_by_history", "asked", "answer"),
)

mcp_tokens = table_of(
    "mcp_tokens",
    McpTokenRow,
    Column("user", ForeignKey("users.name"), primary_key=True),
    key=["name"],
)


# Chat accounts, each as CHANNEL:ID. One has a `code` until it has a `user`.
pairings = table_of(
    "pairings", PairingRow, Column("user", ForeignKey("users.name")), key=["account"]
)

# What waits to be sent to a chat account. `sent` counts the messages of it that have arrived.
letters = table_of(
    "letters",
    OutgoingRow,
    Column("account", part_of("pairings.account"), nullable=False),
    Index("letters_by_account", "account", "number"),
    sqlite_autoincrement=True,
)


def _in_chat(name: str, noun: str, *more: Column[Any]) -> Table:
    return Table(
        name,
        metadata,
        Column("account", part_of("pairings.account"), primary_key=True),
        Column(f"{noun}_id", part_of(f"{noun}s.id"), primary_key=True),
        Column("thread", BigInteger, nullable=False),
        *more,
    )


# `seen` is the number of the last run that was looked at.
telegram_sessions = _in_chat(
    "telegram_sessions",
    "session",
    Column("is_current", Boolean, nullable=False),
    Column("seen", BigInteger, nullable=False),
)
# Runs whose answer is owed, and approvals that have buttons, each with the message that shows it.
telegram_turns = _in_chat("telegram_turns", "run", Column("message", BigInteger))
telegram_prompts = _in_chat("telegram_prompts", "approval", Column("message", BigInteger))

# Updates that were handled, commands too long for a button, and skills picked for a message.
telegram_notes = Table(
    "telegram_notes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
    Index("telegram_notes_by_expiry", "expires_at"),
)
