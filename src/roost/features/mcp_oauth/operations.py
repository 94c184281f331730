"""Lists a person's sign-ins to MCP servers, and begins, finishes and ends them."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import parse_qs, urljoin, urlsplit

from pydantic import Field

from roost.core.base import CamelRecord
from roost.core.errors import NotFound, RoostError
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.features.mcp_oauth import servers
from roost.features.mcp_oauth.servers import OAuthServer
from roost.features.mcp_oauth.store import TokenStore
from roost.identity.key import NodeKey
from roost.store import audit
from roost.store.db.database import Database

if TYPE_CHECKING:
    from roost.features.mcp_oauth.account import Account

SIGN_IN_SECONDS = 30 * 60
LOOPBACK_PAGE = re.compile(r"http://(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?/")
STATES = {"authorized": "signed_in", "not_authorized": "signed_out", "expired": "expired"}
NO_CALLBACK = (
    "That is not the address at which a sign-in ends. Copy the whole address from the browser, "
    "even if its page did not load."
)
UNKNOWN_SIGN_IN = (
    "You have no such sign-in under way. It is someone else's, it is over 30 minutes old, "
    "or its server has changed. Start one of your own."
)


class ServerState(CamelRecord):
    server_id: str
    name: str
    namespace: str
    host: str
    agents: list[str]
    state: Literal["signed_in", "signed_out", "expired"]
    """The caller's own."""
    scopes: list[str]
    """Those that the caller has granted."""
    signed_in_at: datetime | None


class StartedSignIn(CamelRecord):
    server_id: str
    name: str
    url: str
    """Where the person allows it. Only the caller can finish it, within 30 minutes."""
    return_to: str
    """The browser is sent back to an address under this one."""


class SignedOut(ServerState):
    revoked: bool
    """The authorization server has withdrawn the tokens too."""


@dataclass(frozen=True)
class McpSignIns(Feature):
    database: Database
    catalog: Catalog
    key: NodeKey

    @operation("anyone", "GET /v1/mcp-servers")
    async def list_mcp_servers(self, caller: Caller) -> list[ServerState]:
        """List the MCP servers that the caller can sign in to, and whether they have."""
        usable = servers.usable_by(caller.principal, self.catalog.resolved)
        return [await _state(await self.account(caller.principal.name, one)) for one in usable]

    @operation("anyone", "POST /v1/mcp-servers/{server}/sign-in", 201)
    async def start_mcp_sign_in(
        self, caller: Caller, server: str, return_to: Annotated[str, Field(max_length=2000)] = ""
    ) -> StartedSignIn:
        """Begin the caller's sign-in to a server, by name or id.

        `returnTo` is a loopback address, such as http://127.0.0.1:PORT/, to send the browser back
        to. For any other, and for a server with a `clientId`, the node's own address is used.
        """
        account = await self._find(caller, server)
        found, page = account.server, self._return_address()
        if LOOPBACK_PAGE.fullmatch(return_to) and not found.settings.client_id:
            page = return_to
        with self._explained(found):
            request = await account.start(page)
        await account.store.put(_started(request.state), found.id, SIGN_IN_SECONDS)
        return StartedSignIn(server_id=found.id, name=found.name, url=request.url, return_to=page)

    @operation("anyone", "POST /v1/mcp-sign-ins")
    async def finish_mcp_sign_in(
        self, caller: Caller, callback_url: Annotated[str, Field(max_length=16_000)]
    ) -> ServerState:
        """Finish the caller's sign-in, given the address that their browser was sent back to."""
        callback_url, state = _read_callback(callback_url.strip())
        store = TokenStore(self.database, self.key, caller.principal.name)
        try:
            account = await self._find(caller, await store.get(_started(state)) or "")
        except NotFound:
            raise RoostError(UNKNOWN_SIGN_IN, "sign_in_not_found", 404) from None
        with self._explained(account.server):
            is_new = await account.finish(callback_url)
        if is_new:
            await self._audit(caller, "mcp_sign_in", account.server)
        return await _state(account)

    @operation("anyone", "DELETE /v1/mcp-servers/{server}/sign-in")
    async def end_mcp_sign_in(self, caller: Caller, server: str) -> SignedOut:
        """Delete the caller's tokens for a server, and ask for them to be revoked."""
        account = await self._find(caller, server)
        had_signed_in = await account.signed_in_at()
        with self._explained(account.server):
            revoked = await account.sign_out()
        if had_signed_in:
            await self._audit(caller, "mcp_sign_out", account.server)
        return SignedOut(**dict(await _state(account)), revoked=revoked)

    async def account(self, user: str, server: OAuthServer) -> "Account":
        # The library takes about a second to import.
        await asyncio.to_thread(import_module, f"{__package__}.account")
        from roost.features.mcp_oauth.account import Account

        return Account(server, TokenStore(self.database, self.key, user), self.catalog.resolved)

    def link(self) -> str:
        """Gives the page at which each person signs in for themselves. It holds no secret."""
        return servers.page_address(self.catalog.config, self.catalog.home) + "#/mcp"

    async def _find(self, caller: Caller, wanted: str) -> "Account":
        server = servers.find(caller.principal, self.catalog.resolved, wanted)
        return await self.account(caller.principal.name, server)

    def _return_address(self) -> str:
        return servers.return_address(self.catalog.config, self.catalog.home)

    async def _audit(self, caller: Caller, action: str, server: OAuthServer) -> None:
        act = caller.principal.name, action, server.name, server.namespace
        await self.database.write(lambda c: audit.add(c, *act, host=server.host))

    @contextmanager
    def _explained(self, server: OAuthServer) -> Iterator[None]:
        """Turns the library's errors into Roost's."""
        from mcp.client import oauth

        from roost.features.mcp_oauth.account import callback_address, explain

        try:
            yield
        except oauth.PreRegistrationRequiredError as error:
            callback = callback_address(self._return_address(), error.issuer)
            message = (
                f"{server.name} takes only registered clients. Register Roost at {error.issuer} "
                f"with the redirect address {callback}, and set `clientId` and `clientSecret`."
            )
            raise RoostError(message, "needs_client_id", 409) from None
        except oauth.OAuthError as error:
            why = "You were not given access" if error.reason == "access_denied" else explain(error)
            message = f"The sign-in to {server.name} failed, and nothing was changed. {why}."
            is_outage = isinstance(error, oauth.OAuthUnavailableError)
            shown = self.catalog.secrets.redactor(server.namespace).text(message)
            raise RoostError(shown, "sign_in_failed", 502 if is_outage else 400) from None


def _started(state: str) -> str:
    return f"started/{servers.digest(state)}"


def _read_callback(address: str) -> tuple[str, str]:
    """Gives the callback and its `state`. The page's address, to which that leads, will do too."""
    try:
        page_query = parse_qs(urlsplit(address).fragment.partition("?")[2])
        if "callback" in page_query:
            address = urljoin(address, page_query["callback"][0])
        query = parse_qs(urlsplit(address).query)
    except ValueError:
        raise RoostError(NO_CALLBACK) from None
    # The link that begins a sign-in has a `state` too, and would use the sign-in up.
    if "state" not in query or not query.keys() & {"code", "error"}:
        raise RoostError(NO_CALLBACK)
    return address, query["state"][0]


async def _state(account: "Account") -> ServerState:
    server, status = account.server, await account.status()
    return ServerState.model_validate(
        {
            "server_id": server.id,
            "name": server.name,
            "namespace": server.namespace,
            "host": server.host,
            "agents": server.agents,
            "state": STATES[status.state],
            "scopes": status.scopes,
            "signed_in_at": await account.signed_in_at(),
        }
    )
