"""Makes aiohttp sessions."""

import socket
import ssl
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import aiohttp
from aiohttp.abc import ResolveResult

from roost.network import proxies, routes
from roost.network.certificates import tls_context

Session: TypeAlias = aiohttp.ClientSession

MAX_HEADER_BYTES = 100 << 10
MAX_HEADERS = 256


def open_session(
    listed: Sequence[str] | None = None, *, direct: bool = False, **options: Any
) -> Session:
    """Opens a session. With `listed`, other private addresses raise `NotPublic`.

    `direct` uses no proxy, and `options` are aiohttp's. Its `trust_env` stays off, because that
    signs in with `~/.netrc` and starts a thread for each request.
    """
    found = [] if direct else proxies.configured()
    addresses = {(proxy.host.rstrip("."), proxy.port) for proxy in found if proxy}
    resolver = None if listed is None else _CheckedResolver(listed, addresses)
    router = _Router(listed, addresses, uses_proxies=bool(found))
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, resolver=resolver),
        middlewares=[router] if found or listed is not None else [],
        request_class=_Request,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        max_headers=MAX_HEADERS,
        **options,
    )


def open_unix_session(path: str) -> Session:
    return aiohttp.ClientSession(connector=aiohttp.UnixConnector(path))


async def read_up_to(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """Reads a body, and stops just past `limit`, so that a longer one shows."""
    body = bytearray()
    while len(body) <= limit and (chunk := await response.content.read(2**16)):
        body += chunk
    return bytes(body)


class _Request(aiohttp.ClientRequest):
    """Loads the certificates only for TLS, so that a command to a local server starts quickly."""

    @property
    def ssl(self) -> ssl.SSLContext | bool:
        if isinstance(own := super().ssl, ssl.SSLContext):
            return own
        uses_tls = self.is_ssl() or (self.proxy and self.proxy.scheme == "https")
        return tls_context() if uses_tls else True


class _CheckedResolver(aiohttp.ThreadedResolver):
    """Gives only addresses that pass the check, so the connection goes to those very ones."""

    def __init__(self, listed: Sequence[str], proxy_addresses: set[tuple[str, int]]) -> None:
        super().__init__()
        self._listed = listed
        self._proxy_addresses = proxy_addresses

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        if (host.rstrip("."), port) in self._proxy_addresses:
            return found
        allowed = routes.allowed(host, port, [one["host"] for one in found], self._listed)
        return [one for one in found if one["host"] in allowed]


class _Router:
    """Gives each request, and each redirect, its proxy and the checks that the resolver misses."""

    def __init__(
        self,
        listed: Sequence[str] | None,
        proxy_addresses: set[tuple[str, int]],
        uses_proxies: bool,
    ) -> None:
        self._listed = listed
        self._proxy_addresses = proxy_addresses
        self._uses_proxies = uses_proxies
        self._proxy_for = lru_cache(proxies.proxy_for)

    async def __call__(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        host, port = request.host, request.port or 0
        scheme = "https" if request.is_ssl() else "http"
        if self._uses_proxies and (proxy := self._proxy_for(scheme, host, port)):
            target, proxy = (await routes.routes(host, port, self._listed, proxy))[0]
            _route(request, target, proxy)
        elif self._listed is not None and routes.is_address(host):
            routes.allowed(host, port, [host], self._listed)
        elif self._listed is not None and (host.rstrip("."), port) in self._proxy_addresses:
            await routes.look_up(host, port, self._listed)
        return await send(request)


def _route(request: aiohttp.ClientRequest, target: str, proxy: proxies.Proxy | None) -> None:
    if target != request.host:
        request.server_hostname = request.host.rstrip(".") if request.is_ssl() else None
        request.url = request.url.with_host(target)
    if proxy and request.is_ssl():
        request.update_proxy(proxy.url, None, proxy.headers)
    elif proxy:
        request.update_proxy(proxy.url, None, None)
        request.headers.update(proxy.headers)
