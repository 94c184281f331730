"""The calls that every door makes: submit, follow, cancel and decide."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from sqlalchemy import Connection

from roost.core.config import ResolvedConfig
from roost.core.errors import RoostError
from roost.core.events import Logged
from roost.core.run import UNFINISHED, Decision, Run, RunOptions, RunRequest
from roost.engine import approvals
from roost.engine.attempt import Attempt
from roost.engine.parts import Parts
from roost.engine.submission import Submission, from_request
from roost.store import events, runs
from roost.store.pages import AnyRow

GRACE_SECONDS = 10
HEARTBEAT_SECONDS = 15


class Stopping(RoostError):
    def __init__(self) -> None:
        message = "Roost is shutting down. Unfinished runs carry on when it is back."
        super().__init__(message, "shutting_down", 503)


class Engine:
    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.started = time.monotonic()
        self._attempts: dict[str, Attempt] = {}
        self._accepting: set[asyncio.Task[AnyRow]] = set()
        self._recovering = asyncio.Lock()
        self._recovered_all = False
        self._stopping = False
        self._heartbeat = asyncio.create_task(self._beat())

    def configure(self, resolved: ResolvedConfig) -> None:
        self.parts.resolved = resolved
        self.parts.queue.resize(resolved.config.server.max_running)

    async def recover(self, session_id: str | None = None) -> None:
        """Take up the unfinished runs of earlier processes: all of them, or one session's."""
        if self._recovered_all:
            return
        async with self._recovering:
            ours = set(self._attempts)
            claimed = await self.parts.database.write(lambda c: _claim(c, session_id, ours))
            for run, last_id, crashed in claimed:
                self._watch(Attempt(self.parts, run, last_id, crashed))
            self._recovered_all = session_id is None

    async def close(self, grace: float = GRACE_SECONDS) -> None:
        self._stopping = True
        self.parts.queue.resize(0)
        await asyncio.gather(*self._accepting, return_exceptions=True)
        for attempt in self._attempts.values():
            attempt.stop(grace)
        if tasks := [attempt.task for attempt in self._attempts.values()]:
            # A runtime that ignores its cancellation is left as a crash would leave it.
            await asyncio.wait(tasks, timeout=grace + GRACE_SECONDS)
        self._heartbeat.cancel()

    async def submit(
        self, sender: str, agent_id: str, request: RunRequest, attended: bool, key: str | None
    ) -> AnyRow:
        """Returns once the run is committed. With a `key`, the same request makes one run."""
        resolved = self.parts.ready_agent(agent_id)
        return await self._accept(from_request(resolved, sender, request, attended, key))

    async def retry(self, sender: str, run_id: str, agent_id: str | None = None) -> AnyRow:
        """Send a run's message again: in its session, or to another agent in a new one."""
        parts = self.parts
        run = await self.find(run_id)
        resolved = parts.ready_agent(agent_id or run.agent_id)
        if run.state in UNFINISHED and agent_id is None:
            raise RoostError("The run has not ended. Cancel it first.", "run_unfinished", 409)
        message = await parts.database.read(
            lambda c: parts.checkpoints.message(c, run.session_id, run_id)
        )
        session_id = run.session_id if resolved.agent.id == run.agent_id else None
        options = RunOptions.model_validate(run.options)
        submission = Submission(resolved, sender, message, options, session_id, retry_of=run_id)
        if run.state in UNFINISHED:
            await self.cancel(run_id)
        return await self._accept(submission)

    async def follow(self, run: AnyRow, after: int = 0) -> AsyncGenerator[list[Logged], None]:
        """Committed events, in batches, until the run ends or this process stops.

        An empty batch is a heartbeat. A follower that falls behind reads from the database.
        """
        attempt = self._attempts.get(run.id)
        while True:
            batch = attempt.log.recent(after) if attempt else None
            if batch is None:
                batch = await self._read_events(run.number, after)
            if not batch:
                if attempt is None or attempt.log.closed:
                    return
                await attempt.log.changed()
                batch = attempt.log.recent(after) or []
            after = batch[-1].id if batch else after
            yield batch

    async def find(self, run_id: str) -> AnyRow:
        return await self.parts.database.read(lambda c: runs.find(c, run_id))

    async def get(self, run_id: str, wait: float = 0) -> Run:
        """With `wait`, returns early when the run ends or waits on a person."""
        attempt = self._attempts.get(run_id)
        seen = attempt.log.committed_id if attempt else 0
        run = await self.parts.database.read(lambda c: runs.view(c, runs.find(c, run_id)))
        if not (wait and attempt and run.state in ("queued", "running")):
            return run
        with suppress(TimeoutError):
            async with asyncio.timeout(wait), aclosing(self.follow(attempt.run, seen)) as batches:
                async for batch in batches:
                    if any(event.type == "approval" for event in batch):
                        break
        return await self.get(run_id)

    async def outcome(self, run_id: str) -> Run:
        """Wait for the run to end, however long it takes."""
        if attempt := self._attempts.get(run_id):
            await asyncio.wait([attempt.task])
        run = await self.get(run_id)
        if run.state in UNFINISHED:
            raise Stopping
        return run

    async def cancel(self, run_id: str) -> Run:
        run = await self.parts.database.write(lambda c: _request_cancel(c, run_id))
        await self.recover(run.session_id)
        if attempt := self._attempts.get(run_id):
            attempt.cancel()
            await asyncio.wait([attempt.task], timeout=GRACE_SECONDS)
        return await self.get(run_id)

    async def decide(
        self, by: str, approval_id: str, decision: Decision, answer: str | None = None
    ) -> AnyRow:
        approval = await self.parts.database.write(
            lambda c: approvals.decide(c, approval_id, decision, answer, by)
        )
        if attempt := self._attempts.get(approval.run_id):
            attempt.notify(approval_id)
        return approval

    async def _accept(self, submission: Submission) -> AnyRow:
        if submission.session_id:
            await self.recover(submission.session_id)
        if self._stopping:
            raise Stopping
        # A caller that gives up must not leave a stored run that nothing performs.
        task = asyncio.create_task(self._store(submission, self._is_full()))
        self._accepting.add(task)
        task.add_done_callback(self._accepting.discard)
        return await asyncio.shield(task)

    def _is_full(self) -> bool:
        server, queue = self.parts.resolved.config.server, self.parts.queue
        free_slots = max(0, server.max_running - queue.working)
        about_to_queue = max(0, len(self._accepting) - free_slots)
        return queue.queued + about_to_queue >= server.max_queued

    async def _store(self, submission: Submission, full: bool) -> AnyRow:
        def store(connection: Connection) -> tuple[AnyRow, bool]:
            if earlier := submission.earlier(connection):
                return earlier, False
            if full:
                message = "The queue is full. Try again later, or raise server.maxQueued."
                raise RoostError(message, "queue_full", 429)
            return submission.store(connection, self.parts), True

        run, is_new = await self.parts.database.write(store)
        if is_new:
            self._watch(Attempt(self.parts, run))
        return run

    def _watch(self, attempt: Attempt) -> None:
        self._attempts[attempt.run.id] = attempt
        attempt.task.add_done_callback(lambda _: self._attempts.pop(attempt.run.id))

    async def _read_events(self, run: int, after: int) -> list[Logged]:
        return await self.parts.database.read(lambda c: events.after(c, run, after))

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            for attempt in self._attempts.values():
                attempt.log.wake()


def _claim(
    connection: Connection, session_id: str | None, ours: set[str]
) -> list[tuple[AnyRow, int, bool]]:
    claimed = []
    for run in runs.unfinished(connection, session_id):
        if run.id in ours:
            continue
        crashed = run.working and run.state == "running"
        runs.change(
            connection,
            run.id,
            attempt=run.attempt + (run.state != "queued"),
            crashes=run.crashes + crashed,
            working=False,
            held_usd=0,
            held_tokens=0,
        )
        last_id = events.last_id(connection, run.number)
        claimed.append((runs.find(connection, run.id), last_id, crashed))
    return claimed


def _request_cancel(connection: Connection, run_id: str) -> AnyRow:
    """Stored first, so that a crash cannot bring a cancelled run back."""
    run = runs.find(connection, run_id)
    if run.state not in (*UNFINISHED, "cancelled"):
        raise RoostError(f"The run has already ended: {run.state}", "run_ended", 409)
    runs.change(connection, run_id, cancel_requested=True)
    return run
