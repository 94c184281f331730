"""Stores a reviewer's verdict, which it gives only through a tool."""

from sqlalchemy import Connection

from roost.core.base import Record
from roost.core.rows import RunRow
from roost.core.runtime import Outcome
from roost.store.checkpoints import Checkpoints

# No provider's id for a call has a space, so none can take this one's place.
CALL_ID = "the verdict"


class Verdict(Record):
    approved: bool
    reason: str


def add(connection: Connection, checkpoints: Checkpoints, run: RunRow, verdict: Verdict) -> None:
    stored = Outcome(text=verdict.model_dump_json())
    checkpoints.add_call(connection, run.session_id, run.id, CALL_ID, stored)


def last(connection: Connection, checkpoints: Checkpoints, run: RunRow) -> Verdict | None:
    stored = checkpoints.call(connection, run.session_id, run.id, CALL_ID)
    return Verdict.model_validate_json(stored.text) if stored else None
