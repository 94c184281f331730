"""Finds the ids that begin with what a person has typed."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, Select, false, select, true

from roost.core.access import Principal
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.store.db.database import Database
from roost.store.sessions import DELETED
from roost.store.tables.features import schedules
from roost.store.tables.people import tokens
from roost.store.tables.work import approvals, kept_records, runs, sessions
from roost.store.visibility import seen

MAX_FOUND = 10
Kind = Literal["run", "session", "approval", "schedule", "token", "record"]
Start = Annotated[str, Field(pattern=r"^[^\x00]+$", max_length=200)]


@dataclass(frozen=True)
class IdLookup(Feature):
    database: Database

    @operation("anyone", "GET /v1/ids")
    async def list_ids(self, caller: Caller, kind: Kind, start: Start) -> list[str]:
        """List up to ten ids of one kind that begin with `start`, of those that the caller sees."""
        column, query = _ids_seen(caller.principal, kind)

        def read(connection: Connection) -> list[str]:
            found = query.where(column.startswith(start, autoescape=True))
            # In order, so that an id which is the start of others is among them.
            ids = connection.scalars(found.order_by(column).limit(MAX_FOUND))
            return [one for one in ids if one.startswith(start)]  # SQLite ignores case.

        return await self.database.read(read)


def _ids_seen(principal: Principal, kind: Kind) -> tuple[ColumnElement[str], Select[str]]:
    is_seen = seen(sessions, principal) & (sessions.c.updated_at != DELETED)
    is_owner = true() if principal.is_owner else false()
    is_kept = kept_records.c.state == "kept"
    column, source, condition = {
        "session": (sessions.c.id, sessions, is_seen),
        "run": (runs.c.id, runs.join(sessions), is_seen),
        "approval": (approvals.c.id, approvals.join(runs).join(sessions), is_seen),
        "schedule": (schedules.c.id, schedules, seen(schedules, principal)),
        "token": (tokens.c.id, tokens, is_owner | (tokens.c.user == principal.name)),
        "record": (kept_records.c.session_id, kept_records, is_owner & is_kept),
    }[kind]
    return column, select(column).select_from(source).where(condition)
