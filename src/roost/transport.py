"""Sends requests and reads event streams over HTTP, for both `Client` and the command line.

aiohttp and Roost's models are imported only when needed, since most commands need neither.
"""

from __future__ import annotations

import asyncio
import json
import os
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlsplit

from roost.config.home import roost_home
from roost.core.errors import RoostError
from roost.identity.home_lock import find_server_info
from roost.network import COMMAND_LINE, plain_http
from roost.network.plain_http import CONNECT_SECONDS, READ_SECONDS, Reply

if TYPE_CHECKING:
    import aiohttp

    from roost.core.base import Json
    from roost.core.events import Event
    from roost.core.run import Decision, Run, RunRequest
    from roost.network.sessions import Session

RECONNECT_SECONDS = 60
RETRY_SECONDS = 0.25
MAX_EVENT_BYTES = 2**27


class Target(NamedTuple):
    url: str
    token: str | None
    is_local: bool = True
    """The server on this machine is never reached through a proxy, whatever its address."""


class Unreachable(RoostError):
    def __init__(self, message: str, connected: bool = False) -> None:
        super().__init__(message, "unreachable", 503)
        self.connected = connected
        """It says whether the request may have arrived."""


class Transport:
    """Calls a server. It asks `locate` each time, since a restarted server has a new token."""

    def __init__(self, locate: Callable[[], Awaitable[Target]], is_command: bool = False) -> None:
        self._locate = locate
        self._is_command = is_command
        self._sessions: dict[bool, Session] = {}
        """They are kept by whether the server is local."""

    async def aclose(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()

    async def request(self, method: str, path: str, body: Json | None = None) -> Any:
        return (await self._call(method, path, body))[1]

    async def read(self, path: str) -> bytes:
        """Gets something that is not JSON."""
        return (await self._send(await self._locate(), "GET", path, None)).body

    async def page(self, path: str) -> tuple[list[Json], str | None]:
        """Gives one page of a list, and the path of the next."""
        reply, items = await self._call("GET", path, None)
        link = reply.headers.get("link", "").partition(">")[0].partition("?")[2]
        return items, f"{path.partition('?')[0]}?{link}" if link else None

    async def get_run(self, run_id: str) -> Run:
        from roost.core.run import Run

        return Run.model_validate(await self.request("GET", f"/v1/runs/{segment(run_id)}"))

    async def cancel(self, run_id: str) -> Run:
        from roost.core.run import Run

        return Run.model_validate(await self.request("POST", f"/v1/runs/{segment(run_id)}/cancel"))

    async def decide(self, approval_id: str, decision: Decision, answer: str | None = None) -> None:
        body = {"decision": decision, "answer": answer}
        await self.request("POST", f"/v1/approvals/{segment(approval_id)}", body)

    async def submit(
        self, agent_id: str, request: RunRequest, key: str | None = None, attended: bool = False
    ) -> str:
        """Gives the run's id. A request that may have arrived is sent again, under the same key."""
        path = f"/v1/agents/{segment(agent_id)}/runs"
        # A run in the `background` waits for approvals, so someone has to be there to see them.
        body = request.model_dump(exclude_none=True) | {"stream": "block", "background": attended}
        headers = {"Idempotency-Key": key or str(uuid.uuid4())}
        deadline = None
        while True:
            try:
                async with self._open("POST", path, body, headers) as answer:
                    return answer.headers["X-Run-ID"]
            except Unreachable as error:
                if deadline is None and error.connected:
                    deadline = time.monotonic() + RECONNECT_SECONDS
                if deadline is None or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(RETRY_SECONDS)

    async def follow(self, run_id: str, mode: str = "raw") -> AsyncGenerator[Event, None]:
        """Gives every event once, through a restart of the server."""
        from roost.core.events import Logged

        path, last, heard = f"/v1/runs/{segment(run_id)}/events?stream={mode}", 0, time.monotonic()
        while True:
            try:
                async with aclosing(self.frames(path, str(last))) as frames:
                    async for frame in frames:
                        heard = time.monotonic()
                        if "data" in frame:
                            event = Logged(int(frame["id"]), frame["event"], frame["data"]).parse()
                            last = event.id
                            yield event
                            if event.type == "done":
                                return
            except RoostError as error:
                if error.status < 500:
                    raise
            if time.monotonic() - heard > RECONNECT_SECONDS:
                raise Unreachable(f"The server went away. Run {run_id} carries on when it is back.")
            await asyncio.sleep(RETRY_SECONDS)

    async def frames(self, path: str, last_id: str) -> AsyncGenerator[dict[str, str], None]:
        """Gives the fields of each whole frame of one connection to a stream."""
        async with self._open("GET", path, None, {"Last-Event-ID": last_id}) as answer:
            while frame := await answer.content.readuntil(b"\n\n", max_size=MAX_EVENT_BYTES):
                if frame.endswith(b"\n\n"):
                    yield dict(line.split(": ", 1) for line in frame.decode().strip().split("\n"))

    async def _call(self, method: str, path: str, body: Json | None) -> tuple[Reply, Any]:
        """Gives the reply to a request, and the JSON in it."""
        target = await self._locate()
        reply = await self._send(target, method, path, body)
        if reply.body and not _is_json(reply):
            raise Unreachable(f"No Roost answers at {target.url}: its answer is not JSON")
        return reply, json.loads(reply.body) if reply.body else None

    async def _send(self, target: Target, method: str, path: str, body: Json | None) -> Reply:
        if not (self._is_command and plain_http.can_reach(target.url)):
            async with self._open(method, path, body, {}, target) as answer:
                return await _whole(answer)
        headers, data = self._headers(target), b""
        if body is not None:
            headers["Content-Type"], data = "application/json", json.dumps(body).encode()
        try:
            reply = await plain_http.send(target.url, method, path, headers, data)
        except plain_http.ERRORS as error:
            why = str(error) or "it timed out"
            raise Unreachable(f"No Roost answers at {target.url}: {why}") from None
        if reply.status >= 300:
            raise _refusal(target, reply)
        return reply

    def _headers(self, target: Target) -> dict[str, str]:
        headers = {"User-Agent": COMMAND_LINE} if self._is_command else {}
        if target.token and not target.token.isprintable():  # A library's error would quote it.
            raise RoostError("The token holds a line break, or another control character.")
        return headers | ({"Authorization": f"Bearer {target.token}"} if target.token else {})

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        body: Json | None,
        headers: dict[str, str],
        target: Target | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        import aiohttp

        from roost.network.sessions import open_session

        target = target or await self._locate()
        url, is_local = target.url, target.is_local
        if is_local not in self._sessions:
            # The server sends a heartbeat every 15 seconds.
            timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=READ_SECONDS)
            self._sessions[is_local] = open_session(direct=is_local, timeout=timeout)
        session, headers = self._sessions[is_local], self._headers(target) | headers
        try:
            async with session.request(method, url + path, json=body, headers=headers) as answer:
                if not answer.ok:
                    raise _refusal(target, await _whole(answer))
                yield answer
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            raise RoostError(f"{url} is not an address such as http://127.0.0.1:3000") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            never = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
            connected = isinstance(error, aiohttp.ClientConnectionError) and not never
            raise Unreachable(f"No Roost answers at {url}: {error}", connected) from None


