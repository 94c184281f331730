"""Lets people list, accept, edit and delete the notes that agents keep for them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field
from sqlalchemy import Connection

from roost.core.access import Principal, is_shared
from roost.core.base import CamelRecord, Json
from roost.core.errors import RoostError
from roost.core.rows import NoteRow, Page, page
from roost.engine.access import authorize
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import Cursor, Limit, operation
from roost.features.memory import notes
from roost.store import audit
from roost.store.db.database import Database


class Memory(CamelRecord):
    memory_id: str
    agent_id: str
    namespace: str
    owner: str
    """A user, `everyone` for a shared session, or a chat group."""
    text: str
    """Of a proposal to forget, that of the note which would go."""
    run_id: str
    """The run that wrote it."""
    state: Literal["kept", "proposed"]
    reason: str | None
    """Why it is only proposed."""
    replaces: str | None
    """The note that goes when this one is accepted."""
    forgets: bool
    """Accepting it only deletes that note."""
    updated_at: datetime


@dataclass(frozen=True)
class MemoryOperations(Feature):
    database: Database
    catalog: Catalog

    @operation("anyone", "GET /v1/memories")
    async def list_memories(
        self, caller: Caller, agent_id: str | None = None, limit: Limit = 100, cursor: Cursor = None
    ) -> Page[Memory]:
        """List your own notes and the shared ones that you reach, the newest first."""
        principal = caller.principal

        def read(connection: Connection) -> Page[Memory]:
            rows = notes.newest(connection, principal, agent_id, limit, cursor)
            return page(rows, limit, lambda n: _view(connection, principal, n), lambda n: n.number)

        return await self.database.read(read)

    @operation("anyone", "PATCH /v1/memories/{memory_id}")
    async def change_memory(
        self,
        caller: Caller,
        memory_id: str,
        text: Annotated[str | None, Field(pattern=r"\S", max_length=100_000)] = None,
        state: Literal["kept"] | None = None,
    ) -> Memory:
        """Change a note's text, or accept a proposal with the state `kept`, or do both.

        A proposal whose text is changed stays a proposal. Accepting one deletes the note that it
        `replaces`.
        """
        principal = caller.principal
        if text is None and state is None:
            raise RoostError('Invalid request: give `text`, or `state` as "kept".')

        def change(connection: Connection) -> Memory:
            note = _own(connection, principal, memory_id)
            action = "accept_memory" if state and note.state == "proposed" else "change_memory"
            _audit(connection, principal, action, note)
            if note.forgets:
                return _accept_forgetting(connection, principal, note, text)
            if text is not None:
                redactor = self.catalog.secrets.redactor(note.namespace)
                note = note._replace(text=redactor.text(text.strip()))
            if state or note.state == "kept":
                return _view(connection, principal, notes.keep(connection, note))
            notes.check_room(note, [])
            notes.reword(connection, note)
            return _view(connection, principal, note)

        return await self.database.write(change)

    @operation("anyone", "DELETE /v1/memories/{memory_id}")
    async def delete_memory(self, caller: Caller, memory_id: str) -> Json:
        """Delete a note, or turn a proposal down."""

        def delete(connection: Connection) -> None:
            note = _own(connection, caller.principal, memory_id)
            notes.remove(connection, note.id)
            _audit(connection, caller.principal, "delete_memory", note)

        await self.database.delete(delete)
        return {"ok": True}


def _own(connection: Connection, principal: Principal, memory_id: str) -> NoteRow:
    """Finds a note that the principal may change. A shared one takes the right to write there."""
    note = notes.find(connection, principal, memory_id)
    if is_shared(note.owner):
        authorize.namespace(principal, note.namespace, "member")
    return note


def _accept_forgetting(
    connection: Connection, principal: Principal, proposal: NoteRow, text: str | None
) -> Memory:
    """Deletes the note and the proposal, and gives the proposal as it is now accepted."""
    if text is not None:
        raise RoostError("A proposal to forget a note has no text to change. Accept or delete it.")
    accepted = _view(connection, principal, proposal._replace(state="kept", reason=None))
    notes.remove(connection, proposal.replaces or proposal.id)
    return accepted


def _audit(connection: Connection, principal: Principal, action: str, note: NoteRow) -> None:
    """Logs the act without the text, since admins read the audit log."""
    audit.add(connection, principal.name, action, note.id, note.namespace, agentId=note.agent_id)


def _view(connection: Connection, principal: Principal, note: NoteRow) -> Memory:
    if note.forgets and note.replaces:
        note = note._replace(text=notes.find(connection, principal, note.replaces).text)
    return Memory.model_validate({**note._asdict(), "memory_id": note.id})
