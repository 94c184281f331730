"""Calls Slack's Web API, and turns its failures into the core's."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from aiohttp import ClientError, ClientResponse, ClientTimeout
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse
from yarl import URL

from roost.core.base import Json
from roost.features.channels.channel import BadCredentials, Refused, Unreachable
from roost.features.slack.kind import BOT_TOKEN_ADVICE
from roost.features.slack.settings import Slack
from roost.network.errors import reason
from roost.network.sessions import Session, open_session, read_up_to

TIMEOUT = ClientTimeout(total=600, connect=15, sock_read=30)
DOMAINS = ("slack.com", "slack-gov.com")
LIMITED = ("ratelimited", "rate_limited")
PASSING = (
    *("internal_error", "fatal_error", "service_unavailable", "request_timeout"),
    *("team_added_to_org", "org_login_required", "message_limit_exceeded"),
)
BAD_TOKEN = (
    *("invalid_auth", "not_authed", "account_inactive", "token_revoked", "token_expired"),
    "not_allowed_token_type",
)
# At the debug level, the SDK logs every message's text.
sdk_logger = logging.getLogger("slack_sdk")
sdk_logger.setLevel(logging.WARNING)


class SlackRefused(Refused):
    """Holds the code of Slack's error."""

    def __init__(self, code: str, needed: str | None = None) -> None:
        super().__init__(f"the app needs the scope {needed}" if needed else code)
        self.code = code


class Api:
    def __init__(self, settings: Slack) -> None:
        self._settings = settings
        self._held_until: dict[tuple[str, str], float] = {}

    @cached_property
    def http(self) -> Session:
        return open_session(timeout=TIMEOUT)

    @cached_property
    def _client(self) -> AsyncWebClient:
        url = self._settings.api_url
        client = AsyncWebClient(None, url, session=self.http, logger=sdk_logger, retry_handlers=[])
        client.proxy = None  # The session chooses it. The SDK's choice ignores NO_PROXY.
        return client

    async def call(self, method: str, token: str = "", **arguments: Any) -> AsyncSlackResponse:
        """Calls a method once, as the bot unless another token is given."""
        # Posts are limited in each channel, and every other method in the whole workspace.
        limit = method, arguments["channel"] if method == "chat.postMessage" else ""
        if (seconds := self._held_until.get(limit, 0) - time.monotonic()) > 0:
            raise Unreachable("Slack has asked for a pause", seconds)
        self._held_until.pop(limit, None)
        given = {name: value for name, value in arguments.items() if value != ""}
        # Every method takes a form, and only some take JSON.
        body: Json = {"json": given} if "blocks" in given else {"data": given}
        headers = {"Authorization": f"Bearer {token or self._settings.bot_token}"}
        try:
            with reaching_slack():
                return await self._client.api_call(method, headers=headers, **body)
        except SlackApiError as error:
            failure = _failure(error.response, is_bot=not token)
            if isinstance(failure, Unreachable) and failure.retry_after:
                self._held_until[limit] = time.monotonic() + failure.retry_after
            raise failure from None

    async def put_file(self, url: str, data: bytes) -> None:
        """Sends a file to the address that Slack gave for it, which takes no token."""
        with reaching_slack():
            async with self.http.post(url, data=data) as response:
                _check_status(response)

    async def get_file(self, url: str, size: int, max_bytes: int) -> bytes:
        if not self._is_slack(URL(url)):
            raise Refused("it is kept outside Slack")
        # aiohttp drops this header when it is redirected to another origin.
        headers = {"Authorization": f"Bearer {self._settings.bot_token}"}
        with reaching_slack():
            async with self.http.get(url, headers=headers) as response:
                _check_status(response)
                data = await read_up_to(response, max_bytes)
        # Where it does not accept the token, Slack answers 200 with a page.
        if response.content_type == "text/html" and len(data) != size:
            raise Refused("Slack gave its sign-in page in place of the file")
        return data

    async def close(self) -> None:
        await self.http.close()

    def _is_slack(self, url: URL) -> bool:
        api = URL(self._settings.api_url)
        if (url.scheme, url.host, url.port) == (api.scheme, api.host, api.port):
            return True
        return url.scheme == "https" and ".".join((url.host or "").split(".")[-2:]) in DOMAINS


@contextmanager
def reaching_slack() -> Iterator[None]:
    """Raises `Unreachable` if the network fails. It names no address, as one can be secret."""
    try:
        yield
    except (ClientError, OSError) as error:
        raise Unreachable(f"Slack cannot be reached ({reason(error)})") from None


def _failure(response: object, is_bot: bool) -> Unreachable | Refused:
    if not isinstance(response, AsyncSlackResponse):
        return Unreachable("Slack's answer was not JSON")
    body = response.data if isinstance(response.data, dict) else {}
    code = body.get("error")
    if response.status_code == 429 or code in LIMITED:
        seconds = response.headers.get("Retry-After", "")
        return Unreachable("Slack has asked for a pause", int(seconds) if seconds.isdigit() else 1)
    if not code or code in PASSING or response.status_code >= 500:
        return Unreachable(f"Slack answered {code or response.status_code}")
    if code in BAD_TOKEN and is_bot:
        problem = f"Slack does not accept `channels.slack.botToken` ({code})."
        return BadCredentials(f"{problem} {BOT_TOKEN_ADVICE}")
    return SlackRefused(code, body.get("needed"))


def _check_status(response: ClientResponse) -> None:
    if response.status == 429 or response.status >= 500:
        raise Unreachable(f"Slack answered {response.status}")
    if response.status != 200:
        raise Refused(f"Slack answered {response.status}")
