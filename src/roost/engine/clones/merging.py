"""Merges a snapshot with its base branch in the store, and changes a clone's files to match."""

import tempfile
from typing import NamedTuple

from roost.engine.clones.git import GitFailed, bash, split
from roost.engine.clones.mirror import submodules
from roost.engine.clones.place import Place
from roost.engine.clones.snapshots import commit
from roost.engine.clones.state import Work

# It takes the tree that the files are, the tree that they become, the new HEAD, and submodules.
MOVE = r"""
rm -f .git/index.lock .git/MERGE_HEAD
git read-tree --reset "$1"
git read-tree --reset -u "$2"
[ -z "$3" ] || git update-ref HEAD "$3"
git fetch -q --no-recurse-submodules origin || true
shift 3
[ $# = 0 ] || git -c protocol.file.allow=always submodule -q update --recursive -- "$@"
"""


class Merged(NamedTuple):
    tree: str
    """With markers in the files that conflict."""
    conflicts: list[str]
    is_transplanted: bool
    """The branch no longer has the work's base, so the work's commits must not go along."""


async def merge(place: Place, work: Work, last: str, tip: str) -> Merged:
    """Merges the commit `last`, which has the work's tree, with the branch's `tip`."""
    store = place.store
    is_transplanted = not await store.is_ancestor(work.base, tip)
    if is_transplanted:
        tip = await commit(place, f"{tip}^{{tree}}", [work.base], "The branch as it is now")
    options = "--write-tree", "-z", "--name-only", "--no-messages", "--allow-unrelated-histories"
    try:
        tree, *conflicts = split(await store("merge-tree", *options, last, tip, ok=(0, 1)))
    except GitFailed as error:
        raise GitFailed(f"The merge failed. It needs git 2.38 or newer, and {error}") from None
    return Merged(tree, list(dict.fromkeys(conflicts)), is_transplanted)


async def move_clone(place: Place, now: Work, tree: str, head: str | None) -> None:
    """Makes the clone's files those of `tree`, on top of `head`. Ignored files stay."""
    store, state = place.store, place.state()
    moved = set(await submodules(store, tree)) - set(await submodules(store, now.tree))
    wanted = [one for one in (now.tree, tree, head) if one]
    had = [f"{state.base}^{{tree}}", state.base] if state.base else []
    with tempfile.TemporaryFile() as pack:
        unpack = "git index-pack --stdin" if await store.write_pack(wanted, had, pack) else ""
        script = bash(unpack + MOVE, now.tree, tree, head or "", *(one.path for one in moved))
        await place.in_clone(writes=True).run(script, given=pack)
