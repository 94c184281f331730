"""Pauses, resumes and edits schedules."""

from dataclasses import dataclass

from sqlalchemy import Connection

from roost.core.access import Principal
from roost.core.base import Body, Json, Zone
from roost.core.errors import Forbidden, RoostError
from roost.core.rows import ScheduleRow
from roost.core.settings.agent import Agent
from roost.core.settings.triggers import Prompt
from roost.engine.access import authorize
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.features.schedules import queries
from roost.features.schedules.definitions import (
    TIMING,
    Schedules,
    check_maker,
    check_room,
    check_steers,
)
from roost.features.schedules.queries import MakerLimits, ScheduledRequest
from roost.features.schedules.settings import Cron, Moment, ScheduleStatus, Timing
from roost.redaction.redactor import MASK
from roost.store import run_tree
from roost.store.db.database import Database

NEVER_NULL = ("agent_id", "message", "timezone", "paused")


class ScheduleEdit(Body):
    """What is left out stays. `cron` takes the place of `runAt`, and the other way round."""

    agent_id: str | None = None
    """The agent that is sent the message. Changing it drops the earlier `sessionId`."""
    message: Prompt | None = None
    """What the agent is sent, in up to 32,000 characters."""
    cron: Cron | None = None
    """A rule that repeats, such as `30 9 * * MON-FRI`. It takes the place of `runAt`."""
    run_at: Moment | None = None
    """One time, such as 2030-01-31T09:00. It takes the place of `cron`."""
    timezone: Zone | None = None
    """The time zone of the rule, as an IANA name such as Europe/Berlin."""
    session_id: str | None = None
    """The session that each firing goes to. With null, each has a new session."""
    notify: str | None = None
    """A public URL, or a channel's name, to which outcomes are sent. With null, nobody is told."""
    paused: bool | None = None
    """Stops the schedule from firing. The times that pass meanwhile are not made up for."""

    @property
    def settings(self) -> set[str]:
        """Gives the names of the fields that were sent, but for `paused`."""
        return self.model_fields_set - {"paused"}


@dataclass(frozen=True)
class ScheduleEditing(Feature):
    database: Database
    catalog: Catalog
    principals: Principals
    schedules: Schedules

    @operation("anyone", "PATCH /v1/schedules/{schedule_id}")
    async def change_schedule(
        self, caller: Caller, schedule_id: str, asked: ScheduleEdit
    ) -> ScheduleStatus:
        """Pause, resume or edit a schedule. One in the configuration is only paused and resumed.

        An admin may pause another person's schedule, but only that person and the node's owner may
        edit it.
        """
        me = caller.principal
        for name in asked.model_fields_set.intersection(NEVER_NULL):
            if getattr(asked, name) is None:
                field = ScheduleEdit.model_fields[name].alias or name
                raise RoostError(f"`{field}` cannot be null. Leave it out to keep it.").at(field)
        found = await self.database.read(lambda c: queries.find(c, me, schedule_id))
        owner = await self.principals.of_user(found.owner)

        def store(connection: Connection) -> ScheduleRow:
            before = row = queries.find(connection, me, schedule_id)
            check_steers(me, row)
            if asked.settings:
                _check_edits(me, row)
                row = self._edited(connection, owner, row, asked)
                fields = sorted(asked.model_dump(include=asked.settings))
                self.schedules.audit(connection, me.name, "change_schedule", row, fields=fields)
            if asked.paused not in (None, row.paused_by is not None):
                row = row._replace(paused_by=me.name if asked.paused else None)
                action = "pause_schedule" if asked.paused else "resume_schedule"
                self.schedules.audit(connection, me.name, action, row)
            row = row._replace(next_run_at=self._next_time(before, row))
            if queries.is_live(row) and not queries.is_live(before) and row.source is None:
                check_room(connection, row)
            queries.replace(connection, row)
            queries.change(connection, row.id, paused_by=row.paused_by, next_run_at=row.next_run_at)
            return row

        async with self.schedules.firing_lock:  # So that nothing old fires after the answer.
            stored = self.database.write(store)
            stored.add_done_callback(lambda _: self.schedules.wakeup.notify())
            return self.schedules.view(await stored)

    def _edited(
        self, connection: Connection, owner: Principal, row: ScheduleRow, asked: ScheduleEdit
    ) -> ScheduleRow:
        """Gives the row with the new settings, which are checked as those of a new schedule are."""
        old = queries.request_of(self.schedules.key, row)
        agent = authorize.agent(self.catalog, owner, asked.agent_id or row.agent_id, "member").agent
        names = asked.settings.intersection(ScheduledRequest.model_fields)
        request = old.model_copy(update={name: getattr(asked, name) for name in names})
        if MASK in request.message and MASK not in old.message:
            why = f"The message has {MASK} in place of a secret. Write the secret in full."
            raise RoostError(why).at("message")
        if "notify" in names:
            self.schedules.notifier.check(request.notify)
        if agent.address != row.agent_id:
            # The old session is another agent's.
            moved = {"session_id": asked.session_id, "bounds": self._bounds(owner, old, agent)}
            request = request.model_copy(update=moved)
        if asked.session_id is not None:
            self.schedules.check_session(connection, owner, agent, asked.session_id)
        new = self.schedules.new_row(row.id, agent, _timing(row, asked), request)
        return row._replace(
            namespace=new.namespace, agent_id=new.agent_id, timing=new.timing, sealed=new.sealed
        )

    def _bounds(self, owner: Principal, old: ScheduledRequest, agent: Agent) -> MakerLimits | None:
        """Holds a schedule that an agent made to that agent's limits, at its new agent too."""
        if old.bounds is None:
            return None
        check_maker(self.catalog, owner, old.bounds.maker, agent)
        senders = dict.fromkeys([*run_tree.steps(old.bounds.via), old.bounds.maker])
        via = run_tree.path(*(one for one in senders if one != agent.address))
        return old.bounds.model_copy(update={"via": via})

    def _next_time(self, before: ScheduleRow, row: ScheduleRow) -> float | None:
        timing, due = Timing.model_construct(**row.timing), before.next_run_at
        if row.timing != before.timing:
            due = self.schedules.first_time(timing)
        elif before.paused_by:
            due = timing.after(self.schedules.wakeup.now())
        return None if row.paused_by else due


def _check_edits(principal: Principal, row: ScheduleRow) -> None:
    if row.source is not None:
        message = "This schedule is in the configuration. Edit it there. Here it can be paused."
        raise RoostError(message, "in_configuration", 409)
    # Its runs have its owner's rights, memories and sign-ins, which an admin does not.
    if principal.name != row.owner and not principal.is_owner:
        raise Forbidden(f"It runs as {row.owner}, so only they may edit it. You may pause it.")


def _timing(row: ScheduleRow, asked: ScheduleEdit) -> Timing:
    given = {name: getattr(asked, name) for name in asked.settings & TIMING}
    cleared = {"cron": None, "run_at": None} if asked.cron or asked.run_at else {}
    fields: Json = row.timing | cleared | given
    timing = Timing.model_construct(**fields)
    timing.check_rule()
    return timing
