"""What the replicas of a cluster know of each other. On SQLite these stay empty."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    LargeBinary,
    Table,
    Text,
)

from roost.store.tables.base import Serial, metadata


def _replica() -> ForeignKey:
    return ForeignKey("replicas.name", ondelete="CASCADE")


replicas = Table(
    "replicas",
    metadata,
    # One for each ROOST_HOME, so it outlasts a restart.
    Column("name", Text, primary_key=True),
    # Procrastinate's id for the process, which has its heartbeat.
    Column("worker", BigInteger, nullable=False),
    # False once it is stopping.
    Column("is_serving", Boolean, nullable=False),
    Column("has_room", Boolean, nullable=False),
    # Digests of what all replicas must agree on.
    Column("digests", JSON, nullable=False),
    # The inbox agents whose workers are online. Only the leader has any.
    Column("pulled", JSON, nullable=False),
)

# Where each joined host is connected. A later connection has a higher number.
links = Table(
    "links",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("host", Text, nullable=False),
    Column("replica", _replica(), nullable=False),
    Column("instance", Text, nullable=False),
    Column("started_at", Double, nullable=False),
    Index("links_by_host", "host", unique=True),
)

# A task's events on their way to the log of a run above it, which only its own replica may write.
relays = Table(
    "relays",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), nullable=False),
    Column("type", Text, nullable=False),
    Column("data", Text, nullable=False),
    Index("relays_by_run", "run_id"),
)

# Calls that one replica has passed to the leader, for as long as it waits for their answers.
errands = Table(
    "errands",
    metadata,
    Column("id", Text, primary_key=True),
    Column("asker", _replica(), nullable=False),
    Column("leader", _replica(), nullable=False),
    Column("sealed", LargeBinary, nullable=False),
)

errand_answers = Table(
    "errand_answers",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("errand_id", ForeignKey("errands.id", ondelete="CASCADE"), nullable=False),
    Column("sealed", LargeBinary, nullable=False),
    Index("errand_answers_by_errand", "errand_id"),
)