async def find_server(url: str | None = None, token: str | None = None) -> Target:
    """Fills in what is not given from ROOST_URL and ROOST_TOKEN, or from the local server."""
    url = url or os.environ.get("ROOST_URL", "").strip()
    token = token or os.environ.get("ROOST_TOKEN", "").strip()
    if url:
        return Target(url.rstrip("/"), token, is_local=False)
    if info := find_server_info(roost_home()):
        return Target(info.url, token or info.token)
    raise Unreachable("No server is running. Start one with `roost serve`, or set ROOST_URL.")


def segment(value: str) -> str:
    """Quotes an id as one part of a path."""
    if value in ("", ".", ".."):  # These would name another route.
        raise RoostError(f"Invalid request: {value!r} is not an id")
    return quote(value, safe="", errors="replace")


async def _whole(answer: aiohttp.ClientResponse) -> Reply:
    headers = {name.lower(): value for name, value in answer.headers.items()}
    return Reply(answer.status, answer.reason or "", headers, await answer.read())


def _is_json(reply: Reply) -> bool:
    return reply.headers.get("content-type", "").partition(";")[0].endswith("json")


def _refusal(target: Target, reply: Reply) -> RoostError:
    body = json.loads(reply.body) if reply.body and _is_json(reply) else None
    if isinstance(body, dict) and "code" in body:
        return RoostError(body.get("error", ""), body["code"], reply.status)
    address = urlsplit(target.url)
    origin = f"{address.scheme}://{address.netloc.rpartition('@')[2]}"
    message = f"{origin} answered {reply.status} {reply.reason}. Is it a Roost?"
    if reply.status >= 500:
        return Unreachable(message)
    return RoostError(message, "unreachable", reply.status)
