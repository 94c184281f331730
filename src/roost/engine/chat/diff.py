"""What has changed in a session's workspace."""

import asyncio
import os
import tempfile
import uuid
from pathlib import Path

from roost.core.access import Role
from roost.core.errors import RoostError
from roost.core.remote import RemoteAgent
from roost.core.sandbox import Confinement
from roost.engine import reach
from roost.engine.operations.base import Caller
from roost.engine.parts import Parts
from roost.engine.workspaces import is_open_to_a_sandbox
from roost.runtimes.traits import is_sandboxed
from roost.sandbox import backends
from roost.sandbox.confine import confine
from roost.store.pages import AnyRow

MAX_BYTES = 5 * 2**20
SECONDS = 20
# A clone is compared with where it began, so that the agent's commits show too.
SCRIPT = """
exec 2>&1
git rev-parse --git-dir >/dev/null || exit 1
base=$([ -n "$IS_CLONE" ] && git merge-base HEAD origin/HEAD 2>/dev/null ||
    git rev-parse -q --verify HEAD || git hash-object -t tree /dev/null)
show="git -c core.quotePath=false diff --no-color --no-ext-diff --no-textconv"
$show "$base" -- . "$@" || exit 1
git ls-files -z --others --exclude-standard -- . "$@" |
    xargs -0 -r -n1 $show --no-index -- /dev/null
exit 0
"""


async def diff_of(caller: Caller, session_id: str) -> str:
    """With new files, and with secrets redacted."""
    parts = caller.parts
    session = await caller.read(lambda c: reach.session(c, caller.principal, session_id))
    agent = parts.agent(session.agent_id).agent
    # A member sees no more of the files than the agent could show them.
    role: Role = "member" if agent.policy.offers("Read") else "admin"
    reach.namespace(caller.principal, session.namespace, role)
    if isinstance(agent, RemoteAgent):
        raise RoostError("Its workspace is on another machine. Ask the agent for the diff.")
    if not os.path.isdir(session.cwd):
        return ""
    tag = f"diff/{uuid.uuid4()}"
    with tempfile.TemporaryDirectory() as home:
        try:
            async with asyncio.timeout(SECONDS):
                output = await _git(parts, session, Path(home), tag)
        except TimeoutError:
            raise RoostError(f"git took more than {SECONDS} seconds to find the changes.") from None
        finally:
            await parts.launcher.end(tag)
    return await asyncio.to_thread(parts.secrets.redactor(session.namespace).text, output)


async def _git(parts: Parts, session: AnyRow, home: Path, tag: str) -> str:
    path = Path(session.cwd)
    inside = (
        one.relative_to(path) for one in (parts.home, *parts.resolved.hidden) if path in one.parents
    )
    git = await parts.launcher.start(
        ["sh", "-c", SCRIPT, "sh", *(f":(exclude,literal){one}" for one in inside)],
        tag=tag,
        cwd=path,
        home=home,  # not the agent's, where it could have left settings for git
        env={
            "IS_CLONE": "1" if path.parent == parts.workspaces.clones else "",
            "GIT_OPTIONAL_LOCKS": "0",
            "GIT_CEILING_DIRECTORIES": os.pathsep.join(map(str, _own_folders(parts))),
        },
        confinement=await asyncio.to_thread(_confinement, parts, session, home),
    )
    assert git.stdout
    try:
        await git.stdout.readexactly(MAX_BYTES + 1)
    except asyncio.IncompleteReadError as whole:
        output = whole.partial.decode(errors="replace")
    else:
        raise RoostError(f"The diff is over {MAX_BYTES // 2**20} MiB. Ask the agent for a part.")
    if await git.wait():
        said = parts.secrets.redactor(session.namespace).text(output[:5000], is_cut=True)
        raise RoostError(f"There is no diff. git says: {said.strip()[:300]}")
    return output


def _own_folders(parts: Parts) -> list[Path]:
    return [parts.home, *parts.workspaces.folders]


def _confinement(parts: Parts, session: AnyRow, home: Path) -> Confinement | None:
    """A repository's settings make git run commands, so whoever can write it is that git."""
    node, path, agent = parts.resolved, Path(session.cwd), parts.agent(session.agent_id).agent
    is_exposed = is_sandboxed(node.config, agent) or is_open_to_a_sandbox(node, path)
    # In a folder that Roost made, a sandboxed agent may have worked under earlier settings.
    is_inside = any(map(path.is_relative_to, _own_folders(parts)))
    is_roosts = is_inside and not backends.problem(node.config.sandbox)
    if is_exposed or is_roosts or agent.sandbox_mode == "required":
        return confine(node, parts.home, writable=[home], readable=[path])
    return None
