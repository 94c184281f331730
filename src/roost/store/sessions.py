"""Stores and lists sessions."""

from collections.abc import Iterable, Sequence
from typing import Any, Unpack

from sqlalchemy import Connection, bindparam, func, insert, select, tuple_, update

from roost.core.access import EVERYONE, Principal
from roost.core.errors import NotFound, RoostError
from roost.core.rows import HostDeletionRow, Page, SessionColumns, SessionRow, page
from roost.core.run import UNFINISHED, Session
from roost.core.settings.remote import ON_HOST
from roost.store.db.backend import Later
from roost.store.db.statements import ask, fetch_first, write
from roost.store.tables.people import host_deletions, hosts
from roost.store.tables.work import LISTED_SESSION, runs, sessions
from roost.store.visibility import shares

DELETED = 0
"""The `updated_at` of a session that is gone, though not all of its rows are yet."""
_EXISTS = sessions.c.updated_at != DELETED
_INSERT = insert(sessions)
_FIND = select(sessions).where(sessions.c.id == bindparam("session"), _EXISTS)
_UPDATE = update(sessions).where(sessions.c.id == bindparam("session"))
_MESSAGES = select(func.coalesce(func.sum(runs.c.message_count), 0))
_VIEW = select(sessions, _MESSAGES.where(runs.c.session_id == sessions.c.id).label("message_count"))
_VIEW = _VIEW.where(_EXISTS)


def add(connection: Connection, session: SessionRow) -> None:
    write(connection, _INSERT, session._asdict())


def find(connection: Connection, session_id: str) -> SessionRow:
    if row := fetch_first(connection, SessionRow, _FIND, {"session": session_id}):
        return row
    raise NotFound("session")


def ask_for(connection: Connection, session_id: str) -> Later[SessionRow]:
    """Gives a session that has an unfinished run, and so cannot have been deleted."""
    rows = ask(connection, _FIND, {"session": session_id})
    return lambda: SessionRow(*rows()[0])


def shared(connection: Connection, namespace: str, agent_id: str) -> SessionRow | None:
    query = select(sessions).filter_by(owner=EVERYONE, agent_id=agent_id, namespace=namespace)
    return fetch_first(connection, SessionRow, query.where(_EXISTS))


def change(connection: Connection, session_id: str, **values: Unpack[SessionColumns]) -> None:
    write(connection, _UPDATE, {"session": session_id, **values})


def view(connection: Connection, session_id: str) -> Session:
    if row := connection.execute(_VIEW.where(sessions.c.id == session_id)).first():
        return _view(row)
    raise NotFound("session")


def views(connection: Connection, session_ids: Iterable[str]) -> dict[str, Session]:
    rows = connection.execute(_VIEW.where(sessions.c.id.in_(session_ids)))
    return {row.id: _view(row) for row in rows}


def newest(
    connection: Connection,
    principal: Principal,
    agent_id: str | None,
    limit: int,
    cursor: str | None,
) -> Page[Session]:
    query = _VIEW.order_by(sessions.c.updated_at.desc(), sessions.c.id.desc()).limit(limit + 1)
    query = query.where(LISTED_SESSION)
    if agent_id:
        query = query.where(sessions.c.agent_id == agent_id)
    if cursor:
        time, _, last = cursor.partition("_")
        query = query.where(tuple_(sessions.c.updated_at, sessions.c.id) < (float(time), last))
    parts = shares(sessions, principal)
    rows = [row for part in parts for row in connection.execute(query.where(part))]
    rows.sort(key=lambda row: (row.updated_at, row.id), reverse=True)
    return page(rows, limit, _view, lambda row: f"{row.updated_at!r}_{row.id}")


def refuse_if_busy(connection: Connection, session_id: str) -> None:
    unfinished = select(runs.c.id).where(runs.c.state.in_(UNFINISHED))
    if run_id := connection.scalar(unfinished.where(runs.c.session_id == session_id)):
        message = f"The session has an unfinished run. Cancel {run_id} first."
        raise RoostError(message, "session_busy", 409)
    # A tree's runs hold its budgets, its spend and the answers that it waits for.
    roots = select(runs.c.root_run_id).where(runs.c.session_id == session_id)
    if connection.scalar(unfinished.where(runs.c.root_run_id.in_(roots))):
        message = "The session is part of a chain of tasks that has not ended. Wait, or cancel it."
        raise RoostError(message, "session_busy", 409)


def mark_deleted(connection: Connection, session: SessionRow, discard: bool = False) -> None:
    """Marks a session as deleted, unless a run has begun since it was read and may leave work."""
    refuse_if_busy(connection, session.id)
    if find(connection, session.id).updated_at != session.updated_at:
        raise RoostError("The session has just been used. Try again.", "session_busy", 409)
    change(connection, session.id, updated_at=DELETED)
    host = session.cwd.removeprefix(ON_HOST)
    if host != session.cwd and connection.scalar(select(hosts.c.name).filter_by(name=host)):
        # The host deletes the session's files when it next reads these rows.
        row = HostDeletionRow(host, session.id, session.agent_id, session.owner, discard)
        connection.execute(insert(host_deletions), row._asdict())


def _view(row: Sequence[Any]) -> Session:
    session = SessionRow(*row[:-1])
    fields = {**session.changes, **session._asdict(), "message_count": row[-1]}
    return Session.model_validate(fields | {"summary": session.title or session.summary})
