"""Creates, shows and deletes schedules, which a call or the configuration defines."""

import asyncio
import uuid
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from pydantic import model_validator
from sqlalchemy import Connection

from roost.core.access import OWNER, Principal
from roost.core.base import Body, Json, Zone
from roost.core.errors import Forbidden, NotFound, RoostError
from roost.core.rows import Page, ScheduleRow, page
from roost.core.settings.agent import Agent
from roost.core.settings.channels import CHANNELS
from roost.core.settings.triggers import Prompt
from roost.engine.access import authorize
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import Cursor, Limit, operation
from roost.engine.signals import Wakeup
from roost.features.delegation import rules
from roost.features.schedules import history, queries
from roost.features.schedules.notifier import Notifier
from roost.features.schedules.queries import ScheduledRequest, ScheduleFilter, request_of
from roost.features.schedules.settings import (
    Cron,
    Moment,
    Preview,
    Schedule,
    ScheduleStatus,
    Timing,
    as_time,
)
from roost.identity.key import NodeKey
from roost.store import audit
from roost.store.db.database import Database

MAX_OF_USER = 100
MAX_OF_AGENT = 10
SHORTEST_SECONDS = 60
TIMES_SHOWN = 5
TITLE_CHARACTERS = 60
TIMING = set(Timing.model_fields)


class NewSchedule(Timing, Body):
    agent_id: str
    """The agent that is sent the message."""
    message: Prompt
    """What the agent is sent, in up to 32,000 characters. It is stored encrypted, and listings show
    it with secrets redacted."""
    session_id: str | None = None
    """The session that each firing goes to. By default each has a new session, or the agent's
    shared one."""
    notify: str | None = None
    """A channel's name, or a URL that is public or in `privateAddresses`, to which results,
    failures and skipped firings are sent."""

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        self.check_rule()
        return self


