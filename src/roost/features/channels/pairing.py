"""Ties chat accounts to users."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, delete, insert, select, update

from roost.core.base import CamelRecord, Json
from roost.core.errors import NotFound, RoostError
from roost.core.rows import PairingRow
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.features.channels.kind import kind_of
from roost.features.channels.outgoing import enqueue
from roost.features.channels.places import Place
from roost.features.chat.outgoing import OutgoingMessage
from roost.identity.key import NodeKey
from roost.store import audit, people
from roost.store.db.database import Database
from roost.store.db.statements import fetch_all, fetch_first, values_of
from roost.store.tables.chats import pairings
from roost.store.tables.people import users

CODE_SECONDS = 15 * 60
REPEAT_SECONDS = 60
MAX_STRANGERS = 100
ALPHABET = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789"


class Pairing(CamelRecord):
    account: str
    """Such as telegram:12345."""
    name: str
    """What the account calls itself, which proves nothing."""
    user: str | None
    """Null while it waits. Its code is not listed: it has to come from the account's holder."""
    expires_at: datetime | None


@dataclass(frozen=True)
class Pairings(Feature):
    database: Database
    key: NodeKey

    @operation("owner", "GET /v1/pairings")
    async def list_pairings(self, caller: Caller) -> list[Pairing]:
        """List the chat accounts that are paired, and those that have been given a code."""
        return [_view(row) for row in await self.database.read(_current)]

    @operation("owner", "POST /v1/pairings", 201)
    async def approve_pairing(self, caller: Caller, code: str, user: str) -> Pairing:
        """Let the chat account that was given this code act as a user, with that user's roles.

        A code lasts 15 minutes, and only the newest 100 are kept.
        """
        typed = "".join(filter(str.isalnum, code)).upper()
        wanted = f"{typed[:4]}-{typed[4:]}"

        def approve(connection: Connection) -> Pairing:
            people.find(connection, users, user)
            found = [row for row in _current(connection) if row.code == wanted]
            if not found:
                advice = "A code lasts 15 minutes. Send the bot a message to get one."
                message = f"No account waits with that code. {advice}"
                raise RoostError(message, "code_not_found", 404).at("code")
            account = found[0].account
            query = update(pairings).filter_by(account=account)
            connection.execute(query.values(user=user, code=None, expires_at=None))
            audit.add(connection, caller.principal.name, "approve_pairing", account, user=user)
            place = Place(account)
            kind = kind_of(place.channel)
            text = "Send a message, or /new. /help lists the commands."
            text = f"You are paired, as {user}. {text.replace('/', kind.command_mark)}"
            text += f" {kind.command_hint}"
            enqueue(connection, self.key, place, OutgoingMessage(text=text.strip()))
            return _view(found[0]._replace(user=user, code=None, expires_at=None))

        return await self.database.write(approve)

    @operation("owner", "DELETE /v1/pairings/{account}")
    async def remove_pairing(self, caller: Caller, account: str) -> Json:
        """Make a chat account a stranger again, and drop what waits to be sent to it."""

        def remove(connection: Connection) -> None:
            if not connection.execute(delete(pairings).filter_by(account=account)).rowcount:
                raise NotFound("account")
            audit.add(connection, caller.principal.name, "remove_pairing", account)

        await self.database.write(remove)
        return {"ok": True}


def _view(row: PairingRow) -> Pairing:
    return Pairing.model_validate(row._asdict())


def user_of(connection: Connection, account: str) -> str | None:
    user: str | None = connection.scalar(select(pairings.c.user).filter_by(account=account))
    return user


def accounts_of(connection: Connection, user: str, channel: str) -> Sequence[str]:
    query = select(pairings.c.account).filter_by(user=user)
    return connection.scalars(query.where(pairings.c.account.startswith(f"{channel}:"))).all()


def notify_of(connection: Connection, account: str) -> str | None:
    notify: str | None = connection.scalar(select(pairings.c.notify).filter_by(account=account))
    return notify


def set_notify(connection: Connection, account: str, notify: str | None) -> None:
    connection.execute(update(pairings).filter_by(account=account).values(notify=notify))


def code_for(connection: Connection, account: str, name: str) -> str | None:
    """Gives a stranger's code, or None if it was just sent, so that a flood gets no flood back."""
    now = time.time()
    connection.execute(delete(pairings).where(pairings.c.expires_at <= now))
    if row := fetch_first(connection, PairingRow, select(pairings).filter_by(account=account)):
        if row.user or now < (row.expires_at or 0) - CODE_SECONDS + REPEAT_SECONDS:
            return None
        query = update(pairings).filter_by(account=account)
        connection.execute(query.values(expires_at=now + CODE_SECONDS))
        return row.code
    code = "-".join("".join(secrets.choice(ALPHABET) for _ in range(4)) for _ in range(2))
    pairing = PairingRow(account=account, name=name, code=code, expires_at=now + CODE_SECONDS)
    connection.execute(insert(pairings), values_of(pairing))
    strangers = select(pairings.c.account).where(pairings.c.user.is_(None))
    surplus = strangers.order_by(pairings.c.expires_at.desc()).offset(MAX_STRANGERS)
    connection.execute(delete(pairings).where(pairings.c.account.in_(surplus)))
    return code


def _current(connection: Connection) -> Sequence[PairingRow]:
    """Gives the accounts that are paired, or whose code still holds."""
    holds = pairings.c.user.is_not(None) | (pairings.c.expires_at > time.time())
    query = select(pairings).where(holds)
    return fetch_all(connection, PairingRow, query.order_by(pairings.c.account))


def remove_of(connection: Connection, user: str) -> None:
    connection.execute(delete(pairings).filter_by(user=user))
