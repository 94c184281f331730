"""Tracks what one run has used at the gateway, what has failed, and whether it may go on.

An error event inside a stream is a failure, and so is a stream that stops short. A later success
clears it. Up to 20 calls' worth of budget is reserved at a time, so that calls go on while the
server is down. Near a budget's end, only the calls in flight are reserved.
"""

import asyncio
import time
from dataclasses import dataclass

from roost.core.budget import Usage
from roost.core.errors import RoostError, RunFailed
from roost.core.events import Notice
from roost.core.runtime import Context, Turn
from roost.core.settings.provider import Endpoint
from roost.gateway.endings import Ending
from roost.gateway.provider_work import check_work
from roost.gateway.requests import Request
from roost.gateway.usage_scanner import UsageScanner
from roost.providers.calls import ProviderError
from roost.providers.errors import Outage, announcement
from roost.providers.meter import BYTES_A_TOKEN, Meter, Reservation

CALLS_AHEAD = 20
FAILURES_IN_A_ROW = 4

# No numbers: some agents look for "429" or "500" in a message, and retry.
_REFUSALS = {
    "budget_exceeded": "Roost refused this model call: the budget does not cover it.",
    "max_turns": "Roost refused this model call: the run has used all of its turns.",
    "quota_exhausted": "Roost refused this model call: the provider's quota is spent.",
}


@dataclass(eq=False)
class MeteredCall:
    """Holds the state of one model call of a run."""

    rank: int
    reservation: Reservation | None
    """Is None for a count of tokens, which is free."""
    scanner: UsageScanner
    charged: Usage | None = None
    failed: bool = False
    answered: bool = False

    @property
    def ending(self) -> Ending:
        """Says how the call ended, once it is over."""
        if self.failed or not self.answered:
            return "broken"
        return self.scanner.shortfall or "whole"


