"""Adds the search index, which a server fills in the background, titles, and agents' notes."""

import sqlalchemy as sa
from alembic import op

from roost.store.tables.base import Serial, part_of
from roost.store.tables.search import create_index

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("sessions", sa.Column("title", sa.Text()))
    run_words = op.create_table(
        "run_words",
        sa.Column("run", Serial, part_of("runs.number"), primary_key=True, autoincrement=False),
        sa.Column("words", sa.Text(), nullable=False),
    )
    create_index(run_words, op.get_bind())
    for table, column in (("title_words", "words"), ("exposed_sessions", "source_id")):
        op.create_table(
            table,
            sa.Column("session_id", sa.Text(), part_of("sessions.id"), primary_key=True),
            sa.Column(column, sa.Text(), nullable=False),
        )
    _add_notes()


def _add_notes() -> None:
    texts = ("id", "namespace", "agent_id", "owner", "definer", "text", "state", "run_id")
    op.create_table(
        "notes",
        *(sa.Column(name, sa.Text(), nullable=False) for name in texts),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("number", Serial, primary_key=True),
        sa.Column("reason", sa.Text()),
        sa.Column("replaces", sa.Text()),
        sa.Column("forgets", sa.Boolean(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("notes_by_id", "notes", ["id"], unique=True)
    op.create_index("notes_by_owner", "notes", ["owner", "agent_id"])
