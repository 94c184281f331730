"""Takes one run from the queue to its end, or to a shutdown."""

import asyncio
import contextvars
import itertools
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from roost.core.errors import RoostError, RunFailed, crashed
from roost.core.events import Event, Notice, Resumed
from roost.core.logs import RUNS_LOGGER, about
from roost.core.progress import Progress
from roost.core.rows import RunRow
from roost.core.run import State
from roost.core.settings.config import ResolvedAgent
from roost.core.settings.kinds import RuntimeKind
from roost.engine.agents.catalog import Catalog
from roost.engine.feature import RunEnd
from roost.engine.runs import approvals
from roost.engine.runs.context import RunContext
from roost.engine.runs.event_log import LogWriter, RunLog, Superseded
from roost.engine.runs.finish import Finisher, approval_needed
from roost.engine.runs.output import accept_answer
from roost.engine.runs.prepare import Preparer, Stored, ToolSource
from roost.engine.runs.queue import Queue, WorkTimer
from roost.engine.runs.recovery import Recovered
from roost.engine.runs.runtimes import Runtimes
from roost.engine.signals import wait_for_event
from roost.host.protocol import attempt_key
from roost.host.server.attempt_proxy import HostLost
from roost.store import locks, run_tree, runs

logger = logging.getLogger(__name__)
runs_logger = logging.getLogger(RUNS_LOGGER)
MAX_CRASHES = 3
MAX_PAUSE_EXPONENT = 6
AGENT_POLL_SECONDS = 0.25


