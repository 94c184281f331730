"""The folders that a session works in."""

import asyncio
import shutil
from pathlib import Path

from roost.core.agent import Agent
from roost.core.errors import RunFailed
from roost.sandbox.launcher import Launcher


class Workspaces:
    def __init__(self, home: Path, launcher: Launcher) -> None:
        self._home = home
        self._launcher = launcher

    def agent_home(self, agent: Agent, owner: str) -> Path:
        return self._home / "homes" / agent.namespace / owner / agent.id

    def path(self, agent: Agent, owner: str, session_id: str) -> Path:
        if agent.workspace == "clone":
            return self._home / "clones" / session_id
        if agent.cwd:
            return Path(agent.cwd)
        return self._home / "workspaces" / agent.namespace / owner / agent.id

    async def prepare(self, agent: Agent, owner: str, session_id: str, run_id: str) -> Path:
        path = self.path(agent, owner, session_id)
        if path.is_dir():
            return path
        if agent.workspace == "clone":
            await self._clone(agent, owner, path, run_id)
        elif agent.cwd:
            raise RunFailed(f"The agent's cwd, {path}, is not a folder.", "workspace_error")
        else:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path

    async def remove_clone(self, session_id: str) -> None:
        await asyncio.to_thread(shutil.rmtree, self._home / "clones" / session_id, True)

    async def _clone(self, agent: Agent, owner: str, path: Path, run_id: str) -> None:
        # It gets its name only when whole, so a crash leaves no half clone to work in.
        draft = path.with_suffix(".draft")
        await asyncio.to_thread(shutil.rmtree, draft, True)
        draft.mkdir(mode=0o700, parents=True)
        # With hard links, writing to an object in the clone would change the original.
        clone = ["clone", "--no-hardlinks", "--", str(agent.cwd), "."]
        for arguments in (clone, ["checkout", "-b", f"roost/{path.name}"]):
            if problem := await self._git(arguments, draft, self.agent_home(agent, owner), run_id):
                raise RunFailed(f"{agent.cwd} could not be cloned: {problem}", "workspace_error")
        draft.rename(path)

    async def _git(self, arguments: list[str], cwd: Path, home: Path, run_id: str) -> str | None:
        pipe = asyncio.subprocess.PIPE
        try:
            git = await self._launcher.start(
                ["git", *arguments], tag=run_id, cwd=cwd, home=home, env={}, stderr=pipe
            )
        except FileNotFoundError:
            return "git is not installed"
        _, complaint = await git.communicate()
        return complaint.decode(errors="replace").strip() if git.returncode else None
