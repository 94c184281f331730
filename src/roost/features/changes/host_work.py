"""Shows, takes and discards the work in a clone on a joined host. Both ends are here.

A host takes work only as a branch. A merge would let its hub write files outside the sandbox.
"""

import asyncio
import logging
import uuid
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from roost.core.errors import Forbidden, RoostError
from roost.core.rows import SessionRow
from roost.core.run import WorkSummary
from roost.engine.clones.git import SECONDS, GitFailed
from roost.engine.clones.state import MAX_OUTLINED, Kept, Outline
from roost.engine.sessions.workspaces import Workspaces
from roost.features.changes.clone_work import Changes, CloneWork, TakeResult, redacted
from roost.features.remote_hosts.registry import RemoteHosts
from roost.host.remote_protocol import MAX_HOST_MESSAGE, AskWork, DiffOptions, WorkAnswer
from roost.host.worker.assignments import Assignments, secrets_of
from roost.host.worker.attempt import redactor_of
from roost.host.worker.offers import offered

T = TypeVar("T")
logger = logging.getLogger(__name__)
MAX_PATH = 4096
MAX_BODY_BYTES = MAX_HOST_MESSAGE // 2


@dataclass(frozen=True)
class HostWork:
    """Has the methods of `CloneWork`, and asks the host to do each."""

    hosts: RemoteHosts
    host: str
    session: SessionRow
    kept: Kept

    async def changes(self) -> Changes:
        changes = self._read(Changes.model_validate_json, await self._ask(verb="changes"))
        self.kept.save_outline(_outline(changes))  # Lists then need not ask the host.
        return changes

    async def diff(self, tree: str | None, options: DiffOptions) -> bytes:
        return self._read(b64decode, await self._ask(verb="diff", tree=tree, diff=options))

    async def take(self, tree: str | None, merge: bool) -> tuple[TakeResult, bool]:
        if merge:
            why = f"The repository is on the joined host {self.host}, whose files stay its own."
            raise RoostError(f"{why} Take the work, and merge its branch there.", "on_host", 409)
        answer = await self._act("take", tree)
        return self._read(TakeResult.model_validate_json, answer), answer.has_acted

    async def discard(self, tree: str | None) -> bool:
        return (await self._act("discard", tree)).has_acted

    async def _act(self, verb: str, tree: str | None) -> WorkAnswer:
        answer = await self._ask(verb=verb, tree=tree)
        with suppress(RoostError):  # It is done, whether or not the outline can follow.
            await self.changes()
        return answer

    async def _ask(self, **asked: object) -> WorkAnswer:
        session, link = self.session, self.hosts.host(self.host).link
        if link is None:
            is_elsewhere = self.hosts.is_online(self.host)
            raise self._away("is connected to another replica" if is_elsewhere else "is offline")
        if not link.shows_work:
            raise self._away("runs an earlier release of Roost")
        names = {"session_owner": session.owner, "agent_id": session.agent_id.rpartition(":")[2]}
        question = AskWork.model_validate(
            {"id": str(uuid.uuid4()), "session_id": session.id, **names, **asked}
        )
        waiting: asyncio.Future[WorkAnswer] = asyncio.get_running_loop().create_future()
        link.work_answers[question.id] = waiting
        try:
            link.send(question)
            ends: list[asyncio.Future[Any]] = [waiting, link.ended]
            await asyncio.wait(ends, timeout=SECONDS, return_when=asyncio.FIRST_COMPLETED)
        finally:
            del link.work_answers[question.id]
        if not waiting.done():
            raise self._away("did not answer")
        if (answer := waiting.result()).code:
            raise RoostError(answer.body[:2000], answer.code, answer.status)
        return answer

    def _read(self, parse: Callable[[str], T], answer: WorkAnswer) -> T:
        try:
            return parse(answer.body)
        except ValueError:
            raise self._away("gave a malformed answer") from None

    def _away(self, why: str) -> RoostError:
        return RoostError(f"The work is on the host {self.host}, which {why}.", "on_host", 409)


def _outline(changes: Changes) -> Outline:
    found = changes.files
    summary = WorkSummary(
        files=len(found),
        added=sum(one.added for one in found),
        removed=sum(one.removed for one in found),
        taken=changes.taken,
        merged=changes.merged,
    )
    paths = [one.path[:MAX_PATH] for one in found[:MAX_OUTLINED]]
    return Outline(summary=summary if found else None, paths=paths)


async def answer_there(host: Assignments, workspaces: Workspaces, asked: AskWork) -> WorkAnswer:
    """Does on a host what its hub asks. What git says stays in its log, since it names paths."""
    redactor = redactor_of(*secrets_of(host.resolved))
    try:
        work, has_acted = _work_there(host, workspaces, asked), False
        if asked.verb == "changes":
            body = redactor.text((await work.changes()).model_dump_json())
        elif asked.verb == "diff":
            patch = await work.diff(asked.tree, asked.diff)
            body = b64encode(await redacted(patch, redactor)).decode()
        elif asked.verb == "take":
            taken, has_acted = await work.take(asked.tree, merge=False)
            body = redactor.text(taken.model_dump_json())
        else:
            body, has_acted = "", await work.discard(asked.tree)
        if len(body.encode()) > MAX_BODY_BYTES:
            raise RoostError("That is too much to send from a joined host.", "too_large", 409)
    except (GitFailed, OSError) as error:
        logger.warning("Git failed in session %s. %s", asked.session_id, redactor.text(str(error)))
        return WorkAnswer(
            id=asked.id, body="git failed. The host's log says why.", code="git_failed"
        )
    except RoostError as error:
        refusal = {"body": redactor.text(str(error)), "code": error.code, "status": error.status}
        return WorkAnswer.model_validate({"id": asked.id, **refusal})
    return WorkAnswer(id=asked.id, body=body, has_acted=has_acted)


def _work_there(host: Assignments, workspaces: Workspaces, asked: AskWork) -> CloneWork:
    async def refuse_if_running() -> None:
        if host.running[asked.session_id]:
            why = "The session has an unfinished run. Wait for it, or cancel it."
            raise RoostError(why, "session_busy", 409)

    found = offered(host.resolved).get(asked.agent_id)
    if found is None or found.agent.workspace != "clone":
        raise RoostError("The host has no such agent with clones.", "no_clone", 409)
    if asked.verb == "diff" and not found.agent.policy.offers("Read"):
        raise Forbidden("The host's file gives the agent no Read tool, so it shows no diff.")
    clone = workspaces.clone(host.resolved, found.agent, asked.session_owner, asked.session_id)
    return CloneWork(clone, refuse_if_running)
