"""Keeps each person's connections to the servers, and makes their calls. It loads the library."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from mcp import types
from mcp.client import oauth

from roost.core.base import Json
from roost.core.runtime import Turn
from roost.features.mcp_oauth.account import Account, explain
from roost.redaction.redactor import MASK
from roost.sandbox.launcher import Launcher
from roost.tools.base import Output, ToolError
from roost.tools.mcp.connection import McpConnection, NotAuthorized, SessionLost
from roost.tools.mcp.pool import ConnectionPool
from roost.tools.mcp.transports import McpTransport


class NeedsSignIn(ToolError):
    """The person has to sign in, perhaps anew. The message ends a sentence about them."""


@dataclass
class _Use:
    """Holds one use of a connection."""

    auth: oauth.UserAuth
    token: str

    async def without_tokens(self, text: str) -> str:
        """Takes the tokens out of what the server said, since it may repeat what it was sent."""
        latest = await self.auth.get_tokens()
        text = text.replace(self.token, MASK)
        return text.replace(latest.access_token, MASK) if latest else text


class Connections:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._pool = ConnectionPool()

    async def tools(self, account: Account, turn: Turn) -> list[types.Tool]:
        async with _using(account) as use:
            return await (await self._connection(account, use, turn)).tools()

    async def call(self, account: Account, turn: Turn, tool: str, given: Json) -> Output:
        async with _using(account) as use:
            try:
                output = await (await self._connection(account, use, turn)).call(tool, given)
            except SessionLost:
                output = await (await self._connection(account, use, turn)).call(tool, given)
            return replace(output, text=await use.without_tokens(output.text))

    async def close(self) -> None:
        await self._pool.close()

    async def _connection(self, account: Account, use: _Use, turn: Turn) -> McpConnection:
        server, confinement = account.server, turn.confinement
        # A new sign-in may be to another account, so it gets a new connection.
        person = account.store.user, await account.signed_in_at()
        reach = confinement and repr((confinement.network, confinement.private_addresses))
        key = (*person, turn.agent.address, server.id, server.settings.model_dump_json(), reach)
        place = self._launcher, turn.workspace, turn.home
        transport = McpTransport(server.settings, *place, {}, confinement, server.name, use.auth)
        return self._pool.find_or_open(key, lambda: McpConnection(transport))


@asynccontextmanager
async def _using(account: Account) -> AsyncIterator[_Use]:
    """Surrounds a use of a person's connection, and gives each failure as a `ToolError`."""
    try:
        # With no tokens, the library would send the request as nobody.
        if (state := (await account.status()).state) != "authorized":
            raise NeedsSignIn("has to sign in again" if state == "expired" else "is not signed in")
        auth = await account.auth()
        use = _Use(auth, await auth.get_access_token())
        try:
            yield use
        except NotAuthorized as refusal:
            raise refusal.error from refusal.error.__cause__
        except ToolError as error:
            raise ToolError(await use.without_tokens(str(error))) from None
    except oauth.AuthorizationRequiredError as error:
        if error.challenge and error.challenge.insufficient_scope:
            await account.ask_for_more(error.challenge)
            raise NeedsSignIn("has to sign in again, to allow more") from None
        raise NeedsSignIn("has to sign in again") from None
    except oauth.OAuthError as error:
        raise ToolError(explain(error)) from None
