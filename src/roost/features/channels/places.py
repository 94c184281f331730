"""Reads and writes where sessions are in chats, and which of their runs are yet to be told."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, delete, func, insert, select, update

from roost.core.access import GROUP
from roost.core.base import Json
from roost.core.run import UNFINISHED
from roost.features.channels.channel import Address
from roost.store.tables.chats import chat_messages, chat_prompts, chat_sessions, chat_turns
from roost.store.tables.work import runs, sessions


class Place(NamedTuple):
    """A place is a chat, or one of its threads, on any channel."""

    chat: str
    """As CHANNEL:ID. A direct chat has the name of its account."""
    thread: str = ""
    is_group: bool = False

    @classmethod
    def of(cls, channel: str, address: Address) -> "Place":
        return cls(f"{channel}:{address.chat}", address.thread, address.is_group)

    @property
    def channel(self) -> str:
        return self.chat.partition(":")[0]

    @property
    def address(self) -> Address:
        return Address(self.chat.partition(":")[2], self.thread, self.is_group)

    @property
    def account(self) -> str | None:
        return None if self.is_group else self.chat

    @property
    def columns(self) -> Json:
        return {"chat": self.chat, "thread": self.thread, "account": self.account}


class OwedTurn(NamedTuple):
    place: Place
    run_id: str
    session_id: str
    status_message: str | None


# Of a session that a place has left, runs that someone starts at another door stay there.
_IS_TOLD = (
    chat_sessions.c.is_current
    | chat_sessions.c.chat.startswith(runs.c.origin.concat(":"))
    | runs.c.origin.startswith("schedule:")
    | runs.c.sender.startswith("agent:")
)
_IS_NEW = runs.c.number > chat_sessions.c.seen
_WITH_RUNS = chat_sessions.join(runs, runs.c.session_id == chat_sessions.c.session_id)


def place_in(table: Table) -> list[ColumnElement[Any]]:
    """Gives the columns of a table that make a `Place`."""
    return [table.c.chat, table.c.thread, table.c.account.is_(None)]


def is_on(table: Table, channel: str) -> ColumnElement[bool]:
    return table.c.chat.startswith(f"{channel}:")


def session_at(connection: Connection, place: Place) -> str | None:
    here = select(chat_sessions.c.session_id).filter_by(chat=place.chat, thread=place.thread)
    found: str | None = connection.scalar(here.filter_by(is_current=True))
    return found


def of_session(connection: Connection, session_id: str) -> list[Place]:
    query = select(*place_in(chat_sessions)).where(chat_sessions.c.session_id == session_id)
    return [Place(*row) for row in connection.execute(query)]


def telling(connection: Connection, run_id: str) -> Sequence[str]:
    """Gives the chats that get a run's answer because its session is there."""
    query = select(chat_sessions.c.chat).select_from(_WITH_RUNS)
    return connection.scalars(query.where(runs.c.id == run_id, _IS_TOLD)).all()


def group_owner(connection: Connection, chat: str) -> str:
    """Gives the owner of a group's sessions, which stays when the group gets a new id."""
    query = select(sessions.c.owner).join(chat_sessions).where(chat_sessions.c.chat == chat)
    known: str | None = connection.scalar(query.limit(1))
    return known or GROUP + hashlib.sha256(chat.encode()).hexdigest()[:16]


def move_group(connection: Connection, old: str, new: str) -> None:
    for table in (chat_sessions, chat_turns, chat_prompts, chat_messages):
        connection.execute(update(table).filter_by(chat=old).values(chat=new))


def bind(connection: Connection, place: Place, session_id: str) -> None:
    """Has messages there go to this session. Its runs that have ended are not told again."""
    adopt_runs(connection, place.channel)
    here = update(chat_sessions).filter_by(chat=place.chat, thread=place.thread)
    connection.execute(here.values(is_current=False))
    connection.execute(delete(chat_sessions).filter_by(chat=place.chat, session_id=session_id))
    last = select(func.max(runs.c.number)).filter_by(session_id=session_id)
    first_open = select(func.min(runs.c.number)).filter_by(session_id=session_id)
    first_open = first_open.where(runs.c.state.in_(UNFINISHED))
    seen = (connection.scalar(first_open) or (connection.scalar(last) or 0) + 1) - 1
    values = {"session_id": session_id, "seen": seen, "is_current": True}
    connection.execute(insert(chat_sessions), place.columns | values)


def has_new_runs(connection: Connection, channel: str) -> bool:
    query = select(runs.c.number).select_from(_WITH_RUNS).limit(1)
    return connection.scalar(query.where(_IS_NEW, is_on(chat_sessions, channel))) is not None


def owed_turns(connection: Connection, channel: str) -> list[OwedTurn]:
    """Gives all turns whose answer is still owed, in order."""
    query = select(*place_in(chat_turns), runs.c.id, runs.c.session_id, chat_turns.c.message)
    query = query.select_from(chat_turns.join(runs)).where(is_on(chat_turns, channel))
    rows = connection.execute(query.order_by(runs.c.number))
    return [
        OwedTurn(Place(chat, thread, is_group), *rest) for chat, thread, is_group, *rest in rows
    ]


def set_status_message(connection: Connection, turn: OwedTurn, message: str) -> None:
    query = update(chat_turns).filter_by(chat=turn.place.chat, run_id=turn.run_id)
    connection.execute(query.values(message=message))


def end_turn(connection: Connection, turn: OwedTurn) -> bool:
    """Says whether it was still owed."""
    query = delete(chat_turns).filter_by(chat=turn.place.chat, run_id=turn.run_id)
    return bool(connection.execute(query).rowcount)


def adopt_runs(connection: Connection, channel: str) -> None:
    """Makes a turn of each new run."""
    query = select(*place_in(chat_sessions), *runs.c["id", "number", "session_id"], _IS_TOLD)
    query = query.select_from(_WITH_RUNS).order_by(runs.c.number)
    query = query.where(_IS_NEW, is_on(chat_sessions, channel))
    for *columns, run_id, number, session_id, is_told in connection.execute(query).all():
        place = Place(*columns)
        known = select(chat_turns.c.run_id).filter_by(chat=place.chat, run_id=run_id)
        if is_told and not connection.scalar(known):
            connection.execute(insert(chat_turns), place.columns | {"run_id": run_id})
        bound = update(chat_sessions).filter_by(chat=place.chat, session_id=session_id)
        connection.execute(bound.values(seen=number))
