"""Meters every model call: reserves an estimate, follows the answer, and settles."""

import asyncio
import time
from dataclasses import dataclass, replace

from roost.config.data.prices import assumed_price, price
from roost.core.budget import Amount, Charge, DetailedUsage, Usage
from roost.core.errors import RunFailed
from roost.core.runtime import Context
from roost.core.settings.provider import Endpoint
from roost.providers.answer_builder import AnswerBuilder
from roost.providers.calls import Answer

TYPICAL_ANSWER_TOKENS = 500
BYTES_A_TOKEN = 4
_LEAST_STEP_TOKENS = 10
_SIMILAR_SIZE = 1.1


class AnswerCut(RunFailed):
    """An answer has outgrown a budget, so the rest of it must not be read."""

    def __init__(self, refusal: RunFailed) -> None:
        super().__init__(f"The answer was cut off. {refusal}", refusal.code)
        self.answer: Answer | None = None
        """Holds what had come until then. The gateway has none, since it builds no answer."""


@dataclass(eq=False)
class Reservation:
    """Holds what is reserved for one admitted call."""

    model: str
    input_tokens: int
    estimate: Amount
    started: float
    covered: int = TYPICAL_ANSWER_TOKENS
    """Counts the tokens of answer that the estimate pays for."""
    step: int = TYPICAL_ANSWER_TOKENS
    """`covered` is raised by this many at a time. It shrinks near the end of a budget."""
    written: int = 0
    """Counts the bytes of answer that the meter has seen."""
    reported: Usage | None = None
    """Holds what the provider had reported by then."""

    @property
    def is_outgrown(self) -> bool:
        reported = self.reported.output_tokens if self.reported else 0
        return reported > self.covered or self.written // BYTES_A_TOKEN > self.covered

    def guess(self, answer_bytes: int) -> Usage:
        """Estimates a call that has not ended, was cut off, or whose provider reports no usage."""
        output = -(-max(answer_bytes, self.written) // BYTES_A_TOKEN)
        if self.reported is None:
            return Usage(input_tokens=self.input_tokens, output_tokens=output)
        output = max(output, self.reported.output_tokens)
        return self.reported.model_copy(update={"output_tokens": output})


class Meter:
    """Reserves `ahead` calls' worth at a time, and spends from that without asking again.

    A model with no price costs what `priced_as` does.
    """

    def __init__(
        self, context: Context, endpoint: Endpoint, ahead: int = 1, priced_as: str | None = None
    ) -> None:
        self._context = context
        self._endpoint = endpoint
        self.ahead = ahead
        self._priced_as = priced_as
        self._in_flight: set[Reservation] = set()
        self._spare: Amount | None = None
        """Is what the run holds beyond its calls in flight, if it holds any."""
        self._admitting = asyncio.Lock()
        self._charges = 0
        self._last_priced = "", Amount()
        self._unpriced: set[str] = set()

    async def admit(self, model: str, input_tokens: int) -> Reservation:
        """Reserves a call's estimate. Raises `RunFailed` when a budget does not cover it."""
        estimate = self._estimate(model, input_tokens)
        reservation = Reservation(model, input_tokens, estimate, 0)
        async with self._admitting:
            # Counted from now, or a settle during the wait would give its share away.
            self._in_flight.add(reservation)
            try:
                await self._hold(estimate, estimate)
            except BaseException:
                self._in_flight.discard(reservation)
                raise
        reservation.started = time.monotonic()
        return reservation

    async def watch(self, reservation: Reservation, builder: AnswerBuilder) -> None:
        """Keeps a growing answer within the budgets. Raises `AnswerCut`."""
        reservation.written, reservation.reported = builder.written, builder.usage
        try:
            if builder.stop is None and reservation.is_outgrown:
                await self.cover(reservation)
        except AnswerCut as cut:
            cut.answer = replace(builder.finish(), usage=reservation.guess(0), stop="length")
            raise

    async def cover(self, reservation: Reservation) -> None:
        """Reserves more for an answer that has outgrown its estimate. Raises `AnswerCut`."""
        if not reservation.is_outgrown:
            return
        so_far = reservation.guess(0)
        while True:
            try:
                ahead = {"output_tokens": so_far.output_tokens + reservation.step}
                return await self._raise_estimate(reservation, so_far.model_copy(update=ahead))
            except RunFailed as refusal:
                if reservation.step <= _LEAST_STEP_TOKENS:
                    raise AnswerCut(refusal) from None
                reservation.step //= 4

    def settle(self, reservation: Reservation, usage: Usage) -> None:
        self._in_flight.discard(reservation)
        if self._spare:
            self._spare = _plus(self._spare, reservation.estimate)
        self.charge(reservation.model, usage, time.monotonic() - reservation.started)

    def charge(self, model: str, usage: Usage, seconds: float = 0) -> None:
        if isinstance(usage, DetailedUsage):
            for other in usage.other_calls:
                # A cost that the provider reports is that of the whole request.
                shared = {"tier": usage.tier, "usd": None if usage.usd is None else 0}
                self.charge(model, other.model_copy(update=shared))
            model = usage.model or model
        usd = self._price(model, usage) if usage.total else 0
        charge = Charge(
            model=model,
            usage=usage.counts(),
            usd=usd,
            milliseconds=round(seconds * 1000),
            assumed_usd=assumed_price(usage) if usd is None else 0,
        )
        self._charges += 1
        held = self._needed()
        if self._spare:
            spent = Amount(usd=usd or charge.assumed_usd, tokens=usage.total)
            self._spare = _plus(self._spare, spent, -1)
            held = _plus(held, self._spare)
        self._context.settle(charge, held)

    def charge_if_lost(self, reservation: Reservation) -> Charge:
        """Gives what a call is charged if the host dies before its end."""
        estimate, is_priced = reservation.estimate, reservation.model not in self._unpriced
        input_tokens = max(estimate.tokens - reservation.covered, 0)
        return Charge(
            model=reservation.model,
            usage=Usage(input_tokens=input_tokens, output_tokens=reservation.covered),
            usd=estimate.usd if is_priced else None,
            assumed_usd=0 if is_priced else estimate.usd,
        )

    async def _raise_estimate(self, reservation: Reservation, usage: Usage) -> None:
        estimate = self._amount(reservation.model, usage)
        async with self._admitting:
            earlier, reservation.estimate = reservation.estimate, estimate
            try:
                await self._hold(_plus(estimate, earlier, -1), estimate)
            except BaseException:
                reservation.estimate = earlier
                raise
        reservation.covered = usage.output_tokens

    async def _hold(self, more: Amount, estimate: Amount) -> None:
        """Takes `more` from what is spare, or else reserves anew, for calls like `estimate`."""
        spare = self._spare
        if spare and spare.usd >= more.usd and spare.tokens >= more.tokens:
            self._spare = _plus(spare, more, -1)
            return
        self._spare = None
        minimum, charges = self._needed(), self._charges
        granted = await self._context.reserve(minimum, _plus(minimum, estimate, self.ahead - 1))
        spare = _plus(granted, minimum, -1)
        # A settle during the wait may have reached the engine last, and replaced the grant.
        if charges == self._charges and spare.tokens and (spare.usd or not estimate.usd):
            self._spare = spare

    def _estimate(self, model: str, input_tokens: int) -> Amount:
        """Estimates a call. Pricing costs as much CPU as relaying, so a similar one is scaled."""
        tokens = input_tokens + TYPICAL_ANSWER_TOKENS
        priced, last = self._last_priced
        if model == priced and last.tokens <= tokens <= last.tokens * _SIMILAR_SIZE:
            return Amount(usd=last.usd * (tokens / last.tokens), tokens=tokens)
        typical = Usage(input_tokens=input_tokens, output_tokens=TYPICAL_ANSWER_TOKENS)
        estimate = self._amount(model, typical)
        self._last_priced = model, estimate
        return estimate

    def _amount(self, model: str, usage: Usage) -> Amount:
        usd = self._price(model, usage)
        if usd is None:
            self._unpriced.add(model)
        return Amount(usd=assumed_price(usage) if usd is None else usd, tokens=usage.total)

    def _price(self, model: str, usage: Usage) -> float | None:
        usd = price(self._endpoint, model, usage)
        if usd is None and self._priced_as:
            return price(self._endpoint, self._priced_as, usage)
        return usd

    def _needed(self) -> Amount:
        estimates = [reservation.estimate for reservation in self._in_flight]
        return Amount(usd=sum(e.usd for e in estimates), tokens=sum(e.tokens for e in estimates))


def _plus(amount: Amount, other: Amount, times: int = 1) -> Amount:
    """Adds `other` that many times, and never goes below zero."""
    return Amount(
        usd=max(amount.usd + other.usd * times, 0),
        tokens=max(amount.tokens + other.tokens * times, 0),
    )
