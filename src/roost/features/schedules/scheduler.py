"""Turns the schedules that are due into runs."""

import asyncio
import logging
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection

from roost.core.access import OWNER
from roost.core.errors import NotFound, RoostError
from roost.core.permissions.policy import is_stricter
from roost.core.rows import RunRow, ScheduleRow
from roost.core.run import UNFINISHED, Run, RunRequest
from roost.engine.access import authorize
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller, Engine
from roost.engine.feature import Feature, RunEnd
from roost.engine.operation import operation
from roost.engine.runs.submit import Submission, from_request
from roost.engine.signals import RETRY_SECONDS, Wakeup
from roost.features.outbox.sender import Outbox
from roost.features.schedules import history, queries, reasons
from roost.features.schedules.definitions import check_maker, check_steers
from roost.features.schedules.notifier import Notifier
from roost.features.schedules.settings import Firing, Timing, as_time
from roost.identity.key import NodeKey
from roost.store import locks, people, runs, sessions
from roost.store.db.database import Database
from roost.store.db.statements import lock
from roost.store.tables.people import users

logger = logging.getLogger(__name__)
KEPT_SECONDS = 7 * 86400
CHANGED = "schedule_changed"
STILL_RUNNING = "still_running"
# These leave a firing due, to be tried again.
TRANSIENT = ("queue_full", "shutting_down", "storage_unavailable", CHANGED)
DELETED = "The run's session was deleted before its end was noted."
OnStore = Callable[[Connection, RunRow], None]


