"""Stores the signatures of a session's record, and reads the events that they cover."""

from collections.abc import Generator, Sequence

from sqlalchemy import Connection, bindparam, insert, select

from roost.core.rows import EventRow, SignatureRow
from roost.store.db.backend import Later
from roost.store.db.statements import ask, fetch_first, write
from roost.store.events import PAGE_EVENTS
from roost.store.tables.work import events, seals

_INSERT = insert(seals).inline()
_OF_SESSION = seals.c.session_id == bindparam("session")
_HEAD = select(seals.c.head).where(_OF_SESSION).order_by(seals.c.number.desc()).limit(1)
_NEXT = select(seals).where(_OF_SESSION, seals.c.number > bindparam("after"))
_NEXT = _NEXT.order_by(seals.c.number).limit(1)
_COVERED = (
    select(events)
    .where(events.c.run == bindparam("run"), events.c.id > bindparam("after"))
    .where(events.c.type != "partial_message")
    .order_by(events.c.id)
    .limit(PAGE_EVENTS)
)


def add(connection: Connection, session_id: str, run: int, head: str, line: str) -> None:
    write(connection, _INSERT, {"session_id": session_id, "run": run, "head": head, "data": line})


def ask_head(connection: Connection, session_id: str) -> Later[str]:
    """Gives the head of a session's record, which is empty before the first signature."""
    rows = ask(connection, _HEAD, {"session": session_id})
    return lambda: next((str(head) for (head,) in rows()), "")


def following(connection: Connection, session_id: str, number: int) -> SignatureRow | None:
    return fetch_first(connection, SignatureRow, _NEXT, {"session": session_id, "after": number})


def sessions(connection: Connection) -> Sequence[str]:
    """Gives the ids of the sessions that have a record."""
    return connection.scalars(select(seals.c.session_id).distinct()).all()


def covered(connection: Connection, run: int, after: int = 0) -> Generator[EventRow, None, None]:
    while True:
        rows = [EventRow(*row) for row in ask(connection, _COVERED, {"run": run, "after": after})()]
        yield from rows
        if len(rows) < PAGE_EVENTS:
            return
        after = rows[-1].id
