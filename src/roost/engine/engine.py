"""Takes runs from every door, and lets callers follow, cancel and decide."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Unpack

from sqlalchemy import Connection

from roost.core.access import Principal, Role
from roost.core.errors import RoostError
from roost.core.events import Event, Logged
from roost.core.rows import ApprovalRow, RunFilter, RunRow
from roost.core.run import UNFINISHED, Decision, Run, RunRequest
from roost.core.settings.agent import Agent
from roost.core.settings.config import ResolvedAgent
from roost.engine.access import authorize
from roost.engine.agents.catalog import Catalog
from roost.engine.coordinator import Coordinator
from roost.engine.feature import Feature, overriding
from roost.engine.runs import approvals, recovery
from roost.engine.runs.active import ActiveRun
from roost.engine.runs.early_load import EarlyLoad
from roost.engine.runs.event_log import LogWriter
from roost.engine.runs.finish import Finisher
from roost.engine.runs.prepare import Preparer, Stored
from roost.engine.runs.queue import Queue
from roost.engine.runs.recovery import Recovered
from roost.engine.runs.runtimes import Runtimes
from roost.engine.runs.submit import Submission, Submitter, from_request
from roost.engine.runs.tools import AgentTool, Invocation
from roost.engine.signals import SESSION, STOPPING, Signals
from roost.store import events, people, run_tree, runs
from roost.store.approvals import find as find_approval
from roost.store.db.backend import StorageUnavailable
from roost.store.db.database import Database, WriteProbe
from roost.store.tables.people import namespaces

logger = logging.getLogger(__name__)
GRACE_SECONDS = 10
HEARTBEAT_SECONDS = 15


class Stopping(RoostError):
    def __init__(self) -> None:
        message = "Roost is shutting down. Unfinished runs carry on when it is back."
        super().__init__(message, "shutting_down", 503)


class QueueFull(RoostError):
    def __init__(self) -> None:
        message = "The queue is full. Try again later, or raise server.maxQueued."
        super().__init__(message, "queue_full", 429)


@dataclass(frozen=True)
class Caller:
    """Says who is asking, and through what."""

    engine: "Engine"
    principal: Principal
    invocation: Invocation | None = None
    """It is set when the caller is an agent in a run."""
    origin: str | None = None
    """The name of the door."""
    traceparent: str = ""

    def marked(self, submission: Submission) -> Submission:
        """Gives the submission with this caller's origin and trace."""
        origin = submission.origin or self.origin
        return replace(submission, origin=origin, traceparent=self.traceparent)


