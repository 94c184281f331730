"""Gives an agent with `memory` its notes, and the tools that keep them and search the past."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field
from sqlalchemy import Connection

from roost.core.access import is_shared
from roost.core.errors import Forbidden, RoostError
from roost.core.events import Notice
from roost.core.rows import NoteRow, RunRow, SessionRow
from roost.core.runtime import Turn
from roost.core.settings.config import ResolvedAgent
from roost.core.settings.kinds import kind_of
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller, Engine
from roost.engine.feature import Briefing, Feature
from roost.engine.operation import operation, operations_of
from roost.engine.runs.tools import AgentTool, Invocation
from roost.features.memory import notes, past, strangers
from roost.features.memory.briefing import briefing
from roost.features.memory.scope import Scope, scope_of, why_closed
from roost.features.search.feature import Search
from roost.store import people
from roost.store.db.database import Database
from roost.store.tables.people import users

NoteId = Annotated[str, Field(description="A note's id.", max_length=100)]
Id = Annotated[str, Field(max_length=100)]
PROPOSED = "Nothing has changed yet. It is proposed, and waits for a person to accept it, since"


@dataclass(frozen=True)
class MemoryTools(Feature):
    database: Database
    catalog: Catalog
    principals: Principals
    search: Search

    def tools(self, engine: Engine, agent: ResolvedAgent) -> Iterator[AgentTool]:
        """Offers them as tools that read. A write that needs a person is proposed, not asked."""
        for each in operations_of(self) if agent.agent.memory else ():
            tool = each.as_tool(engine, self.principals, "read", repeatable=each.reads_only)
            yield replace(tool, is_for=lambda run: scope_of(self.catalog, run) is not None)

    async def tools_for_run(self, run: RunRow, turn: Turn) -> None:
        """Marks the session of a program that reports no calls, as its runtime may change later."""
        if turn.agent.memory and not kind_of(turn.agent.runtime_name).reports_tools:
            session_id = run.session_id
            await self.database.write(lambda c: strangers.mark_exposed(c, session_id, session_id))

    def brief(self, connection: Connection, run: RunRow, session: SessionRow) -> Briefing | None:
        scope = scope_of(self.catalog, run)
        if scope is None or why_closed(connection, self.catalog, run):
            return None
        return briefing(notes.of_scope(connection, scope), session.created_at, time.time())

    @operation("anyone")
    async def remember(
        self,
        caller: Caller,
        text: Annotated[str, Field(pattern=r"\S", max_length=100_000)],
        replaces: NoteId | None = None,
    ) -> str:
        """Keep a note that you will be given in later conversations with the same people.

        Use it when you are asked to remember, and for a lasting preference, fact or decision.
        Write one short note for each fact, and never a secret. To correct a note, give its id as
        `replaces`.
        """
        invocation, scope = self._place(caller)
        text = self.catalog.secrets.redactor(scope.namespace).text(text.strip())
        note = notes.new(scope, text, invocation.run.id)
        return await self._write(invocation, note._replace(replaces=replaces or None))

    @operation("anyone")
    async def forget(self, caller: Caller, id: NoteId) -> str:
        """Delete one of your notes, because it is wrong or you are asked to."""
        invocation, scope = self._place(caller)
        note = notes.new(scope, "", invocation.run.id)
        return await self._write(invocation, note._replace(replaces=id, forgets=True))

    @operation("anyone", reads_only=True)
    async def search_sessions(
        self, caller: Caller, query: Annotated[str, Field(max_length=200)]
    ) -> list[past.Found] | str:
        """Search your earlier conversations with the same people, the newest first.

        Every word must occur in one exchange, so give a few rare words. To read more of a result,
        give its `id` and `around` to read_session.
        """
        invocation, scope = await self._open_place(caller)
        found = await self.search.read(lambda c: past.search(c, scope, invocation.run, query))
        await self._pass_on_exposure(invocation.run, [one.id for one in found])
        return found or "No conversation has all of these words. Try fewer, or others."

    @operation("anyone", reads_only=True)
    async def read_session(self, caller: Caller, id: Id, around: Id | None = None) -> past.Part:
        """Read a few exchanges of an earlier conversation: those near `around`, or else the last.

        To read on, give the result's `earlier` or `later` as `around`.
        """
        invocation, scope = await self._open_place(caller)
        part = await self.database.read(lambda c: past.read(c, scope, id, around))
        await self._pass_on_exposure(invocation.run, [id])
        return part

    def _place(self, caller: Caller) -> tuple[Invocation, Scope]:
        assert caller.invocation
        run = caller.invocation.run
        if (scope := scope_of(self.catalog, run)) is None:
            raise Forbidden("This agent no longer has `memory`.")
        return caller.invocation, scope

    async def _open_place(self, caller: Caller) -> tuple[Invocation, Scope]:
        invocation, scope = self._place(caller)
        if why := await self.database.read(lambda c: why_closed(c, self.catalog, invocation.run)):
            raise Forbidden(f"Earlier conversations cannot be read here, since {why}.")
        return invocation, scope

    async def _pass_on_exposure(self, run: RunRow, shown: Iterable[str]) -> None:
        """Marks the run's session if one that it is shown had read strangers' text."""

        def find(connection: Connection) -> str | None:
            others = (one for one in shown if one != run.session_id)
            exposed = (s for s in others if strangers.why_exposed(connection, self.catalog, s))
            return next(exposed, None)

        if source := await self.database.read(find):
            await self.database.write(lambda c: strangers.mark_exposed(c, run.session_id, source))

    async def _write(self, invocation: Invocation, note: NoteRow) -> str:
        """Keeps or forgets a note, or proposes that. The call and its result are in the record."""
        run, read = invocation.run, self.database.read
        closed = await read(lambda c: why_closed(c, self.catalog, run))
        reason = closed or await read(lambda c: self._why_only_proposed(c, invocation))
        if closed and note.replaces is not None:
            raise Forbidden(f"Notes cannot be changed here, since {closed}.")
        outcome = await self.database.write(lambda c: _store(c, note, reason, bool(closed)))
        if outcome.startswith(PROPOSED):
            wish = f"forget note {note.replaces}" if note.forgets else "remember something"
            where = "Accept it on the Memories page, or with `roost memories accept`."
            invocation.context.record(Notice(message=f"{run.agent_id} proposes to {wish}. {where}"))
        return outcome

    def _why_only_proposed(self, connection: Connection, invocation: Invocation) -> str | None:
        run = invocation.run
        if run.unattended:
            return "the run was unattended"
        if invocation.turn.policy.mode == "plan":
            return "the run was in plan mode"
        source = strangers.why_exposed(connection, self.catalog, run.session_id)
        return source and f"the session has read {source}"


def _store(connection: Connection, note: NoteRow, reason: str | None, is_closed: bool) -> str:
    """Stores what an agent asks for, and says what came of it. A closed run learns of no note."""
    if not is_shared(note.owner):
        people.find(connection, users, note.owner)  # They may have been removed just now.
    kept = [] if is_closed else notes.of_scope(connection, notes.scope_of(note))
    target = next((one for one in kept if one.id == note.replaces), None)
    if note.replaces is not None and target is None:
        known = f"The notes are:\n{notes.listing(kept) or '(none)'}"
        raise RoostError(f"There is no note {note.replaces}. {known}", "memory_not_found")
    if not target and (same := next((one for one in kept if one.text == note.text), None)):
        return f"That is already note {same.id}."
    if not note.forgets:
        notes.check_room(note, kept)
    if reason:
        notes.propose(connection, note, reason)
        return f"{PROPOSED} {reason}."
    if target and note.forgets:
        notes.remove(connection, target.id)
        return f"Note {target.id} is forgotten."
    return f"It is kept as note {notes.keep(connection, note).id}."
