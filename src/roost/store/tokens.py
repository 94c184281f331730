"""Queries on tokens. Only their hashes are stored."""

import hashlib
import time
import uuid
from collections.abc import Sequence

from sqlalchemy import Connection, delete, insert, select

from roost.core.errors import NotFound
from roost.store.pages import AnyRow
from roost.store.tables import sign_in_links, tokens


def digest(token: str) -> str:
    """A token is 256 random bits, so a fast hash is enough."""
    return hashlib.sha256(token.encode()).hexdigest()


def add(connection: Connection, token: str, **values: object) -> AnyRow:
    connection.execute(delete(tokens).where(tokens.c.expires_at < time.time()))
    values |= {"id": str(uuid.uuid4()), "hash": digest(token), "created_at": time.time()}
    return connection.execute(insert(tokens).values(values).returning(tokens)).one()


def with_digest(connection: Connection, hashed: str) -> AnyRow | None:
    return connection.execute(select(tokens).filter_by(hash=hashed)).first()


def find(connection: Connection, token_id: str) -> AnyRow:
    if row := connection.execute(select(tokens).filter_by(id=token_id)).first():
        return row
    raise NotFound("token")


def after(connection: Connection, user: str | None, limit: int, cursor: int) -> Sequence[AnyRow]:
    query = select(tokens).where(tokens.c.number > cursor).order_by(tokens.c.number)
    return connection.execute(
        (query.filter_by(user=user) if user else query).limit(limit + 1)
    ).all()


def remove(connection: Connection, token_id: str) -> None:
    connection.execute(delete(tokens).filter_by(id=token_id))


def remove_of(connection: Connection, user: str) -> None:
    connection.execute(delete(tokens).filter_by(user=user))


def remove_sign_ins(connection: Connection, user: str, except_id: str | None) -> None:
    query = delete(tokens).filter_by(user=user, by_password=True)
    connection.execute(query.where(tokens.c.id != except_id))


def add_link(connection: Connection, secret: str, token_id: str | None, expiry: float) -> None:
    connection.execute(delete(sign_in_links).where(sign_in_links.c.expires_at < time.time()))
    values = {"hash": digest(secret), "token_id": token_id, "expires_at": expiry}
    connection.execute(insert(sign_in_links).values(values))


def take_link(connection: Connection, secret: str) -> AnyRow | None:
    query = delete(sign_in_links).filter_by(hash=digest(secret))
    query = query.where(sign_in_links.c.expires_at > time.time())
    return connection.execute(query.returning(sign_in_links)).first()
