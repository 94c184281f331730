"""Answers a request from its run, and cancels the run if the client leaves, which is its Stop."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Protocol

from starlette.types import Receive, Scope, Send

from roost.core.base import Json
from roost.core.budget import Usage
from roost.core.errors import RoostError
from roost.core.rows import RunRow
from roost.core.run import Run
from roost.core.settings.agent import Agent
from roost.doors.common import HEARTBEAT, EventStream
from roost.doors.openai.errors import failure
from roost.engine.engine import Caller
from roost.features.completions.answer import CompletionText, Piece, finish_reason
from roost.features.completions.sessions import Completions


class Unanswered(RoostError):
    """The run has ended with no answer, and the status says whether a retry is safe."""


class Reply(Protocol):
    """Words one answer in one of OpenAI's formats. `reason` is why it ended."""

    def whole(self, pieces: list[Piece], usage: Usage, reason: str) -> Json: ...

    def opening(self) -> str:
        """Gives the first frames of a stream."""

    def more(self, pieces: list[Piece]) -> str: ...

    def closing(self, usage: Usage, reason: str) -> str: ...

    def broken(self, error: RoostError, ended: Run | None) -> str:
        """Gives the last frames of a stream that has no answer."""


@dataclass(frozen=True)
class WaitingRequest:
    """Holds one request that waits for a run."""

    completions: Completions
    caller: Caller
    run: RunRow
    reply: Reply
    retry_id: str | None
    """It is set if this request is a retry."""
    return_seconds: float | None
    """Its client may take so long to come back with a retry. None is for ever."""

    async def whole(self, agent: Agent) -> Json:
        answer, pieces = CompletionText(deltas=False), []
        async for batch in self.caller.engine.follow(self.run):
            pieces += answer.feed(batch)
        ended = await self.completions.finish(self.caller.engine, self.run, answer)
        if (reason := finish_reason(ended)) is None:
            # Only the built-in loop is known to do nothing before its model has answered.
            is_seen = agent.kind.is_own_loop and not ended.fallback_agent_id
            error = failure(ended, may_have_acted=ended.num_turns > 0 or not is_seen)
            said = f"\n\nThe agent said: {text}" if (text := answer.text()) else ""
            raise Unanswered(f"{error}{said}", error.code, error.status)
        return self.reply.whole(pieces, ended.usage, reason)

    async def chunks(self) -> AsyncIterator[str]:
        answer, reply, ended = CompletionText(deltas=True), self.reply, None
        yield reply.opening() or HEARTBEAT
        try:
            async with aclosing(self.caller.engine.follow(self.run)) as batches:
                async for batch in batches:
                    if not batch:
                        yield HEARTBEAT
                    elif frames := reply.more(answer.feed(batch)):
                        yield frames
            ended = await self.completions.finish(self.caller.engine, self.run, answer)
            if (reason := finish_reason(ended)) is None:
                raise failure(ended)
            yield reply.closing(ended.usage, reason)
        except RoostError as error:
            yield reply.broken(error, ended)

    async def attend(self, answering: Awaitable[None], receive: Receive) -> None:
        """Waits for `answering`. If the client leaves first, that ends, and so does the run."""
        work = asyncio.ensure_future(answering)
        leaving = asyncio.create_task(_disconnect(receive))
        try:
            await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                return work.result()
        finally:
            work.cancel()
            leaving.cancel()
        if self.return_seconds is None:
            return
        await asyncio.sleep(self.return_seconds)
        with suppress(RoostError):  # The run has ended meanwhile.
            if await self.completions.latest_retry(self.run) in (None, self.retry_id):
                await self.caller.engine.cancel(self.caller.principal, self.run.id)


class AttendedStream(EventStream):
    def __init__(self, waiting: WaitingRequest, headers: dict[str, str]) -> None:
        super().__init__(waiting.chunks(), headers)
        self._waiting = waiting

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._waiting.attend(self.stream_response(send), receive)


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
