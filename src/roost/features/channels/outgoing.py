"""Stores the messages for chats, encrypted, until they have arrived."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, func, insert, select, update

from roost.core.rows import OutgoingRow
from roost.features.channels.places import Place, is_on
from roost.features.chat.outgoing import OutgoingMessage
from roost.identity.key import NodeKey
from roost.store.db.statements import fetch_first, values_of
from roost.store.tables.chats import chat_messages, pairings


def enqueue(
    connection: Connection,
    key: NodeKey,
    place: Place,
    message: OutgoingMessage,
    file: bytes | None = None,
) -> None:
    """Stores a message in the transaction of what it tells of, unless its account is gone."""
    account = place.account
    if account and not connection.scalar(select(pairings.c.account).filter_by(account=account)):
        return
    body = message.model_copy(update={"thread": place.thread}).model_dump_json().encode()
    row = OutgoingRow(
        chat=place.chat,
        account=account,
        sealed=key.encrypt(body, f"letter/{account or 'group'}"),
        file=file and key.encrypt(file, f"file/{account or 'group'}"),
    )
    connection.execute(insert(chat_messages), values_of(row))


def decrypt(key: NodeKey, row: OutgoingRow) -> tuple[OutgoingMessage, bytes]:
    whose = row.account or "group"
    message = OutgoingMessage.model_validate_json(key.decrypt(row.sealed, f"letter/{whose}"))
    return message, key.decrypt(row.file, f"file/{whose}") if row.file else b""


def waiting_chats(connection: Connection, channel: str) -> Sequence[str]:
    query = select(chat_messages.c.chat).where(is_on(chat_messages, channel))
    return connection.scalars(query.distinct()).all()


def count(connection: Connection, chat: str) -> int:
    query = select(func.count()).select_from(chat_messages).filter_by(chat=chat)
    return connection.scalar(query) or 0


def oldest(connection: Connection, chat: str) -> OutgoingRow | None:
    query = select(chat_messages).filter_by(chat=chat).order_by(chat_messages.c.number)
    return fetch_first(connection, OutgoingRow, query.limit(1))


def advance(connection: Connection, number: int, sent: int) -> None:
    connection.execute(update(chat_messages).filter_by(number=number).values(sent=sent))


def remove(connection: Connection, number: int) -> None:
    connection.execute(delete(chat_messages).filter_by(number=number))
