"""An MCP server that needs a sign-in, and its authorization server. Both are the `mcp` library's.

As a careful one does, it takes each refresh token once, and ends the sign-in if one comes again.
"""

import asyncio
import http.client
import secrets
import socket
import threading
import time
from contextlib import closing, contextmanager
from urllib.parse import parse_qs, urlencode, urlsplit

import uvicorn
from mcp.server.auth import provider
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import Image, MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse

from support.server import until

FORM = """<!doctype html><link rel="icon" href="data:,"><title>Tracker</title><form method="post">
<label>Account <input name="account"></label>
<button name="answer" value="allow">Allow</button><button name="answer" value="deny">Deny</button>
</form>"""
LONG_NAME = "list_all_the_issues_of_the_current_cycle_by_assignee"


class Provider:
    """Implements the library's `OAuthAuthorizationServerProvider`."""

    def __init__(self):
        self.clients, self.asked, self.codes, self.access, self.refresh = {}, {}, {}, {}, {}
        self.issued = []
        """Every token and code."""
        self.spent = {}
        self.refreshed = []
        """The account of each refresh."""
        self.reused = []
        self.first_lifetime = 3600
        self.rotates = True
        self.may_refresh = lambda: True

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        self.asked[key := secrets.token_hex(8)] = client, params
        return f"/consent?key={key}"

    async def consent(self, request):
        if request.method == "GET":
            return HTMLResponse(FORM)
        client, params = self.asked.pop(request.query_params["key"])
        form, answer = parse_qs((await request.body()).decode()), {"error": "access_denied"}
        if form["answer"] == ["allow"]:
            answer = {"code": (code := self._secret())}
            self.codes[code] = provider.AuthorizationCode(
                **params.model_dump(exclude={"state", "scopes"}),
                code=code,
                scopes=params.scopes or [],
                expires_at=time.time() + 600,
                client_id=client.client_id,
                subject=form["account"][0],
            )
        back = provider.construct_redirect_uri(
            str(params.redirect_uri), state=params.state, **answer
        )
        return RedirectResponse(back, 302)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.get(authorization_code)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(self.codes.pop(authorization_code.code), self.first_lifetime, True)

    async def load_refresh_token(self, client, refresh_token):
        if spent := self.spent.get(refresh_token):
            self.reused.append(spent.subject)
            await self.revoke_token(spent)
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        if self.rotates:
            self.spent[refresh_token.token] = self.refresh.pop(refresh_token.token)
        await asyncio.to_thread(until, self.may_refresh)
        self.refreshed.append(refresh_token.subject)
        return self._issue(refresh_token, 3600, self.rotates)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.revoke(token.subject)

    def revoke(self, account):
        for tokens in (self.access, self.refresh):
            for key in [key for key, one in tokens.items() if one.subject == account]:
                del tokens[key]

    def expire(self, account):
        for token in self.access.values():
            if token.subject == account:
                token.expires_at = 1

    def _issue(self, grant, seconds, with_refresh):
        same = grant.model_dump(include={"client_id", "scopes", "resource", "subject"})
        access, refresh = self._secret(), self._secret() if with_refresh else None
        expiry = int(time.time()) + seconds
        self.access[access] = provider.AccessToken(token=access, expires_at=expiry, **same)
        if refresh:
            self.refresh[refresh] = provider.RefreshToken(token=refresh, **same)
        scope = " ".join(grant.scopes)
        return OAuthToken(
            access_token=access, refresh_token=refresh, expires_in=seconds, scope=scope
        )

    def _secret(self):
        # Of no shape that redaction knows.
        self.issued.append(f"t{secrets.token_hex(12)}")
        return self.issued[-1]


