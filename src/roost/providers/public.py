"""Dialling a provider whose address a namespace's admin chose: only where a sandbox could."""

import socket
from collections.abc import Sequence

import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from roost.providers.calls import ProviderError
from roost.sandbox.addresses import may_dial

ADVICE = "is not a public address. The node's owner can list it in `privateAddresses`."


class NotPublic(ProviderError):
    """It does not name the host, which may have come from a secret."""

    def __init__(self) -> None:
        super().__init__(f"The provider's `baseUrl` {ADVICE}", "refused")


class PublicResolver(aiohttp.ThreadedResolver):
    """The connection goes to the very addresses that were checked."""

    def __init__(self, listed: Sequence[str]) -> None:
        super().__init__()
        self._listed = listed

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        if allowed := [one for one in found if may_dial(host, one["host"], port, self._listed)]:
            return allowed
        raise NotPublic


def check_literal(url: URL, listed: Sequence[str]) -> None:
    """What looks like an address never reaches a resolver."""
    host = url.raw_host or ""
    is_literal = ":" in host or host.replace(".", "").isdigit()
    if is_literal and not may_dial(host, host, url.port or 0, listed):
        raise NotPublic
