"""Opens sessions before their first run, perhaps on a clone of one of `repos`."""

import os
import time
from dataclasses import dataclass

from sqlalchemy import Connection

from roost.config.loading import files
from roost.core.access import Principal
from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.run import Session
from roost.core.settings.agent import DEFAULT_NAMESPACE, Agent
from roost.core.settings.remote import RemoteAgent
from roost.engine.access import authorize
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller
from roost.engine.operations.sessions import SessionOperations, Transcript
from roost.engine.runs.submit import Submitter
from roost.engine.sessions.workspaces import Workspaces
from roost.store import sessions
from roost.store.db.database import Database


@dataclass(frozen=True)
class ChatSessions:
    """Finds and opens the sessions of a chat."""

    database: Database
    catalog: Catalog
    submitter: Submitter
    workspaces: Workspaces
    operations: SessionOperations

    async def view(self, caller: Caller, session_id: str) -> Session:
        found: Transcript = await self.operations.get_session(
            caller, session_id=session_id, messages=False
        )
        return found.metadata

    async def latest(self, caller: Caller) -> list[Session]:
        return list((await self.operations.list_sessions(caller, limit=20)).items)

    def ready_agents(self, principal: Principal) -> list[str]:
        """Gives the agents that the person can talk to, the root agent last. Raises for none."""
        found = map(self.catalog.agent, self.catalog.resolved.agents)
        mine = [one for one in found if principal.has("member", one.agent.namespace)]
        mine = [one for one in mine if not (principal.group and one.agent.has_one_session)]
        if ready := [one.agent for one in mine if not one.problem]:
            return [agent.address for agent in sorted(ready, key=lambda agent: agent.root)]
        why = mine[0].problem if mine else f"{principal.name} needs the role member in a namespace."
        raise RoostError(f"No agent is ready for you. {why}")

    def repos(self, principal: Principal, agent_id: str) -> dict[str, str]:
        """Gives the repositories. Like the node's secrets, they are the default namespace's."""
        found = authorize.agent(self.catalog, principal, agent_id, "member")
        agent = found.agent
        if found.is_defined or agent.has_one_session or agent.kind.is_remote:
            return {}
        may_use = agent.namespace == DEFAULT_NAMESPACE or principal.is_owner
        return self.catalog.config.repos if may_use else {}

    async def open(self, principal: Principal, agent_id: str, repo: str | None = None) -> str:
        """Opens a session and gives its id. For an agent with a shared session, it is that one."""
        repos, changes = self.repos(principal, agent_id), {}
        agent = self.catalog.ready_agent(agent_id).agent
        if repo is not None:
            if repo not in repos:
                known = ", ".join(repos) or "none"
                raise RoostError(f"{repo} is no repository here. There are: {known}")
            path = files.relative_to(self.catalog.resolved.folder, repos[repo])
            if not any(os.path.exists(path / name) for name in (".git", "HEAD")):
                raise RoostError(f"{path} is not a git repository. Correct `repos.{repo}`.")
            changes["repo"] = os.path.realpath(path)
        return await self.database.write(lambda c: self._add(c, principal, agent, changes))

    async def start_afresh(self, caller: Caller, session_id: str) -> str:
        """Opens a new session with the same settings, which takes over the old one's clone."""
        me = caller.principal
        old = await self.database.read(lambda c: authorize.own_session(c, me, session_id))
        agent = authorize.agent(self.catalog, me, old.agent_id, "member").agent
        if agent.has_one_session:
            raise RoostError(f"{old.agent_id} has one lasting session, so there is no fresh one.")
        if isinstance(agent, RemoteAgent) and agent.offer.has_clones:
            why = "Its clone is on another machine, where no other session can take it over."
            raise RoostError(f"{why} /new starts one with a new clone.")
        await caller.engine.cancel_all(session_id=session_id)

        def add(connection: Connection) -> str:
            new = self._add(connection, me, agent, old.changes)
            sessions.change(
                connection, new, runtime=old.runtime, model=old.model, choices=old.choices
            )
            return new

        fresh = await self.database.write(add)
        self.workspaces.hand_over(session_id, fresh)
        return fresh

    def _add(self, connection: Connection, user: Principal, agent: Agent, changes: Json) -> str:
        authorize.group_agent(user, agent)
        is_shared = agent.has_one_session
        if is_shared and (shared := sessions.shared(connection, agent.namespace, agent.address)):
            return shared.id
        owner = user.group or user.name
        return self.submitter.new_session(connection, agent, owner, time.time(), changes, "").id
