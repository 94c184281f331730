"""Declares the routes for a session's work, and who may use each."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeGuard

from roost.core.access import Principal, Role
from roost.core.base import Json
from roost.core.errors import Forbidden, RoostError
from roost.core.rows import SessionRow
from roost.core.run import ContextLines, Patch, Paths, Tree
from roost.core.runtime import Turn
from roost.core.settings.agent import Agent
from roost.core.settings.remote import RemoteAgent
from roost.engine.access import authorize
from roost.engine.agents.catalog import Catalog
from roost.engine.clones.git import GitFailed
from roost.engine.clones.state import Taken
from roost.engine.engine import Caller, Engine
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.engine.sessions.workspace_git import WorkspaceGit
from roost.engine.sessions.workspaces import Workspaces
from roost.engine.signals import SESSION, Signals
from roost.features.changes import shared_folder
from roost.features.changes.clone_work import Changes, CloneWork, TakeResult, redacted
from roost.features.changes.host_work import HostWork
from roost.features.remote_hosts.registry import RemoteHosts
from roost.host.remote_protocol import DiffOptions
from roost.store import audit, runs, sessions
from roost.store.db.database import Database

logger = logging.getLogger(__name__)
SNAPSHOT_SECONDS = 30
RECOVERY = "roost:recovery"
MAY_NOT_TAKE = "Only the session's owner or an admin of its namespace may do this."
MAY_NOT_MERGE = (
    "A merge changes the owner's own files, so only the node's owner, or a user in the agent's "
    "`approvers`, may do it. You can take the work as a branch."
)


class NoClone(RoostError):
    def __init__(self) -> None:
        why = "The session has no clone of its own, so it has no work to take."
        super().__init__(f"{why} `workspace: clone` gives each session one.", "no_clone", 409)


@dataclass(frozen=True)
class ChangeOperations(Feature):
    database: Database
    catalog: Catalog
    signals: Signals
    workspaces: Workspaces
    git: WorkspaceGit
    hosts: RemoteHosts

    @operation("anyone", "GET /v1/sessions/{session_id}/changes")
    async def get_changes(self, caller: Caller, session_id: str) -> Changes:
        """List the files that a session has changed in its clone, committed or not.

        Anyone who sees the session may do this.
        """
        session = await self._session(caller, session_id)
        with self._work(session) as work:
            changes = await work.changes()
        may_take = _may_take(caller.principal, session)
        may_merge = isinstance(work, CloneWork) and self._may_merge(caller.principal, session)
        rights = {"can_take": may_take, "can_merge": may_merge, "can_discard": may_take}
        may_read = caller.principal.has(self._role_for_diff(session), session.namespace)
        return changes.model_copy(update=rights | {"can_read_diff": may_read})

    @operation("anyone", "GET /v1/sessions/{session_id}/diff")
    async def get_diff(
        self,
        caller: Caller,
        session_id: str,
        tree: Tree | None = None,
        path: Paths = (),
        context: ContextLines = 3,
        binary: bool = True,
    ) -> Patch:
        """Give a session's work as a patch that `git apply` takes, with secrets redacted.

        `tree` names the work as it was when `changes` gave that. `path`, which can be repeated,
        picks files. `context` is the lines around each change, and `binary=false` leaves out the
        content of binary files. This takes the role member, or admin if the agent has no Read tool.
        """
        session = await self._session(caller, session_id)
        authorize.namespace(caller.principal, session.namespace, self._role_for_diff(session))
        try:
            with self._work(session) as work:
                patch = await work.diff(
                    tree, DiffOptions(paths=path, context=context, binary=binary)
                )
        except NoClone:
            if tree or path:
                raise
            patch = await self._uncommitted(session, binary)
        return Patch(await redacted(patch, self.catalog.secrets.redactor(session.namespace)))

    @operation("anyone", "POST /v1/sessions/{session_id}/take")
    async def take_changes(
        self, caller: Caller, session_id: str, merge: bool = False, tree: Tree | None = None
    ) -> TakeResult:
        """Put a session's work into the repository as a branch, and remove its clone.

        With `merge` it also goes into the branch that it came from. With `tree`, it is refused if
        the work is no longer what `changes` gave.

        The session's owner or an admin may take. Only the node's owner or one of the agent's
        `approvers` may merge. A refusal with 409 changes nothing, and its `files` names any files
        that are the cause.
        """
        principal, session = caller.principal, await self._session(caller, session_id)
        if not (self._may_merge if merge else _may_take)(principal, session):
            raise Forbidden(MAY_NOT_MERGE if merge else MAY_NOT_TAKE)
        with self._work(session) as work:
            taken, is_new = await work.take(tree, merge)
        if is_new:
            await self._audit_take(principal.name, session, taken)
            await self._remove_copies(session.id)
        return taken

    @operation("anyone", "POST /v1/sessions/{session_id}/discard")
    async def discard_changes(
        self, caller: Caller, session_id: str, tree: Tree | None = None
    ) -> Json:
        """Throw a session's work away. The conversation stays, and goes on in a new clone.

        With `tree`, this is refused if the work is no longer what `changes` gave. The session's
        owner or an admin may discard. Work that has been taken gives 409 `work_taken`.
        """
        session = await self._session(caller, session_id)
        if not _may_take(caller.principal, session):
            raise Forbidden(MAY_NOT_TAKE)
        with self._work(session) as work:
            if await work.discard(tree):
                await self._audit(caller.principal.name, "discard_changes", session, {})
        return {"ok": True}

    async def turn_ended(self, turn: Turn) -> None:
        """Looks at the session's own clone, for lists, for a task's result and for backups."""
        is_own = (
            turn.workspace.name == turn.session_id
            and turn.workspace.parent == self.workspaces.clones
        )
        if not (is_own or _has_clones_on_host(turn.agent)):
            return
        try:
            async with asyncio.timeout(SNAPSHOT_SECONDS):
                session = await self.database.read(lambda c: sessions.find(c, turn.session_id))
                with self._work(session) as work:
                    await work.changes()
        except (RoostError, OSError) as error:
            logger.warning("The work of session %s could not be read. %s", turn.session_id, error)

    async def serve(self, engine: Engine) -> None:
        """Finishes each take that a crash cut short."""
        for name in await asyncio.to_thread(self.workspaces.with_unfinished_take):
            try:
                await self._finish_take(name)
            except RoostError as error:
                logger.warning("The take of session %s could not be finished. %s", name, error)

    async def _finish_take(self, session_id: str) -> None:
        session = await self.database.read(lambda c: sessions.find(c, session_id))
        if (clone := self.git.clone_of(session)) is None:
            return
        async with clone.held():
            asked = clone.state().taking
            # A run that was landing it does so again when it resumes.
            if asked and not asked.exact:
                taken = await clone.put(asked.tree, commit=asked.commit, merge=asked.merge)
                await self._audit_take(RECOVERY, session, taken)

    async def _remove_copies(self, session_id: str) -> None:
        """Removes the clones that `from_task` made of work that is taken, if they add nothing."""
        for name, tree in await asyncio.to_thread(self.workspaces.copies_of, session_id):
            with suppress(RoostError):  # One that is in use, or cannot be read, stays.
                session = await self.database.read(partial(sessions.find, session_id=name))
                with self._work(session) as work:
                    if isinstance(work, CloneWork) and not (await work.changes()).left_out:
                        await work.discard(tree)
                        self.signals.send(SESSION, name)

    async def _session(self, caller: Caller, session_id: str) -> SessionRow:
        return await self.database.read(
            lambda c: authorize.session(c, caller.principal, session_id)
        )

    @contextmanager
    def _work(self, session: SessionRow) -> Iterator[CloneWork | HostWork]:
        """Gives the session's work, wherever it is, and redacts what git says of it."""
        try:
            if clone := self.git.clone_of(session):
                yield CloneWork(clone, partial(self._refuse_if_running, session))
                return
            agent = self.catalog.agent(session.agent_id).agent
            if not _has_clones_on_host(agent):
                raise NoClone
            yield HostWork(self.hosts, agent.host, session, self.workspaces.kept(session.id))
        except RoostError as error:
            error.args = (self.catalog.secrets.redactor(session.namespace).text(str(error)),)
            raise

    async def _uncommitted(self, session: SessionRow, binary: bool) -> bytes:
        agent = self.catalog.agent(session.agent_id).agent
        if agent.kind.is_remote:
            why = "Its workspace is on another machine. Ask the agent for the diff."
            raise RoostError(why, "on_host", 409)
        if not (folder := self.workspaces.of_session(agent, session)).is_dir():
            if await self.database.read(lambda c: runs.last_receipt(c, session.id)):
                raise GitFailed(f"There is no diff. The session's folder, {folder}, is gone.")
            return b""
        try:
            return (await shared_folder.uncommitted(self.git.of(session), folder, binary)).encode()
        except GitFailed as error:
            raise GitFailed(f"There is no diff. {error}") from None

    def _role_for_diff(self, session: SessionRow) -> Role:
        """A member sees no more of the files than the agent could show them."""
        found = self.catalog.get(session.agent_id)
        return "member" if found and found.agent.policy.offers("Read") else "admin"

    def _may_merge(self, principal: Principal, session: SessionRow) -> bool:
        found = self.catalog.get(session.agent_id)
        is_approver = found is not None and principal.name in found.agent.approvers
        return principal.kind == "user" and (principal.is_owner or is_approver)

    async def _refuse_if_running(self, session: SessionRow) -> None:
        if found := await self.database.read(lambda c: runs.unfinished(c, session_id=session.id)):
            why = f"The session has an unfinished run. Wait for it, or cancel {found[0].id}."
            raise RoostError(why, "session_busy", 409)

    async def _audit_take(self, actor: str, session: SessionRow, taken: Taken) -> None:
        action = "merge_changes" if taken.merged_into else "take_changes"
        await self._audit(actor, action, session, taken.model_dump(exclude={"left_out"}))

    async def _audit(self, actor: str, action: str, session: SessionRow, details: Json) -> None:
        what = actor, action, session.id, session.namespace
        await self.database.write(lambda c: audit.add(c, *what, **details))
        self.signals.send(SESSION, session.id)


def _has_clones_on_host(agent: Agent) -> TypeGuard[RemoteAgent]:
    return isinstance(agent, RemoteAgent) and agent.offer.has_clones


def _may_take(principal: Principal, session: SessionRow) -> bool:
    return principal.kind == "user" and principal.steers(session.namespace, session.owner)
