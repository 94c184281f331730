"""Queries on chat accounts, each named CHANNEL:ID, and on what waits to be sent to them."""

import secrets
import time
from collections.abc import Sequence

from sqlalchemy import Connection, delete, func, insert, select, update

from roost.store.pages import AnyRow
from roost.store.tables import letters, pairings

CODE_SECONDS = 15 * 60
REPEAT_SECONDS = 60
MAX_STRANGERS = 100
ALPHABET = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789"


def user_of(connection: Connection, account: str) -> str | None:
    user: str | None = connection.scalar(select(pairings.c.user).filter_by(account=account))
    return user


def accounts_of(connection: Connection, user: str, channel: str) -> Sequence[str]:
    query = select(pairings.c.account).filter_by(user=user)
    return connection.scalars(query.where(pairings.c.account.startswith(f"{channel}:"))).all()


def code_for(connection: Connection, account: str, name: str) -> str | None:
    """None for a stranger who was told a moment ago, so that a flood gets no flood back."""
    now = time.time()
    connection.execute(delete(pairings).where(pairings.c.expires_at <= now))
    if row := connection.execute(select(pairings).filter_by(account=account)).first():
        if row.user or now < row.expires_at - CODE_SECONDS + REPEAT_SECONDS:
            return None
        change(connection, account, expires_at=now + CODE_SECONDS)
        return str(row.code)
    code = "-".join("".join(secrets.choice(ALPHABET) for _ in range(4)) for _ in range(2))
    values = {"account": account, "name": name, "code": code, "expires_at": now + CODE_SECONDS}
    connection.execute(insert(pairings).values(values))
    strangers = select(pairings.c.account).where(pairings.c.user.is_(None))
    surplus = strangers.order_by(pairings.c.expires_at.desc()).offset(MAX_STRANGERS)
    connection.execute(delete(pairings).where(pairings.c.account.in_(surplus)))
    return code


def current(connection: Connection, **equal: str) -> Sequence[AnyRow]:
    """Those that are paired, or whose code still holds."""
    holds = pairings.c.user.is_not(None) | (pairings.c.expires_at > time.time())
    query = select(pairings).filter_by(**equal).where(holds)
    return connection.execute(query.order_by(pairings.c.account)).all()


def change(connection: Connection, account: str, **values: object) -> None:
    connection.execute(update(pairings).filter_by(account=account).values(values))


def remove(connection: Connection, **equal: str) -> int:
    return connection.execute(delete(pairings).filter_by(**equal)).rowcount


def add_letter(connection: Connection, account: str, sealed: bytes, file: bytes | None) -> None:
    """One for an account that is gone is dropped."""
    if connection.scalar(select(pairings.c.account).filter_by(account=account)):
        values = {"account": account, "sealed": sealed, "file": file, "sent": 0}
        connection.execute(insert(letters).values(values))


def owed(connection: Connection, channel: str) -> Sequence[str]:
    query = select(letters.c.account).where(letters.c.account.startswith(f"{channel}:"))
    return connection.scalars(query.distinct()).all()


def count_letters(connection: Connection, account: str) -> int:
    query = select(func.count()).select_from(letters).filter_by(account=account)
    return connection.scalar(query) or 0


def next_letter(connection: Connection, account: str) -> AnyRow | None:
    query = select(letters).filter_by(account=account).order_by(letters.c.number)
    return connection.execute(query.limit(1)).first()


def advance_letter(connection: Connection, number: int, sent: int) -> None:
    connection.execute(update(letters).filter_by(number=number).values(sent=sent))


def remove_letter(connection: Connection, number: int) -> None:
    connection.execute(delete(letters).filter_by(number=number))
