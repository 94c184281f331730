"""Puts a snapshot into the user's repository, with no harm to a checkout or its edits.

Git runs no hook, filter or merge driver there, since the work could choose or change them.
"""

import asyncio
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from roost.core.errors import RoostError
from roost.engine.clones.git import Git, GitFailed, locked, split
from roost.engine.clones.making import refresh
from roost.engine.clones.merging import merge
from roost.engine.clones.mirror import MIRRORS, Refs, name_of
from roost.engine.clones.place import Place, is_open_to_a_sandbox
from roost.engine.clones.snapshots import commit, or_empty
from roost.engine.clones.state import Refused, State, Taken, Taking, Work
from roost.sandbox.confine import confine
from roost.sandbox.git import repositories
from roost.sandbox.layout import real

CONFLICT = "The work conflicts with {branch} in {{}}. Nothing was changed. "
CONFLICT += "Ask the agent to run `git fetch origin` and merge origin/{branch}, and merge again."
DIRTY = "Your checkout has uncommitted changes to {}, which the work changes too. "
DIRTY += "Nothing was changed. Commit or stash them, and try again."
PROTECTED = "The work changes {}, which Roost or git would obey in your checkout. "
PROTECTED += "Nothing was changed. Take it as a branch, read it, and merge that yourself."
UNPUSHED = "The work points the submodule {} to a commit that may exist only in the clone. "
UNPUSHED += "Have the agent push that commit or undo the change."
# It prints where the branch $1 is checked out, after a line that says whether git is at work on it.
FIND_CHECKOUT = r"""
common=$(git rev-parse --git-common-dir)
grep -qsxF "$1" "$common"/{,worktrees/*/}rebase-{merge,apply}/head-name && echo busy || echo
if [ "$(git symbolic-ref -q HEAD)$(git rev-parse --is-bare-repository)" = "$1false" ]; then
    echo "$PWD"
else
    git worktree list --porcelain | while IFS= read -r line; do
        [[ $line != 'worktree '* ]] || folder=${line#worktree }
        [ "$line" != "branch $1" ] || echo "$folder"
    done
fi
"""
IS_MERGING = "for name in MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD; do "
IS_MERGING += "git rev-parse -q --verify $name || true; done"
# It outlives a server that is killed. Its input names files that a take cut short has written.
ADVANCE = r"""
ref=$1 old=$2 new=$3 old_tree=$4
trap '' HUP PIPE
git update-index -z --add --remove --stdin
git update-index -q --ignore-submodules --refresh || true
git read-tree -m -u "$old_tree" "$new"
git update-ref -m 'roost: take' "$ref" "$new" "$old" ||
    { git read-tree -m -u "$new" "$old_tree"; exit 1; }
"""


class Move(NamedTuple):
    branch: str
    old: str | None
    new: str


class Checkout(NamedTuple):
    git: Git
    written: list[str]
    """The files that a take which was cut short has already changed."""


async def put(place: Place, asked: Taking) -> Taken:
    """Does all of a take or none of it. The caller holds the clone's lock."""
    state, kept = place.state(), place.kept
    work, earlier, source = kept.work(asked.tree), state.taken, Path(state.source)
    async with locked(place.path.parent / MIRRORS / f"{name_of(state.source)}.lock"):
        refs = await refresh(place, state)
        if earlier and await _is_done(place, earlier, work, asked.merge, refs):
            return earlier
        is_resumed = state.taking == asked
        try:
            moves = await _plan(place, state, work, asked, refs)
            checkouts = [await _checkout(place, move, is_resumed) for move in moves]
            kept.save(state.model_copy(update={"taking": asked}))
            target = place.in_source(source, writes=True)
            await place.store.send(target, [move.new for move in moves], refs.commits.values())
            for move, checkout in zip(moves, checkouts, strict=True):
                await _advance(place, target, move, checkout)
        except RoostError as error:
            # The next try has to know that files in the checkout may be this take's own.
            if not (is_resumed and error.code == "checkout_dirty"):
                kept.save(state.model_copy(update={"taking": None}))
            raise
        into = state.branch if asked.merge else None
        taken = Taken(branch=place.branch, commit=asked.commit, tree=work.tree, merged_into=into)
        kept.save(state.model_copy(update={"taken": taken, "taking": None}))
        return taken


