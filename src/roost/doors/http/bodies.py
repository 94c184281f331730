"""Reads request bodies, within limits on each one and on all of them together."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from roost.core.errors import RoostError
from roost.core.garbage import Garbage
from roost.core.lenient_json import has_more_values
from roost.core.run import too_large
from roost.doors.http.errors import refusal

MIB = 2**20
LARGE_BYTES = MIB // 4
MAX_HELD_BYTES = 96 * MIB
MAX_HELD_BYTES_EACH = 64 * MIB
WAIT_SECONDS = 20
TOO_LARGE = "A request may have 32 MiB at most, 1 MiB to a webhook, and else 16 KiB with no token"
BUSY = (
    f"Large requests that are in progress may have {MAX_HELD_BYTES // MIB} MiB together, and "
    f"{MAX_HELD_BYTES_EACH // MIB} MiB from one user. Try again, or send runs with `background`."
)


class BodyLimit(NamedTuple):
    """Says what one body may have, in bytes and in JSON values."""

    size: int
    values: int


USUAL = BodyLimit(32 * MIB, 50_000)
HISTORY = BodyLimit(32 * MIB, 250_000)
WEBHOOK = BodyLimit(MIB, MIB)
WITHOUT_TOKEN = BodyLimit(2**14, 2**14)


class Bodies:
    """Gives the app each body whole. Large ones take turns, unread until there is room.

    A route refers to its body until its response ends, so the body counts for that long.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._held: Counter[str] = Counter()
        """It counts bytes by sender."""
        self._freed = asyncio.Event()
        self._garbage = Garbage()

    async def serve(self, limit: BodyLimit, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        with ExitStack() as stack:
            try:
                unread = [await self._read(Request(scope, receive), limit, stack)]
            except RoostError as error:
                return await refusal(error)(scope, receive, send)
            except ClientDisconnect:
                return

            async def replay() -> Message:
                return {"type": "http.request", "body": unread.pop()} if unread else await receive()

            await self._app(scope, replay, send)

    async def _read(self, request: Request, limit: BodyLimit, stack: ExitStack) -> bytes:
        is_chunked = "transfer-encoding" in request.headers
        expected = limit.size if is_chunked else int(request.headers.get("content-length", 0))
        if expected > limit.size:
            raise too_large(TOO_LARGE)
        if not expected:
            return b""
        stream = _bounded(request, limit.size)
        chunks: list[bytes] = []
        size = 0
        async for chunk in stream:
            chunks.append(chunk)
            size += len(chunk)
            if size > LARGE_BYTES:
                break
        if size > LARGE_BYTES:
            sender = user.name if (user := request.scope.get("user")) else ""
            if not await self._has_room_in_time(sender, expected):
                async for _ in stream:  # A client reads no answer until it has sent everything.
                    pass
                raise RoostError(BUSY, "too_many_uploads", 429)
            with self._holding(sender, expected):
                chunks += [chunk async for chunk in stream]
            stack.enter_context(self._holding(sender, sum(map(len, chunks))))
        body = b"".join(chunks)
        chunks.clear()
        stack.callback(self._garbage.add, len(body))
        if has_more_values(body, limit.values):
            raise too_large(f"This request may hold {limit.values:,} JSON values at most")
        return body

    async def _has_room_in_time(self, sender: str, size: int) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                while (
                    self._held.total() + size > MAX_HELD_BYTES
                    or self._held[sender] + size > MAX_HELD_BYTES_EACH
                ):
                    self._freed.clear()
                    await self._freed.wait()
                return True
        return False

    @contextmanager
    def _holding(self, sender: str, size: int) -> Iterator[None]:
        self._held[sender] += size
        try:
            yield
        finally:
            self._held[sender] -= size
            self._freed.set()


async def _bounded(request: Request, limit: int) -> AsyncIterator[bytes]:
    """Gives the body's chunks. A sender that stalls must not keep its room from others."""
    size, has_more = 0, True
    while has_more:
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                received = await request.receive()
        except TimeoutError:
            message = f"No more of the request's body came for {WAIT_SECONDS} seconds."
            raise RoostError(message, "request_timeout", 408) from None
        if received["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk, has_more = received.get("body", b""), received.get("more_body", False)
        size += len(chunk)
        if size > limit:
            raise too_large(TOO_LARGE)
        yield chunk
