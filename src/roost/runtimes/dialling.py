"""HTTP from the server itself, to an address that someone less trusted chose."""

from contextlib import suppress

import httpx2

from roost.core.sandbox import Confinement
from roost.gateway.egress_proxy import Refused, resolve


class CheckedTransport(httpx2.AsyncHTTPTransport):
    """Dials only what a sandbox could, and at the very address that was checked."""

    def __init__(self, confinement: Confinement) -> None:
        super().__init__()
        self._confinement = confinement

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        host, port = url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)
        try:
            *others, last = await resolve(self._confinement, host, port)
        except (Refused, OSError) as error:
            raise httpx2.ConnectError(str(error)) from None

        def to(address: str) -> httpx2.Request:
            return httpx2.Request(
                request.method,
                url.copy_with(host=address),
                headers=request.headers,
                stream=request.stream,
                extensions={**request.extensions, "sni_hostname": host},
            )

        for address in others:
            with suppress(httpx2.ConnectError):
                return await super().handle_async_request(to(address))
        return await super().handle_async_request(to(last))
