"""Drives the `mcp` library's OAuth client for one person and one server. It loads that library."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import httpx2
from mcp.client import oauth

from roost.core.access import OWNER
from roost.core.settings.config import ResolvedConfig
from roost.core.settings.sandbox import PrivateAddress
from roost.features.mcp_oauth.servers import OAuthServer, digest
from roost.features.mcp_oauth.store import TokenStore
from roost.network.routes import NotPublic, authority
from roost.network.transports import Client, RoutedTransport, open_client

CALLBACK = "oauth/{issuer_hash}/callback"
CHALLENGE_SECONDS = 24 * 3600
# A person may start in a chat and finish in a browser, so a sign-in is tied to them alone.
ANY_SESSION = "roost"
# Such a sentence of the library's tells a programmer what to pass.
LIBRARY_ADVICE = re.compile(r"\. (Use HTTPS|To |If |Pre-register ).*ServerSettings.*")


class CheckedTransport(RoutedTransport):
    """Refuses a private address with the error that the library expects of a network."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            return await super().handle_async_request(request)
        except NotPublic as error:
            address = authority(error.host, error.port)
            why = f"it is not a public address. To allow it, list {address} in `privateAddresses`"
            raise httpx2.ConnectError(why) from None


def client_for(server: OAuthServer, resolved: ResolvedConfig) -> Client:
    """Opens a client for the addresses that the server names, which nobody here has chosen."""
    listed = list(resolved.config.private_addresses)
    if not server.is_defined:  # The node's owner chose this one.
        with suppress(ValueError):  # Not every host can be listed.
            PrivateAddress.parse(server.host)
            listed.append(server.host)
    return open_client(CheckedTransport(listed))


def explain(error: oauth.OAuthError) -> str:
    """Says what went wrong, with no full stop."""
    text = LIBRARY_ADVICE.sub("", str(error))
    is_network = isinstance(error.__cause__, httpx2.ConnectError)
    return f"{text}: {error.__cause__}" if is_network else text


def callback_address(page: str, issuer: str) -> str:
    return page + CALLBACK.format(issuer_hash=oauth.issuer_hash(issuer))


@dataclass(frozen=True)
class Account:
    """Holds one person's sign-in to one server. Its methods raise the library's `OAuthError`."""

    server: OAuthServer
    store: TokenStore
    resolved: ResolvedConfig

    async def auth(self) -> oauth.UserAuth:
        """Gives what adds the person's token to a request, and refreshes it."""
        return self._auth(await self._client())

    async def status(self) -> oauth.AuthStatus:
        """Reads the state of the tokens, and asks no server."""
        try:
            auth = self._auth(None)
        except oauth.OAuthError:  # The library refuses the URL, and `start` says so.
            return oauth.AuthStatus(state="not_authorized")
        return await auth.status()

    async def signed_in_at(self) -> str | None:
        """Gives the time of the last sign-in, which a refresh does not change."""
        return await self.store.get(self._name("signed_in"))

    async def start(self, page: str) -> oauth.AuthorizationRequest:
        """Begins a sign-in that comes back to `page`. The tokens stay until it succeeds."""
        stored = await self.store.get(self._name("challenge"))
        challenge = oauth.Challenge.model_validate_json(stored) if stored else None
        auth = await self.auth()
        return await auth.start_authorization(
            challenge, session_id=ANY_SESSION, redirect_uri=page + CALLBACK
        )

    async def finish(self, callback_url: str) -> bool:
        """Stores the new tokens, and says whether an earlier call had not done so already."""
        app = self._app(await self._client())
        user = self.store.user
        result = await app.finish_authorization(callback_url, user_id=user, session_id=ANY_SESSION)
        if not result.repeated:
            await self.store.put(self._name("signed_in"), str(time.time()))
            await self.store.put(self._name("challenge"), None)
        return not result.repeated

    async def sign_out(self) -> bool:
        """Deletes the tokens, and says whether the authorization server revoked them too."""
        issuer = await self._issuers.get(self._issuer_name)
        revoked = await self._auth(self._registered(issuer)).delete_tokens()
        await self.store.put(self._name("signed_in"), None)
        await self.store.put(self._name("challenge"), None)
        return revoked

    async def ask_for_more(self, challenge: oauth.Challenge) -> None:
        """Has the next sign-in ask for the scopes that the server has just missed."""
        stored = challenge.model_dump_json()
        await self.store.put(self._name("challenge"), stored, CHALLENGE_SECONDS)

    async def _client(self) -> oauth.RegisteredClient | None:
        """Gives the client of `clientId`, for the issuer that the server named at its first use.

        So a server that names another issuer later cannot have the client's secret sent there.
        """
        if not self.server.settings.client_id:
            return None
        if not await self._issuers.get(self._issuer_name):
            named = (await self._auth(None).discover()).authorization_server.issuer
            await self._issuers.compare_and_set(self._issuer_name, None, named, None)
        return self._registered(await self._issuers.get(self._issuer_name))

    def _registered(self, issuer: str | None) -> oauth.RegisteredClient | None:
        client_id, secret = self.server.settings.client_id, self.server.settings.client_secret
        if not (issuer and client_id):
            return None
        return oauth.RegisteredClient(issuer=issuer, client_id=client_id, client_secret=secret)

    @property
    def _issuers(self) -> TokenStore:
        """Gives the store of what holds for everyone. The owner is never removed."""
        return replace(self.store, user=OWNER)

    @property
    def _issuer_name(self) -> str:
        return f"issuer/{digest(self.server.account, self.server.settings.client_secret)}"

    def _name(self, kind: str) -> str:
        return f"{kind}/{self.server.account}"

    def _app(self, client: oauth.RegisteredClient | None) -> oauth.OAuthApp:
        settings = oauth.ServerSettings(client=client, scopes=self.server.settings.scopes)
        return oauth.OAuthApp(
            "Roost",
            store=self.store,
            server_settings={self.server.url: settings},
            http_client_factory=partial(client_for, self.server, self.resolved),
        )

    def _auth(self, client: oauth.RegisteredClient | None) -> oauth.UserAuth:
        server = self.server
        return self._app(client).auth(server.url, user_id=self.store.user, account=server.account)
