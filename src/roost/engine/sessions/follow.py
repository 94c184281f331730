"""Follows a session across its runs, whichever door they come from."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from roost.core.access import Principal
from roost.core.errors import NotFound, RoostError
from roost.core.events import Logged
from roost.core.rows import RunRow
from roost.core.run import Approval, Position, SessionStatus, Unfinished
from roost.engine.access import authorize
from roost.engine.agents.catalog import Catalog
from roost.engine.agents.status import AgentStatuses
from roost.engine.engine import HEARTBEAT_SECONDS, Caller
from roost.engine.feature import Feature
from roost.engine.sessions.workspaces import Workspaces
from roost.engine.signals import SESSION, Signals, wait_for_event
from roost.store import approvals, run_tree, runs, sessions, transcripts
from roost.store.checkpoints import Checkpoints
from roost.store.db.database import Database

# However busy the session, a follower reads its status no more often than this.
STATUS_SECONDS = 0.1
QUEUE_SHOWN = 30


class Batch(NamedTuple):
    run: RunRow
    events: list[Logged]


Update = Batch | SessionStatus | None
"""None is a heartbeat."""


@dataclass(frozen=True)
class SessionFollower(Feature):
    database: Database
    catalog: Catalog
    signals: Signals
    checkpoints: Checkpoints
    statuses: AgentStatuses
    workspaces: Workspaces

    async def status(self, caller: Caller, session_id: str) -> SessionStatus:
        return await self.database.read(partial(self._status, caller.principal, session_id, None))

    async def follow(
        self, caller: Caller, session_id: str, after: Position
    ) -> AsyncGenerator[Update, None]:
        """Yields events and changes of status until the session is gone or this process stops."""
        updates: asyncio.Queue[Update] = asyncio.Queue(1)
        is_stale = asyncio.Event()
        with self.signals.listening(SESSION, lambda _: is_stale.set(), session_id):
            tasks: list[asyncio.Task[object]] = [
                asyncio.create_task(self._put_events(caller, session_id, after, updates, is_stale)),
                asyncio.create_task(self._put_statuses(caller, session_id, updates, is_stale)),
            ]
            try:
                while True:
                    update = asyncio.create_task(updates.get())
                    tasks[2:] = [update]
                    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                    if update not in done and updates.empty():
                        with suppress(NotFound):
                            done.pop().result()
                        return
                    yield await update
            finally:
                for task in tasks:
                    task.cancel()
                    task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())

    def preview(self, connection: Connection, run: RunRow) -> str:
        """Gives the start of a run's message, which may be in no log yet."""
        text = self.checkpoints.message(connection, run.session_id, run.id).text
        shown = self.catalog.secrets.redactor(run.namespace).text(text[:5000], len(text) > 5000)
        return " ".join(shown.split())[:80]

    async def _put_events(
        self,
        caller: Caller,
        session_id: str,
        after: Position,
        updates: asyncio.Queue[Update],
        is_stale: asyncio.Event,
    ) -> None:
        has_runs = asyncio.Event()
        with self.signals.listening(SESSION, lambda _: has_runs.set(), session_id):
            while True:
                has_runs.clear()
                start = after
                next_run = partial(transcripts.next_run, session_id=session_id, after=start)
                if run := await self.database.read(next_run):
                    seen = after.event if run.number == after.run else 0
                    async with aclosing(caller.engine.follow(run, seen)) as batches:
                        async for events in batches:
                            if events:
                                await updates.put(Batch(run, events))
                                after = Position(run.number, events[-1].id)
                            if any(event.type != transcripts.DELTA for event in events):
                                is_stale.set()
                if caller.engine.is_stopping:
                    return
                if after == start:
                    await wait_for_event(has_runs, HEARTBEAT_SECONDS)

    async def _put_statuses(
        self,
        caller: Caller,
        session_id: str,
        updates: asyncio.Queue[Update],
        is_stale: asyncio.Event,
    ) -> None:
        last: SessionStatus | None = None
        was_woken = True

        def on_any_session(_: str) -> None:
            # Its tasks end in sessions of their own.
            if last is None or (last.open_tasks and not last.runs):
                is_stale.set()

        with self.signals.listening(SESSION, on_any_session, None):
            while True:
                is_stale.clear()
                status = await self.database.read(
                    partial(self._status, caller.principal, session_id, last)
                )
                if status != last:
                    await updates.put(status)
                elif not was_woken:
                    await updates.put(None)
                last = status
                await asyncio.sleep(STATUS_SECONDS)
                was_woken = await wait_for_event(is_stale, HEARTBEAT_SECONDS)

    def _status(
        self,
        principal: Principal,
        session_id: str,
        last: SessionStatus | None,
        connection: Connection,
    ) -> SessionStatus:
        row = authorize.session(connection, principal, session_id)
        mode, is_sandboxed = row.changes.get("permission_mode"), False
        try:
            found = self.catalog.agent(row.agent_id, row.changes)
            agent = self.statuses.status_of(found)
            mode = authorize.session_mode(found.agent, row.changes)
            is_sandboxed, caveats = agent.sandboxed, agent.caveats
        except RoostError as error:
            caveats = [f"{row.agent_id} cannot run: {error}"]
        unfinished = runs.unfinished(connection, session_id=row.id)
        known = {run.run_id: run.text for run in last.runs} if last else {}
        shown = []
        for run in unfinished[:QUEUE_SHOWN]:
            text = known.get(run.id) or self.preview(connection, run)
            shown.append(Unfinished(run_id=run.id, state=run.state, sender=run.sender, text=text))
        usd, tokens, unpriced = run_tree.of_session(connection, row.id)
        return SessionStatus(
            session=self.workspaces.with_work(sessions.view(connection, row.id)),
            permission_mode=mode,
            sandboxed=is_sandboxed,
            caveats=caveats,
            can_send=principal.has("member", row.namespace),
            cost_usd=None if unpriced else round(usd, 10),
            tokens=tokens,
            runs=shown,
            queued=sum(run.state == "queued" for run in unfinished),
            open_tasks=run_tree.open_tasks_of_session(connection, row.id),
            approvals=_pending(connection, unfinished[0]) if unfinished else [],
        )


def _pending(connection: Connection, run: RunRow) -> list[Approval]:
    """Gives the pending approvals whatever the run's state, which lags behind its log."""
    below = approvals.pending_where(connection, run_tree.below(run)) if run.has_children else []
    return approvals.pending(connection, run.id) + below