class RunUsage:
    def __init__(self, turn: Turn, context: Context, endpoint: Endpoint, refusal: int) -> None:
        self.failure: RunFailed | None = None
        """Says why the latest main call failed."""
        self.earlier_turns = 0
        """Counts the main calls of earlier attempts, which count towards the run's limit."""
        self.latest: MeteredCall | None = None
        """Is the main call that began last."""
        self.endings: asyncio.Queue[Ending] = asyncio.Queue()
        """Gets, at the start of each main call, how the one before it ended."""
        self.outage: Outage | None = None
        """If it is set, transient failures of main calls are waited out and not counted."""
        self._context = context
        self._retry_at = 0.0
        self.model = turn.agent.model
        self.approved: set[str] = set()
        """Names the tools of which the run has been allowed a call."""
        self._turn = turn
        self._endpoint = endpoint
        self._refusal = refusal
        self._turn_limit = turn.agent.turn_limit
        self._meter = Meter(context, endpoint, CALLS_AHEAD, self.model if turn.budgeted else None)
        self._is_budgeted = turn.budgeted
        self._open: set[MeteredCall] = set()
        self._used = Usage()
        self._main_rank = 1
        self._turns = 0
        self._failures = 0
        self._stop: RunFailed | None = None
        self._stopping = asyncio.Event()

    @property
    def turns(self) -> int:
        """Counts the turns of all attempts, but no call in flight, which a crash would repeat."""
        return self.earlier_turns + self._turns - self._awaited()

    @property
    def is_failing(self) -> bool:
        """Says whether the latest main call failed, and no other is under way."""
        return self.failure is not None and not self._awaited()

    @property
    def may_retry(self) -> bool:
        """Says whether the latest main call failed, and another is worth making."""
        return bool(self.outage and self.failure and self.failure.provider_down and not self._stop)

    def take_usage(self) -> Usage:
        """Gives what was used since this was last called."""
        used, self._used = self._used, Usage()
        return used

    async def stopped(self) -> RunFailed:
        """Returns when the run must stop now."""
        await self._stopping.wait()
        assert self._stop
        return self._stop

    async def admit(self, request: Request) -> MeteredCall:
        """Reserves a call. Raises `RoostError`, in words for the agent, if it must not be made."""
        check_work(request.work, self._turn, self.approved)
        rank = self._rank(request)
        if rank == self._main_rank and (pause := self._retry_at - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        if self._stop:
            raise self._refused(self._stop)
        if rank > self._main_rank:  # So the calls before it were side requests after all.
            self._main_rank, self._turns, self._failures, self.failure = rank, 0, 0, None
            self.latest = None
        reservation = None
        try:
            if rank == self._main_rank and self.earlier_turns + self._turns >= self._turn_limit:
                message = f"The run made its maxTurns of {self._turn_limit} model calls."
                raise RunFailed(message, "max_turns")
            if rank == self._main_rank:
                self._turns += 1
            if request.purpose != "count":
                reservation = await self._meter.admit(request.model, request.input_tokens)
        except RunFailed as failure:
            if rank == self._main_rank:
                self._halt(failure)
            raise self._refused(failure) from None
        except asyncio.CancelledError:
            if rank == self._main_rank:
                self._turns -= 1
            raise
        call = MeteredCall(rank, reservation, UsageScanner(self._endpoint, request.api))
        if rank == self._main_rank:
            before, self.latest = self.latest, call
            is_over = before and (before.answered or before.failed or before not in self._open)
            self.endings.put_nowait(before.ending if before and is_over else "whole")
        self._open.add(call)
        self._report_in_flight()
        return call

    async def cover(self, call: MeteredCall) -> None:
        """Keeps a growing answer within the budgets. Raises `AnswerCut`."""
        reservation, scanner = call.reservation, call.scanner
        if not self._is_budgeted or reservation is None or call.charged or scanner.ended:
            return
        if scanner.most_text_bytes() <= reservation.covered * BYTES_A_TOKEN:
            return
        reservation.written, reservation.reported = scanner.text_bytes(), scanner.usage
        covered = reservation.covered
        await self._meter.cover(reservation)
        if reservation.covered != covered:
            self._report_in_flight()

    def note(self, call: MeteredCall) -> None:
        """Records an answer that has come to its end, before the agent is shown that end."""
        scanner = call.scanner
        if scanner.error:
            self._note_outcome(call, scanner.error)
        elif scanner.ended:
            self._note_outcome(call, None)
        if scanner.closed or (scanner.ended and scanner.usage):
            self._charge(call)

    def end(self, call: MeteredCall, failure: RunFailed | None = None, billed: bool = True) -> None:
        """Records a call that is over. With no end and no failure, it was cut on our side."""
        if call in self._open:
            self._open.discard(call)
            self._charge(call, billed)
            self.note(call)
            if failure:
                self._note_outcome(call, failure)

    def close(self) -> None:
        for call in list(self._open):
            self.end(call)

    def _report_in_flight(self) -> None:
        unpaid = [call.reservation for call in self._open if call.reservation and not call.charged]
        self._context.expect(list(map(self._meter.charge_if_lost, unpaid)))

    def _awaited(self) -> int:
        main = (call for call in self._open if call.rank == self._main_rank)
        return sum(not (call.answered or call.failed) for call in main)

    def _rank(self, request: Request) -> int:
        """Ranks a call. The run's main calls are those of its highest rank, which is never 0."""
        if request.purpose != "answer":
            return 0
        is_own = self.model is None or request.model == self.model.removeprefix("models/")
        return (2 if request.offers_tools else 0) + (1 if is_own else 0)

    def _charge(self, call: MeteredCall, billed: bool = True) -> None:
        if (reservation := call.reservation) is None:
            return
        usage = _usage(reservation, call.scanner) if billed else Usage()
        if call.charged is None:
            self._meter.settle(reservation, usage)
            call.charged = more = usage.counts()
            self._report_in_flight()
        elif usage.total > call.charged.total and call.scanner.usage:
            # The provider went on after what looked like its end.
            now, before = usage.counts(), call.charged
            more = Usage(**{name: max(n - getattr(before, name), 0) for name, n in now})
            self._meter.charge(reservation.model, more)
            call.charged += more
        else:
            return
        self._used += more

    def _note_outcome(self, call: MeteredCall, failure: RunFailed | None) -> None:
        if call.failed or call.rank != self._main_rank or self._stop:
            return
        if failure is None:
            if not call.answered:
                call.answered, self.failure, self._failures = True, None, 0
                if self.outage:
                    self.outage.end()
            return
        call.failed, self.failure = True, failure
        self._turns -= 1
        if self.outage and isinstance(failure, ProviderError) and failure.provider_down:
            return self._wait_out(self.outage, failure)
        self._failures += 1
        is_final = failure.code in ("quota_exhausted", "budget_exceeded")
        if is_final or self._failures >= FAILURES_IN_A_ROW:
            self._halt(failure)

    def _wait_out(self, outage: Outage, failure: ProviderError) -> None:
        if (pause := outage.pause_after(failure)) is None:
            return self._halt(failure)
        self._retry_at = time.monotonic() + pause
        if message := announcement(failure, pause):
            self._context.record(Notice(message=message))

    def _halt(self, failure: RunFailed) -> None:
        self.failure = self._stop = self._stop or failure
        self._stopping.set()

    def _refused(self, failure: RunFailed) -> RoostError:
        other = "Roost refused this model call: the run is stopping."
        return RoostError(_REFUSALS.get(failure.code, other), status=self._refusal)


def _usage(reservation: Reservation, scanner: UsageScanner) -> Usage:
    """Gives the provider's figures, and an estimate for what it did not report."""
    reported = scanner.usage
    if reported and reported.output_tokens and scanner.ended:
        return reported
    reservation.reported = reported
    guess = reservation.guess(scanner.text_bytes())
    return Usage() if scanner.error and not reported and not guess.output_tokens else guess
