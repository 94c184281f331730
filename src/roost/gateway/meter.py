"""The one meter for model calls: reserve an estimate first, and settle afterwards."""

import asyncio
import time
from dataclasses import dataclass

from roost.config.prices import price
from roost.core.budget import Amount, Charge, Usage
from roost.core.provider import Endpoint
from roost.core.runtime import Context

TYPICAL_ANSWER_TOKENS = 500
BYTES_A_TOKEN = 4
_SIMILAR_SIZE = 1.1


@dataclass(eq=False)
class Ticket:
    """One admitted call."""

    model: str
    input_tokens: int
    estimate: Amount
    started: float

    def guess(self, answer_bytes: int) -> Usage:
        """For a call that was cut off, or whose provider reports no usage."""
        output = -(-answer_bytes // BYTES_A_TOKEN)
        return Usage(input_tokens=self.input_tokens, output_tokens=output)


class Meter:
    """Asks for `ahead` calls' worth at a time, and spends from that slice without asking.

    A model with no price costs what `priced_as` does.
    """

    def __init__(
        self, context: Context, endpoint: Endpoint, ahead: int = 1, priced_as: str | None = None
    ) -> None:
        self._context = context
        self._endpoint = endpoint
        self._ahead = ahead
        self._priced_as = priced_as
        self._in_flight: set[Ticket] = set()
        self._spare: Amount | None = None
        """Held beyond the calls in flight. None when the run has no slice."""
        self._admitting = asyncio.Lock()
        self._charges = 0
        self._last_priced = "", Amount()

    async def admit(self, model: str, input_tokens: int) -> Ticket:
        """Raises `RunFailed` when a budget does not cover the call."""
        estimate = self._estimate(model, input_tokens)
        ticket = Ticket(model, input_tokens, estimate, 0)
        async with self._admitting:
            # Counted from now, or a settle during the wait would give its share away.
            self._in_flight.add(ticket)
            spare = self._spare
            if spare and spare.usd >= estimate.usd and spare.tokens >= estimate.tokens:
                self._spare = _plus(spare, estimate, -1)
            else:
                try:
                    await self._reserve(estimate)
                except BaseException:
                    self._in_flight.discard(ticket)
                    raise
        ticket.started = time.monotonic()
        return ticket

    def settle(self, ticket: Ticket, usage: Usage) -> None:
        self._in_flight.discard(ticket)
        if self._spare:
            self._spare = _plus(self._spare, ticket.estimate)
        self.charge(ticket.model, usage, time.monotonic() - ticket.started)

    def charge(self, model: str, usage: Usage, seconds: float = 0) -> None:
        usd = self._price(model, usage) if usage.total else 0
        charge = Charge(model=model, usage=usage, usd=usd, milliseconds=round(seconds * 1000))
        self._charges += 1
        held = self._needed()
        if self._spare:
            self._spare = _plus(self._spare, Amount(usd=usd or 0, tokens=usage.total), -1)
            held = _plus(held, self._spare)
        self._context.settle(charge, held)

    async def _reserve(self, estimate: Amount) -> None:
        self._spare = None
        need, charges = self._needed(), self._charges
        granted = await self._context.reserve(need, _plus(need, estimate, self._ahead - 1))
        spare = _plus(granted, need, -1)
        # A settle during the wait may have reached the engine last, and replaced the grant.
        if charges == self._charges and spare.tokens and (spare.usd or not estimate.usd):
            self._spare = spare

    def _estimate(self, model: str, input_tokens: int) -> Amount:
        """A price costs about as much CPU as relaying a call, so a similar call's is scaled."""
        tokens = input_tokens + TYPICAL_ANSWER_TOKENS
        priced, last = self._last_priced
        if model == priced and last.tokens <= tokens <= last.tokens * _SIMILAR_SIZE:
            return Amount(usd=last.usd * (tokens / last.tokens), tokens=tokens)
        typical = Usage(input_tokens=input_tokens, output_tokens=TYPICAL_ANSWER_TOKENS)
        estimate = Amount(usd=self._price(model, typical) or 0, tokens=tokens)
        self._last_priced = model, estimate
        return estimate

    def _price(self, model: str, usage: Usage) -> float | None:
        usd = price(self._endpoint, model, usage)
        if usd is None and self._priced_as:
            return price(self._endpoint, self._priced_as, usage)
        return usd

    def _needed(self) -> Amount:
        estimates = [ticket.estimate for ticket in self._in_flight]
        return Amount(usd=sum(e.usd for e in estimates), tokens=sum(e.tokens for e in estimates))


def _plus(amount: Amount, other: Amount, times: int = 1) -> Amount:
    """Never below zero."""
    return Amount(
        usd=max(amount.usd + other.usd * times, 0),
        tokens=max(amount.tokens + other.tokens * times, 0),
    )
