"""Signing a browser in. Each way gives it a token that lasts no longer than its proof."""

import hmac
import secrets
import time
from datetime import datetime

from sqlalchemy import Connection

from roost.core.access import OWNER, Principal
from roost.core.base import CamelRecord
from roost.engine.directory import Unauthorized
from roost.engine.operations.base import Caller, operation
from roost.engine.operations.credentials import LOGIN_SECONDS
from roost.engine.parts import Parts
from roost.identity.tokens import new_token
from roost.store import audit, tokens

LINK_SECONDS = 15 * 60


class SignInLink(CamelRecord):
    url: str
    """Only the fragment, unless `server.publicUrl` is set. No browser sends a fragment to a log."""
    expires_at: datetime


@operation("reach")
async def create_sign_in_link(caller: Caller) -> SignInLink:
    """Make a link that signs one browser in as the caller, within 15 minutes."""
    secret, expiry = secrets.token_urlsafe(24), time.time() + LINK_SECONDS
    token_id = caller.principal.token_id
    await caller.parts.database.write(lambda c: tokens.add_link(c, secret, token_id, expiry))
    public = caller.parts.configured.config.server.public_url
    page = f"{public.rstrip('/')}/" if public else ""
    return SignInLink.model_validate({"url": f"{page}#link={secret}", "expires_at": expiry})


async def by_link(parts: Parts, secret: str, owner_token: str) -> str:
    def use(connection: Connection) -> str:
        link = tokens.take_link(connection, secret)
        if link is None:
            raise Unauthorized("this link was used or has expired. `roost web` gives another")
        if link.token_id is None:
            return _for_owner(connection, owner_token)
        return _from_token(connection, link.token_id)

    return await parts.directory.change(use)


async def by_token(parts: Parts, token: str, owner_tokens: list[str]) -> str:
    if any(hmac.compare_digest(token.encode(), own.encode()) for own in owner_tokens):
        return await parts.directory.change(lambda c: _for_owner(c, token))
    token_id = (await parts.directory.principal(token)).token_id
    return await parts.directory.change(lambda c: _from_token(c, token_id or ""))


async def signed_in(parts: Parts, token: str, owner_tokens: list[str]) -> tuple[str, Principal]:
    """The token as the store knows it, and whose it is."""
    is_owners = token.startswith(OWNER)
    for stored in [token + own for own in owner_tokens] if is_owners else [token]:
        try:
            return stored, await parts.directory.principal(stored)
        except Unauthorized:
            continue
    raise Unauthorized("this sign-in has ended")


def _for_owner(connection: Connection, owner_token: str) -> str:
    """What is stored depends on the owner's token, so a change of that ends the sign-in."""
    token = f"{OWNER}_{secrets.token_urlsafe(32)}"
    _add(connection, token + owner_token, OWNER, None, None)
    return token


def _from_token(connection: Connection, token_id: str) -> str:
    proof, token = tokens.find(connection, token_id), new_token()
    _add(connection, token, proof.user, proof.id, proof.expires_at)
    return token


def _add(
    connection: Connection, stored: str, user: str, parent_id: str | None, limit: float | None
) -> None:
    expiry = min(time.time() + LOGIN_SECONDS, limit or float("inf"))
    facts = {"user": user, "label": "Sign-in", "parent_id": parent_id, "expires_at": expiry}
    row = tokens.add(connection, stored, by_password=False, **facts)
    audit.add(connection, user, "log_in", user, tokenId=row.id)
