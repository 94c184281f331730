"""Shows, takes and discards the work in a clone on this machine. It checks nobody's rights."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from roost.core.base import CamelRecord
from roost.core.errors import RoostError
from roost.engine.clones.clone import Clone
from roost.engine.clones.state import ChangedFile, Taken, Work
from roost.host.remote_protocol import DiffOptions
from roost.redaction.patch import redact_patch
from roost.redaction.redactor import Redactor


class Changes(CamelRecord):
    base: str | None
    """The commit that the work is compared with."""
    base_branch: str | None
    """Where a merge goes."""
    branch: str
    """The branch that a take makes."""
    tree: str | None
    """Names the work exactly as it is. Null while there is no clone, and nothing was taken."""
    files: list[ChangedFile]
    taken: bool
    merged: bool
    left_out: list[str]
    """A sentence on each piece of work that a take does not carry."""
    can_read_diff: bool = False
    """This and the three fields below say what the caller may do."""
    can_take: bool = False
    can_merge: bool = False
    can_discard: bool = False


class TakeResult(Taken):
    left_out: list[str]
    """If there is any, the clone stays."""


@dataclass(frozen=True)
class CloneWork:
    clone: Clone
    refuse_if_running: Callable[[], Awaitable[None]]

    async def changes(self) -> Changes:
        clone = self.clone
        work, state = await clone.latest(), clone.kept.state()
        summary = state and state.summary
        return Changes(
            base=work.base if work else None,
            base_branch=state.branch if state else None,
            branch=clone.branch,
            tree=work.tree if work else None,
            files=work.files if work else [],
            taken=bool(summary and summary.taken),
            merged=bool(summary and summary.merged),
            left_out=work.left_out if work and clone.exists else [],
        )

    async def diff(self, tree: str | None, options: DiffOptions) -> bytes:
        """Gives the patch, with no secret redacted."""
        if tree is None and (work := await self.clone.latest()):
            tree = work.tree
        if tree is None:
            return b""
        return await self.clone.diff(tree, options.paths, options.context, options.binary)

    async def take(self, tree: str | None, merge: bool) -> tuple[TakeResult, bool]:
        """Gives what is taken, and whether that is new."""
        clone = self.clone
        async with clone.held():
            await self.refuse_if_running()
            if (work := await self._latest(tree)) is None:
                raise RoostError("The session has changed nothing.", "no_changes", 409)
            earlier = clone.state().taken
            taken = await clone.put(work.tree, merge=merge)
            left_out = work.left_out if clone.exists else []
            if not left_out:
                await clone.remove()
        return TakeResult(**dict(taken), left_out=left_out), taken != earlier

    async def discard(self, tree: str | None) -> bool:
        """Says whether there was a clone to remove."""
        async with self.clone.held():
            await self.refuse_if_running()
            if tree:
                await self._latest(tree)
            if has_clone := self.clone.exists:
                await self.clone.remove()
            elif (state := self.clone.kept.state()) and state.summary and state.summary.taken:
                why = f"Nothing was thrown away. The work was taken, as {self.clone.branch}."
                raise RoostError(why, "work_taken", 409)
        return has_clone

    async def _latest(self, seen: str | None) -> Work | None:
        work = await self.clone.latest()
        if seen and (work is None or work.tree != seen):
            why = "The work has changed since you saw it. Look again."
            raise RoostError(why, "work_changed", 409)
        return work


async def redacted(patch: bytes, redactor: Redactor) -> bytes:
    """Hides secrets, and leaves every other byte as it is."""
    text = await asyncio.to_thread(redact_patch, redactor, patch.decode(errors="surrogateescape"))
    return text.encode(errors="surrogateescape")
