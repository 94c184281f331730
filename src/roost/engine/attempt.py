"""One attempt at a run, from its place in the queue to its end or a shutdown."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from sqlalchemy import Connection

from roost.core.base import Json
from roost.core.config import ResolvedAgent
from roost.core.errors import RoostError, RunFailed
from roost.core.events import Resumed
from roost.core.messages import Message
from roost.core.policy import is_stricter
from roost.core.run import RunOptions, State
from roost.core.runtime import Turn
from roost.engine import approvals, budgets
from roost.engine.context import RunContext
from roost.engine.log import RunLog, Superseded
from roost.engine.parts import Parts
from roost.engine.recorder import Recorder
from roost.store import runs, sessions
from roost.store.pages import AnyRow

logger = logging.getLogger(__name__)
MAX_CRASHES = 3
# A runtime that yields faster than the disk writes is held back after this many events.
MAX_UNCOMMITTED = 2000


class Attempt:
    def __init__(self, parts: Parts, run: AnyRow, last_id: int = 0, crashed: bool = False) -> None:
        self.run = run
        self.log = RunLog(parts.writer, run.number, run.attempt, last_id)
        self._parts = parts
        self._crashed = crashed
        self._recorder = Recorder(run, self.log)
        self._context: RunContext | None = None
        self._place = parts.queue.join(run.session_id)
        self._deadline: asyncio.Timeout | None = None
        self._seconds_allowed = 0.0
        self._waits = 0
        self._has_waited = run.state != "queued"
        self._cancelled = False
        self._stopping = False
        # Only `_work` is ever cancelled, so nothing interrupts the tidying up after it.
        self._work = asyncio.create_task(self._perform())
        self.task = asyncio.create_task(self._supervise())
        if run.cancel_requested:
            self.cancel()

    def cancel(self) -> None:
        self._cancelled = True
        self._interrupt()

    def stop(self, grace: float) -> None:
        """Leave the run for the next start. One that is working gets time to finish first."""
        self._stopping = True
        if self._place.has_slot.is_set():
            asyncio.get_running_loop().call_later(grace, self._interrupt)
        else:
            self._interrupt()

    def notify(self, approval_id: str) -> None:
        if self._context:
            self._context.approvals.notify(approval_id)

    def _interrupt(self) -> None:
        if not self._work.cancelling():
            self._work.cancel()

    async def _supervise(self) -> None:
        try:
            await asyncio.wait([self._work])
            await self._parts.launcher.end(self.run.id)
            if self._work.cancelled() and self._stopping and not self._cancelled:
                self._recorder.stop_clock()
                self._recorder.save(working=False, held_usd=0, held_tokens=0)
            else:
                await self._end(*self._outcome())
            await self.log.flush()
        except Superseded:
            logger.warning("Run %s was taken over by a later attempt", self.run.id)
        finally:
            self._parts.queue.leave(self._place)
            self.log.close()

    def _outcome(self) -> tuple[State, RoostError | None]:
        if self._cancelled and self._work.cancelled():
            return "cancelled", None
        error = (
            RuntimeError("cancelled itself") if self._work.cancelled() else self._work.exception()
        )
        if error is None:
            return "completed", None
        if isinstance(error, RoostError):
            return "failed", error
        logger.error("Run %s crashed", self.run.id, exc_info=error)
        cause = f"The runtime of {self.run.agent_id} crashed: {type(error).__name__}: {error}"
        return "failed", RunFailed(cause, "runtime_crashed")

    async def _end(self, state: State, failure: RoostError | None) -> None:
        if self._recorder.message is None:
            self._recorder.message = await self.log.commit(self._message)
        if self._has_waited or state != "completed":
            for approval in await self.log.commit(lambda c: approvals.withdraw(c, self.run.id)):
                approvals.log_decision(self.log, approval)
        if self._context:
            await self._context.warn_of_budgets()
        self._recorder.end(state, failure)

    async def _perform(self) -> None:
        await self._place.has_slot.wait()
        if self.run.crashes >= MAX_CRASHES:
            cause = f"Roost went down {MAX_CRASHES} times during this run, so it is not resumed."
            raise RunFailed(cause, "runtime_crashed")
        resolved = self._parts.ready_agent(self.run.agent_id)
        self._seconds_allowed = resolved.agent.timeout_seconds
        try:
            async with asyncio.timeout(None) as self._deadline:
                self._start_clock()
                await self._drive(resolved)
        except TimeoutError:
            if not self._deadline or not self._deadline.expired():
                raise
            cause = f"The run worked past its timeoutSeconds of {self._seconds_allowed:g}."
            raise RunFailed(cause, "timeout") from None
        finally:
            self._deadline = None

    async def _drive(self, resolved: ResolvedAgent) -> None:
        turn, context = await self._prepare(resolved)
        if self.log.last_id:
            self._recorder.record(Resumed(message="Roost restarted, and the run carries on."))
        runtime = self._parts.runtime_for(turn.agent)
        async with aclosing(runtime.run(turn, context)) as events:
            async for event in events:
                self._recorder.record(event)
                if self.log.last_id - self.log.committed_id > MAX_UNCOMMITTED:
                    await self.log.flush()

    async def _prepare(self, resolved: ResolvedAgent) -> tuple[Turn, RunContext]:
        parts, run, agent = self._parts, self.run, resolved.agent
        options = RunOptions.model_validate(run.options)
        policy = agent.policy.in_mode(options.permission_mode)
        session, message, checkpoints = await self.log.commit(self._start)
        self._recorder.message = message
        workspace = await parts.workspaces.prepare(agent, run.owner, run.session_id, run.id)
        self._recorder.facts |= {
            "model": agent.model,
            "cwd": str(workspace),
            "permission_mode": policy.mode,
        }
        shown = {"cwd": str(workspace), "runtime": agent.runtime_name, "model": agent.model}
        if any(getattr(session, name) != value for name, value in shown.items()):
            self.log.defer(lambda c: sessions.change(c, run.session_id, **shown))
        turn = Turn(
            run_id=run.id,
            session_id=run.session_id,
            agent=agent,
            endpoint=resolved.endpoint,
            policy=policy,
            message=message,
            sender=run.owner,
            checkpoints=checkpoints,
            attempt=run.attempt,
            crashed=self._crashed,
            launch=resolved.launch,
            workspace=workspace,
            home=parts.workspaces.agent_home(agent, run.owner),
            hidden=[parts.home, *parts.resolved.hidden],
        )
        # "Always" is a pre-approval too, so a run that was tightened goes without it.
        tightened = is_stricter(policy.mode, agent.permission_mode)
        always = set() if tightened else set(session.always_allowed)
        may_ask = options.approvals == "wait"
        asker = approvals.Approvals(run, self.log, policy, may_ask, always, self._waiting)
        limits = [
            *budgets.limits_of("The request's", options.budget, {}),
            *budgets.agent_limits(agent),
            *budgets.node_limits(parts.resolved.config),
        ]
        self._context = RunContext(run, self.log, self._recorder, parts.checkpoints, asker, limits)
        return turn, self._context

    def _start(self, connection: Connection) -> tuple[AnyRow, Message, list[Json]]:
        run = self.run
        state = {"state": "running"} if run.state == "queued" else {}
        runs.change(connection, run.id, working=True, **state)
        entries = self._parts.checkpoints.entries(connection, run.session_id)
        return sessions.find(connection, run.session_id), self._message(connection), entries

    def _message(self, connection: Connection) -> Message:
        return self._parts.checkpoints.message(connection, self.run.session_id, self.run.id)

    @asynccontextmanager
    async def _waiting(self) -> AsyncIterator[None]:
        """While a run waits on a person it holds no slot, and its clock stands still."""
        self._has_waited = True
        self._waits += 1
        self._parts.queue.free_slot(self._place)
        self._recorder.stop_clock()
        self._set_deadline(None)
        if self._stopping:
            self._interrupt()
        try:
            yield
        finally:
            self._waits -= 1
        self._parts.queue.want_slot(self._place)
        await self._place.has_slot.wait()
        if not self._waits:
            self._start_clock()

    def _start_clock(self) -> None:
        self._recorder.start_clock()
        left = self._seconds_allowed - self._recorder.progress.duration_ms / 1000
        self._set_deadline(asyncio.get_running_loop().time() + left)

    def _set_deadline(self, when: float | None) -> None:
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(when)
