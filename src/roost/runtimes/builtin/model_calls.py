"""Makes the built-in loop's model calls: meters them, retries them and completes answers."""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from roost.core.budget import Usage
from roost.core.errors import RunFailed
from roost.core.events import Delta, Notice, PartialMessage, Resumed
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


class ModelCaller:
    """Makes calls. One that `is_shown` has its deltas logged as they come."""

    def __init__(self, client: ModelClient, turn: Turn, context: Context) -> None:
        assert turn.endpoint is not None
        self.meter = Meter(context, turn.endpoint)
        self.shown = 0
        """It counts the deltas that it has logged."""
        self._client = client
        self._endpoint = turn.endpoint
        self._context = context
        self._warned: set[str] = set()
        self._has_fallback = bool(turn.agent.fallback)

    async def whole_answer(
        self,
        call: ModelCall,
        tokens: int,
        window: int | None = None,
        waits_out_500: bool = True,
        is_shown: bool = False,
    ) -> Answer:
        """Gives one answer. An empty one is asked for again, and a cut one is continued.

        `fault_of` says whether that helped. When a budget stops it, `AnswerCut` has what came.
        """
        # The same request often gives the same nothing, so the last try adds a line.
        for is_last in (False, False, True):
            shown = self.shown
            asked = _with_messages(call, said("user", WAS_EMPTY)) if is_last else call
            answer = await self.ask(asked, tokens, waits_out_500, is_shown)
            fault = fault_of(answer)
            if is_last:
                answer = _unsigned(answer)
            elif not fault or fault.code != "empty_answer":
                break
            elif self.shown > shown:
                await self._context.emit(Resumed(message="The answer was empty, and starts again."))
        return await self._continued(call, tokens, window, answer, is_shown)

    async def ask(
        self,
        call: ModelCall,
        tokens: int,
        waits_out_500: bool = True,
        is_shown: bool = False,
        earlier_text: str = "",
    ) -> Answer:
        """Makes a call, and repeats it after transient errors. `tokens` estimates its input.

        Servers also answer 500 to input that they cannot take. A caller that can look into
        that turns `waits_out_500` off, and gets such an error after a few tries.
        """
        outage = Outage(self._has_fallback)
        while True:
            shown = self.shown
            try:
                return await self.ask_once(call, tokens, is_shown)
            except ProviderError as error:
                outage.is_brief = error.provider_status == 500 and not waits_out_500
                if (pause := outage.pause_after(error)) is None:
                    raise
                if self.shown > shown:
                    await self._start_again(error, earlier_text)
                if message := announcement(error, pause):
                    self.warn(message)
            await asyncio.sleep(pause)

    async def ask_once(self, call: ModelCall, tokens: int, is_shown: bool = False) -> Answer:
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
                        continue
                    delta = item.partial
                    streamed += len(delta.text) if isinstance(delta, Delta) else 1
                    if is_shown:
                        self.shown += 1
                        await self._context.emit(item)
        except ProviderError:
            usage = None if streamed else Usage()
            raise
        finally:
            # A stream that was cut, by the provider or by a cancel, is still charged.
            self.meter.settle(reservation, usage or reservation.guess(streamed))
        if has_calls(answer):
            self.meter.ahead = CALLS_AHEAD
        for warning in answer.warnings:
            if warning not in self._warned:  # Each call of a run brings the same ones.
                self._warned.add(warning)
                self.warn(warning)
        return answer

    def warn(self, message: str) -> None:
        self._context.record(Notice(message=message))

    async def _start_again(self, error: ProviderError, earlier_text: str) -> None:
        await self._context.emit(Resumed(message=f"The answer broke off and starts again. {error}"))
        if earlier_text:  # Clients drop the part that this call continues too.
            await self._context.emit(PartialMessage(partial=Delta(text=earlier_text)))

    async def _continued(
        self, call: ModelCall, tokens: int, window: int | None, answer: Answer, is_shown: bool
    ) -> Answer:
        latest = answer
        for _ in range(MAX_CONTINUATIONS):
            if latest.stop != "length":
                break
            usage = latest.usage
            if window and usage and usage.total + CONTINUE_TOKENS >= window * FULL_WINDOW:
                # Local servers call this `length` too, and Ollama would then drop the question.
                return replace(answer, stop="overflow")
            if has_calls(latest) or not latest.message.text:
                break
            added = [answer.message, said("user", CONTINUE)]
            # Held to a schema, the model would have to begin its answer again.
            asked = replace(_with_messages(call, *added), output_schema=None)
            size, text = tokens + estimate(added), answer.message.text
            try:
                latest = await self.ask(asked, size, is_shown=is_shown, earlier_text=text)
            except ProviderError as error:
                if error.kind == "overflow":
                    return replace(answer, stop="overflow")
                self.warn(f"The rest of the answer could not be fetched. {error}")
                break
            except RunFailed as failure:
                cut = failure if isinstance(failure, AnswerCut) else AnswerCut(failure)
                cut.answer = _joined(answer, cut.answer) if cut.answer else answer
                raise cut from None
            answer = _joined(answer, latest)
        return answer


def fault_of(answer: Answer) -> RunFailed | None:
    """Says why a run cannot go on with this answer. After a cut tool call, it can."""
    if answer.stop == "refusal":
        code = "model_refused"
    elif has_calls(answer):
        return None
    elif answer.stop != "end":
        code = "output_cut"
    elif not answer.message.text.strip():
        code = "empty_answer"
    else:
        return None
    return RunFailed(f"{FAULTS[code]} {answer.refusal}".strip(), code)


def has_calls(answer: Answer) -> bool:
    return any(isinstance(block, ToolUse) for block in answer.message.content)


def _with_messages(call: ModelCall, *added: HistoryMessage) -> ModelCall:
    return replace(call, messages=[*call.messages, *added])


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
