"""Where A2A callers want to be told of their tasks."""

from sqlalchemy import Boolean, Column, ForeignKey, Index, Integer, LargeBinary, Table, Text

from roost.store.tables.base import Serial, metadata

pushes = Table(
    "pushes",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), nullable=False),
    Column("owner", Text, nullable=False),
    Column("id", Text, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
    # The last event of the run's log that the outbox has been told of.
    Column("told", Integer, nullable=False),
    Column("is_open", Boolean, nullable=False),
    Index("pushes_by_run", "run_id", "owner", "id", unique=True),
    Index("pushes_by_state", "is_open"),
    sqlite_autoincrement=True,
)
