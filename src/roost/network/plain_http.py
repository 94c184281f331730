"""Makes one request to a server on this machine.

Importing aiohttp takes longer than all the rest of a command such as `roost runs`.
"""

import asyncio
import re
from contextlib import closing
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import h11

CONNECT_SECONDS = 10
READ_SECONDS = 60
ERRORS = (OSError, h11.ProtocolError)
_LOOPBACK = re.compile(r"http://(127\.0\.0\.1|localhost|\[::1\]):[1-9]\d{0,4}")


class Reply(NamedTuple):
    status: int
    reason: str
    headers: dict[str, str]
    """Its names are in lower case."""
    body: bytes


def can_reach(origin: str) -> bool:
    """Says whether it is an address that takes neither TLS nor a proxy."""
    return bool(_LOOPBACK.fullmatch(origin)) and int(origin.rpartition(":")[2]) < 2**16


async def send(origin: str, method: str, path: str, headers: dict[str, str], body: bytes) -> Reply:
    """Sends the request on a connection of its own. Raises one of `ERRORS`."""
    address, client = urlsplit(origin), h11.Connection(h11.CLIENT)
    headers = {"Host": address.netloc, "Content-Length": str(len(body)), **headers}
    request = h11.Request(
        method=method,
        target=quote(path, safe="%/?&=:@+,;!$'()*", errors="replace"),
        headers=[(name.encode(), value.strip().encode()) for name, value in headers.items()],
    )
    async with asyncio.timeout(CONNECT_SECONDS):
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
    with closing(writer):
        writer.write(client.send(request) + client.send(h11.Data(body)))
        return await _receive(client, reader)


async def _receive(client: h11.Connection, reader: asyncio.StreamReader) -> Reply:
    body = bytearray()
    while not isinstance(event := client.next_event(), h11.EndOfMessage):
        if isinstance(event, h11.Response):
            head = event
        elif isinstance(event, h11.Data):
            body += event.data
        elif event is h11.NEED_DATA:
            async with asyncio.timeout(READ_SECONDS):
                data = await reader.read(2**16)
            if not data and client.their_state is h11.SEND_RESPONSE:
                raise ConnectionError("Server disconnected")
            client.receive_data(data)
    headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
    return Reply(head.status_code, head.reason.decode("latin-1"), headers, bytes(body))