async def _is_done(place: Place, earlier: Taken, work: Work, merge: bool, refs: Refs) -> bool:
    """Says whether the earlier take did all this. The same files can also be new work."""
    holds = partial(place.store.is_ancestor, earlier.commit)
    if earlier.tree != work.tree or (work.files and await holds(work.base)):
        return False
    return await holds(refs.tip(earlier.merged_into if merge else earlier.branch))


async def _plan(place: Place, state: State, work: Work, asked: Taking, refs: Refs) -> list[Move]:
    """Works out where the session's branch, and with a merge the base branch, have to go."""
    store, last, old, moves = place.store, asked.commit, refs.tip(place.branch), []
    is_there = bool(old) and await store.is_ancestor(last, old)
    if not (work.files or is_there):
        raise RoostError("The session has changed nothing.", "no_changes", 409)
    if work.unpushed_submodules:
        raise Refused(UNPUSHED, "submodule_work", work.unpushed_submodules)
    if not is_there:
        is_roosts = old in (state.start, state.taken and state.taken.commit)
        if not (is_roosts or await store.is_ancestor(old, last)):
            why = f"{place.branch} has commits that the work lacks. Rename or delete that branch."
            raise RoostError(why, "branch_moved", 409)
        moves.append(Move(place.branch, old, last))
    if not asked.merge:
        return moves
    branch, tip = state.branch, refs.tip(state.branch)
    if not branch or (work.base and not tip):
        why = f"The branch {branch} is gone." if branch else "The clone came from no branch."
        raise RoostError(f"{why} Take the work as a branch, and merge that.", "no_branch", 409)
    if await store.is_ancestor(last, tip):
        return moves
    if tip == work.base or not tip:
        return [*moves, Move(branch, tip, last)]
    if asked.exact:
        raise RoostError(f"{branch} has moved since the work was checked.", "base_moved", 409)
    merged = await merge(place, work, last, tip)
    if merged.conflicts:
        raise Refused(CONFLICT.format(branch=branch), "merge_conflict", merged.conflicts)
    if not merged.is_transplanted:
        new = await commit(place, merged.tree, [tip, last], f"Merge branch '{place.branch}'")
    elif merged.tree != await store("rev-parse", f"{tip}^{{tree}}"):
        new = await commit(place, merged.tree, [tip], state.title)
    else:
        return moves
    return [*moves, Move(branch, tip, new)]


async def _checkout(place: Place, move: Move, is_resumed: bool) -> Checkout | None:
    """Finds the branch's checkout, if it has one, and refuses a move that would harm it."""
    if move.old is None and move.branch == place.branch:
        return None
    source = Path(place.state().source)
    listing = await place.in_source(source).script(FIND_CHECKOUT, f"refs/heads/{move.branch}")
    is_busy, *folders = listing.split("\n")[:-1]
    folder = next((real(one) for one in folders if os.path.isdir(one)), None)
    busy = f"Git is in the middle of a merge or a rebase on {move.branch}. Finish or abort that."
    if is_busy:
        raise Refused(busy, "checkout_dirty", [])
    if folder is None:
        return None
    if is_open_to_a_sandbox(place.node, source) and not folder.is_relative_to(source):
        why = f"{move.branch} is checked out in {folder}, so take the work and merge it there."
        raise Refused(why, "checkout_dirty", [])
    git = await _without_filters(place.in_source(source, folder, writes=True))
    if await git.script(IS_MERGING):
        raise Refused(busy, "checkout_dirty", [])

    old = await or_empty(place.store, move.old)
    fields = split(await place.store("diff-tree", "-r", "-z", "--no-renames", old, move.new))
    changes = {path: about.split() for about, path in zip(fields[::2], fields[1::2], strict=True)}
    names = split(await place.store("ls-tree", "-rz", "--name-only", move.new))
    protected = await asyncio.to_thread(_protected, place, folder, names)
    if found := _overlap(changes, protected):
        raise Refused(PROTECTED, "protected_files", found)
    written = await _written(git, changes) if is_resumed else []
    if found := await _dirty(git, changes, set(written)):
        raise Refused(DIRTY, "checkout_dirty", found)
    return Checkout(git, written)