@dataclass(frozen=True)
class Schedules(Feature):
    database: Database
    catalog: Catalog
    key: NodeKey
    notifier: Notifier
    wakeup: Wakeup
    firing_lock: asyncio.Lock
    is_server: bool

    def sessions_in_use(self, connection: Connection) -> set[str]:
        """Gives the sessions into which a schedule will fire, or is firing."""
        requests = (request_of(self.key, row) for row in queries.unfinished(connection))
        return {request.session_id for request in requests if request.session_id}

    @operation("anyone", "POST /v1/schedules", 201)
    async def create_schedule(self, caller: Caller, asked: NewSchedule) -> ScheduleStatus:
        """Have a message sent to an agent later: once at `runAt`, or repeatedly by `cron`."""
        me, session_id = caller.principal, asked.session_id
        agent = authorize.agent(self.catalog, me, asked.agent_id, "member").agent
        if session_id is not None:
            await self.database.read(lambda c: self.check_session(c, me, agent, session_id))
        stored = ScheduledRequest(message=asked.message, session_id=session_id, notify=asked.notify)
        return await self.create(me.name, me.name, agent, asked, stored)

    @operation("anyone", "GET /v1/schedules")
    async def list_schedules(
        self, caller: Caller, agent_id: str | None = None, limit: Limit = 100, cursor: Cursor = None
    ) -> Page[ScheduleStatus]:
        """List schedules, the newest first.

        A member sees their own, and an admin sees the namespace's. A schedule that is over stays
        listed for at least 7 days.
        """
        equal: ScheduleFilter = {} if agent_id is None else {"agent_id": agent_id}
        me = caller.principal
        rows = await self.database.read(lambda c: queries.newest(c, me, equal, limit, cursor))
        return await asyncio.to_thread(page, rows, limit, self.view, lambda row: row.number)

    @operation("anyone", "GET /v1/schedules/{schedule_id}")
    async def get_schedule(self, caller: Caller, schedule_id: str) -> ScheduleStatus:
        """Show a schedule, with its next and its last firing."""
        row = await self.database.read(lambda c: queries.find(c, caller.principal, schedule_id))
        return self.view(row)

    @operation("anyone", "GET /v1/schedules/{schedule_id}/firings")
    async def list_firings(
        self, caller: Caller, schedule_id: str, limit: Limit = 100, cursor: Cursor = None
    ) -> Page[history.PastFiring]:
        """List a schedule's last 1,000 firings, the newest first, each with its run or error."""

        def read(connection: Connection) -> Page[history.PastFiring]:
            queries.find(connection, caller.principal, schedule_id)
            return history.newest(connection, caller.principal, schedule_id, limit, cursor)

        return await self.database.read(read)

    @operation("anyone", "GET /v1/schedule-preview")
    async def preview_schedule(
        self,
        caller: Caller,
        cron: Cron | None = None,
        run_at: Moment | None = None,
        timezone: Zone = "UTC",
    ) -> Preview:
        """Say a rule in words, and give its next times. Nothing is stored."""
        timing = Timing.model_construct(cron=cron, run_at=run_at, timezone=timezone)
        timing.check_rule()
        times = [self.wakeup.now()]
        while len(times) <= TIMES_SHOWN and (due := timing.after(times[-1])):
            times.append(due)
        return Preview(words=timing.in_words(), times=list(map(as_time, times[1:])))

    @operation("anyone", "DELETE /v1/schedules/{schedule_id}")
    async def delete_schedule(self, caller: Caller, schedule_id: str) -> Json:
        """Delete a schedule. A run that it has started goes on.

        A schedule in the configuration gives 409 `in_configuration`, and has to be removed there.
        """
        await self.delete(caller.principal, schedule_id, {})
        return {"ok": True}

    def view(self, row: ScheduleRow) -> ScheduleStatus:
        request = request_of(self.key, row)
        host = request.notify
        if host and row.source is not None and "${" in host:
            host = "(from a variable or a secret)"
        elif host and host not in CHANNELS:
            host = urlsplit(host).hostname
        return ScheduleStatus(
            schedule_id=row.id,
            agent_id=row.agent_id,
            owner=row.owner,
            created_by=row.created_by,
            message=self.catalog.secrets.redactor(row.namespace).text(request.shown),
            words=Timing.model_construct(**row.timing).in_words(),
            paused=row.paused_by is not None,
            paused_by=row.paused_by,
            session_id=request.session_id,
            notify=host,
            permission_mode=request.bounds.mode if request.bounds else None,
            next_run_at=row.next_run_at and as_time(row.next_run_at),
            last_firing=row.last_firing,
            created_at=row.created_at,
            **row.timing,
        )

    async def create(
        self, owner: str, creator: str, agent: Agent, timing: Timing, request: ScheduledRequest
    ) -> ScheduleStatus:
        """Stores an authorized schedule. `creator` is `owner`, or an agent that acts for them."""
        self.notifier.check(request.notify)
        due = self.first_time(timing, by_agent=creator != owner)
        row = self.new_row(str(uuid.uuid4()), agent, timing, request)
        row = row._replace(owner=owner, created_by=creator, next_run_at=due)

        def store(connection: Connection) -> None:
            check_room(connection, row)
            rule = timing.model_dump(include=TIMING, exclude_none=True)
            self.audit(connection, creator, "create_schedule", row, **rule)
            queries.add(connection, row)

        stored = self.database.write(store)
        stored.add_done_callback(lambda _: self.wakeup.notify())
        await stored
        return self.view(row)

    def first_time(self, timing: Timing, by_agent: bool = False) -> float:
        """Gives when a new rule is first due, and refuses one that never is."""
        now = self.wakeup.now()
        # A person's "now" may be a moment old. An agent must not chain runs with no pause.
        leeway = SHORTEST_SECONDS if by_agent else -SHORTEST_SECONDS
        due = timing.after(now + leeway if timing.run_at else now)
        if due is None:
            when = "at least a minute from now" if by_agent else "in the future"
            there = f"{as_time(now).astimezone(ZoneInfo(timing.timezone)):%H:%M}"
            it_is = f"{as_time(now).isoformat()}, or {there} in {timing.timezone}"
            raise RoostError(f"The time must be {when}. It is now {it_is}.").at("runAt")
        return due

    def check_session(
        self, connection: Connection, owner: Principal, agent: Agent, session_id: str
    ) -> None:
        if authorize.session(connection, owner, session_id).agent_id != agent.address:
            raise NotFound("session")

    def audit(
        self, connection: Connection, actor: str, action: str, row: ScheduleRow, **details: object
    ) -> None:
        """Logs an act, with enough to tell which schedule it was once that is gone."""
        title = " ".join(self.view(row).message.split())[:TITLE_CHARACTERS]
        details |= {"agent": row.agent_id, "title": title}
        audit.add(connection, actor, action, row.id, row.namespace, **details)

    async def delete(self, principal: Principal, schedule_id: str, only: ScheduleFilter) -> None:
        """Deletes a schedule. `only` has the `owner` and `created_by` that an agent is held to."""
        actor = only.get("created_by", principal.name)

        def remove(connection: Connection) -> None:
            row = queries.find(connection, principal, schedule_id)
            if any(getattr(row, column) != value for column, value in only.items()):
                raise NotFound("schedule")
            check_steers(principal, row)
            if row.source is not None:
                message = "This schedule is in the configuration. Remove it there."
                raise RoostError(message, "in_configuration", 409)
            queries.remove(connection, schedule_id)
            self.audit(connection, actor, "delete_schedule", row)

        async with self.firing_lock:  # So that nothing fires after the answer.
            await self.database.write(remove)

    async def configured(self) -> None:
        """Stores the file's schedules. A command leaves those of any other file alone."""
        if self.is_server:
            self.notifier.log_problems()
        elif self.catalog.configured.path is None:
            return
        async with self.firing_lock:
            source = str(self.catalog.configured.path or "")
            written = {one.id: one for one in self.catalog.config.schedules}

            def store(connection: Connection) -> None:
                earlier = {row.id: row for row in queries.configured(connection)}
                for row in earlier.values():
                    if row.id not in written and (self.is_server or row.source == source):
                        queries.remove(connection, row.id)
                for schedule in written.values():
                    known = earlier.get(schedule.id)
                    if known is None or self.is_server or known.source == source:
                        self._configure(connection, schedule, known, source)

            await self.database.write(store)
        self.wakeup.notify()

    def _configure(
        self, connection: Connection, schedule: Schedule, known: ScheduleRow | None, source: str
    ) -> None:
        agent = self.catalog.configured.agents[schedule.agent.removeprefix("default:")].agent
        request = ScheduledRequest(message=schedule.message, notify=schedule.notify)
        row = self.new_row(schedule.id, agent, schedule, request)._replace(source=source)
        if known:
            queries.replace(connection, row)
            if known.timing != row.timing and known.paused_by is None:
                queries.change(connection, row.id, next_run_at=schedule.after(row.created_at))
        elif queries.get(connection, schedule.id) is None:
            queries.add(connection, row._replace(next_run_at=schedule.after(row.created_at)))

    def new_row(
        self, schedule_id: str, agent: Agent, timing: Timing, request: ScheduledRequest
    ) -> ScheduleRow:
        shown = self.catalog.secrets.redactor(agent.namespace).text(request.message)
        plain = request.model_copy(update={"shown": shown}).model_dump_json().encode()
        return ScheduleRow(
            id=schedule_id,
            namespace=agent.namespace,
            agent_id=agent.address,
            owner=OWNER,
            timing=timing.model_dump(include=TIMING, by_alias=False),
            sealed=self.key.encrypt(plain, f"schedule/{schedule_id}"),
            created_at=self.wakeup.now(),
        )


