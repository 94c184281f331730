"""Shows, takes and discards the work in a session's clone."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from roost.core.access import Principal, Role
from roost.core.base import CamelRecord, Json
from roost.core.errors import Forbidden, NotFound, RoostError
from roost.core.rows import SessionRow
from roost.core.run import Patch
from roost.engine.access import authorize
from roost.engine.agents.catalog import Catalog
from roost.engine.clones.clone import Clone
from roost.engine.clones.git import GitFailed
from roost.engine.clones.state import ChangedFile, Taken, Work
from roost.engine.engine import Caller, Engine
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.engine.sessions.workspace_git import WorkspaceGit
from roost.engine.sessions.workspaces import Workspaces
from roost.engine.signals import SESSION, Signals
from roost.features.changes import shared_folder
from roost.store import audit, runs, sessions
from roost.store.db.database import Database

logger = logging.getLogger(__name__)
RECOVERY = "roost:recovery"
Tree = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
Paths = Annotated[
    tuple[Annotated[str, Field(pattern=r"^[^\x00]+$", max_length=4096)], ...], Field(max_length=100)
]


class Changes(CamelRecord):
    base: str | None
    """The commit that the work is compared with."""
    base_branch: str | None
    """Where a merge goes."""
    branch: str
    tree: str | None
    """Names the work exactly as it is. Null while there is no clone, and nothing was taken."""
    files: list[ChangedFile]
    taken: bool
    merged: bool
    left_out: list[str]
    """A sentence on each piece of work that a take does not carry."""
    can_take: bool
    can_merge: bool
    can_discard: bool


class TakeResult(Taken):
    left_out: list[str]
    """If there is any, the clone stays."""


@dataclass(frozen=True)
class ChangeOperations(Feature):
    database: Database
    catalog: Catalog
    signals: Signals
    workspaces: Workspaces
    git: WorkspaceGit

    @operation("anyone", "GET /v1/sessions/{session_id}/changes")
    async def get_changes(self, caller: Caller, session_id: str) -> Changes:
        """List the files that a session has changed in its clone, committed or not."""
        principal = caller.principal
        session = await self.database.read(lambda c: authorize.session(c, principal, session_id))
        async with self._opened(session) as clone:
            work, state = await clone.latest(), clone.kept.state()
        summary, may_take = state and state.summary, _may_take(principal, session)
        return Changes(
            base=work.base if work else None,
            base_branch=state.branch if state else None,
            branch=clone.branch,
            tree=work.tree if work else None,
            files=work.files if work else [],
            taken=bool(summary and summary.taken),
            merged=bool(summary and summary.merged),
            left_out=work.left_out if work and clone.exists else [],
            can_take=may_take,
            can_merge=_may_merge(principal, clone),
            can_discard=may_take,
        )

    @operation("anyone", "GET /v1/sessions/{session_id}/diff")
    async def get_diff(
        self,
        caller: Caller,
        session_id: str,
        tree: Tree | None = None,
        path: Paths = (),
        context: Annotated[int, Field(ge=0, le=10**6)] = 3,
        binary: bool = True,
    ) -> Patch:
        """Give a session's work as a patch that `git apply` takes, with secrets redacted.

        `tree` names the work as it was when `changes` gave that, and `path` picks files.
        """
        principal = caller.principal
        session = await self.database.read(lambda c: authorize.session(c, principal, session_id))
        found = self.catalog.get(session.agent_id)
        # A member sees no more of the files than the agent could show them.
        role: Role = "member" if found and found.agent.policy.offers("Read") else "admin"
        authorize.namespace(principal, session.namespace, role)
        if self.git.clone_of(session) or tree or path or not found or found.agent.kind.is_remote:
            async with self._opened(session) as clone:
                if tree is None and (work := await clone.latest()):
                    tree = work.tree
                patch = await clone.diff(tree, path, context, binary) if tree else b""
            text = patch.decode(errors="surrogateescape")
        else:
            text = await self._uncommitted(session, binary)
        redactor = self.catalog.secrets.redactor(session.namespace)
        return Patch(
            (await asyncio.to_thread(redactor.text, text)).encode(errors="surrogateescape")
        )

    @operation("anyone", "POST /v1/sessions/{session_id}/take")
    async def take_changes(
        self, caller: Caller, session_id: str, merge: bool = False, tree: Tree | None = None
    ) -> TakeResult:
        """Put a session's work into the repository as a branch, and remove its clone.

        With `merge` it also goes into the branch that it came from. With `tree`, it is refused if
        the work is no longer what `changes` gave.
        """
        principal = caller.principal
        session = await self.database.read(lambda c: authorize.session(c, principal, session_id))
        async with self._opened(session) as clone:
            if merge and not _may_merge(principal, clone):
                raise Forbidden(
                    "A merge changes the owner's own files, so only the node's owner, or a user in "
                    "the agent's `approvers`, may do it. You can take the work as a branch."
                )
            if not merge:
                _check_taker(principal, session)
            async with clone.held():
                await self._refuse_if_running(session)
                work = _still(await clone.latest(), tree)
                if work is None:
                    raise RoostError("The session has changed nothing.", "no_changes", 409)
                earlier = clone.state().taken
                taken = await clone.put(work.tree, merge=merge)
                if taken != earlier:
                    await self._audit_take(principal.name, session, taken)
                left_out = work.left_out if clone.exists else []
                if not left_out:
                    await clone.remove()
        self.signals.send(SESSION, session_id)
        return TakeResult(**dict(taken), left_out=left_out)

    @operation("anyone", "POST /v1/sessions/{session_id}/discard")
    async def discard_changes(
        self, caller: Caller, session_id: str, tree: Tree | None = None
    ) -> Json:
        """Throw a session's work away. The conversation stays, and goes on in a new clone."""
        principal = caller.principal
        session = await self.database.read(lambda c: authorize.session(c, principal, session_id))
        _check_taker(principal, session)
        async with self._opened(session) as clone, clone.held():
            await self._refuse_if_running(session)
            if tree:
                _still(await clone.latest(), tree)
            if clone.exists:
                what = principal.name, "discard_changes", session_id, session.namespace
                await self.database.write(lambda c: audit.add(c, *what))
                await clone.remove()
        self.signals.send(SESSION, session_id)
        return {"ok": True}

    async def serve(self, engine: Engine) -> None:
        """Finishes each take that a crash cut short."""
        for name in await asyncio.to_thread(self.workspaces.with_unfinished_take):
            try:
                await self._finish_take(name)
            except RoostError as error:
                logger.warning("The take of session %s could not be finished. %s", name, error)

    async def _finish_take(self, session_id: str) -> None:
        session = await self.database.read(lambda c: sessions.find(c, session_id))
        async with self._opened(session) as clone, clone.held():
            asked = clone.state().taking
            # A run that was landing it does so again when it resumes.
            if asked and not asked.exact:
                taken = await clone.put(asked.tree, commit=asked.commit, merge=asked.merge)
                await self._audit_take(RECOVERY, session, taken)

    @asynccontextmanager
    async def _opened(self, session: SessionRow) -> AsyncIterator[Clone]:
        """Gives the session's clone, and redacts what git says of it."""
        if (clone := self.git.clone_of(session)) is None:
            if (found := self.catalog.get(session.agent_id)) is None:
                raise NotFound("agent")
            if host := found.agent.host_name:
                raise RoostError(
                    f"The session's files are on the joined host {host}, where the server cannot "
                    "show, take or discard them. Ask the agent for the diff or to push its "
                    f"branch, or fetch from joined/clones/{session.id} in that host's ROOST_HOME.",
                    "on_host",
                    409,
                )
            why = "The session works in its agent's folder itself, so it has no work to take."
            raise RoostError(f"{why} `workspace: clone` gives it a clone.", "no_clone", 409)
        try:
            yield clone
        except RoostError as error:
            error.args = (self.catalog.secrets.redactor(session.namespace).text(str(error)),)
            raise

    async def _uncommitted(self, session: SessionRow, binary: bool) -> str:
        folder = self.workspaces.of_session(self.catalog.agent(session.agent_id).agent, session)
        if not folder.is_dir():
            if await self.database.read(lambda c: runs.last_receipt(c, session.id)):
                raise GitFailed(f"There is no diff. The session's folder, {folder}, is gone.")
            return ""
        try:
            return await shared_folder.uncommitted(self.git.of(session), folder, binary)
        except GitFailed as error:
            raise GitFailed(f"There is no diff. {error}") from None

    async def _refuse_if_running(self, session: SessionRow) -> None:
        if found := await self.database.read(lambda c: runs.unfinished(c, session_id=session.id)):
            why = f"The session has an unfinished run. Wait for it, or cancel {found[0].id}."
            raise RoostError(why, "session_busy", 409)

    async def _audit_take(self, actor: str, session: SessionRow, taken: Taken) -> None:
        action = "merge_changes" if taken.merged_into else "take_changes"
        what, details = (actor, action, session.id, session.namespace), taken.model_dump()
        await self.database.write(lambda c: audit.add(c, *what, **details))


def _may_take(principal: Principal, session: SessionRow) -> bool:
    return principal.kind == "user" and principal.steers(session.namespace, session.owner)


def _check_taker(principal: Principal, session: SessionRow) -> None:
    if not _may_take(principal, session):
        raise Forbidden("Only the session's owner or an admin of its namespace may do this.")


def _may_merge(principal: Principal, clone: Clone) -> bool:
    is_trusted = principal.is_owner or principal.name in clone.agent.approvers
    return principal.kind == "user" and is_trusted


def _still(work: Work | None, tree: str | None) -> Work | None:
    if tree and (work is None or work.tree != tree):
        raise RoostError("The work has changed since you saw it. Look again.", "work_changed", 409)
    return work
