"""Signs people in by password, link or token. A sign-in lasts no longer than its proof."""

import asyncio
import hmac
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated

from pydantic import Field
from sqlalchemy import Connection

from roost.core.access import OWNER, Principal
from roost.core.base import CamelRecord, Json
from roost.core.errors import Forbidden, RoostError
from roost.core.rows import TokenRow
from roost.engine.access import authorize
from roost.engine.access.principals import Principals, Unauthorized
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.engine.operations.credentials import NewToken
from roost.identity.credentials import Throttle, hash_password, is_password, new_token, owner_token
from roost.store import audit, people, tokens
from roost.store.db.database import Database
from roost.store.tables.people import users

LINK_SECONDS = 15 * 60
LOGIN_SECONDS = 30 * 24 * 3600
Password = Annotated[str, Field(max_length=1024)]


class SignInLink(CamelRecord):
    url: str
    """Only the fragment, unless `server.publicUrl` is set. No browser sends a fragment to a log."""
    expires_at: datetime


@dataclass(frozen=True)
class SignIns(Feature):
    database: Database
    catalog: Catalog
    principals: Principals
    _guesses_at_user: Throttle = field(default_factory=lambda: Throttle(5))
    _guesses_from_address: Throttle = field(default_factory=lambda: Throttle(20))
    _hashing: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(2))
    """It limits the hashes that are made at once, since each takes 64 MiB."""

    @operation("anyone", "POST /v1/sign-in-links", 201)
    async def create_sign_in_link(self, caller: Caller) -> SignInLink:
        """Make a link that signs one browser in as the caller, within 15 minutes.

        The link works once, and starts with `server.publicUrl` if that is set.
        """
        secret, expiry = secrets.token_urlsafe(24), time.time() + LINK_SECONDS
        token_id, stored = caller.principal.token_id, secret
        if caller.principal.is_owner:
            stored = _tied(secret, owner_token(self.catalog.home))
        await self.database.write(lambda c: tokens.add_link(c, stored, token_id, expiry))
        public = self.catalog.config.server.public_url
        page = f"{public.rstrip('/')}/" if public else ""
        return SignInLink.model_validate({"url": f"{page}#link={secret}", "expires_at": expiry})

    async def by_link(self, secret: str, own: str) -> str:
        owners = _tied(secret, owner_token(self.catalog.home))

        def use(connection: Connection) -> str:
            link = tokens.take_link(connection, owners) or tokens.take_link(connection, secret)
            if link is None:
                raise Unauthorized("this link was used or has expired. `roost web` gives another")
            return _mint(connection, link.token_id, own)

        return await self.principals.change(use)

    async def by_token(self, token: str, owner_tokens: list[str]) -> str:
        if any(hmac.compare_digest(token.encode(), own.encode()) for own in owner_tokens):
            return await self.principals.change(lambda c: _mint(c, None, token))
        token_id = (await self.principals.principal(token)).token_id
        return await self.principals.change(lambda c: _mint(c, token_id, owner_tokens[0]))

    async def signed_in(self, token: str, owner_tokens: list[str]) -> tuple[str, Principal]:
        """Gives a sign-in's token as the store knows it, and whose it is."""
        is_owners = token.startswith(OWNER)
        for stored in [_tied(token, own) for own in owner_tokens] if is_owners else [token]:
            with suppress(Unauthorized):
                return stored, await self.principals.principal(stored)
        raise Unauthorized("this sign-in has ended")

    @operation("anyone", "PUT /v1/users/{user}/password")
    async def set_password(
        self,
        caller: Caller,
        user: str,
        password: Annotated[Password, Field(min_length=8)],
        current_password: Password = "",
    ) -> Json:
        """Set one's own password, or anyone's as the owner. Earlier sign-ins end.

        A user who has a password must also give `currentPassword`.
        """
        principal = caller.principal
        authorize.user(principal, user)
        row = await self.database.read(lambda c: people.find(c, users, user))
        needs_proof = row.password and not principal.is_owner
        if needs_proof and not await self._is_right(user, current_password, row.password):
            raise Forbidden("The current password is wrong.").at("currentPassword")
        async with self._hashing:
            hashed = await asyncio.to_thread(hash_password, password)

        def change(connection: Connection) -> None:
            people.change(connection, users, user, password=hashed)
            tokens.remove_sign_ins(connection, user, except_id=principal.token_id)
            audit.add(connection, principal.name, "set_password", user)

        await self.principals.change(change)
        return {"ok": True}

    async def log_in(self, address: str, user: str, password: str) -> NewToken:
        """Gives a token for a password. `address` is the caller's, for the rate limit."""
        user = user.strip().lower()  # A phone types a capital first, and a space after.
        _count_guess(self._guesses_from_address, address)
        row = await self.database.read(lambda c: people.get(c, users, user))
        hashed = row.password if row else None
        wrong = Unauthorized("the user or the password is wrong")
        if not await self._is_right(user, password, hashed):
            raise wrong

        def mint(connection: Connection) -> NewToken:
            now = people.get(connection, users, user)
            if now is None or now.password != hashed:  # It was changed during the check.
                raise wrong
            token = new_token()
            row = tokens.new(token, "Sign-in", time.time() + LOGIN_SECONDS)
            return NewToken.of(_add(connection, row._replace(by_password=True), user), token=token)

        return await self.principals.change(mint)

    async def _is_right(self, user: str, password: str, hashed: str | None) -> bool:
        _count_guess(self._guesses_at_user, user)
        async with self._hashing:
            return await asyncio.to_thread(is_password, password, hashed)


def _tied(secret: str, own: str) -> str:
    """Ties what is stored for the owner to their token, so that a new token ends it.

    No header or proof can hold a line break, so knowing the old token does not help.
    """
    return f"{secret}\n{own}"


def _mint(connection: Connection, parent_id: str | None, own: str) -> str:
    """Makes a sign-in's token. With no parent, the proof was an owner's token outside the store."""
    user, expiry = OWNER, time.time() + LOGIN_SECONDS
    if parent_id:
        parent = tokens.find(connection, parent_id)
        if parent.user is None:
            raise Unauthorized("a host cannot sign in")
        user, expiry = parent.user, min(expiry, parent.expires_at or expiry)
    token = stored = new_token()
    if user == OWNER:
        token = OWNER + token
        stored = _tied(token, own)
    _add(connection, tokens.new(stored, "Sign-in", expiry)._replace(parent_id=parent_id), user)
    return token


def _add(connection: Connection, row: TokenRow, user: str) -> TokenRow:
    row = row._replace(user=user)
    tokens.add(connection, row)
    audit.add(connection, user, "log_in", user, tokenId=row.id)
    return row


def _count_guess(throttle: Throttle, key: str) -> None:
    if not throttle.admit(key):
        raise RoostError("Too many tries. Wait a minute.", "too_many_tries", 429)
