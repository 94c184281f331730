"""What finds a session again from the history that a chat client resends."""

from sqlalchemy import Boolean, Column, ForeignKey, Index, Table, Text

from roost.store.tables.base import metadata

# One for each run that came through the OpenAI door. It holds digests, and no text.
completions = Table(
    "completions",
    metadata,
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    # Of the user, the agent and the history that was sent.
    Column("asked", Text, nullable=False),
    Column("instructions", Text, nullable=False),
    # Null until a client has had all of it.
    Column("answer", Text),
    # The session may know more than the history shows, such as what a tool returned.
    Column("has_more", Boolean, nullable=False),
    # The run that it went on from, and whether another has gone on from it.
    Column("follows", Text),
    Column("taken", Boolean, nullable=False),
    Index("completions_by_history", "asked", "answer"),
)
