"""Schedules, webhooks and notifications."""

from sqlalchemy import JSON, Column, Double, Index, Integer, LargeBinary, Table, Text

from roost.store.tables.base import Serial, metadata

schedules = Table(
    "schedules",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", Text, nullable=False),
    Column("namespace", Text, nullable=False),
    Column("agent_id", Text, nullable=False),
    Column("owner", Text, nullable=False),
    # It has either a creator or the path of the configuration that names it.
    Column("created_by", Text),
    Column("source", Text),
    Column("timing", JSON, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
    Column("next_run_at", Double),
    Column("fired_at", Double),
    Column("last_firing", JSON(none_as_null=True)),
    # The firing whose run has not been reported as ended.
    Column("open_run_id", Text),
    Column("open_due_at", Double),
    Column("created_at", Double, nullable=False),
    Index("schedules_by_id", "id", unique=True),
    Index("schedules_by_time", "next_run_at"),
    Index("schedules_by_run", "open_run_id"),
    Index("schedules_by_owner", "owner"),
)

# Of inbound webhooks. They outlive their runs, since a signature is good for ever.
deliveries = Table(
    "deliveries",
    metadata,
    Column("webhook_id", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("id", Text, nullable=False),
    Column("event", Text, nullable=False),
    Column("run_id", Text),
    Column("at", Double, nullable=False),
    Index("deliveries_by_id", "webhook_id", "id", unique=True),
)

outbox = Table(
    "outbox",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", Text, nullable=False),
    Column("topic", Text, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due_at", Double, nullable=False),
    Index("outbox_by_topic", "topic", "number"),
    sqlite_autoincrement=True,
)
