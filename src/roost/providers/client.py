"""Makes model calls over HTTP."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import aiohttp
from pydantic_core import PydanticSerializationError, to_json

from roost.core.base import Json
from roost.core.events import PartialMessage
from roost.core.settings.provider import LOCAL, Endpoint
from roost.network.errors import BadSetting
from roost.network.routes import NOT_PUBLIC, NotPublic
from roost.network.sessions import Session, open_session
from roost.providers import errors
from roost.providers.answer_builder import AnswerBuilder
from roost.providers.calls import Answer, Kind, ModelCall, ProviderError
from roost.providers.fitting import fit_call, with_extra_body
from roost.providers.formats.registry import FORMATS
from roost.providers.local.servers import LocalServers
from roost.providers.pacing import Pacer
from roost.providers.response_parser import ResponseParser

CONNECT_SECONDS = 30
PIECE_BYTES = 16 << 10
"""A stream is read in pieces of this size, so an answer can pass a budget by as much."""
SILENCE_SECONDS = 300.0
CONNECTION_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_LINGER_SECONDS = 0.25


class ModelClient:
    def __init__(self, home: Path) -> None:
        self._sessions: dict[tuple[str, ...] | None, Session] = {}
        """They are kept by the private addresses that they may dial. None is any."""
        self._local = LocalServers(home / "models")
        self._pacer = Pacer()

    async def prepare(self, endpoint: Endpoint, model: str) -> None:
        """Downloads and starts a local model. Other providers need nothing."""
        await self.locate(endpoint, model)

    async def stream(
        self,
        endpoint: Endpoint,
        call: ModelCall,
        watch: Callable[[AnswerBuilder], Awaitable[None]] | None = None,
    ) -> AsyncGenerator[PartialMessage | Answer, None]:
        """Makes one attempt, and yields its deltas and then its answer. Raises `ProviderError`.

        `watch` sees the answer after each piece of the stream, and cuts the stream by raising.
        """
        endpoint = await self.locate(endpoint, call.model)
        call, warnings = fit_call(endpoint, call)
        parser = ResponseParser(endpoint, call)
        builder, deltas = parser.builder, parser.builder.deltas
        pacer, provider = self._pacer, endpoint.base_url
        last_data, unread = time.monotonic(), b""
        try:
            async with await self._post(endpoint, call) as response:
                with pacer.reading(provider, content := response.content):
                    while not builder.closed and (unread := unread or await content.readany()):
                        piece, unread = unread[:PIECE_BYTES], unread[PIECE_BYTES:]
                        if parser.feed(piece):
                            last_data = time.monotonic()
                        elif time.monotonic() - last_data > SILENCE_SECONDS:
                            raise aiohttp.SocketTimeoutError
                        for delta in deltas:
                            yield delta
                        deltas.clear()
                        if watch:
                            await watch(builder)
                        is_midway = builder.written and not builder.stop
                        if is_midway and not unread and pacer.paces(provider):
                            await pacer.wait(content)
                    await _read_end(content)
        except CONNECTION_ERRORS as error:
            if builder.stop is None:
                raise connection_failure(endpoint, error) from None
        answer = parser.finish()
        for delta in deltas:
            yield delta
        yield replace(answer, warnings=warnings) if warnings else answer

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()
        await self._local.close()

    async def locate(self, endpoint: Endpoint, model: str) -> Endpoint:
        """Gives the endpoint with its URL. A local model is downloaded and started for that."""
        if endpoint.name == LOCAL and not endpoint.base_url:
            return await self._local.endpoint(model)
        return endpoint

    async def send(
        self, endpoint: Endpoint, path: str, body: bytes | None, headers: dict[str, str]
    ) -> aiohttp.ClientResponse:
        """Posts these bytes, or with none gets the path. The response may have any status."""
        headers = _headers(endpoint, headers)
        if endpoint.name == LOCAL:
            headers["connection"] = "close"  # llama.cpp hangs up after a stream, unannounced.
        method, url = "GET" if body is None else "POST", _join(endpoint.base_url, path)
        try:
            session = self._session(endpoint)
            return await session.request(
                method, url, data=body, headers=headers, allow_redirects=False
            )
        except NotPublic:
            # The host is not named, since it may have come from a secret.
            raise ProviderError(f"The provider's `baseUrl` {NOT_PUBLIC}", "refused") from None
        except (ValueError, aiohttp.NonHttpUrlClientError) as error:
            if isinstance(error, aiohttp.ClientSSLError):
                raise
            advice = "Check its baseUrl, and that its key is on one line."
            raise errors.failure(endpoint, "refused", "cannot be called", "", advice) from None

    async def _post(self, endpoint: Endpoint, call: ModelCall) -> aiohttp.ClientResponse:
        api_format = FORMATS[endpoint.api]
        body = with_extra_body(api_format.request(endpoint, call), endpoint.extra_body)
        response = await self.send(endpoint, api_format.path(call.model), _encode(body), {})
        if 200 <= response.status < 300:
            return response
        async with response:
            said = await error_body(response)
        error = errors.from_response(endpoint, response.status, response.headers, said)
        is_invalid = response.status in (400, 404, 422) and error.kind in ("rejected", "refused")
        error.is_about_output_schema = is_invalid and call.output_schema is not None
        raise error

    def _session(self, endpoint: Endpoint) -> Session:
        addresses = endpoint.private_addresses
        listed = None if addresses is None else tuple(addresses)
        if listed not in self._sessions:
            self._sessions[listed] = open_session(
                listed,
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"content-type": "application/json", "user-agent": "roost"},
                timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS),
            )
        return self._sessions[listed]


async def _read_end(content: aiohttp.StreamReader) -> None:
    """Waits a moment for a response's end, without which its connection serves no next call."""
    if not content.is_eof():
        async with asyncio.timeout(_LINGER_SECONDS):
            await content.readany()


