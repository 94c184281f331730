"""Makes, finds and removes the folders that sessions work in."""

import asyncio
import shutil
from contextlib import suppress
from pathlib import Path

from roost.core.base import Json
from roost.core.errors import RunFailed
from roost.core.rows import SessionRow
from roost.core.settings.agent import Agent
from roost.core.settings.config import ResolvedConfig
from roost.core.settings.remote import ON_HOST
from roost.core.settings.sandbox import Confinement
from roost.engine.sessions.folder_names import FolderNames
from roost.runtimes.programs import session_files
from roost.sandbox import files
from roost.sandbox.confine import confine
from roost.sandbox.launcher import Launcher

# In ROOST_HOME. The replicas of a cluster share them, so each may be a link.
FOLDERS = ("workspaces", "clones", "homes")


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
        return self._homes / agent.namespace / owner / self.names.of(agent)

    def path(self, agent: Agent, owner: str, session_id: str) -> Path:
        if agent.host_name:  # The hub is not told the path.
            return Path(ON_HOST + agent.host_name)
        if agent.workspace == "clone":
            return self.clones / session_id
        if agent.cwd:
            return Path(agent.cwd)
        return self._workspaces / agent.namespace / owner / self.names.of(agent)

    def of_session(self, agent: Agent, session: SessionRow) -> Path:
        """Gives the folder that the session has worked in. ROOST_HOME may have moved since."""
        if (clone := self.clones / str(session.id)).is_dir():
            return clone
        stored = Path(session.cwd)
        if stored.name == session.id:
            return clone
        return stored if agent.cwd else self.path(agent, session.owner, session.id)

    async def prepare(
        self, node: ResolvedConfig, agent: Agent, owner: str, session_id: str, run_id: str
    ) -> Path:
        path = self.path(agent, owner, session_id)
        if agent.kind.is_remote:
            return path
        self.names.claim(agent)
        if path.is_dir():
            return path
        if agent.workspace == "clone":
            await self._clone(node, agent, path, run_id)
        elif agent.cwd:
            raise RunFailed(f"The agent's cwd, {path}, is not a folder.", "workspace_error")
        else:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path

    def hand_over(self, session_id: str, heir: str) -> None:
        """Gives the session's clone, if it has one, to another session."""
        with suppress(FileNotFoundError):
            (self.clones / session_id).rename(self.clones / heir)

    async def remove(self, owner: str, session_id: str) -> None:
        """Removes the session's clone, and its files in the home of each agent."""

        def remove_all() -> None:
            files.remove_folders(self.clones, self.clones, session_id)
            for home in self._homes.glob(f"*/{owner}/*"):
                session_files.remove(home, session_id)

        await asyncio.to_thread(remove_all)

    async def _clone(self, node: ResolvedConfig, agent: Agent, path: Path, run_id: str) -> None:
        # It gets its name only when whole, so a crash leaves no half clone to work in.
        draft = path.with_suffix(".draft")
        await asyncio.to_thread(shutil.rmtree, draft, True)
        (draft / "clone").mkdir(mode=0o700, parents=True)
        source, confinement = Path(str(agent.cwd)), None
        if agent.kind.is_sandboxed(agent) or is_open_to_a_sandbox(node, source):
            readable = [source, *map(Path, agent.mounts)]
            confinement = confine(node, self._home, writable=[draft], readable=readable)
        # With hard links, writing to an object in the clone would change the original.
        clone = ["clone", "--no-hardlinks", "--", str(source), "."]
        for arguments in (clone, ["checkout", "-b", f"roost/{path.name}"]):
            if problem := await self._git(arguments, draft, confinement, run_id):
                raise RunFailed(f"{agent.cwd} could not be cloned: {problem}", "workspace_error")
        (draft / "clone").rename(path)
        await asyncio.to_thread(shutil.rmtree, draft, True)

    async def _git(
        self, arguments: list[str], draft: Path, confinement: Confinement | None, run_id: str
    ) -> str | None:
        try:
            git = await self._launcher.start(
                ["git", *arguments],
                tag=run_id,
                cwd=draft / "clone",
                home=draft,  # not the agent's, where it could have left settings for git
                env={},
                confinement=confinement,
            )
        except FileNotFoundError:
            return "git is not installed"
        _, complaint = await git.communicate()
        return complaint.decode(errors="replace").strip() if git.returncode else None


def settled(agent: Agent, changes: Json) -> Agent:
    """Gives the agent as it works in a session, which may have a repository of its own."""
    repo = changes.get("repo")
    return agent.model_copy(update={"cwd": repo, "workspace": "clone"}) if repo else agent


def is_open_to_a_sandbox(node: ResolvedConfig, source: Path) -> bool:
    """Says whether a sandboxed agent can write the repository, and so make git run commands."""
    for agent in (found.agent for found in node.agents.values()):
        if agent.cwd and agent.workspace == "shared":
            overlaps = source.is_relative_to(agent.cwd) or Path(agent.cwd).is_relative_to(source)
            if overlaps and agent.kind.is_sandboxed(agent):
                return True
    return False
