"""Runs git to look at a session's folder, which it cannot change."""

import asyncio
import os
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from roost.core.errors import RoostError
from roost.core.rows import SessionRow
from roost.core.settings.agent import Agent
from roost.core.settings.config import ResolvedConfig
from roost.core.settings.sandbox import Confinement
from roost.engine.agents.catalog import Catalog
from roost.engine.clones.clone import Clone
from roost.engine.clones.git import GitFailed
from roost.engine.clones.place import is_open_to_a_sandbox
from roost.engine.sessions.step import StepSession
from roost.engine.sessions.workspaces import Workspaces, settled
from roost.redaction.redactor import Redactor
from roost.sandbox import backends
from roost.sandbox.confine import confine
from roost.sandbox.launcher import Launcher

MAX_BYTES = 5 * 2**20
SECONDS = 20
UNCOMMITTED = "git status --porcelain --untracked-files=normal --ignore-submodules=none"
# The commits of any branch, tag, stash or HEAD that no remote is known to have.
UNPUSHED = "git rev-list --parents --all --not --remotes"
UNMERGED = 'git rev-list --max-count=1 "$@" --not --all'


@dataclass(frozen=True)
class AgentGit:
    """Runs git as confined as one agent is, on the server or joined host that has its folder."""

    node: ResolvedConfig
    home: Path
    workspaces: Workspaces
    launcher: Launcher
    redactor: Redactor
    agent_id: str

    async def run_script(self, folder: Path, script: str, arguments: Sequence[str] = ()) -> str:
        """Gives what a shell script of git commands prints in `folder`, with no secret redacted."""
        tag = f"git/{uuid.uuid4()}"
        ceilings = os.pathsep.join(map(str, self._own_folders()))
        with tempfile.TemporaryDirectory() as name:
            home = Path(name)  # Not the agent's, where it could have left settings for git.
            try:
                async with asyncio.timeout(SECONDS):
                    git = await self.launcher.start(
                        ["sh", "-c", script, "sh", *arguments],
                        tag=tag,
                        cwd=folder,
                        home=home,
                        env={"GIT_OPTIONAL_LOCKS": "0", "GIT_CEILING_DIRECTORIES": ceilings},
                        confinement=await asyncio.to_thread(self._confinement, folder, home),
                    )
                    output, errors = await asyncio.gather(_read(git.stdout), _read(git.stderr))
                    failed = await git.wait()
            except TimeoutError:
                raise GitFailed(f"git took more than {SECONDS} seconds.") from None
            finally:
                await self.launcher.end(tag)
        if failed:
            said = self.redactor.text(errors[:5000], is_cut=True)
            raise GitFailed(f"git says: {said.strip()[:300]}")
        return output

    def _own_folders(self) -> list[Path]:
        return [self.home, *self.workspaces.folders]

    def _confinement(self, folder: Path, home: Path) -> Confinement | None:
        """Confines git where an agent could have made the repository's settings run commands."""
        node = self.node
        found = node.agents.get(self.agent_id)
        is_confined = (
            found is None
            or found.agent.sandbox_mode == "required"
            or found.agent.kind.is_sandboxed(found.agent)
            or is_open_to_a_sandbox(node, folder)
        )
        # In a folder that Roost made, a sandboxed agent may have worked under earlier settings.
        is_inside = any(map(folder.is_relative_to, self._own_folders()))
        if is_confined or (is_inside and not backends.problem(node.config.sandbox)):
            confinement = confine(node, self.home, writable=[home], readable=[folder])
            return self.workspaces.widened(confinement, folder)
        return None

    async def work_in_clone(self, session_id: str, source: str | None) -> str | None:
        """Says what work only the clone has. An agent can edit `origin`, so `source` is given."""
        clone = self.workspaces.clones / session_id
        if not clone.is_dir():
            return None
        try:
            if await self.run_script(clone, UNCOMMITTED):
                return f"Its clone, {clone}, has changes that are not committed."
            commits = _tips(await self.run_script(clone, UNPUSHED))
            if commits and not await self._source_has(source, commits):
                return f"Its clone, {clone}, has commits or a stash that exist nowhere else."
        except (RoostError, OSError) as error:
            return f"Its clone, {clone}, may hold work, and could not be checked. {error}"
        return None

    async def _source_has(self, source: str | None, commits: list[str]) -> bool:
        if not source:
            return False
        try:
            return not await self.run_script(Path(source), UNMERGED, commits)
        except GitFailed:  # It does not know one of them.
            return False


@dataclass(frozen=True)
class WorkspaceGit:
    """Runs git in the folders of the server's sessions."""

    catalog: Catalog
    workspaces: Workspaces
    launcher: Launcher

    def of(self, session: SessionRow) -> AgentGit:
        node, home = self.catalog.resolved, self.catalog.home
        redactor = self.catalog.secrets.redactor(session.namespace)
        return AgentGit(node, home, self.workspaces, self.launcher, redactor, session.agent_id)

    def clone_of(self, session: SessionRow) -> Clone | None:
        """Gives the session's clone, which may be yet to make. None if it works elsewhere."""
        found, state = self.catalog.get(session.agent_id), self.workspaces.kept(session.id).state()
        if found:
            agent = settled(found.agent, session.changes)
        elif state:  # The work outlasts its agent.
            name = session.agent_id.rpartition(":")[2]
            agent = Agent.model_construct(id=name, namespace=session.namespace)
        else:
            return None
        clone = self.workspaces.clone(self.catalog.resolved, agent, session.owner, session.id)
        is_to_come = agent.workspace == "clone" and not StepSession.of(session.changes)
        return clone if state or is_to_come or clone.path.is_dir() else None

    async def unmerged_work(self, session: SessionRow) -> str | None:
        """Says what deleting the session's clone would destroy, or may. None means nothing."""
        found = self.catalog.get(session.agent_id)
        source = settled(found.agent, session.changes).cwd if found else None
        return await self.of(session).work_in_clone(session.id, source)


async def _read(stream: asyncio.StreamReader | None) -> str:
    assert stream
    try:
        await stream.readexactly(MAX_BYTES + 1)
    except asyncio.IncompleteReadError as whole:
        return whole.partial.decode(errors="replace")
    raise GitFailed(f"git printed over {MAX_BYTES // 2**20} MiB.")


def _tips(listing: str) -> list[str]:
    """Gives the commits that are no other's parent. Each line is a commit and then its parents."""
    lines = [line.split() for line in listing.splitlines()]
    parents = {parent for line in lines for parent in line[1:]}
    return [line[0] for line in lines if line[0] not in parents]
