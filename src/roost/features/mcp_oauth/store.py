"""Stores people's tokens and unfinished sign-ins, encrypted under the node key."""

import time
from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, or_, select

from roost.core.rows import McpTokenRow
from roost.identity.key import NodeKey
from roost.store import people
from roost.store.db.database import Database
from roost.store.db.statements import values_of
from roost.store.tables.features import mcp_tokens
from roost.store.tables.people import users


@dataclass(frozen=True)
class TokenStore:
    """Is the `mcp` library's `OAuthStore` for one user, whose rows alone it reaches."""

    database: Database
    key: NodeKey
    user: str

    async def get(self, name: object, /) -> str | None:
        return await self.database.read(lambda c: self._read(c, str(name)))

    async def compare_and_set(
        self, name: object, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        def swap(connection: Connection) -> bool:
            if self._read(connection, str(name)) != expected:
                return False
            self._write(connection, str(name), value, ttl)
            return True

        # Such a write overlaps no other replica's. A refresh token may work only once, so the
        # one that replaces it has to outlast a power cut.
        return await self.database.write(swap, exclusive=True, synced=True)

    async def put(self, name: str, value: str | None, ttl: int | None = None) -> None:
        await self.database.write(lambda c: self._write(c, name, value, ttl))

    def _read(self, connection: Connection, name: str) -> str | None:
        expiry = mcp_tokens.c.expires_at
        query = select(mcp_tokens.c.sealed).filter_by(user=self.user, name=name)
        sealed = connection.scalar(query.where(or_(expiry.is_(None), expiry > time.time())))
        return self.key.decrypt(sealed, self._label(name)).decode() if sealed else None

    def _write(self, connection: Connection, name: str, value: str | None, ttl: int | None) -> None:
        now = time.time()
        gone = or_(mcp_tokens.c.name == name, mcp_tokens.c.expires_at <= now)
        connection.execute(delete(mcp_tokens).filter_by(user=self.user).where(gone))
        if value is not None:
            people.find(connection, users, self.user)  # They may be removed during a sign-in.
            sealed = self.key.encrypt(value.encode(), self._label(name))
            row = McpTokenRow(self.user, name, sealed, None if ttl is None else now + ttl)
            connection.execute(insert(mcp_tokens), values_of(row))

    def _label(self, name: str) -> str:
        return f"mcp_token/{self.user}/{name}"


def remove_of(connection: Connection, user: str) -> None:
    connection.execute(delete(mcp_tokens).filter_by(user=user))
