"""Makes, lists and revokes tokens."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Self

from pydantic import Field
from sqlalchemy import Connection

from roost.core.access import Slug
from roost.core.base import CamelRecord, Json
from roost.core.errors import NotFound, RoostError
from roost.core.rows import Page, TokenRow, page
from roost.core.settings.agent import DEFAULT_NAMESPACE
from roost.engine.access.principals import Principals
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import Cursor, Limit, operation
from roost.identity.credentials import new_token
from roost.store import audit, people, tokens
from roost.store.db.database import Database
from roost.store.tables.people import namespaces, users


class Token(CamelRecord):
    token_id: str
    user: str | None
    host: str | None
    """The host that the token is for. A token has either a user or a host."""
    label: str
    created_at: datetime
    expires_at: datetime | None

    @classmethod
    def of(cls, row: TokenRow, **more: str) -> Self:
        return cls.model_validate({**row._asdict(), "token_id": row.id, **more})


class NewToken(Token):
    token: str
    """The token's value, which is shown only this once."""


@dataclass(frozen=True)
class Credentials(Feature):
    database: Database
    principals: Principals
    add_host: Callable[[Connection, str, str], None]
    """It stores a host by name and namespace, unless that host exists."""

    @operation("anyone", "GET /v1/tokens")
    async def list_tokens(
        self, caller: Caller, limit: Limit = 100, cursor: Cursor = None
    ) -> Page[Token]:
        """List one's own tokens, without their values. The owner sees everyone's."""
        user = None if caller.principal.is_owner else caller.principal.name
        rows = await self.database.read(lambda c: tokens.after(c, user, limit, cursor or 0))
        return page(rows, limit, Token.of, lambda row: row.number)

    @operation("owner", "POST /v1/tokens", 201)
    async def create_token(
        self,
        caller: Caller,
        user: Annotated[str | None, Field(description="The user that it acts as.")] = None,
        host: Annotated[Slug | None, Field(description="The host that may join with it.")] = None,
        namespace: Annotated[
            str | None, Field(description="The namespace of the host's agents, if not `default`.")
        ] = None,
        label: Annotated[str, Field(max_length=200, description="What it is for.")] = "",
        expires_in_seconds: Annotated[
            float | None, Field(gt=0, le=10**9, description="How long it lasts. Default: for ever.")
        ] = None,
    ) -> NewToken:
        """Make a token for a user, or for a host to join a namespace. Its value is given once.

        Give either `user` or `host`. A host's token opens the link and nothing else.
        """
        if (user is None) == (host is None) or (user is not None and namespace):
            raise RoostError("Invalid request: give either user, or host and perhaps its namespace")

        def create(connection: Connection) -> NewToken:
            token, joins = new_token(), None
            row = tokens.new(token, label, expires_in_seconds and time.time() + expires_in_seconds)
            if host:
                joins = people.find(connection, namespaces, namespace or DEFAULT_NAMESPACE).name
                self.add_host(connection, host, joins)
            holder = host or people.find(connection, users, user or "").name
            row = row._replace(user=user, host=host)
            tokens.add(connection, row)
            audit.add(
                connection, caller.principal.name, "create_token", holder, joins, **_facts(row)
            )
            return NewToken.of(row, token=token)

        return await self.principals.change(create)

    @operation("anyone", "DELETE /v1/tokens/{token_id}")
    async def revoke_token(self, caller: Caller, token_id: str) -> Json:
        """Revoke a token. It stops working at once, on open streams too."""
        principal = caller.principal

        def revoke(connection: Connection) -> None:
            token = tokens.find(connection, token_id)
            if not principal.is_owner and token.user != principal.name:
                raise NotFound("token")
            tokens.remove(connection, token_id)
            holder = token.user or token.host or ""
            audit.add(connection, principal.name, "revoke_token", holder, **_facts(token))

        await self.principals.change(revoke)
        return {"ok": True}


def _facts(token: TokenRow) -> Json:
    """Gives what tells a token from others in the audit log."""
    return {"tokenId": token.id, "label": token.label or None, "host": token.host}