@dataclass(eq=False, repr=False)
class ActiveRun:
    """Owns the state of an unfinished run in this process. Start reading at `_main`."""

    run: RunRow
    _recovered: Recovered | None
    _stored: Stored | None
    """It was loaded as the run was stored, and holds only if the run begins at once."""
    _catalog: Catalog
    _queue: Queue
    _writer: LogWriter
    _preparer: Preparer
    _runtimes: Runtimes
    _finisher: Finisher
    _tools_of: ToolSource
    _pass_up: Callable[[RunRow, Event], None]

    def __post_init__(self) -> None:
        last_id = self._recovered.last_id if self._recovered else 0
        self.log = RunLog(self._writer, self.run, last_id, self.abandon, self._pass_up)
        self.end: RunEnd | None = None
        """It is set once the run's end is committed."""
        self._recorder = self._preparer.recorder(self.run, self.log)
        self._entry = self._queue.join(self.run.session_id, self.run.priority)
        if not self._entry.has_slot.is_set():
            self._stored = None
        self._timer = WorkTimer(self._queue, self._entry, self._recorder, self._on_wait)
        self._logging = RunLogging(self.run)
        self._context: RunContext | None = None
        self._signer: ResolvedAgent | None = None
        self._work: asyncio.Task[None] | None = None
        self._is_recovered = self._recovered is not None
        self._crashed = self._recovered is not None and self._recovered.crashed
        self._has_waited = self.run.state != "queued"
        self._cancelled = self._interrupted = self.run.cancel_requested
        self._stopping = False
        self._must_leave = asyncio.Event()
        self.task = self._logging.task(self._main())

    async def _main(self) -> None:
        async def work() -> None:
            await self._wait()
            while True:
                async with self._attempt():
                    context = await self._prepare()
                    await self._execute(context)
                    if await self._is_answered(context):
                        return

        # Only this task is ever cancelled, so nothing interrupts the finish.
        self._work = asyncio.create_task(work())
        if self._interrupted:
            self._work.cancel()
        await self._finish(self._work)

    @property
    def host(self) -> str | None:
        return self._context.host if self._context else self.run.host

    def cancel(self) -> None:
        self._cancelled = True
        self._interrupt()

    def stop(self, grace: float) -> None:
        """Leaves the run for the next start. One that works in this process may finish first."""
        self._stopping = True
        self._must_leave.set()
        if self._entry.has_slot.is_set() and not (self.host or self._kind().is_external):
            asyncio.get_running_loop().call_later(grace, self._interrupt)
        else:
            self._interrupt()

    def abandon(self) -> None:
        """Gives the run up, since another replica has it now."""
        self.log.is_superseded = True
        self._must_leave.set()
        self._interrupt()

    def notify(self, approval_id: str) -> None:
        """Tells the run that one of its approvals is decided."""
        if self._context:
            self._context.approvals.notify(approval_id)

    async def _wait(self) -> None:
        """Waits for a slot, and until the agent can take the run."""
        if self._stored:
            return
        run = self.run
        expiry = run.expires_at if run.state == "queued" else None
        try:
            async with asyncio.timeout(expiry and expiry - time.time()):
                await self._entry.has_slot.wait()
                await self._wait_for_agent()
                if run.state == "queued" and (found := self._catalog.get(run.performer)):
                    runtime, is_new = self._runtimes.of(found.agent), not self._is_recovered
                    await runtime.wait_for_start(run, self.log, self._timer, is_new)
            if expiry and expiry < time.time():
                raise TimeoutError
        except TimeoutError:
            cause = "It had not started when its time to live ran out."
            raise RunFailed(cause, "expired") from None
        if self.log.last_id and not self.host:
            self._recorder.record(Resumed(message="Roost restarted, and the run carries on."))

    async def _wait_for_agent(self) -> None:
        """Waits out a missing agent, so that a start without a key does not cost queued work."""
        if why := self._why_not_ready():
            waits = "Run %s waits until its agent can run, or for a cancel. %s"
            logger.warning(waits, self.run.id, why)
            async with self._timer.waiting():
                while self._why_not_ready():
                    await asyncio.sleep(AGENT_POLL_SECONDS)

    def _why_not_ready(self) -> str | None:
        catalog, performer = self._catalog, self.run.performer
        find = catalog.ready_agent if self._is_recovered else catalog.agent
        try:
            catalog.agent(self.run.agent_id)
            agent = find(performer).agent
        except RoostError as error:
            return f"{performer}: {error}" if self._is_recovered else None
        is_ready = self.host or self._runtimes.of(agent).is_ready(agent)
        return None if is_ready else f"{performer} is offline."

    @asynccontextmanager
    async def _attempt(self) -> AsyncIterator[None]:
        """Times one attempt, and swallows a failure after which there is another."""
        seconds = (
            self._timer.seconds or self._catalog.agent(self.run.agent_id).agent.timeout_seconds
        )
        self._logging.start(self.run)
        try:
            async with self._timer.working(seconds):
                yield
        except HostLost as lost:
            # As with the server, going down while the run waits is not the run's doing.
            stored = await self.log.commit(lambda c: runs.find(c, self.run.id))
            self._crashed = lost.crashed and stored.working and stored.state == "running"
            self._recorder.record(Resumed(message="The host restarted, and the run carries on."))
            await self._next_attempt(self.run.performer)
            await self._wait_for_agent()
        except RunFailed as failure:
            agent = self._catalog.agent(self.run.performer).agent
            fallback = agent.fallback and agent.neighbour(agent.fallback)
            if not fallback or not (failure.code == "quota_exhausted" or failure.provider_down):
                raise
            handover = f"{fallback} takes over from {self.run.performer}."
            self._recorder.record(Notice(message=f"{handover} {failure}"))
            self._recorder.record(Resumed(message=handover))
            self._crashed = False
            await self._next_attempt(fallback)

    async def _next_attempt(self, performer: str) -> None:
        run_id, has_crashed = self.run.id, self._crashed
        run = await self.log.commit_next_attempt(
            lambda c: runs.next_attempt(c, run_id, has_crashed, performer=performer)
        )
        self._release_host()
        self.run, self._context = run, None

    async def _prepare(self) -> RunContext:
        if self.run.crashes >= MAX_CRASHES and not self._kind().pulls_tasks:
            cause = f"Roost went down {MAX_CRASHES} times during this run, so it is not resumed."
            raise RunFailed(cause, "runtime_crashed")
        self._signer = self._catalog.get(self.run.performer)  # A reload may replace it.
        stored, self._stored = self._stored, None
        self._context = await self._preparer.prepare(
            self.run, self.log, self._recorder, self._timer, self._tools_of, self._crashed, stored
        )
        return self._context

    async def _execute(self, context: RunContext) -> None:
        if context.host:
            runtime = self._runtimes.holding(context.host)
        else:
            runtime = self._runtimes.of(context.turn.agent, self._recorder.message)
        async with aclosing(runtime.run(context.turn, context)) as events:
            async for event in events:
                await context.emit(event)

    async def _is_answered(self, context: RunContext) -> bool:
        """Checks the answer. One that misses its schema may lead to another attempt."""
        recorder = self._recorder
        if approval_needed(self.run, recorder.progress) or await accept_answer(
            context.turn, recorder
        ):
            return True
        self._crashed = False
        await self._next_attempt(self.run.performer)
        return False

    async def _finish(self, work: asyncio.Task[None]) -> None:
        """Waits for the work, and then stores the run's end or leaves it for the next start."""
        try:
            await asyncio.wait([work])
            try:
                await self._end_or_leave(work)
            except Superseded:
                raise
            except Exception:
                logger.exception("Run %s fails, since its end could not be stored", self.run.id)
                await self._fail_until_stored()
            if self.end:
                self._release_host()
        except Superseded:
            logger.warning("Run %s was taken over", self.run.id)
        finally:
            self._queue.leave(self._entry)
            self.log.close()
            self._logging.close()

    async def _end_or_leave(self, work: asyncio.Task[None]) -> None:
        await self._finisher.end_processes(self.run)
        if self.log.is_superseded:
            raise Superseded
        if work.cancelled() and self._stopping and not self._cancelled:
            self._recorder.stop_clock()
            self._recorder.save(working=False)
            await self.log.flush()
            return
        if self._context:
            await self._preparer.end_turn(self._context.turn)
        await self._store_end(*self._outcome(work))

    async def _fail_until_stored(self) -> None:
        """Stays first in its session meanwhile, so that the next run starts only after this end."""
        cause = "The run's last events could not be stored. The server's log says why."
        for tries in itertools.count():
            try:
                return await self._store_end("failed", RunFailed(cause, "runtime_crashed"))
            except Superseded:
                raise
            except Exception as error:
                waits = "The end of run %s is not stored yet, so its session waits: %s"
                logger.error(waits, self.run.id, type(error).__name__)
            self._queue.free_slot(self._entry)
            if await wait_for_event(self._must_leave, 2 ** min(tries, MAX_PAUSE_EXPONENT)):
                return

    def _outcome(self, work: asyncio.Task[None]) -> tuple[State, RoostError | None]:
        if self._cancelled and work.cancelled():
            return "cancelled", None
        error = RuntimeError("it cancelled itself") if work.cancelled() else work.exception()
        if error is None:
            failure = approval_needed(self.run, self._recorder.progress)
            return "failed" if failure else "completed", failure
        if isinstance(error, RoostError):
            return "expired" if error.code == "expired" else "failed", error
        logger.error("Run %s crashed", self.run.id, exc_info=error)
        return "failed", crashed(self.run.performer, error)

    async def _store_end(self, state: State, failure: RoostError | None) -> None:
        run, context, recorder = self.run, self._context, self._recorder
        has_begun = context is not None or self.log.last_id > 0
        await recorder.load_message()
        found = self._catalog.get(run.performer)
        if found and state != "completed":
            await self._runtimes.of(found.agent).abandon(run, self.log, recorder)
        has_asked = run.attempt > 1 or (context and context.approvals.has_asked)
        if self._has_waited or has_asked or state != "completed":
            for approval in await self.log.commit(lambda c: approvals.withdraw(c, run.id)):
                approvals.log_decision(self.log, approval)
        if context and state == "completed":
            await context.warn_of_budgets()
        # Its answer may go into a session above, whose lock is taken in order with its own.
        session_locks = []
        if run.owes_answer:
            above = await self.log.commit(lambda c: run_tree.ancestors(c, run))
            session_locks = [locks.of_session(sender.session_id) for sender in above]
        cost = recorder.progress.cost_usd
        if self._is_recovered or (context and context.has_operations):
            cost = await self.log.commit(lambda c: run_tree.cost_usd(c, run))
        recorder.end(state, failure, cost)
        signer = self._signer or found
        finish = partial(self._finisher.finish, run, signer, recorder.progress, has_begun)
        self.end = await self.log.commit(finish, session_locks, reads_spend=False)
        self._logging.end(self.end.run, recorder.progress)

    def _release_host(self) -> None:
        if host := self.host:
            cursor = self._context.cursor if self._context else self.run.host_cursor
            key = attempt_key(self.run.id, self.run.attempt)
            self._runtimes.holding(host).release(host, key, cursor)

    def _kind(self) -> RuntimeKind:
        found = self._catalog.get(self.run.performer)
        return found.agent.kind if found else RuntimeKind()

    def _on_wait(self) -> None:
        self._has_waited = True
        if self._stopping:
            self._interrupt()

    def _interrupt(self) -> None:
        self._interrupted = True
        if self._work and not self._work.cancelling():
            if self._context:
                self._context.leaving = self.log.is_superseded or not self._cancelled
            self._work.cancel()


class RunLogging:
    """Writes a run's start and end to the server's log, and its ids on every line in between."""

    def __init__(self, run: RunRow) -> None:
        self._about = {"runId": run.id, "sessionId": run.session_id, "agentId": run.agent_id}

    def task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Starts a task in which every log line, from any library, names the run."""
        context = contextvars.copy_context()
        context.run(about.set, self._about)
        return asyncio.create_task(work, context=context)

    def start(self, run: RunRow) -> None:
        if runs_logger.isEnabledFor(logging.INFO):
            fields = {"event": "run_started", "attempt": run.attempt, "user": run.owner}
            fields["parentRunId"] = run.parent_run_id
            runs_logger.info("Run %s started", run.id, extra={"roost_fields": fields})

    def end(self, run: RunRow, progress: Progress) -> None:
        if runs_logger.isEnabledFor(logging.INFO):
            fields = {
                "event": "run_ended",
                "state": run.state,
                "code": progress.code,
                "durationMs": progress.duration_ms,
                "tokens": progress.usage.total,
                "costUsd": progress.cost_usd,
            }
            runs_logger.info("Run %s ended: %s", run.id, run.state, extra={"roost_fields": fields})

    def close(self) -> None:
        self._about.clear()