@dataclass
class Engine:
    """Takes runs from every door, and performs them in this process."""

    _database: Database
    _catalog: Catalog
    _signals: Signals
    _coordinator: Coordinator
    _queue: Queue
    _writer: LogWriter
    _submitter: Submitter
    _preparer: Preparer
    _runtimes: Runtimes
    _finisher: Finisher
    _features: Sequence[Feature]

    def __post_init__(self) -> None:
        self.started_at = time.time()
        self.is_stopping = False
        self._started = time.monotonic()
        self.active: dict[str, ActiveRun] = {}
        """It has the unfinished runs of this process, by id."""
        self._accepting: set[asyncio.Task[RunRow]] = set()
        self._arriving = 0
        """It counts the runs that were admitted, and are not yet in the queue."""
        self._recovering = asyncio.Lock()
        self._recovered_all = self._coordinator.places_runs
        self._probe = WriteProbe(self._database)
        self._heartbeat = asyncio.create_task(self._beat())
        self._with_tools = overriding(self._features, Feature.tools)
        for feature in self._features:
            feature.attach(self)

    @property
    def uptime(self) -> int:
        """Gives the milliseconds since the start."""
        return int((time.monotonic() - self._started) * 1000)

    @property
    def is_stalled(self) -> bool:
        """Says whether runs are waiting for the database to take writes again."""
        return self._writer.is_stalled

    def is_offline(self, agent: Agent) -> bool:
        """Says whether the agent's runs have to wait for its worker or its host."""
        return self._runtimes.of(agent).is_offline(agent)

    async def check_ready(self) -> None:
        """Raises unless new work would be taken. Anyone may ask, so it tells no details."""
        if self.is_stopping:
            raise Stopping
        if self._writer.is_stalled or not await self._probe.passes():
            message = "The database cannot be reached or written. See the server's log."
            raise RoostError(message, "storage_unavailable", 503)

    async def recover(self, session_id: str | None = None) -> None:
        """Takes up the unfinished runs of earlier processes: all of them, or one session's."""
        if self._recovered_all:
            return
        async with self._recovering:
            ours = set(self.active)
            claimed = await self._database.write(lambda c: recovery.claim(c, session_id, ours))
            for run, recovered in claimed:
                self.start(run, recovered)
            if claimed:
                logger.info("Taking up %d unfinished runs", len(claimed))
            self._recovered_all = session_id is None

    async def close(self, grace: float = GRACE_SECONDS) -> None:
        if self.is_stopping:
            return
        self.is_stopping = True
        async with self._coordinator.leaving():
            await self._stop_runs(grace)

    async def _stop_runs(self, grace: float) -> None:
        self._queue.resize(0)
        self._signals.send_here(STOPPING)
        self._signals.wake_all(SESSION)
        for active in self.active.values():
            active.stop(grace)
        if tasks := [active.task for active in self.active.values()]:
            # A runtime that ignores its cancellation is left as a crash would leave it.
            await asyncio.wait(tasks, timeout=grace + GRACE_SECONDS)
        with suppress(TimeoutError):  # The database may be away.
            accepted = asyncio.gather(*self._accepting, return_exceptions=True)
            await asyncio.wait_for(accepted, GRACE_SECONDS)
        self._heartbeat.cancel()

    async def submit(
        self, caller: Caller, agent_id: str, request: RunRequest, attended: bool, key: str | None
    ) -> RunRow:
        """Stores a run and starts it. With a `key`, the same request makes one run."""
        resolved = authorize.agent(self._catalog, caller.principal, agent_id, "member")
        marks = caller.origin, caller.traceparent
        submission = from_request(resolved, caller.principal, request, attended, key, *marks)
        return await self.accept(submission)

    async def retry(
        self, caller: Caller, run_id: str, agent_id: str | None, attended: bool
    ) -> RunRow:
        """Sends a run's message again: in its session, or to another agent in a new one."""
        sender = caller.principal
        run = await self._database.read(lambda c: authorize.own_run(c, sender, run_id))
        resolved = authorize.agent(self._catalog, sender, agent_id or run.agent_id, "member")
        if run.state in UNFINISHED and agent_id is None:
            raise RoostError("The run has not ended. Cancel it first.", "run_unfinished", 409)
        submission = caller.marked(await self._submitter.again(sender, run, resolved, attended))
        if run.state in UNFINISHED and submission.parent:
            return await asyncio.shield(self._replace_task(run, submission))
        if run.state in UNFINISHED:
            await self._submitter.check(submission)
            await self.cancel(sender, run_id)
        return await self.accept(submission)

    async def _replace_task(self, old: RunRow, submission: Submission) -> RunRow:
        """Stores the new task first, so that a sender who wakes at the old one's end finds it."""
        new = await self.accept(submission)
        await self.cancel_all(id=old.id)
        return new

    async def accept(self, submission: Submission) -> RunRow:
        """Checks a submission, stores it as a run, and starts that."""
        session_id, settings = await self._submitter.check(submission)
        if session_id:
            await self.recover(session_id)
        if self.is_stopping and submission.parent is None:
            raise Stopping
        is_full = self._is_full(session_id, self.is_offline(submission.resolved.agent))
        if not is_full:
            self._arriving += 1
        has_room = self._queue.room >= self._arriving
        early = EarlyLoad(self._preparer, self._coordinator, submission, settings, has_room)
        # A caller that gives up must not leave a stored run that nothing performs.
        task = asyncio.create_task(self._admit(submission, early, is_full))
        self._accepting.add(task)
        task.add_done_callback(self._accepting.discard)
        return await asyncio.shield(task)

    def follow(self, run: RunRow, after: int = 0) -> AsyncGenerator[list[Logged], None]:
        """Yields committed events, in batches, until the run ends or this process stops.

        An empty batch is a heartbeat. A follower that falls behind reads from the database.
        """
        return self._coordinator.follow(run, after, self._follow_here)

    async def _follow_here(self, run: RunRow, after: int) -> AsyncGenerator[list[Logged], None]:
        active = self.active.get(run.id)
        while True:
            batch = active.log.recent(after) if active else None
            if batch is None:
                read = partial(events.after, run=run.number, event_id=after)
                batch = await self._database.read(read)
            if not batch:
                if active is None or active.log.closed:
                    return
                await active.log.changed()
                batch = active.log.recent(after) or []
            after = batch[-1].id if batch else after
            yield batch

    async def find(self, principal: Principal, run_id: str) -> RunRow:
        """Gives a run that the principal may see. `follow`, `get` and `outcome` do not check."""
        return await self._database.read(lambda c: authorize.run(c, principal, run_id))

    async def last_event_id(self, run: RunRow) -> int:
        return await self._database.read(lambda c: events.last_id(c, run.number))

    async def get(self, run_id: str, wait: float = 0) -> Run:
        """Gives a run, after waiting up to `wait` seconds for it to end or to need a person."""

        def read(connection: Connection) -> tuple[RunRow, Run, int]:
            row = runs.find(connection, run_id)
            seen = events.ask_last_id(connection, row.number)
            return row, runs.view(connection, row), seen()

        if wait:
            row, run, seen = await self._database.read(read)
            if run.state not in ("queued", "running"):
                return run
            await self._wait_for_person(row, seen, wait)
        return await self._database.read(lambda c: runs.view(c, runs.find(c, run_id)))

    async def _wait_for_person(self, run: RunRow, after: int, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), aclosing(self.follow(run, after)) as batches:
                async for batch in batches:
                    if any(event.type == "approval" for event in batch):
                        break

    async def outcome(self, run_id: str) -> Run:
        """Waits for the run to end, however long it takes."""
        await self.ended(run_id)
        run = await self.get(run_id)
        if run.state in UNFINISHED:
            raise Stopping
        return run

    async def ended(self, run_id: str) -> None:
        """Waits until the run has ended, or this process stops."""
        if active := self.active.get(run_id):
            await asyncio.wait([active.task])
        if not (active and active.end) or active.run.lineage:
            await self._coordinator.ended(run_id)

    async def cancel(self, principal: Principal, run_id: str) -> Run:
        database = self._database
        try:
            found = await database.write(
                lambda c: _request_cancel(c, principal, run_id), exclusive=False
            )
        except StorageUnavailable:
            # It may be this very run that fills the disk.
            found = [await database.read(lambda c: authorize.own_run(c, principal, run_id))]
        await asyncio.gather(*(self.interrupt(run.session_id, run.id) for run in found))
        return await self.get(run_id)

    async def cancel_all(self, **equal: Unpack[RunFilter]) -> None:
        """Cancels the unfinished runs that have these column values."""
        found = await self._database.write(lambda c: runs.request_cancel(c, **equal))
        await asyncio.gather(*(self.interrupt(run.session_id, run.id) for run in found))

    async def interrupt(self, session_id: str, run_id: str) -> None:
        """Ends a run whose cancel is stored."""
        await self.recover(session_id)
        if active := self.active.get(run_id):
            active.cancel()
            await asyncio.wait([active.task], timeout=GRACE_SECONDS)
            return
        self._coordinator.wake_holders()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.ended(run_id), GRACE_SECONDS)

    async def decide(
        self,
        principal: Principal,
        approval_id: str,
        decision: Decision,
        answer: str | None = None,
        message_id: str | None = None,
    ) -> ApprovalRow:
        def store(connection: Connection) -> ApprovalRow:
            runs.lock_for(connection, find_approval(connection, approval_id).run_id)
            approval = authorize.approval(connection, self._catalog, principal, approval_id)
            decided = approvals.ApprovalAnswer(decision, answer, principal.name, message_id)
            return self._submitter.store_decision(connection, approval, decided)

        # Shielded, or a caller that goes away would leave the run unaware of the decision.
        return await asyncio.shield(self._announce(self._database.write(store, exclusive=False)))

    async def check_namespace(self, principal: Principal, name: str, role: Role) -> None:
        """Raises unless the namespace exists, and the principal has that role in it."""
        authorize.namespace(principal, name, role)
        await self._database.read(lambda c: people.find(c, namespaces, name))

    async def _announce(self, decided: Awaitable[ApprovalRow]) -> ApprovalRow:
        approval = await decided
        if active := self.active.get(approval.run_id):
            active.notify(approval.id)
        else:
            self._coordinator.wake_holders()
        return approval

    def _is_full(self, session_id: str | None, is_offline: bool) -> bool:
        """Says whether a new run is one too many, which only one that has to queue can be."""
        if self._coordinator.places_runs:
            return False
        server, queue = self._catalog.config.server, self._queue
        overflow = queue.working + self._arriving - server.max_running
        if is_offline or (session_id and (queue.holds(session_id) or self._arriving)):
            return queue.queued + self._arriving >= server.max_queued
        return overflow >= 0 and queue.queued + overflow >= server.max_queued

    async def _admit(self, submission: Submission, early: EarlyLoad, is_full: bool) -> RunRow:
        with self._coordinator.admitting(submission) as admitted:
            return await self._store(admitted, early, is_full)

    async def _store(self, submission: Submission, early: EarlyLoad, is_full: bool) -> RunRow:
        def store(connection: Connection) -> tuple[RunRow, bool]:
            early.stored = None  # An earlier try may have been rolled back.
            if earlier := submission.earlier(connection):
                return earlier, False
            if is_full:
                raise QueueFull
            return self._submitter.store(connection, submission, early.load), True

        try:
            run, is_new = await self._database.write(store, exclusive=False)
        finally:
            if not is_full:
                self._arriving -= 1
        if is_new and not self.is_stopping:
            self._take_new(run, early.stored)
        return run

    def _take_new(self, run: RunRow, stored: Stored | None = None) -> None:
        if not self._coordinator.take(run):
            self.start(run, None, stored)

    def start(self, run: RunRow, recovered: Recovered | None, stored: Stored | None = None) -> None:
        """Performs a stored run in this process."""
        active = self.active[run.id] = ActiveRun(
            run,
            recovered,
            stored,
            self._catalog,
            self._queue,
            self._writer,
            self._preparer,
            self._runtimes,
            self._finisher,
            self._tools_of,
            self._coordinator.pass_up if self._coordinator.places_runs else self._pass_up,
        )
        active.task.add_done_callback(lambda _: self._forget(active))
        self._signals.send_here(SESSION, run.session_id)

    def _tools_of(self, agent: ResolvedAgent) -> list[AgentTool]:
        return [tool for feature in self._with_tools for tool in feature.tools(self, agent)]

    def _pass_up(self, run: RunRow, event: Event) -> None:
        """Adds a task's event to the logs of the runs above it."""
        for run_id in run_tree.steps(run.lineage):
            if (above := self.active.get(run_id)) and above.log.last_id:
                above.log.append(event)

    def _forget(self, active: ActiveRun) -> None:
        del self.active[active.run.id]
        self._signals.send_here(SESSION, active.run.session_id)
        self._coordinator.forget(active)
        if active.end is None:
            return
        for run in active.end.cancelled:
            if below := self.active.get(run.id):
                below.cancel()
        for run in [] if self.is_stopping else active.end.new_runs:
            self._take_new(run)
        for action in active.end.after_commit:
            action()

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            for active in self.active.values():
                active.log.wake()


def _request_cancel(connection: Connection, principal: Principal, run_id: str) -> list[RunRow]:
    """Stores the cancel of a run and all below it, so that a crash cannot bring one back."""
    runs.lock_for(connection, run_id)
    run = authorize.own_run(connection, principal, run_id)
    below = run_tree.request_cancel_below(connection, run)
    if run.state not in (*UNFINISHED, "cancelled") and not below:
        raise RoostError(f"The run has already ended: {run.state}", "run_ended", 409)
    runs.change(connection, run_id, cancel_requested=True)
    return [run, *below]
