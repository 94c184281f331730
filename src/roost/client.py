"""The calls of `Roost`, against a server."""

import asyncio
import os
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any, Self, Unpack
from urllib.parse import quote

import aiohttp

from roost.config.home import roost_home
from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.events import Event, Logged
from roost.core.run import Decision, Run
from roost.identity.presence import find_presence
from roost.options import Options, to_request

RECONNECT_SECONDS = 60
# The server sends a heartbeat every 15 seconds.
TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=60)
MAX_EVENT_BYTES = 2**27


class Client:
    """With no `url`: ROOST_URL and ROOST_TOKEN, or else the local server as its owner.

    `run` and `stream` ride out a restart of the server, and give every event once.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._url = url or os.environ.get("ROOST_URL")
        self._token = token or os.environ.get("ROOST_TOKEN")
        self._session: aiohttp.ClientSession | None = None

    async def __aenter__(self) -> Self:
        connector = aiohttp.TCPConnector(limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=TIMEOUT)
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def run(self, agent_id: str, message: str, **options: Unpack[Options]) -> Run:
        """Wait for the run to end. A failure is in its `state`, `code` and `error`."""
        run_id = await self._submit(agent_id, message, options)
        async with aclosing(self._follow(run_id, "block")) as events:
            async for _ in events:
                pass
        return Run.model_validate(await self._request("GET", f"/v1/runs/{run_id}"))

    async def stream(
        self, agent_id: str, message: str, **options: Unpack[Options]
    ) -> AsyncGenerator[Event, None]:
        """The run's events, from `Init` to `Done`. Leaving early cancels nothing."""
        run_id = await self._submit(agent_id, message, options)
        async with aclosing(self._follow(run_id)) as events:
            async for event in events:
                yield event

    async def cancel(self, run_id: str) -> Run:
        return Run.model_validate(await self._request("POST", f"/v1/runs/{segment(run_id)}/cancel"))

    async def decide(self, approval_id: str, decision: Decision, answer: str | None = None) -> None:
        body = {"decision": decision, "answer": answer}
        await self._request("POST", f"/v1/approvals/{segment(approval_id)}", body)

    async def _submit(self, agent_id: str, message: str, options: Options) -> str:
        # Not `background`, which would make a run wait for approvals that nobody may see.
        body = to_request(message, options).model_dump(exclude_none=True) | {"stream": "block"}
        key = {"Idempotency-Key": options.get("idempotency_key") or str(uuid.uuid4())}
        async with self._open("POST", f"/v1/agents/{segment(agent_id)}/runs", body, key) as answer:
            return answer.headers["X-Run-ID"]

    async def _follow(self, run_id: str, mode: str = "raw") -> AsyncGenerator[Event, None]:
        path, last, heard = f"/v1/runs/{segment(run_id)}/events?stream={mode}", 0, time.monotonic()
        while True:
            try:
                async with self._open("GET", path, None, {"Last-Event-ID": str(last)}) as answer:
                    while frame := await answer.content.readuntil(
                        b"\n\n", max_size=MAX_EVENT_BYTES
                    ):
                        heard = time.monotonic()
                        if frame.endswith(b"\n\n") and not frame.startswith(b":"):
                            event = _parse(frame)
                            last = event.id
                            yield event
                            if event.type == "done":
                                return
            except RoostError as error:
                if error.status < 500:
                    raise
            if time.monotonic() - heard > RECONNECT_SECONDS:
                message = f"The server went away. Run {run_id} carries on when it is back."
                raise RoostError(message, "unreachable", 503)
            await asyncio.sleep(0.25)

    async def _request(self, method: str, path: str, body: Json | None = None) -> Any:
        async with self._open(method, path, body, {}) as answer:
            return await answer.json()

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, body: Json | None, headers: dict[str, str]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if self._session is None:
            raise RoostError("The client is not open. Use it in `async with`.", "not_started")
        url, token = self._target()
        if token:
            headers = {"Authorization": f"Bearer {token}", **headers}
        try:
            async with self._session.request(
                method, url + path, json=body, headers=headers
            ) as answer:
                if not answer.ok:
                    raise await _refusal(answer)
                yield answer
        except (aiohttp.ClientError, TimeoutError) as error:
            raise RoostError(f"No Roost answers at {url}: {error}", "unreachable", 503) from None

    def _target(self) -> tuple[str, str | None]:
        if self._url:
            return self._url.rstrip("/"), self._token
        # Looked up for each request, since a restarted server has a new token.
        if presence := find_presence(roost_home()):
            return presence.url, self._token or presence.token
        message = "No server is running. Start one with `roost serve`, or set ROOST_URL."
        raise RoostError(message, "unreachable", 503)


def segment(value: str) -> str:
    return quote(value, safe="", errors="replace")


def _parse(frame: bytes) -> Event:
    fields = dict(line.split(": ", 1) for line in frame.decode().strip().split("\n"))
    return Logged(int(fields["id"]), fields["event"], fields["data"]).parse()


async def _refusal(answer: aiohttp.ClientResponse) -> RoostError:
    body = await answer.json() if answer.content_type == "application/json" else None
    if isinstance(body, dict) and "code" in body:
        return RoostError(body.get("error", ""), body["code"], answer.status)
    message = f"{answer.url.origin()} answered {answer.status} {answer.reason}. Is it a Roost?"
    return RoostError(message, "unreachable", answer.status)
