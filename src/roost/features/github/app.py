"""Acts as the GitHub App: gets short-lived tokens for one repository, and makes requests."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import Literal, NamedTuple

import aiohttp
from yarl import URL

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.lenient_json import as_object, as_text
from roost.features.github.limits import limit_for
from roost.features.github.settings import GitHub
from roost.network.errors import reason
from roost.network.sessions import open_session

# The newer 2026-03-10 is missing from older Enterprise Servers.
API_VERSION = "2022-11-28"
ATTEMPTS = 3
FRESH_SECONDS = 300
REQUEST_SECONDS = 60
MAX_ANSWER_BYTES = 16 << 20

Purpose = Literal["git", "read", "write"]
_READ = dict.fromkeys(
    ("metadata", "contents", "pull_requests", "issues", "actions", "checks", "statuses"), "read"
)
PERMISSIONS: dict[Purpose, dict[str, str]] = {
    "git": {"contents": "write"},
    "read": _READ,
    "write": _READ | dict.fromkeys(("contents", "pull_requests", "issues"), "write"),
}


class GitHubResponse(NamedTuple):
    status: int
    is_json: bool
    location: str
    body: bytes
    next_page: str
    headers: Mapping[str, str]

    @property
    def fields(self) -> Json:
        try:
            return as_object(json.loads(self.body))
        except (ValueError, RecursionError):
            return {}

    def failure(self) -> RoostError:
        said = as_text(self.fields.get("message"))[:500]
        return failed(f"GitHub answered {self.status}. {said}".strip())


class _Token(NamedTuple):
    value: str
    expires_at: float


class Tokens:
    """Keeps each token until shortly before it expires, and only in memory."""

    def __init__(self) -> None:
        self._tokens: dict[object, _Token] = {}
        self._minting: dict[object, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(self, app: GitHub, repository: str, purpose: Purpose) -> str:
        key = app, repository, purpose
        async with self._minting[key]:
            token = self._tokens.get(key)
            if token is None or token.expires_at - time.time() < FRESH_SECONDS:
                token = self._tokens[key] = await _mint(app, repository, purpose)
        return token.value

    def forget(self, app: GitHub, repository: str, purpose: Purpose) -> None:
        self._tokens.pop((app, repository, purpose), None)


def failed(why: str) -> RoostError:
    return RoostError(why, "github_error", 502)


async def request(
    method: str, url: str, token: str | None, body: Json | None = None
) -> GitHubResponse:
    """Sends a request to `url` as it is written, within the rate limits. It follows no redirect."""
    if token is None:  # A signed address, which is not the API's.
        return await _send(method, url, token, body)
    limit = limit_for(url)
    for _attempt in range(ATTEMPTS):
        await limit.wait()
        answer = await _send(method, url, token, body)
        message = as_text(answer.fields.get("message")) if answer.status == 403 else ""
        if not limit.note(answer.status, answer.headers, message):
            return answer
    raise limit.failure()


async def _send(method: str, url: str, token: str | None, body: Json | None) -> GitHubResponse:
    headers = {"Accept": "application/vnd.github+json", "User-Agent": "Roost"}
    if token:
        headers |= {"Authorization": f"Bearer {token}", "X-GitHub-Api-Version": API_VERSION}
    timeout, data = aiohttp.ClientTimeout(REQUEST_SECONDS), bytearray()
    try:
        async with (
            open_session(headers=headers, timeout=timeout) as session,
            session.request(
                method, URL(url, encoded=True), json=body, allow_redirects=False
            ) as got,
        ):
            while chunk := await got.content.readany():
                data += chunk
                if len(data) > MAX_ANSWER_BYTES:
                    raise failed(f"GitHub's answer is over {MAX_ANSWER_BYTES >> 20} MiB.")
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        # Not the error's own text, which can hold a signed address.
        raise failed(f"GitHub did not answer: {reason(error)}.") from None
    is_json = got.content_type.endswith("json")
    following = str(got.links["next"]["url"]) if "next" in got.links else ""
    return GitHubResponse(
        got.status, is_json, got.headers.get("Location", ""), bytes(data), following, got.headers
    )


async def _mint(app: GitHub, repository: str, purpose: Purpose) -> _Token:
    app_token = await asyncio.to_thread(_app_token, app)
    found = await request("GET", f"{app.api_url}/repos/{repository}/installation", app_token)
    if found.status == 404:
        raise failed(f"The GitHub App is not installed on {repository}, or that does not exist.")
    if found.status == 401:
        raise failed(f"{found.failure()} Check `github.appId`, the key and this machine's clock.")
    if found.status in (301, 307):
        raise failed(f"{repository} has moved. Put its new name in `repositories`.")
    if found.status != 200 or not isinstance(number := found.fields.get("id"), int):
        raise found.failure()
    # GitHub refuses to mint a token with more than the installation has.
    held = as_object(found.fields.get("permissions"))
    permissions = {
        name: "read" if held[name] == "read" else level
        for name, level in PERMISSIONS[purpose].items()
        if name in held
    }
    if not permissions:  # None would mean all.
        raise failed(f"The GitHub App lacks the Contents permission on {repository}.")
    asked = {"repositories": [repository.partition("/")[2]], "permissions": permissions}
    url = f"{app.api_url}/app/installations/{number}/access_tokens"
    minted = await request("POST", url, app_token, asked)
    if minted.status != 201:
        raise minted.failure()
    expiry = datetime.fromisoformat(minted.fields["expires_at"])
    return _Token(minted.fields["token"], expiry.timestamp())


def _app_token(app: GitHub) -> str:
    """Signs the App's JWT, which starts a minute back since the two clocks may differ."""
    import jwt

    now = int(time.time())
    claims = {"iat": now - 60, "exp": now + 480, "iss": app.app_id}
    return jwt.encode(claims, app.private_key or "", "RS256")