def check_maker(catalog: Catalog, person: Principal, address: str, target: Agent) -> None:
    """Checks the maker as it is configured now, so that an edit holds for its schedules too."""
    if found := catalog.get(address):
        maker = found.agent
        may_send = target.address == address or rules.may_send(catalog, person, maker, target)
        if maker.root or (maker.may_schedule and may_send):
            return
    raise Forbidden(f"{address} may no longer schedule {target.address}.")


def check_room(connection: Connection, row: ScheduleRow) -> None:
    """Refuses a schedule that would be one live one too many."""
    if queries.count_live(connection, owner=row.owner) >= MAX_OF_USER:
        raise _too_many(f"A user may have {MAX_OF_USER} schedules")
    own: ScheduleFilter = {"owner": row.owner, "created_by": row.created_by or row.owner}
    if row.created_by != row.owner and queries.count_live(connection, **own) >= MAX_OF_AGENT:
        raise _too_many(f"An agent may keep {MAX_OF_AGENT} schedules for a person")


def check_steers(principal: Principal, row: ScheduleRow) -> None:
    if not principal.steers(row.namespace, row.owner):
        raise Forbidden(f"This needs the role member in the namespace {row.namespace}.")


def _too_many(limit: str) -> RoostError:
    return RoostError(f"{limit} at most. Delete one.", "too_many", 409)