async def _advance(place: Place, target: Git, move: Move, checkout: Checkout | None) -> None:
    ref, old = f"refs/heads/{move.branch}", move.old or ""
    if checkout is None:
        await target("update-ref", "-m", "roost: take", ref, move.new, old)
        return
    arguments = ref, old, move.new, await or_empty(place.store, move.old)
    written = "".join(f"{path}\0" for path in checkout.written)
    try:
        await checkout.git.script(ADVANCE, *arguments, given=written)
    except GitFailed as error:
        why = f"Your checkout could not be updated, and {move.branch} has not moved: {error}"
        raise Refused(why.replace("{}", "{ }"), "checkout_dirty", []) from None


async def _without_filters(git: Git) -> Git:
    keys = split(await git("config", "-z", "--name-only", "--get-regexp", r"^filter\.", ok=(0, 1)))
    off = {key: "false" if key.endswith(".required") else "" for key in keys}
    return replace(git, settings=off)


async def _dirty(git: Git, changes: dict[str, list[str]], written: set[str]) -> list[str]:
    """Lists the user's own files that the changes would overwrite, ignored ones too."""
    options = "-z", "--porcelain", "--no-renames", "--ignore-submodules=all", "-uall"
    edited = {entry[3:].rstrip("/") for entry in split(await git("status", *options))}
    found = set(_overlap(changes.keys() - written, edited - written))
    for path, about in changes.items():
        if about[-1] != "A" or path in written:
            continue
        there = git.folder / path
        if there.is_dir() and not there.is_symlink():
            inside = split(await git("ls-files", "-zo", "--", path))
            found.update([] if about[1] == "160000" else set(inside) - written)
        elif os.path.lexists(there):
            found.add(path)
        for above in _parents(path):
            there = git.folder / above
            if above not in changes and (there.is_symlink() or there.is_file()):
                found.add(above)
    return sorted(found)


async def _written(git: Git, changes: dict[str, list[str]]) -> list[str]:
    """Lists the files that are already as the changes leave them."""
    present = [path for path in changes if os.path.lexists(git.folder / path)]
    plain = [path for path in present if "\n" not in path and (git.folder / path).is_file()]
    given = "".join(f"./{path}\n" for path in plain)
    hashes = (await git("hash-object", "--stdin-paths", given=given)).split()
    same = [path for path, one in zip(plain, hashes, strict=True) if one == changes[path][3]]
    return same + [path for path in changes.keys() - present if changes[path][-1] == "D"]


def _protected(place: Place, folder: Path, names: list[str]) -> list[str]:
    """Lists what no sandbox may write in the checkout, and each git folder among the `names`."""
    confinement = confine(place.node, place.home, writable=[folder])
    named = repositories.named_files([folder / ".git"])
    paths = [*confinement.hidden, *confinement.protected, *named.settings, *named.hooks]
    paths = [spelling for one in [*paths, *named.programs] for spelling in (one, real(one))]
    found = [str(path.relative_to(folder)) for path in paths if folder in path.parents]
    heads = [name[: -len("HEAD")] for name in names if f"/{name}".upper().endswith("/HEAD")]
    for head in heads:
        if any(name.lower().startswith(_git_parts(head.lower())) for name in names):
            found.append(f"{head}HEAD")
            found += [f"{head}{part}" for part in (*repositories.NEUTRAL, "hooks")]
    return found


def _git_parts(folder: str) -> tuple[str, ...]:
    return f"{folder}objects", f"{folder}commondir"


def _overlap(paths: Iterable[str], others: Iterable[str]) -> list[str]:
    """Gives the `paths` that are one of `others`, or lie in or above one, whatever their case."""
    exact = {one.casefold() for one in others}
    above = {parent for one in exact for parent in _parents(one)}
    folded = ((path, path.casefold()) for path in paths)
    return [path for path, one in folded if one in above or exact & {one, *_parents(one)}]


def _parents(path: str) -> list[str]:
    return [str(parent) for parent in PurePosixPath(path).parents[:-1]]
