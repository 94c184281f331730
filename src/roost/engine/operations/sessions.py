"""Operations on sessions."""

from typing import Annotated

from pydantic import Field
from sqlalchemy import Connection

from roost.core.base import CamelRecord, Json
from roost.core.progress import MESSAGE_TYPES, Said, as_message
from roost.core.run import Session
from roost.core.transcript import EntryId, Position, TranscriptPage
from roost.engine import reach, retention
from roost.engine.operations.base import Caller, Limit, operation
from roost.store import audit, events, sessions, transcripts
from roost.store.pages import AnyRow, Page


class Transcript(CamelRecord):
    metadata: Session
    messages: list[Said]


@operation("reach", reads_only=True)
async def list_sessions(
    caller: Caller,
    agent_id: str | None = None,
    limit: Limit = 100,
    cursor: Annotated[str | None, Field(pattern=r"^[0-9]+\.[0-9]+_")] = None,
) -> Page[Session]:
    """List sessions, the latest first."""
    return await caller.read(
        lambda c: sessions.newest(c, caller.principal, agent_id, limit, cursor)
    )


@operation("reach", reads_only=True)
async def get_session(caller: Caller, session_id: str, messages: bool = True) -> Transcript:
    """Show a session and its conversation."""

    def read(connection: Connection) -> Transcript:
        reach.session(connection, caller.principal, session_id)
        logged = events.of_session(connection, session_id, MESSAGE_TYPES) if messages else []
        said = [as_message(event.parse()) for event in logged]
        return Transcript(metadata=sessions.view(connection, session_id), messages=said)

    return await caller.read(read)


@operation("reach", reads_only=True)
async def get_transcript(
    caller: Caller, session_id: str, limit: Limit = 100, before: EntryId | None = None
) -> TranscriptPage:
    """Show a page of a session's events, the newest first, with whole text in place of deltas."""

    def read(connection: Connection) -> TranscriptPage:
        reach.session(connection, caller.principal, session_id)
        return transcripts.page(
            connection, session_id, Position.of(before) if before else None, limit
        )

    return await caller.read(read)


@operation("reach")
async def delete_session(caller: Caller, session_id: str) -> Json:
    """Delete a session, with its runs, its record, its clone and its transcripts."""

    def delete(connection: Connection) -> AnyRow:
        session = reach.own_session(connection, caller.principal, session_id)
        sessions.mark_deleted(connection, session_id)
        # A record that is gone should at least be known to have been there.
        audit.add(
            connection, caller.principal.name, "delete_session", session_id, session.namespace
        )
        return session

    await retention.erase(caller.parts, await caller.parts.database.write(delete))
    return {"ok": True}
