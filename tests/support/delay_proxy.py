"""A proxy on loopback that puts PostgreSQL some milliseconds away, and counts what passes.

A round trip is each time that a client sends after it has heard from the server. A statement is
each that the server completes, BEGIN and COMMIT included.
"""

import asyncio
import json
import subprocess
import sys
from collections import Counter, deque
from typing import NamedTuple

import uvloop


class Counts(NamedTuple):
    round_trips: int = 0
    statements: int = 0

    def since(self, earlier):
        return Counts(*(now - before for now, before in zip(self, earlier, strict=True)))


class DelayProxy:
    """It is a process of its own, so that it takes no turns with the client that measures."""

    def __init__(self, postgres, milliseconds):
        self._far = postgres.port
        command = [sys.executable, __file__, str(postgres.port), str(milliseconds)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, text=True, bufsize=1, **pipes)
        self.port = int(self._process.stdout.readline())

    def url(self, direct):
        through = direct.replace(f":{self._far}/", f":{self.port}/")
        return f"{through}?sslmode=disable&gssencmode=disable"

    def counts(self):
        print(file=self._process.stdin)
        return Counts(**json.loads(self._process.stdout.readline()))

    def close(self):
        self._process.communicate()


class FromClient(asyncio.Protocol):
    """Holds back what the client sends for the whole delay. Answers pass at once."""

    def __init__(self, port, seconds, counts):
        self.has_heard = True
        self._port, self._seconds, self._counts = port, seconds, counts
        self._held = deque()

    def connection_made(self, transport):
        self.transport = transport
        self._dialling = asyncio.create_task(self._dial())

    def data_received(self, data):
        self._counts["round_trips"] += self.has_heard
        self.has_heard = False
        self._hold(data)

    def connection_lost(self, error):
        self._hold(None)

    async def _dial(self):
        loop = asyncio.get_running_loop()
        server, _ = await loop.create_connection(
            lambda: FromServer(self, self._counts), "127.0.0.1", self._port
        )
        return server

    def _hold(self, data):
        self._held.append(data)
        asyncio.get_running_loop().call_later(self._seconds, self._pass_on)

    def _pass_on(self, _=None):
        if not self._dialling.done():
            return self._dialling.add_done_callback(self._pass_on)
        server = self._dialling.result()
        if (data := self._held.popleft()) is None:
            server.close()
        elif not server.is_closing():
            server.write(data)


class FromServer(asyncio.Protocol):
    def __init__(self, client, counts):
        self._client, self._counts = client, counts
        self._unread = bytearray()

    def data_received(self, data):
        self._client.has_heard = True
        if not self._client.transport.is_closing():
            self._client.transport.write(data)
        unread = self._unread
        unread += data
        while len(unread) >= 5 and len(unread) >= (size := 1 + int.from_bytes(unread[1:5])):
            self._counts["statements"] += unread[0] == ord("C")
            del unread[:size]

    def connection_lost(self, error):
        self._client.transport.close()


async def main(port, seconds):
    loop, counts = asyncio.get_running_loop(), Counter()
    server = await loop.create_server(lambda: FromClient(port, seconds, counts), "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    while await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps(counts), flush=True)


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), float(sys.argv[2]) / 1000))
