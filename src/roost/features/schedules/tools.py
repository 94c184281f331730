"""Declares the tools with which an agent keeps schedules for the person whose run it is."""

from dataclasses import dataclass
from functools import cache

from pydantic import BaseModel, Field

from roost.core.base import Body, Json, Zone
from roost.core.errors import RoostError
from roost.core.permissions.policy import Access
from roost.core.run import RunOptions
from roost.core.runtime import OperationTool
from roost.core.settings.config import ResolvedAgent
from roost.core.settings.triggers import Prompt
from roost.engine.access import authorize
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Engine
from roost.engine.feature import Feature
from roost.engine.runs.tools import AgentTool, Invocation
from roost.features.delegation import rules
from roost.features.schedules import queries
from roost.features.schedules.definitions import Schedules, check_maker
from roost.features.schedules.queries import MakerLimits, ScheduledRequest, ScheduleFilter
from roost.features.schedules.settings import ScheduleStatus, Timing
from roost.store import run_tree
from roost.store.db.database import Database

MAX_LISTED = 50


class Create(Timing, Body):
    """Have a message sent later, to you or to another agent: once at `runAt`, or by `cron`.

    It starts a new conversation unless `thisSession` is true, so say all that is needed.
    """

    # `_create` fills it in, so the schema names no default.
    timezone: Zone = Field(default_factory=str)
    """An IANA name, such as Europe/Berlin. Default: the person's."""
    message: Prompt
    agent_id: str | None = None
    """Default: you."""
    this_session: bool = False
    """Send it to you, in this conversation."""


class CreateAsRoot(Create):
    notify: str | None = None
    """A public URL, or a channel such as `telegram`: where each firing's outcome is sent."""


class List(Body):
    """List the schedules that you have made for this person."""


class Delete(Body):
    """Delete a schedule that you have made."""

    schedule_id: str


@dataclass(frozen=True)
class ScheduleTools(Feature):
    database: Database
    catalog: Catalog
    principals: Principals
    schedules: Schedules

    def tools(self, engine: Engine, agent: ResolvedAgent) -> list[AgentTool]:
        """Gives an agent's tools. A root agent lists and deletes with the node's own operations."""
        if agent.agent.root:
            return [AgentTool(_offer("create_schedule", CreateAsRoot), self._create)]
        if not agent.agent.may_schedule:
            return []
        return [
            AgentTool(_offer("create_schedule", Create), self._create),
            AgentTool(_offer("list_schedules", List, "read"), self._list, repeatable=True),
            AgentTool(_offer("delete_schedule", Delete), self._delete),
        ]

    async def _create(self, invocation: Invocation, given: Json) -> ScheduleStatus:
        run, maker = invocation.run, self.catalog.agent(invocation.run.performer).agent
        given = given | {"timezone": given.get("timezone") or invocation.turn.timezone}
        # Only a root agent may name a URL, which would be a way out of any sandbox.
        asked = (CreateAsRoot if maker.root else Create).model_validate(given, strict=False)
        notify = getattr(asked, "notify", None)
        person = await self.principals.of_user(run.owner)
        name = asked.agent_id or maker.address
        if maker.root or maker.neighbour(name) == maker.address:
            agent = authorize.agent(self.catalog, person, maker.neighbour(name), "member").agent
        else:
            agent = rules.target(self.catalog, person, maker, name).agent
        check_maker(self.catalog, person, maker.address, agent)
        if asked.this_session and agent.address != run.agent_id:
            raise RoostError(f"This is a session of {run.agent_id}. Leave `thisSession` out.")
        senders = dict.fromkeys([*run_tree.steps(run.via), maker.address])
        limits = MakerLimits(
            maker=maker.address,
            mode=invocation.turn.policy.mode,
            budget=RunOptions.model_validate(run.options).budget,
            via="".join(run_tree.path(one) for one in senders if one != agent.address),
        )
        session_id = run.session_id if asked.this_session else None
        request = ScheduledRequest(
            message=asked.message, session_id=session_id, notify=notify, bounds=limits
        )
        return await self.schedules.create(person.name, maker.principal, agent, asked, request)

    async def _list(self, invocation: Invocation, given: Json) -> list[ScheduleStatus]:
        List.model_validate(given)
        person, own = await self.principals.of_user(invocation.run.owner), _made_in(invocation)
        rows = await self.database.read(lambda c: queries.newest(c, person, own, 1000, None))
        if person.acting_in(invocation.run.session_owner).group:  # The others are private.
            here = invocation.run.session_id
            rows = [row for row in rows if self.schedules.view(row).session_id == here]
        # Those that are over must not crowd out the few that are not.
        rows = sorted(rows, key=lambda row: row.next_run_at is None)[:MAX_LISTED]
        return [self.schedules.view(row) for row in rows]

    async def _delete(self, invocation: Invocation, given: Json) -> Json:
        person = await self.principals.of_user(invocation.run.owner)
        await self.schedules.delete(
            person, Delete.model_validate(given).schedule_id, _made_in(invocation)
        )
        return {"ok": True}


def _made_in(invocation: Invocation) -> ScheduleFilter:
    return {"owner": invocation.run.owner, "created_by": invocation.turn.agent.principal}


@cache
def _offer(name: str, arguments: type[BaseModel], access: Access = "other") -> OperationTool:
    schema = arguments.model_json_schema()
    about = schema.pop("description", None) or Create.model_json_schema()["description"]
    return OperationTool(name=name, description=about, parameters=schema, access=access)
