"""Performs the slash commands that show, take and discard a session's work."""

from dataclasses import dataclass

from roost.core.errors import RoostError
from roost.core.run import Session
from roost.engine.engine import Caller
from roost.features.changes.clone_work import Changes, TakeResult
from roost.features.changes.operations import ChangeOperations, NoClone
from roost.features.chat.outgoing import Choice, OutgoingMessage

TREE_CHARACTERS = 12
MAX_PATCH_BYTES = 5 * 2**20


@dataclass(frozen=True)
class ChangeCommands:
    """Has a method for each command. A choice carries the start of the tree that was shown."""

    operations: ChangeOperations

    async def diff(self, caller: Caller, session: Session, words: str) -> OutgoingMessage:
        if not session.id:  # It is not opened yet.
            return OutgoingMessage(text="Nothing has changed.")
        try:
            changes = await self._changes(caller, session)
        except NoClone:
            changes = None
        tree = changes.tree if changes else None
        patch = await self.operations.get_diff(
            caller, session_id=session.id, tree=tree, binary=False
        )
        code = patch.decode(errors="replace")
        files = f"\n{code}".count("\ndiff --git ")
        lines = [f"{_files(files)} changed." if code else "Nothing has changed."]
        if len(patch) > MAX_PATCH_BYTES:
            lines.append(f"That is too much for a chat. See `roost sessions diff {session.id}`.")
            code = ""
        choices = []
        if changes:
            lines += [f"{sentence} A take does not carry that." for sentence in changes.left_out]
            choices = _choices(changes)
        return OutgoingMessage(text="\n".join(lines), code=code, language="diff", choices=choices)

    async def take(
        self, caller: Caller, session: Session, words: str, merge: bool = False
    ) -> OutgoingMessage:
        tree = await self._tree(caller, session, words) if words else None
        taken: TakeResult = await self.operations.take_changes(
            caller, session_id=session.id, merge=merge, tree=tree
        )
        lines = [f"The work is on the branch {taken.branch}."]
        if taken.merged_into:
            lines = [f"Merged into {taken.merged_into}, from the branch {taken.branch}."]
        lines += [f"{one} That was not taken, so the clone stays." for one in taken.left_out]
        return OutgoingMessage(text="\n".join(lines))

    async def merge(self, caller: Caller, session: Session, words: str) -> OutgoingMessage:
        return await self.take(caller, session, words, merge=True)

    async def discard(self, caller: Caller, session: Session, words: str) -> OutgoingMessage:
        if words:
            tree = await self._tree(caller, session, words)
            await self.operations.discard_changes(caller, session_id=session.id, tree=tree)
            return OutgoingMessage(text="The work is thrown away. The conversation goes on.")
        changes = await self._changes(caller, session)
        if not changes.tree or not (changes.left_out or (changes.files and not changes.taken)):
            return OutgoingMessage(text="There is no work to throw away.")
        command = f"/discard {changes.tree[:TREE_CHARACTERS]}"
        question = f"Throw away the changes to {_files(len(changes.files))}? This cannot be undone."
        return OutgoingMessage(text=question, choices=[Choice("Throw away", command)])

    async def _changes(self, caller: Caller, session: Session) -> Changes:
        found: Changes = await self.operations.get_changes(caller, session_id=session.id)
        return found

    async def _tree(self, caller: Caller, session: Session, start: str) -> str:
        tree = (await self._changes(caller, session)).tree
        if not (tree and len(start) >= TREE_CHARACTERS and tree.startswith(start)):
            why = "That is not the work as it is now. /diff shows it."
            raise RoostError(why, "work_changed", 409)
        return tree


def _choices(changes: Changes) -> list[Choice]:
    tree, choices = (changes.tree or "")[:TREE_CHARACTERS], []
    if changes.files and changes.can_merge and changes.base_branch and not changes.merged:
        choices.append(Choice(f"Merge into {changes.base_branch}", f"/merge {tree}"))
    if changes.files and changes.can_take and not changes.taken:
        choices += [Choice("Take as a branch", f"/take {tree}"), Choice("Discard", "/discard")]
    return choices


def _files(count: int) -> str:
    return "1 file" if count == 1 else f"{count} files"
