"""The one meter for model calls: reserve an estimate first, and settle afterwards."""

import time
from dataclasses import dataclass

from roost.config.prices import price
from roost.core.budget import Amount, Charge, Usage
from roost.core.provider import Endpoint
from roost.core.runtime import Context

TYPICAL_ANSWER_TOKENS = 500
BYTES_A_TOKEN = 4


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
    def __init__(self, context: Context, endpoint: Endpoint) -> None:
        self._context = context
        self._endpoint = endpoint
        self._in_flight: set[Ticket] = set()

    async def admit(self, model: str, input_tokens: int) -> Ticket:
        """Raises `RunFailed` when a budget does not cover the call."""
        typical = Usage(input_tokens=input_tokens, output_tokens=TYPICAL_ANSWER_TOKENS)
        estimate = Amount(usd=price(self._endpoint, model, typical) or 0, tokens=typical.total)
        ticket = Ticket(model, input_tokens, estimate, time.monotonic())
        need = self._needed(ticket)
        await self._context.reserve(need, need)
        self._in_flight.add(ticket)
        return ticket

    def settle(self, ticket: Ticket, usage: Usage) -> None:
        self._in_flight.discard(ticket)
        self.charge(ticket.model, usage, time.monotonic() - ticket.started)

    def charge(self, model: str, usage: Usage, seconds: float = 0) -> None:
        usd = price(self._endpoint, model, usage) if usage.total else 0
        charge = Charge(model=model, usage=usage, usd=usd, milliseconds=round(seconds * 1000))
        self._context.settle(charge, self._needed())

    def _needed(self, *more: Ticket) -> Amount:
        estimates = [ticket.estimate for ticket in (*self._in_flight, *more)]
        return Amount(usd=sum(e.usd for e in estimates), tokens=sum(e.tokens for e in estimates))
