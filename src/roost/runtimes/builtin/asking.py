"""One answer from the model: metered, and tried again when the provider stumbles."""

import asyncio
import random
from collections.abc import AsyncGenerator
from contextlib import aclosing

from roost.core.budget import Usage
from roost.core.events import Delta, Event, Resumed
from roost.core.provider import Endpoint
from roost.gateway.meter import Meter
from roost.providers.calls import Answer, ModelCall, ProviderError
from roost.providers.client import ModelClient

RETRY_SECONDS = (0.5, 1.0, 2.0)
MAX_RETRY_AFTER_SECONDS = 60


class Asker:
    def __init__(self, client: ModelClient, endpoint: Endpoint, meter: Meter) -> None:
        self._client = client
        self._endpoint = endpoint
        self._meter = meter

    async def ask(self, call: ModelCall, tokens: int) -> AsyncGenerator[Event | Answer, None]:
        """Deltas as they come, then the answer. `tokens` estimates the call's input."""
        for pause in (*RETRY_SECONDS, None):
            ticket = await self._meter.admit(call.model, tokens)
            usage: Usage | None = None
            streamed = 0
            try:
                async with aclosing(self._client.stream(self._endpoint, call)) as stream:
                    async for item in stream:
                        if isinstance(item, Answer):
                            answer, usage = item, item.usage
                        else:
                            delta = item.partial
                            streamed += len(delta.text) if isinstance(delta, Delta) else 1
                            yield item
                break
            except ProviderError as error:
                usage = None if streamed else Usage()
                wait = error.retry_after or 0
                if error.kind != "transient" or pause is None or wait > MAX_RETRY_AFTER_SECONDS:
                    raise
                cause = str(error)
            finally:
                # A stream that was cut, by the provider or by a cancel, is still charged.
                self._meter.settle(ticket, usage or ticket.guess(streamed))
            if streamed:
                yield Resumed(message=f"The answer broke off and starts again. {cause}")
            await asyncio.sleep(max(wait, pause * random.uniform(0.5, 1)))
        yield answer
