"""Makes the built-in loop's model calls: meters them, retries them and completes answers."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from roost.core.budget import Usage
from roost.core.errors import RunFailed
from roost.core.events import Delta, Event, Notice, PartialMessage, Resumed
from roost.core.messages import Block, Text, Thinking, ToolUse
from roost.core.runtime import Context, Turn
from roost.gateway.endings import CONTINUE, FAULTS, MAX_CONTINUATIONS, WAS_EMPTY
from roost.providers.calls import Answer, HistoryMessage, ModelCall, ProviderError
from roost.providers.client import ModelClient
from roost.providers.errors import Outage, announcement
from roost.providers.meter import AnswerCut, Meter
from roost.runtimes.builtin.history import estimate, said

FULL_WINDOW = 0.98
CALLS_AHEAD = 4  # A run that uses tools reserves so many at a time, and so writes less often.
CONTINUE_TOKENS = 100  # With a chat template's marks, and room for a few words.

Stream = AsyncGenerator[Event | Answer, None]
"""Yields deltas as they come, and then the answer."""


class ModelCaller:
    def __init__(self, client: ModelClient, turn: Turn, context: Context) -> None:
        assert turn.endpoint is not None
        self.meter = Meter(context, turn.endpoint)
        self._client = client
        self._endpoint = turn.endpoint
        self._context = context
        self._warned: set[str] = set()
        self._has_fallback = bool(turn.agent.fallback)

    async def whole_answer(
        self, call: ModelCall, tokens: int, window: int | None = None, waits_out_500: bool = True
    ) -> Stream:
        """Streams one answer. An empty one is asked for again, and a cut one is continued.

        `fault_of` says whether that helped. When a budget stops it, it yields what it has
        and then raises.
        """
        # The same request often gives the same nothing, so the last try adds a line.
        for added in ([], [], [said("user", WAS_EMPTY)]):
            has_streamed = False
            asked = replace(call, messages=[*call.messages, *added])
            try:
                async with aclosing(self.ask(asked, tokens, waits_out_500)) as stream:
                    async for item in stream:
                        if isinstance(item, Answer):
                            answer = _unsigned(item) if added else item
                        else:
                            has_streamed = True
                            yield item
            except AnswerCut as cut:
                if cut.answer:
                    yield cut.answer
                raise
            fault = fault_of(answer)
            if added or not fault or fault.code != "empty_answer":
                break
            if has_streamed:
                yield Resumed(message="The answer was empty, and starts again.")
        async with aclosing(self._continued(call, tokens, window, answer)) as stream:
            async for item in stream:
                yield item

    async def ask(self, call: ModelCall, tokens: int, waits_out_500: bool = True) -> Stream:
        """Makes a call, and repeats it after transient errors. `tokens` estimates its input.

        Servers also answer 500 to input that they cannot take. A caller that can look into
        that turns `waits_out_500` off, and gets such an error after a few tries.
        """
        outage = Outage(self._has_fallback)
        while True:
            has_streamed = False
            try:
                async with aclosing(self.ask_once(call, tokens)) as stream:
                    async for item in stream:
                        has_streamed = True
                        yield item
                return
            except ProviderError as error:
                outage.is_brief = error.provider_status == 500 and not waits_out_500
                if (pause := outage.pause_after(error)) is None:
                    raise
                if has_streamed:
                    yield Resumed(message=f"The answer broke off and starts again. {error}")
                if message := announcement(error, pause):
                    self.warn(message)
            await asyncio.sleep(pause)

    async def ask_once(self, call: ModelCall, tokens: int) -> Stream:
        """Makes one call: reserves its estimate, streams it, and settles what it used."""
        reservation = await self.meter.admit(call.model, tokens)
        usage: Usage | None = None
        streamed = 0
        watch = partial(self.meter.watch, reservation)
        try:
            async with aclosing(self._client.stream(self._endpoint, call, watch)) as stream:
                async for item in stream:
                    if isinstance(item, Answer):
                        answer, usage = item, item.usage
                    else:
                        delta = item.partial
                        streamed += len(delta.text) if isinstance(delta, Delta) else 1
                        yield item
        except ProviderError:
            usage = None if streamed else Usage()
            raise
        finally:
            # A stream that was cut, by the provider or by a cancel, is still charged.
            self.meter.settle(reservation, usage or reservation.guess(streamed))
        if _has_calls(answer):
            self.meter.ahead = CALLS_AHEAD
        for warning in answer.warnings:
            if warning not in self._warned:  # Each call of a run brings the same ones.
                self._warned.add(warning)
                self.warn(warning)
        yield answer

    def warn(self, message: str) -> None:
        self._context.record(Notice(message=message))

    async def _continued(
        self, call: ModelCall, tokens: int, window: int | None, answer: Answer
    ) -> Stream:
        latest = answer
        for _ in range(MAX_CONTINUATIONS):
            if latest.stop != "length":
                break
            usage = latest.usage
            if window and usage and usage.total + CONTINUE_TOKENS >= window * FULL_WINDOW:
                # Local servers call this `length` too, and Ollama would then drop the question.
                answer = replace(answer, stop="overflow")
                break
            if _has_calls(latest) or not latest.message.text:
                break
            added = [answer.message, said("user", CONTINUE)]
            # Held to a schema, the model would have to begin its answer again.
            asked = replace(call, messages=[*call.messages, *added], output_schema=None)
            try:
                async with aclosing(self.ask(asked, tokens + estimate(added))) as stream:
                    async for item in stream:
                        if isinstance(item, Answer):
                            latest = item
                            continue
                        yield item
                        if isinstance(item, Resumed):  # It makes clients drop the earlier part too.
                            yield PartialMessage(partial=Delta(text=answer.message.text))
            except ProviderError as error:
                if error.kind == "overflow":
                    answer = replace(answer, stop="overflow")
                else:
                    self.warn(f"The rest of the answer could not be fetched. {error}")
                break
            except AnswerCut as cut:
                cut.answer = _joined(answer, cut.answer) if cut.answer else answer
                yield cut.answer
                raise
            except RunFailed:
                yield answer
                raise
            answer = _joined(answer, latest)
        yield answer


async def answer_of(stream: Stream) -> Answer:
    """Reads a stream whose deltas nobody is shown."""
    async with aclosing(stream):
        [answer] = [item async for item in stream if isinstance(item, Answer)]
    return answer


def fault_of(answer: Answer) -> RunFailed | None:
    """Says why a run cannot go on with this answer. After a cut tool call, it can."""
    if answer.stop == "refusal":
        code = "model_refused"
    elif _has_calls(answer):
        return None
    elif answer.stop != "end":
        code = "output_cut"
    elif not answer.message.text.strip():
        code = "empty_answer"
    else:
        return None
    return RunFailed(f"{FAULTS[code]} {answer.refusal}".strip(), code)


def _has_calls(answer: Answer) -> bool:
    return any(isinstance(block, ToolUse) for block in answer.message.content)


def _joined(start: Answer, rest: Answer) -> Answer:
    blocks = [*start.message.content, *rest.message.content]
    text = start.message.text + rest.message.text
    content: list[Block] = [block for block in blocks if isinstance(block, Thinking)]
    content += [Text(text=text), *(block for block in blocks if isinstance(block, ToolUse))]
    message = HistoryMessage(role="assistant", content=content, api=rest.message.api)
    # Its usage is that of the message: what came before it, and all that the model wrote.
    written = Usage(output_tokens=rest.usage.output_tokens if rest.usage else 0)
    usage = start.usage + written if start.usage else None
    return replace(rest, message=message, usage=usage)


def _unsigned(answer: Answer) -> Answer:
    """Drops signatures, which are bound to a request that the history will not repeat."""
    return replace(answer, message=answer.message.model_copy(update={"opaque": None}))
