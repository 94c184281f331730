"""Declares the tables of sessions, runs, and all that a run leaves behind."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, Column, ColumnElement, Double, Index, Table, Text

from roost.core import rows
from roost.core.run import UNFINISHED
from roost.store.tables.base import Serial, metadata, part_of, table_of


def _index_where(condition: ColumnElement[bool], name: str, *columns: ColumnElement[Any]) -> None:
    Index(name, *columns, sqlite_where=condition, postgresql_where=condition)


sessions = table_of(
    "sessions",
    rows.SessionRow,
    Index("sessions_by_update", "updated_at", "id"),
    Index("sessions_by_owner", "owner", "agent_id"),
    key=["id"],
)

runs = table_of(
    "runs",
    rows.RunRow,
    Column("session_id", part_of("sessions.id"), nullable=False),
    Column("unattended", Boolean, nullable=False, server_default=sa.false()),
    Index("runs_by_id", "id", unique=True),
    # Without the number, PostgreSQL may look for a session's first or last run through all runs.
    Index("runs_by_session", "session_id", "number"),
    Index("runs_by_session_name", "session_name", "number"),
    Index("runs_by_root", "root_run_id"),
    Index("runs_by_state", "state"),
    Index("runs_by_key", "idempotency_key", "owner", unique=True),
    sqlite_autoincrement=True,
)
# The states are in the query's text, so that PostgreSQL's prepared plans know how rare they are.
IS_OPEN = runs.c.state.in_([sa.literal_column(f"'{state}'") for state in UNFINISHED])
# A run that brings an answer back has a parent too, but no fingerprint.
IS_TASK = runs.c.parent_run_id.is_not(None) & runs.c.fingerprint.is_not(None)
_index_where(IS_TASK, "runs_that_are_tasks", runs.c.number)
_index_where(runs.c.parent_run_id.is_not(None), "runs_by_parent", runs.c.parent_run_id)

# True of every row but a deleted session's.
# Only lists say it, so no other query is led to an index that is theirs.
LISTED_RUN = runs.c.number > sa.literal_column("0")
LISTED_SESSION = sessions.c.updated_at > sa.literal_column("0")
_index_where(LISTED_RUN, "runs_listed_by_agent", *runs.c["agent_id", "number"])
_index_where(LISTED_RUN, "runs_listed_by_namespace", *runs.c["namespace", "number"])
_index_where(LISTED_RUN, "runs_listed_by_owner", *runs.c["namespace", "session_owner", "number"])
_NEWEST = sessions.c["updated_at", "id"]
_index_where(LISTED_SESSION, "sessions_listed_by_agent", sessions.c.agent_id, *_NEWEST)
_index_where(LISTED_SESSION, "sessions_listed_by_namespace", sessions.c.namespace, *_NEWEST)
_OWNER = sessions.c["namespace", "owner"]
_index_where(LISTED_SESSION, "sessions_listed_by_owner", *_OWNER, *_NEWEST)

events = table_of(
    "events",
    rows.EventRow,
    Column("run", Serial, part_of("runs.number"), primary_key=True),
    Column("id", Serial, primary_key=True, autoincrement=False),
    sqlite_with_rowid=False,
)

# Encrypted and never served. `kind` is "message" for a run's own message, "runtime" for what its
# runtime keeps, or "call/DIGEST" for an operation that it called.
checkpoints = Table(
    "checkpoints",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("session_id", part_of("sessions.id"), nullable=False),
    Column("run_id", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("data", sa.LargeBinary, nullable=False),
    Index("checkpoints_by_session", "session_id", "kind", "run_id"),
)

approvals = table_of(
    "approvals",
    rows.ApprovalRow,
    Column("run_id", part_of("runs.id"), nullable=False),
    Index("approvals_by_id", "id", unique=True),
    Index("approvals_by_run", "run_id"),
    Index("approvals_by_decision", "decision"),
)

denials = Table(
    "denials",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("run_id", part_of("runs.id"), nullable=False),
    Column("key", Text, nullable=False),
    Column("data", Text, nullable=False),
    Index("denials_by_run", "run_id"),
)

messages = table_of(
    "messages",
    rows.MessageRow,
    Column("run_id", part_of("runs.id")),
    Index("messages_by_agent", "agent_id", "owner", "run_id"),
    Index("messages_by_run", "run_id"),
)

# Totals outlive the sessions that they came from, so deleting one refunds no budget.
spend = Table(
    "spend",
    metadata,
    Column("day", Text, primary_key=True),
    Column("namespace", Text, primary_key=True),
    Column("agent_id", Text, primary_key=True),
    Column("owner", Text, primary_key=True),
    Column("model", Text, primary_key=True),
    Column("via", Text, primary_key=True),
    Column("own_key", Boolean, primary_key=True),
    Column("runs", BigInteger, nullable=False),
    Column("calls", BigInteger, nullable=False),
    Column("unpriced_calls", BigInteger, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("cache_creation_input_tokens", BigInteger, nullable=False),
    Column("cache_read_input_tokens", BigInteger, nullable=False),
    Column("usd", Double, nullable=False),
    # What counts against the budget of unattended runs, with assumed costs for unknown ones.
    Column("unattended_usd", Double, nullable=False, server_default="0"),
)

# The single model calls of a run that is traced.
charges = Table(
    "charges",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("run", Serial, part_of("runs.number"), nullable=False),
    Column("data", Text, nullable=False),
    Column("at", Double, nullable=False),
    Index("charges_by_run", "run"),
)

# One for each ended run, in the order of the session's record.
seals = table_of(
    "seals",
    rows.SignatureRow,
    Column("session_id", part_of("sessions.id"), nullable=False),
    Column("run", Serial, nullable=False),
    Index("seals_by_session", "session_id", "number"),
    sqlite_autoincrement=True,  # Retention remembers a number, so none may come twice.
)

# The signed records that the node's owner keeps of sessions that others deleted.
kept_records = table_of(
    "kept_records",
    rows.KeptRecordRow,
    Index("kept_records_by_time", "deleted_at", "session_id"),
    key=["session_id"],
)

# A record's exported text, in pages of whole lines.
kept_pages = Table(
    "kept_pages",
    metadata,
    Column("session_id", sa.ForeignKey("kept_records.session_id"), primary_key=True),
    Column("number", sa.Integer, primary_key=True, autoincrement=False),
    Column("lines", Text, nullable=False),
)
