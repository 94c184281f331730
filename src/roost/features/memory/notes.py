"""Stores notes, and keeps each scope within its room."""

import json
import secrets
import time
from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, and_, delete, insert, select, update

from roost.core.access import EVERYONE, GROUP, Principal
from roost.core.errors import NotFound, RoostError
from roost.core.rows import NoteRow
from roost.features.memory.scope import Scope
from roost.store.db.statements import fetch_all, fetch_first, values_of
from roost.store.tables.memory import notes
from roost.store.visibility import seen

MAX_CHARACTERS = 4000
MAX_KEPT = 100
MAX_PROPOSED = 20


def scope_of(note: NoteRow) -> Scope:
    return Scope(note.namespace, note.agent_id, note.owner, note.definer)


def new(scope: Scope, text: str, run_id: str) -> NoteRow:
    note_id, now = secrets.token_hex(6), time.time()
    return NoteRow(note_id, *scope, text=text, state="kept", run_id=run_id, updated_at=now)


def listing(kept: Sequence[NoteRow]) -> str:
    """Gives a line for each note. As JSON, no text can pass for another line or end its tag."""
    texts = (json.dumps(note.text, ensure_ascii=False).replace("</", "<\\/") for note in kept)
    return "\n".join(f"{note.id}: {text}" for note, text in zip(kept, texts, strict=True))


def of_scope(connection: Connection, scope: Scope, state: str = "kept") -> list[NoteRow]:
    query = select(notes).filter_by(**scope._asdict(), state=state).order_by(notes.c.number)
    return fetch_all(connection, NoteRow, query)


def newest(
    connection: Connection,
    principal: Principal,
    agent_id: str | None,
    limit: int,
    cursor: int | None,
) -> list[NoteRow]:
    query = select(notes).where(_listed_for(principal)).order_by(notes.c.number.desc())
    if agent_id:
        query = query.filter_by(agent_id=agent_id)
    if cursor:
        query = query.where(notes.c.number < cursor)
    return fetch_all(connection, NoteRow, query.limit(limit + 1))


def find(connection: Connection, principal: Principal, note_id: str) -> NoteRow:
    query = select(notes).filter_by(id=note_id).where(_listed_for(principal))
    if note := fetch_first(connection, NoteRow, query):
        return note
    raise NotFound("memory")


def _listed_for(principal: Principal) -> ColumnElement[bool]:
    """Gives a person's own notes and the shared ones that they reach. No admin gets another's."""
    shared = (notes.c.owner == EVERYONE) | notes.c.owner.startswith(GROUP)
    return and_(seen(notes, principal), shared | (notes.c.owner == principal.name))


def keep(connection: Connection, note: NoteRow) -> NoteRow:
    """Stores a note as kept, in place of itself and of the one that it replaces."""
    check_room(note, of_scope(connection, scope_of(note)))
    if note.replaces:
        remove(connection, note.replaces)
    stored = note._replace(state="kept", replaces=None, reason=None, updated_at=time.time())
    if note.number:
        values = {name: value for name, value in stored._asdict().items() if name != "number"}
        connection.execute(update(notes).filter_by(id=note.id).values(values))
    else:
        connection.execute(insert(notes), values_of(stored))
    return stored


def propose(connection: Connection, note: NoteRow, reason: str) -> None:
    """Stores a proposal, which changes no kept note. One that waits already is not stored again."""
    waiting = of_scope(connection, scope_of(note), "proposed")
    asked = note.text, note.replaces, note.forgets
    if any((one.text, one.replaces, one.forgets) == asked for one in waiting):
        return
    if len(waiting) >= MAX_PROPOSED:
        message = f"{MAX_PROPOSED} proposals already wait for a person, so this one is not stored."
        raise RoostError(message, "memory_full", 409)
    connection.execute(insert(notes), values_of(note._replace(state="proposed", reason=reason)))


def reword(connection: Connection, note: NoteRow) -> None:
    """Changes the text of a proposal."""
    connection.execute(update(notes).filter_by(id=note.id).values(text=note.text))


def remove(connection: Connection, note_id: str) -> None:
    """Deletes a note, and the proposals to forget it. One to replace it now only adds."""
    connection.execute(delete(notes).filter_by(id=note_id))
    connection.execute(delete(notes).filter_by(replaces=note_id, forgets=True))
    connection.execute(update(notes).filter_by(replaces=note_id).values(replaces=None))


def remove_of(connection: Connection, user: str) -> None:
    connection.execute(delete(notes).filter_by(owner=user))


def check_room(note: NoteRow, kept: Sequence[NoteRow]) -> None:
    """Raises, and lists the kept notes, unless the note fits beside them."""
    others = [one for one in kept if one.id not in (note.id, note.replaces)]
    excess = sum(len(one.text) for one in (note, *others)) - MAX_CHARACTERS
    if excess > 0:
        why = f"the notes may have {MAX_CHARACTERS:,} characters, and would have {excess:,} more"
    elif len(others) >= MAX_KEPT:
        why = f"there may be {MAX_KEPT} notes"
    else:
        return
    advice = f", or replace or remove one of these:\n{listing(kept)}" if kept else "."
    raise RoostError(f"The note does not fit: {why}. Shorten it{advice}", "memory_full", 409)