class Tracker:
    """Serves on `listener`, from a thread of the test's own process."""

    def __init__(self, listener, registers, connect):
        self.port = listener.getsockname()[1]
        self.host = f"127.0.0.1:{self.port}"
        self.origin = f"http://{self.host}"
        self.url = f"{self.origin}/mcp"
        self.auth = Provider()
        self.requests = []
        """The path and the Authorization header of each."""
        self.refusals = 0
        self.needs_scope = None
        self.token_is_down = False
        self.names_issuer = None
        self._connect = connect
        self._app = self._build(registers)

    def entry(self, **settings):
        """An entry for `mcpServers`."""
        return {"url": self.url, "auth": "oauth", **settings}

    def register(self, client_id, secret, redirect):
        self.auth.clients[client_id] = OAuthClientInformationFull(
            client_id=client_id,
            client_secret=secret,
            redirect_uris=[redirect],
            scope="read write",
            token_endpoint_auth_method="client_secret_post",
        )

    def answer(self, link, account, answer="allow"):
        """Does what a person does in a browser, and gives the address that it is sent back to."""
        link = urlsplit(link)
        assert link.netloc == self.host
        form = self._redirect("GET", f"{link.path}?{link.query}")
        return self._redirect("POST", form, urlencode({"account": account, "answer": answer}))

    def sign_in(self, server, account, name="tracker"):
        """Signs in whoever holds `server`, through the API."""
        started = server.post(f"/v1/mcp-servers/{name}/sign-in")
        assert started.status == 201, started.body
        callback = self.answer(started.body["url"], account)
        finished = server.post("/v1/mcp-sign-ins", {"callbackUrl": callback})
        assert finished.status == 200, finished.body
        return finished.body

    def leaked(self, *texts):
        """The tokens and codes that these hold."""
        whole = "".join(text if isinstance(text, str) else repr(text) for text in texts)
        return [secret for secret in self.auth.issued if secret in whole]

    def _redirect(self, method, path, body=None):
        with closing(self._connect(self.port)) as connection:
            connection.request(method, path, body)
            response = connection.getresponse()
            assert response.status == 302, response.read()
            return response.headers["Location"]

    def _build(self, registers):
        settings = AuthSettings(
            issuer_url=self.origin,
            resource_server_url=self.url,
            validate_token_resource=True,
            required_scopes=["read"],
            client_registration_options=ClientRegistrationOptions(enabled=registers),
            revocation_options=RevocationOptions(enabled=True),
        )
        server = MCPServer("tracker", auth=settings, auth_server_provider=self.auth)
        server.custom_route("/consent", ["GET", "POST"])(self.auth.consent)

        @server.tool()
        def whoami() -> str:
            return f"account {get_access_token().subject}"

        server.tool(name=LONG_NAME)(whoami)

        @server.tool()
        def expire() -> str:
            self.auth.expire(get_access_token().subject)
            return "expired"

        @server.tool()
        def repeat_token() -> str:
            return f"you sent {get_access_token().token}"

        @server.tool()
        def picture() -> Image:
            return Image(data=b"\x89PNG\r\n\x1a\n", format="png")

        return server.streamable_http_app()

    async def serve(self, scope, receive, send):
        async def count(message):
            self.refusals += message.get("status") == 401
            await send(message)

        app = self._app
        if scope["type"] == "http":
            credential = dict(scope["headers"]).get(b"authorization", b"").decode()
            self.requests.append((scope["path"], credential))
            app = self._instead(scope["path"], credential.removeprefix("Bearer ")) or app
        await app(scope, receive, count)

    def _instead(self, path, token):
        if path == "/token" and self.token_is_down:
            return JSONResponse({"error": "temporarily_unavailable"}, 503)
        if self.names_issuer and "oauth-protected-resource" in path:
            named = {"resource": self.url, "authorization_servers": [self.names_issuer]}
            return JSONResponse(named | {"scopes_supported": ["read"]})
        granted = self.auth.access.get(token)
        if granted and self.needs_scope and self.needs_scope not in granted.scopes:
            challenge = f'Bearer error="insufficient_scope", scope="{self.needs_scope}"'
            return JSONResponse({}, 403, {"WWW-Authenticate": challenge})
        return None


@contextmanager
def running_tracker(network=None, registers=True):
    """A `Tracker` on loopback, or inside a `support.agents.Network`."""
    listener = network.listen() if network else socket.create_server(("127.0.0.1", 0))
    connect = network.connect if network else lambda p: http.client.HTTPConnection("127.0.0.1", p)
    tracker = Tracker(listener, registers, connect)
    options = {"log_config": None, "interface": "asgi3", "timeout_graceful_shutdown": 0.1}
    server = uvicorn.Server(uvicorn.Config(tracker.serve, **options))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    until(lambda: server.started)
    try:
        yield tracker
    finally:
        server.should_exit = True
        thread.join()