@dataclass(frozen=True)
class Scheduler(Feature):
    """Starts the run of each firing, and has its end reported."""

    database: Database
    catalog: Catalog
    principals: Principals
    key: NodeKey
    notifier: Notifier
    outbox: Outbox
    wakeup: Wakeup
    firing_lock: asyncio.Lock

    async def serve(self, engine: Engine) -> None:
        await self.wakeup.repeat(partial(self.tick, engine))

    def run_ended(self, connection: Connection, end: RunEnd) -> None:
        if (end.run.origin or "").startswith("schedule:"):
            end.after_commit.append(self.wakeup.notify)

    async def tick(self, engine: Engine) -> float | None:
        """Reports the runs that ended and fires what is due. Gives the time of the next firing."""
        now = self.wakeup.now()
        for schedule_id in await self.database.read(queries.unreported):
            await self.database.write(partial(self._report, schedule_id))
            self.outbox.wake()
        is_behind = False
        for schedule_id in await self.database.read(lambda c: queries.due(c, now)):
            try:
                async with self.firing_lock:
                    await self._fire(engine, schedule_id)
            except Exception as error:  # One schedule must not hold up the others.
                is_behind, is_bug = True, not isinstance(error, RoostError)
                logger.warning("Schedule %s has to wait: %s", schedule_id, error, exc_info=is_bug)
            self.outbox.wake()
        if is_behind:
            return self.wakeup.now() + RETRY_SECONDS
        return await self.database.read(queries.next_due)

    @operation("anyone", "POST /v1/schedules/{schedule_id}/run", 202)
    async def run_schedule(self, caller: Caller, schedule_id: str) -> Run:
        """Fire a schedule now, as its owner. Its own times stay, and so does a pause.

        While the schedule's last run goes on, this gives 409.
        """
        async with self.firing_lock:
            found = await self.database.read(
                lambda c: queries.find(c, caller.principal, schedule_id)
            )
            check_steers(caller.principal, found)
            row = await self.database.write(partial(self._report, schedule_id))
            self.outbox.wake()
            if row is None:
                raise NotFound("schedule")
            if row.open_run_id:
                why = await self._why_busy(caller.engine, row.open_run_id)
                raise RoostError(f"{why} Wait, or cancel it.", STILL_RUNNING, 409)

            def record(connection: Connection, run: RunRow) -> None:
                firing = Firing(at=as_time(self.wakeup.now()), outcome="started", run_id=run.id)
                self._record(connection, row, firing, caller.principal.name)

            run = await self._start(caller.engine, row, f"schedule/{row.id}/{uuid.uuid4()}", record)
        return await caller.engine.get(run.id)

    async def _fire(self, engine: Engine, schedule_id: str) -> None:
        """Stores the run as the schedule moves on, under a key that a second try finds."""
        row = await self.database.write(partial(self._report, schedule_id))
        now = self.wakeup.now()
        if row is None or row.next_run_at is None or row.next_run_at > now:
            return
        at, key = as_time(row.next_run_at), f"schedule/{row.id}/{row.next_run_at}"
        run = await self.database.read(lambda c: runs.with_key(c, row.owner, key))

        def record(connection: Connection, run: RunRow) -> None:
            self._advance(connection, row, Firing(at=at, outcome="started", run_id=run.id), now)

        if row.open_run_id and not run:
            why = await self._why_busy(engine, row.open_run_id)
            firing = Firing(at=at, outcome="skipped", error=why, code=STILL_RUNNING)
        else:
            try:
                run = run or await self._start(engine, row, key, record)
                firing = Firing(at=at, outcome="started", run_id=run.id)
            except RoostError as error:
                if error.code in TRANSIENT:
                    raise
                logger.warning("Schedule %s started no run: %s", row.id, error)
                firing = Firing(at=at, outcome="failed", error=str(error), code=error.code)
                if error.code == STILL_RUNNING:  # Another replica has just fired it by hand.
                    firing = firing.model_copy(update={"outcome": "skipped"})

        def finish(connection: Connection) -> None:
            self._advance(connection, row, firing, now)
            queries.prune(connection, now - KEPT_SECONDS)

        await self.database.write(finish)
        self.wakeup.notify()  # The run may have ended before it was recorded.

    def _advance(
        self, connection: Connection, row: ScheduleRow, firing: Firing, now: float
    ) -> None:
        """Records the firing that was due and sets the next time, unless that has been done."""
        stored = queries.get(connection, row.id)
        if stored is None:
            return
        if stored.next_run_at != row.next_run_at:  # It has been changed or fired since.
            if firing.run_id and not history.has_run(connection, row.id, firing.run_id):
                self._record(connection, row, firing)
            return
        # From now and not from the due time, so that all the missed firings are this one.
        following = Timing.model_construct(**row.timing).after(now)
        owner = people.get(connection, users, row.owner)
        is_gone = owner is None or owner.removed
        queries.change(connection, row.id, next_run_at=None if is_gone else following)
        self._record(connection, row, firing)

    async def _why_busy(self, engine: Engine, run_id: str) -> str:
        run = await engine.get(run_id)
        found = self.catalog.get(run.agent_id)
        return reasons.still_running(run, bool(found and engine.is_offline(found.agent)))

    async def _start(self, engine: Engine, row: ScheduleRow, key: str, record: OnStore) -> RunRow:
        """Starts a run. `record` shares its transaction, so that no other firing comes between."""
        try:
            return await engine.accept(await self._submission(row, key, record))
        except RoostError as error:
            raise reasons.explained(error, row) from None

    async def _submission(self, row: ScheduleRow, key: str, record: OnStore) -> Submission:
        stored, owner = queries.request_of(self.key, row), await self.principals.of_user(row.owner)
        if not owner.has("member", row.namespace):
            raise reasons.lost_role(row)
        resolved = authorize.agent(self.catalog, owner, row.agent_id, "member")
        request = RunRequest(message=stored.message, session_id=stored.session_id)
        if session_id := stored.session_id:
            target = await self.database.read(lambda c: sessions.find(c, session_id))
            owner = owner.acting_in(target.owner)

        def check(connection: Connection) -> None:
            # `firing_lock` does not keep another replica from deleting, editing or firing it.
            lock(connection, locks.of_schedule(row.id))
            if (now := queries.get(connection, row.id)) is None:
                raise NotFound("schedule")
            if (now.sealed, now.paused_by) != (row.sealed, row.paused_by):
                raise RoostError("The schedule has just been changed. Try again.", CHANGED, 409)
            if working := runs.unfinished(connection, origin=origin):
                why = reasons.still_running(runs.view(connection, working[0]), is_offline=False)
                raise RoostError(why, STILL_RUNNING, 409)
            if now.open_run_id:  # It has ended, and has to be reported first.
                raise RoostError("The schedule has just been fired. Try again.", CHANGED, 409)

        def on_store(connection: Connection, run: RunRow) -> None:
            self.notifier.watch(stored.notify, connection, run)
            record(connection, run)

        asked, origin = from_request(resolved, owner, request, True, key), f"schedule:{row.id}"
        asked = replace(asked, precondition=check, on_store=on_store)
        asked = replace(asked, unattended=True, origin=origin)
        if limits := stored.bounds:
            check_maker(self.catalog, owner, limits.maker, resolved.agent)
            session = await self.database.read(asked.session)
            changes = session.changes if session else {}
            given = authorize.session_mode(resolved.agent, changes)
            mode = limits.mode if is_stricter(limits.mode, given) else given
            options = asked.options.model_copy(
                update={"permission_mode": mode, "budget": limits.budget}
            )
            asked = replace(asked, options=options, sent_by=row.created_by, via=limits.via)
        return asked

    def _record(
        self, connection: Connection, row: ScheduleRow, firing: Firing, by: str | None = None
    ) -> None:
        history.add(connection, row.id, firing, by)
        shown = firing.model_dump(mode="json")
        queries.change(connection, row.id, last_firing=shown, fired_at=self.wakeup.now())
        if firing.run_id:
            due_at = firing.at.timestamp()
            queries.change(connection, row.id, open_run_id=firing.run_id, open_due_at=due_at)
        else:
            self.notifier.tell(connection, row, firing, None)

    def _report(self, schedule_id: str, connection: Connection) -> ScheduleRow | None:
        """Reports the schedule's run if it has ended. Gives the schedule as it is then."""
        row = queries.get(connection, schedule_id)
        if row is None or row.open_run_id is None:
            return row
        at, run = as_time(row.open_due_at or 0), None
        try:
            found = runs.find(connection, row.open_run_id)
        except NotFound:
            why = {"error": DELETED, "code": "session_not_found"}
            firing = Firing(at=at, outcome="failed", run_id=row.open_run_id, **why)
        else:
            if found.state in UNFINISHED:
                return row
            run = runs.view(connection, found)
            firing = reasons.of_run(at, run)
        history.end(connection, row.id, firing)
        shown = firing.model_dump(mode="json")
        queries.change(connection, row.id, last_firing=shown, open_run_id=None)
        # Someone who has lost their role in the namespace is not sent what the run said.
        may_see = row.owner == OWNER or row.namespace in people.roles_of(connection, row.owner)
        self.notifier.tell(connection, row, firing, run if may_see else None)
        return queries.get(connection, row.id)
