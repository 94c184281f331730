"""Declares the tables of agents' notes."""

from sqlalchemy import Column, Index, Table, Text

from roost.core.rows import NoteRow
from roost.store.tables.base import metadata, part_of, table_of

notes = table_of(
    "notes",
    NoteRow,
    Index("notes_by_id", "id", unique=True),
    Index("notes_by_owner", "owner", "agent_id"),
    sqlite_autoincrement=True,
)

# Sessions that may have read strangers' text in a way that their own log does not show.
exposed_sessions = Table(
    "exposed_sessions",
    metadata,
    Column("session_id", part_of("sessions.id"), primary_key=True),
    Column("source_id", Text, nullable=False),
)
