"""Passes the work in a task's clone on to another task, and says what a task has changed."""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import Connection

from roost.core.errors import RoostError
from roost.core.rows import RunRow, SessionRow
from roost.core.settings.agent import Agent
from roost.engine.sessions.workspace_git import WorkspaceGit
from roost.engine.sessions.workspaces import START, Workspaces
from roost.store import sessions


class TaskWork(NamedTuple):
    branch: str | None = None
    files: list[str] | None = None


def work_of(workspaces: Workspaces, session_id: str) -> TaskWork:
    """Names the branch of a session's clone, and the files that were changed as its run ended."""
    if (outline := workspaces.kept(session_id).outline()) is None:
        return TaskWork()
    rest = outline.summary.files - len(outline.paths) if outline.summary else 0
    more = [f"(and {rest} more)"] if rest else []
    return TaskWork(f"roost/{session_id}", outline.paths + more)


async def starting_from(
    git: WorkspaceGit, session: SessionRow, target: Agent
) -> Callable[[Connection, RunRow], None]:
    """Gives what makes a new task's session begin with a clone of that session's work."""
    clone = git.clone_of(session)
    work = await clone.latest() if clone else None
    if clone is None or work is None:
        why = "That task has no clone on this server, so it has no work to start from."
        raise RoostError(f"{why} Leave out from_task.", "no_clone", 409)
    source = clone.state().source
    if why_not := _why_not(target, session, source):
        raise RoostError(f"{target.address} cannot start from that task's work: {why_not}.")
    changes = {"repo": source, START: [session.id, work.tree]}

    def store(connection: Connection, run: RunRow) -> None:
        cwd = str(git.workspaces.clones / run.session_id)
        sessions.change(connection, run.session_id, changes=changes, cwd=cwd)

    return store


def _why_not(target: Agent, session: SessionRow, source: str) -> str | None:
    if target.namespace != session.namespace:
        return "it is in another namespace"
    if target.kind.is_remote or target.kind.is_external:
        return "it does not work on this server"
    if target.has_one_session:
        return "it has one lasting session"
    return None if target.cwd in (None, source) else "its `cwd` is another folder"
