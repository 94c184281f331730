"""Makes, finds and removes the folders that sessions work in."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from roost.core.base import Json
from roost.core.errors import RunFailed
from roost.core.rows import SessionRow
from roost.core.run import Session
from roost.core.settings.agent import Agent
from roost.core.settings.config import ResolvedConfig
from roost.core.settings.remote import ON_HOST
from roost.core.settings.sandbox import Confinement
from roost.engine.clones.clone import Clone
from roost.engine.clones.mirror import MIRRORS, Mirror
from roost.engine.clones.place import shared_objects
from roost.engine.clones.state import KEPT, Kept, Opening, Outline, State
from roost.engine.sessions.folder_names import FolderNames
from roost.runtimes.programs import session_files
from roost.sandbox import files
from roost.sandbox.launcher import Launcher

# In ROOST_HOME. The replicas of a cluster share them, so each may be a link.
FOLDERS = ("workspaces", "clones", "homes")
START = "start"
"""In a session's `changes`: the session and the tree that its first clone starts from."""


@lru_cache(maxsize=1024)  # Every run asks for the same few.
def _joined(folder: Path, *names: str) -> Path:
    return folder.joinpath(*names)


class Workspaces:
    def __init__(self, home: Path, launcher: Launcher) -> None:
        self._home = home
        self._launcher = launcher
        # Through a link, each replica would have a path of its own for one folder.
        self.folders = [
            path.resolve() if path.is_symlink() else path for path in map(home.joinpath, FOLDERS)
        ]
        self._workspaces, self.clones, self._homes = self.folders
        self.names = FolderNames(self._homes)

    def agent_home(self, agent: Agent, owner: str) -> Path:
        return _joined(self._homes, agent.namespace, owner, self.names.of(agent))

    def path(self, agent: Agent, owner: str, session_id: str) -> Path:
        if agent.host_name:  # The hub is not told the path.
            return Path(ON_HOST + agent.host_name)
        if agent.workspace == "clone":
            return self.clones / session_id
        if agent.cwd:
            return Path(agent.cwd)
        return _joined(self._workspaces, agent.namespace, owner, self.names.of(agent))

    def of_session(self, agent: Agent, session: SessionRow) -> Path:
        """Gives the folder that the session has worked in. ROOST_HOME may have moved since."""
        if (clone := self.clones / str(session.id)).is_dir():
            return clone
        stored = Path(session.cwd)
        if stored.name == session.id:
            return clone
        return stored if agent.cwd else self.path(agent, session.owner, session.id)

    def clone(self, node: ResolvedConfig, agent: Agent, owner: str, name: str) -> Clone:
        """Gives the clone of this name, which is its session's id. It need not exist."""
        agent_home, path = self.agent_home(agent, owner), self.clones / name
        return Clone(node, self._home, self._launcher, agent, owner, agent_home, path)

    async def prepare(
        self,
        node: ResolvedConfig,
        agent: Agent,
        owner: str,
        session_id: str,
        run_id: str,
        opening: Opening | None = None,
    ) -> Path:
        path = self.path(agent, owner, session_id)
        if agent.kind.is_remote:
            return path
        self.names.claim(agent)
        if agent.workspace == "clone":
            await self.clone(node, agent, owner, session_id).prepare(run_id, opening or Opening())
        elif path.is_dir():
            return path
        elif agent.cwd:
            raise RunFailed(f"The agent's cwd, {path}, is not a folder.", "workspace_error")
        else:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path

    def widened(self, confinement: Confinement | None, workspace: Path) -> Confinement | None:
        """Lets a sandbox read the objects that its workspace borrows, if that is a clone."""
        if confinement is None or workspace.parent != self.clones:
            return confinement
        return confinement.granting(readable=[*shared_objects(workspace)])

    def kept(self, session_id: str) -> Kept:
        return Kept.of(self.clones / session_id)

    def with_work(self, session: Session) -> Session:
        """Adds how much the session had changed in its clone when that was last looked at."""
        known: State | Outline | None = None
        if session.cwd.endswith(session.id):
            known = self.kept(session.id).state()
        elif session.cwd.startswith(ON_HOST):
            known = self.kept(session.id).outline()
        return session.model_copy(update={"work": known.summary}) if known else session

    def copies_of(self, session_id: str) -> list[tuple[str, str]]:
        """Names each clone that was made from the session's, with the tree that it began with."""
        copies = ((name, one.copy_of) for name, one in self._states() if one.clone_id)
        return [(name, origin[1]) for name, origin in copies if origin and origin[0] == session_id]

    def with_unfinished_take(self) -> list[str]:
        return [name for name, state in self._states() if state.taking]

    def hand_over(self, session_id: str, heir: str) -> None:
        """Gives the session's clone, if it has one, to another session."""
        for folder in (self.clones, self.clones / KEPT):
            with suppress(FileNotFoundError):
                (folder / session_id).rename(folder / heir)

    async def remove(self, owner: str, session_id: str) -> None:
        """Removes the session's clone, and its files in the home of each agent."""
        state = self.kept(session_id).state()

        def remove_all() -> None:
            for folder in (self.clones, self.clones / KEPT):
                files.remove_folders(self.clones, folder, session_id)
            for home in self._homes.glob(f"*/{owner}/*"):
                session_files.remove(home, session_id)

        await asyncio.to_thread(remove_all)
        if state:
            mirror = Mirror(self.clones / MIRRORS / state.mirror)
            await mirror.remove(
                lambda: any(one.mirror == state.mirror for _, one in self._states())
            )

    def _states(self) -> Iterator[tuple[str, State]]:
        for folder in self.clones.glob(f"{KEPT}/*"):
            if state := Kept(folder).state():
                yield folder.name, state


def settled(agent: Agent, changes: Json) -> Agent:
    """Gives the agent as it works in a session, which may have a repository of its own."""
    if not (repo := changes.get("repo")):
        return agent
    for_cwd: Json = {} if repo == agent.cwd else {"setup": None, "copy_files": [], "ignore": []}
    return agent.model_copy(update={"cwd": repo, "workspace": "clone", **for_cwd})
