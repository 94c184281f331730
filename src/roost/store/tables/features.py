"""Declares the tables of schedules, webhooks, the outbox, A2A pushes and completions."""

from sqlalchemy import JSON, Column, ForeignKey, Index

from roost.core.rows import (
    CompletionRow,
    DeliveryRow,
    FiringRow,
    McpTokenRow,
    OutboxRow,
    PushRow,
    ScheduleRow,
)
from roost.store.tables.base import part_of, table_of

schedules = table_of(
    "schedules",
    ScheduleRow,
    Column("last_firing", JSON(none_as_null=True)),
    Index("schedules_by_id", "id", unique=True),
    Index("schedules_by_time", "next_run_at"),
    Index("schedules_by_run", "open_run_id"),
    Index("schedules_by_owner", "owner"),
)

firings = table_of(
    "firings",
    FiringRow,
    Column("schedule_id", part_of("schedules.id"), nullable=False),
    Index("firings_by_schedule", "schedule_id", "number"),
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
