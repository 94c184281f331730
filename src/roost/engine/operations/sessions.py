"""Lists, shows, changes and deletes sessions."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from sqlalchemy import Connection

from roost.core.base import CamelRecord, Json
from roost.core.errors import Forbidden, RoostError
from roost.core.progress import MESSAGE_TYPES, Said, as_message
from roost.core.rows import Page, SessionRow
from roost.core.run import EntryId, Position, RunOptions, Session, SessionChanges, TranscriptPage
from roost.core.settings.agent import Agent
from roost.engine.access import authorize
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import Limit, operation
from roost.engine.runs.settings import SettingsRequest, effective_settings
from roost.engine.sessions.erase import SessionEraser
from roost.engine.sessions.search import Searcher, Words
from roost.engine.sessions.workspace_git import WorkspaceGit
from roost.engine.signals import SESSION, Signals
from roost.store import audit, events, kept_records, runs, sessions, transcripts
from roost.store.db import reserve
from roost.store.db.database import Database

# These mean something only to one runtime.
PER_RUNTIME = ("model", "mode", "effort")
TimeCursor = Annotated[str | None, Field(pattern=r"^[0-9]+\.[0-9]+_")]
SessionCursor = Annotated[str | None, Field(pattern=r"^[0-9]+\.[0-9]+_|^[0-9]{1,9}$")]


class Transcript(CamelRecord):
    metadata: Session
    messages: list[Said]


@dataclass(frozen=True)
class SessionOperations(Feature):
    database: Database
    catalog: Catalog
    principals: Principals
    signals: Signals
    git: WorkspaceGit
    eraser: SessionEraser
    search: Searcher
    work_on_host: Callable[[SessionRow], Awaitable[str | None]]
    """Says what work only the clone on a joined host has."""

    @operation("anyone", "GET /v1/sessions")
    async def list_sessions(
        self,
        caller: Caller,
        agent_id: str | None = None,
        search: Words = "",
        limit: Limit = 100,
        cursor: SessionCursor = None,
    ) -> Page[Session]:
        """List sessions, the latest first. `search` keeps those in which its words were said."""
        if search.strip():
            page = await self.search.sessions(caller.principal, search, agent_id, limit, cursor)
        else:
            page = await self.database.read(
                lambda c: sessions.newest(c, caller.principal, agent_id, limit, cursor)
            )
        return Page([self.git.workspaces.with_work(one) for one in page.items], page.cursor)

    @operation("anyone", "GET /v1/sessions/{session_id}")
    async def get_session(
        self, caller: Caller, session_id: str, messages: bool = True
    ) -> Transcript:
        """Show a session and, unless `messages` is false, its conversation."""

        def read(connection: Connection) -> Transcript:
            authorize.session(connection, caller.principal, session_id)
            logged = events.of_session(connection, session_id, MESSAGE_TYPES) if messages else []
            said = [as_message(event.parse()) for event in logged]
            session = self.git.workspaces.with_work(sessions.view(connection, session_id))
            return Transcript(metadata=session, messages=said)

        return await self.database.read(read)

    @operation("anyone", "GET /v1/sessions/{session_id}/transcript")
    async def get_transcript(
        self, caller: Caller, session_id: str, limit: Limit = 100, before: EntryId | None = None
    ) -> TranscriptPage:
        """Show a page of a session's events, newest first, with whole text in place of deltas.

        A page has at most 256 KiB, or one larger entry, so it can begin in the middle of a run.
        Give its `older` as `before` for the next page.
        """

        def read(connection: Connection) -> TranscriptPage:
            authorize.session(connection, caller.principal, session_id)
            position = Position.of(before) if before else None
            return transcripts.page(connection, session_id, position, limit)

        return await self.database.read(read)

    @operation("anyone", "DELETE /v1/sessions/{session_id}")
    async def delete_session(self, caller: Caller, session_id: str, discard: bool = False) -> Json:
        """Delete a session, with its runs, its clone and its transcripts.

        Work that exists only in its clone is thrown away only with `discard`. The node's owner
        keeps the signed record of a session that anyone else deletes.
        """
        principal = caller.principal

        def find(connection: Connection) -> SessionRow:
            found = authorize.own_session(connection, principal, session_id)
            sessions.refuse_if_busy(connection, session_id)
            return found

        def delete(connection: Connection) -> None:
            sessions.mark_deleted(connection, session, discard)
            if not (principal.is_owner and principal.kind == "user"):
                kept_records.begin(connection, session, principal.name)
            # Not its title: what was said must go with the session.
            actor = principal.name
            details: Json = {"agent": session.agent_id, "owner": session.owner}
            details |= {"discard": True} if discard else {}
            audit.add(connection, actor, "delete_session", session_id, session.namespace, **details)

        session = await self.database.read(find)
        if principal.is_owner:  # The check of a clone needs a little room, also on a full disk.
            reserve.release(self.catalog.home)
        if not discard and (work := await self._unmerged_work(session)):
            advice = "Take or push the work first, or delete with `--discard` to throw it away."
            raise RoostError(f"The session was not deleted. {work} {advice}", "unmerged_work", 409)
        await self.database.delete(delete)
        await self.eraser.erase(session)
        return {"ok": True}

    async def _unmerged_work(self, session: SessionRow) -> str | None:
        return await self.git.unmerged_work(session) or await self.work_on_host(session)

    @operation("anyone", "PATCH /v1/sessions/{session_id}")
    async def change_session(
        self, caller: Caller, session_id: str, asked: SessionChanges
    ) -> Session:
        """Rename a session, or change its settings, which cancels the run that is under way.

        Queued runs get the new settings. Null goes back to the agent's own setting.
        """
        principal, read = caller.principal, self.database.read
        session = await read(lambda c: authorize.own_session(c, principal, session_id))
        if asked.model_fields_set != {"title"}:
            await self._change_settings(caller, session, asked)
        if "title" in asked.model_fields_set:
            await self._rename(session, asked.title or "")
        return await read(lambda c: sessions.view(c, session_id))

    async def _rename(self, session: SessionRow, typed: str) -> None:
        redactor = self.catalog.secrets.redactor(session.namespace)
        title = " ".join(redactor.text(typed).split()) or None

        def store(connection: Connection) -> None:
            sessions.find(connection, session.id)  # It may have been deleted meanwhile.
            sessions.change(connection, session.id, title=title)
            self.search.renamed(connection, session.id, title)

        await self.database.write(store)
        self.signals.send(SESSION, session.id)

    async def _change_settings(
        self, caller: Caller, session: SessionRow, asked: SessionChanges
    ) -> None:
        principal, session_id = caller.principal, session.id
        own = self.catalog.agent(session.agent_id).agent
        if own.root and (asked.runtime or asked.model):
            raise RoostError("Nothing stands in for a root agent's runtime or model.")
        given = asked.model_dump(exclude={"title"}, exclude_unset=True, by_alias=False)
        if "permission_mode" in given:
            given["permission_mode_by"] = asked.permission_mode and principal.name
        chosen = self.catalog.agent(session.agent_id, _without_nulls({"runtime": asked.runtime}))
        runtime = chosen.agent.runtime_name
        if runtime not in self._runtimes_near(own) and not principal.is_owner:
            missing = f"No agent in {own.namespace} has the runtime {runtime}."
            raise Forbidden(f"{missing} Ask the owner.")
        is_new_runtime = "runtime" in given and runtime != session.runtime
        dropped = dict.fromkeys(PER_RUNTIME) if is_new_runtime else {}
        changes = _without_nulls(session.changes | dropped | given)
        choices = {} if is_new_runtime else session.choices
        for name in PER_RUNTIME:
            if given.get(name) and name in choices and given[name] not in choices[name]:
                known = f"There are: {', '.join(choices[name]) or 'none'}"
                raise RoostError(f"Invalid request: {given[name]} is no {name} here. {known}")
        authorize.mode(principal, own, own.permission_mode, asked.permission_mode)
        request = SettingsRequest(principal.name, session.agent_id, changes, RunOptions())
        agent = effective_settings(self.catalog, self.principals, request).resolved.agent
        if asked.mode and not agent.kind.has_modes(agent):
            advice = "To stop it from changing anything, set permissionMode to plan."
            raise RoostError(f"Invalid request: {agent.runtime_name} has no modes. {advice}")

        def store(connection: Connection) -> list[str]:
            sessions.change(connection, session_id, changes=changes, choices=choices)
            sessions.change(connection, session_id, runtime=agent.runtime_name, model=agent.model)
            unfinished = runs.unfinished(connection, session_id=session_id)
            working = [run.id for run in unfinished if run.state != "queued"]
            for run_id in working:
                runs.change(connection, run_id, cancel_requested=True)
            return working

        if changes != session.changes:
            for run_id in await self.database.write(store):
                await caller.engine.interrupt(session_id, run_id)
            self.signals.send(SESSION, session_id)

    def _runtimes_near(self, own: Agent) -> set[str]:
        """Gives the agent's runtime, and those of the node's own agents in its namespace."""
        agents = [one.agent for one in self.catalog.resolved.agents.values() if not one.is_defined]
        here = [one for one in agents if not one.kind.is_remote]
        return {one.runtime_name for one in (own, *here) if one.namespace == own.namespace}


def _without_nulls(changes: Json) -> Json:
    return {name: value for name, value in changes.items() if value is not None}
