"""Moves Telegram's rows into tables for every channel, with ids as text, and adds groups."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("pairings", sa.Column("notify", sa.Text()))
    _move_messages()
    _move_notes()
    _move_places(
        "sessions",
        "session",
        sa.Column("is_current", sa.Boolean(), nullable=False),
        sa.Column("seen", sa.BigInteger(), nullable=False),
    )
    _move_places("turns", "run", sa.Column("message", sa.Text()))
    _move_places("prompts", "approval", sa.Column("message", sa.Text()))
    op.create_table(
        "chat_watches",
        sa.Column("run_id", sa.Text(), _part_of("runs.id"), primary_key=True),
        sa.Column("account", sa.Text(), _part_of("pairings.account"), primary_key=True),
    )
    op.create_table(
        "chat_events",
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.Column("number", Serial, primary_key=True),
        sqlite_autoincrement=True,
    )
    op.create_index("chat_events_by_queue", "chat_events", ["queue", "number"])


def _move_messages() -> None:
    op.create_table(
        "chat_messages",
        sa.Column("chat", sa.Text(), nullable=False),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
        sa.Column("account", sa.Text(), _part_of("pairings.account")),
        sa.Column("number", Serial, primary_key=True),
        sa.Column("sent", sa.Integer(), nullable=False),
        sa.Column("file", sa.LargeBinary()),
        sqlite_autoincrement=True,
    )
    op.create_index("chat_messages_by_chat", "chat_messages", ["chat", "number"])
    op.execute(
        "INSERT INTO chat_messages (chat, account, sealed, sent, file) "
        "SELECT account, account, sealed, sent, file FROM letters ORDER BY number"
    )
    op.drop_table("letters")


def _move_notes() -> None:
    op.create_table(
        "chat_notes",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("value", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
    op.create_index("chat_notes_by_expiry", "chat_notes", ["expires_at"])
    op.execute("INSERT INTO chat_notes SELECT name, value, expires_at FROM telegram_notes")
    op.drop_table("telegram_notes")


def _move_places(name: str, noun: str, *more: sa.Column[Any]) -> None:
    op.create_table(
        f"chat_{name}",
        sa.Column("chat", sa.Text(), primary_key=True),
        sa.Column(f"{noun}_id", sa.Text(), _part_of(f"{noun}s.id"), primary_key=True),
        sa.Column("account", sa.Text(), _part_of("pairings.account")),
        sa.Column("thread", sa.Text(), nullable=False),
        *more,
    )
    thread = "CASE thread WHEN 0 THEN '' ELSE CAST(thread AS TEXT) END"
    rest = ["CAST(message AS TEXT)" if one.name == "message" else one.name for one in more]
    op.execute(
        f"INSERT INTO chat_{name} "
        f"SELECT account, {noun}_id, account, {thread}, {', '.join(rest)} FROM telegram_{name}"
    )
    op.drop_table(f"telegram_{name}")


def _part_of(column: str) -> sa.ForeignKey:
    return sa.ForeignKey(column, ondelete="CASCADE")
