"""Finds the approvals that a chat is to show, and keeps track of those that it shows."""

from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    delete,
    false,
    insert,
    literal,
    null,
    select,
    update,
)

from roost.core.access import GROUP
from roost.core.rows import ApprovalRow
from roost.features.channels.places import Place, is_on, place_in
from roost.store.tables.chats import chat_prompts, chat_sessions, chat_watches, pairings
from roost.store.tables.work import approvals, runs


class Prompt(NamedTuple):
    approval: ApprovalRow
    performer: str
    owner: str
    place: Place
    message: str | None


_ASKED = select(approvals, runs.c.performer, runs.c.owner)


def unshown(connection: Connection, channel: str) -> list[Prompt]:
    """Gives the pending approvals that belong in a chat, also those of the runs below.

    Those of a session that is in the chat come first, so that they show in its thread.
    """
    root = runs.alias()
    pending = _ASKED.select_from(approvals.join(runs).join(root, root.c.id == runs.c.root_run_id))
    pending = pending.where(approvals.c.decision.is_(None))
    shown_in = select(chat_prompts.c.chat).where(chat_prompts.c.approval_id == approvals.c.id)

    of_sessions = (
        pending.add_columns(*place_in(chat_sessions), null())
        .join(chat_sessions, chat_sessions.c.session_id.in_([runs.c.session_id, root.c.session_id]))
        .where(is_on(chat_sessions, channel), chat_sessions.c.chat.not_in(shown_in))
    )
    watching = select(chat_watches.c.account).where(chat_watches.c.run_id == root.c.id)
    wants_all = pairings.c.notify.is_not(None) & ~root.c.session_owner.startswith(GROUP)
    from_elsewhere = (
        pending.add_columns(pairings.c.account, literal(""), false(), null())
        .join(pairings, pairings.c.user == root.c.owner)
        .where(pairings.c.account.startswith(f"{channel}:"), pairings.c.account.not_in(shown_in))
        .where(wants_all | pairings.c.account.in_(watching))
    )
    return _prompts(connection, of_sessions) + _prompts(connection, from_elsewhere)


def shown(connection: Connection, channel: str) -> list[Prompt]:
    """Gives the approvals whose buttons are in a chat, or on their way, the oldest first."""
    return _shown(connection, is_on(chat_prompts, channel))


def shown_in(connection: Connection, chat: str) -> list[Prompt]:
    return _shown(connection, chat_prompts.c.chat == chat)


def add(connection: Connection, place: Place, approval_id: str) -> None:
    connection.execute(insert(chat_prompts), place.columns | {"approval_id": approval_id})


def set_message(connection: Connection, chat: str, approval_id: str, message: str) -> None:
    query = update(chat_prompts).filter_by(chat=chat, approval_id=approval_id)
    connection.execute(query.values(message=message))


def remove(connection: Connection, chat: str, approval_id: str) -> None:
    connection.execute(delete(chat_prompts).filter_by(chat=chat, approval_id=approval_id))


def _shown(connection: Connection, where: ColumnElement[bool]) -> list[Prompt]:
    query = _ASKED.add_columns(*place_in(chat_prompts), chat_prompts.c.message).where(where)
    return _prompts(connection, query.select_from(chat_prompts.join(approvals).join(runs)))


def _prompts(connection: Connection, query: Select[*tuple[Any, ...]]) -> list[Prompt]:
    found = []
    for row in connection.execute(query.order_by(approvals.c.number)):
        *approval, performer, owner, chat, thread, is_group, message = row
        place = Place(chat, thread, bool(is_group))
        found.append(Prompt(ApprovalRow(*approval), performer, owner, place, message))
    return found