def _encode(body: Json) -> bytes:
    try:
        return to_json(body)
    except (PydanticSerializationError, ValueError):
        # This takes four times as long, but also takes half a surrogate pair and any depth.
        return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _headers(endpoint: Endpoint, given: dict[str, str]) -> dict[str, str]:
    """Gives the API's own headers, then the caller's, then the provider's configured ones."""
    headers = FORMATS[endpoint.api].headers(endpoint) | given | endpoint.headers
    # This one is a list, and a coding agent's request depends on its own entries.
    if "anthropic-beta" in given and "anthropic-beta" in endpoint.headers:
        headers["anthropic-beta"] += "," + given["anthropic-beta"]
    return headers


def _join(base_url: str, path: str) -> str:
    base, _, query = base_url.partition("?")
    url = base.rstrip("/") + path
    return f"{url}{'&' if '?' in path else '?'}{query}" if query else url


async def error_body(response: aiohttp.ClientResponse) -> bytes:
    """Reads an error's body, until it has `MAX_ERROR_BYTES`."""
    said = bytearray()
    with suppress(*CONNECTION_ERRORS):  # The status alone says enough.
        while len(said) < errors.MAX_ERROR_BYTES and (chunk := await response.content.readany()):
            said += chunk
    return bytes(said)


def connection_failure(endpoint: Endpoint, error: Exception) -> ProviderError:
    if isinstance(error, ProviderError):
        return error
    if isinstance(error.__cause__, BadSetting):
        return errors.failure(endpoint, "refused", "cannot be called", str(error.__cause__))
    if isinstance(error, aiohttp.ClientSSLError):
        advice = "Check its baseUrl; for a private certificate authority, set SSL_CERT_FILE."
        return errors.failure(endpoint, "refused", "failed the TLS check", str(error), advice)
    if isinstance(error, aiohttp.SocketTimeoutError):
        return errors.failure(endpoint, "transient", f"was silent for {SILENCE_SECONDS:g} seconds")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        what = f"cannot be reached, since the proxy answered {error.status}"
        kind: Kind = "transient" if error.status >= 500 else "refused"
        return errors.failure(endpoint, kind, what, "", "Check HTTPS_PROXY and NO_PROXY.")
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        advice = "Check its baseUrl, and that it is running."
        return errors.failure(endpoint, "transient", "cannot be reached", str(error), advice)
    return errors.failure(endpoint, "transient", "lost the connection", str(error))
