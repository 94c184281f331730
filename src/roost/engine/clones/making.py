"""Makes a clone that is ready to work in: its files, submodules, `copy` and `setup`."""

import asyncio
import os
import re
import shlex
import shutil
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from roost.core.errors import RunFailed
from roost.core.runtime import Git as Author
from roost.engine.clones.git import Git, GitFailed
from roost.engine.clones.mirror import HEAD, Mirror, Refs, name_of, submodules
from roost.engine.clones.place import Place
from roost.engine.clones.state import Opening, State, Taken, Work
from roost.sandbox import files
from roost.sandbox.layout import is_under

MAX_EXCLUDE_BYTES = 2**20
# The arguments are the folders, outermost first. Git's HEAD is already set in each.
CHECK_OUT = 'for folder; do git -C "./$folder" read-tree --reset -u HEAD; done'
# It prints the branch that a clone of an earlier release came from, and points it to the mirror.
ADOPT = """
git symbolic-ref -q --short refs/remotes/origin/HEAD || true
if [ "$(git config remote.origin.url)" = "$1" ]; then
    git config remote.origin.pushurl "$1"
    git config remote.origin.url "$2"
fi
"""


async def refresh(place: Place, state: State) -> Refs:
    """Brings the mirror up to date, which is what `git fetch origin` in the clone reads."""
    mirror, source = place.mirror(state), Path(state.source)
    refs = await mirror.refresh(place.in_source(source))
    with suppress(GitFailed):  # Such a submodule is then fetched from its own address.
        await mirror.refresh_submodules(source, partial(place.in_source, source))
    if not (place.kept.store / "objects/info/alternates").exists():
        await mirror.lend(place.kept.store, "--bare")
    mirror.cut_history(place.kept.store)
    return refs


def first_state(place: Place, opening: Opening) -> State:
    agent, source = place.agent, str(place.agent.cwd)
    return State(
        source=source,
        mirror=f"{name_of(source)}-{agent.namespace}",
        branch=None,
        base=None,
        author=opening.author or Author(name=agent.id, email="agent@localhost"),
        title=opening.title or f"The work of {agent.id}",
    )


async def make(place: Place, opening: Opening, start: tuple[Place, Work] | None) -> None:
    """Makes the clone: of `start`, or else of the session's last take, or else of its branch."""
    kept, earlier = place.kept, place.kept.state()
    state = first_state(place, opening)
    if origin := start[0].state() if start else None:
        shared = {"source": origin.source, "mirror": origin.mirror, "branch": origin.branch}
        state = state.model_copy(update=shared)
    if earlier and earlier.mirror == state.mirror:
        lasting = {"branch": earlier.branch, "start": earlier.start, "taken": earlier.taken}
        state = state.model_copy(update=lasting)
    else:
        await asyncio.to_thread(files.remove_tree, kept.store)
    kept.save(earlier if earlier and earlier.mirror == state.mirror else state)
    refs, store = await refresh(place, state), place.store
    branch = state.branch if refs.tip(state.branch) else refs.branch
    base = commit = refs.tip(branch) or refs.commits.get(HEAD)
    unmerged = await _unmerged_take(store, state.taken, refs, base)
    if start:
        base, commit = start[1].base, start[1].commit
        state = state.model_copy(update={"copy_of": (start[0].path.name, start[1].tree)})
        await start[0].store.send(store, [commit], refs.commits.values())
    elif unmerged:
        commit, state = unmerged, state.model_copy(update={"start": unmerged})
    elif state.taken:
        state = state.model_copy(update={"start": state.taken.commit, "taken": None})

    # It gets its name only when whole, so a crash leaves no half clone to work in.
    draft = place.path.with_name(f"{place.path.name}.draft")
    for folder in (draft, place.path):
        await asyncio.to_thread(files.remove_tree, folder)
    git = await _borrow(place.mirror(state), draft, state.source)
    ignore = place.agent.ignore
    (draft / ".git/info/exclude").write_text("\n".join([*ignore, ""]), encoding="utf-8")
    await git("symbolic-ref", "HEAD", f"refs/heads/{place.branch}")
    if refs.tip(branch):
        await git("symbolic-ref", "refs/remotes/origin/HEAD", f"refs/remotes/origin/{branch}")
    kept.index.unlink(missing_ok=True)
    if commit:
        await store.send(git, [commit], refs.commits.values())
        await _start_at(git, commit)
        inner = await _borrow_submodules(place.mirror(state), git, Path(state.source))
        folders = [os.path.relpath(one, draft) for one in (draft, *inner)]
        await place.in_clone(writes=True, folder=draft).script(CHECK_OUT, *folders)
        shutil.copy2(draft / ".git/index", kept.index)
    kept.ready.unlink(missing_ok=True)
    draft.rename(place.path)
    made = {"branch": branch, "base": base, "clone_id": str(uuid.uuid4()), "ignore": ignore}
    kept.save(state.model_copy(update=made))


async def _unmerged_take(
    store: Git, taken: Taken | None, refs: Refs, base: str | None
) -> str | None:
    """Gives the tip of the branch that a take made, if that has work which the base lacks."""
    tip = taken and refs.tip(taken.branch)
    if not (taken and tip) or (taken.merged_into and tip == taken.commit):
        return None
    return None if await store.is_ancestor(tip, base) else tip


async def adopt(place: Place) -> None:
    """Gives a state to a clone that an earlier release made."""
    state = first_state(place, Opening())
    refs = await refresh(place, state)
    roots = await place.in_clone()("rev-list", "--max-parents=0", "--branches", "--remotes")
    if roots and " commit " not in await place.store("cat-file", "--batch-check", given=roots):
        raise GitFailed(f"The clone, {place.path}, shares no history with {state.source}.")
    way = os.path.relpath(place.mirror(state).folder, place.path)
    named = await place.in_clone(writes=True).script(ADOPT, state.source, way)
    branch: str | None = named.strip().removeprefix("origin/")
    branch = branch if refs.tip(branch) else refs.branch
    base = refs.tip(branch) or refs.commits.get(HEAD)
    found = {"branch": branch, "base": base, "clone_id": str(uuid.uuid4())}
    place.kept.save(state.model_copy(update=found))


async def get_ready(place: Place, tag: str, opening: Opening) -> None:
    """Fetches the submodules that the source has not got, and runs `setup`."""
    state = place.state()
    listed = await submodules(place.store, f"{state.base}") if state.base else []
    if missing := [one.path for one in listed if not (place.path / one.path / ".git").exists()]:
        update = shlex.join(["git", "submodule", "update", "--init", "--recursive", "--", *missing])
        ran = await place.run(update, tag=tag, env={"GIT_TERMINAL_PROMPT": "0"})
        if ran.code:
            opening.warnings.append(
                f"A submodule is empty, since it could not be fetched: {', '.join(missing)}. "
                f"Run `git submodule update --init --recursive` in {state.source}, "
                "and new clones get it from there."
            )
    if setup := place.agent.setup:
        ran = await place.run(setup, tag=tag)
        if ran.code:
            cause = f"`setup` failed with exit code {ran.code}.\n{ran.output}"
            raise RunFailed(cause.strip(), "setup_failed")
    place.kept.ready.touch()


async def _borrow(mirror: Mirror, folder: Path, source: str, *more: str) -> Git:
    """Makes a repository with no files yet, whose origin is the mirror."""
    await mirror.lend(folder)
    for name in ("hooks", "info"):
        (folder / ".git" / name).mkdir()
    git = Git(folder)
    await git("remote", "add", "origin", os.path.relpath(mirror.folder, folder))
    await git("config", "remote.origin.pushurl", source)
    for refspec in more:
        await git("config", "--add", "remote.origin.fetch", refspec)
    await git("fetch", "-q", "--tags", "--no-write-fetch-head", "origin")
    await git("pack-refs", "--all")
    return git


async def _start_at(git: Git, commit: str) -> None:
    await git("update-ref", "--no-deref", "refs/remotes/roost/start", commit)
    await git("update-ref", "HEAD", commit)


async def _borrow_submodules(mirror: Mirror, git: Git, source: Path) -> list[Path]:
    """Makes a repository for each submodule whose commit is mirrored, and lists their folders."""
    folders = []
    for one in await submodules(git, "HEAD"):
        inner, folder = mirror.of_submodule(one.path), git.folder / one.path
        if not inner.folder.is_dir():
            continue
        if await inner.git("cat-file", "-t", one.commit, ok=(0, 128)) != "commit":
            continue
        others = "+refs/remotes/*:refs/remotes/source/*", "+refs/roost/*:refs/remotes/roost/*"
        module = await _borrow(inner, folder, str(source / one.path), *others)
        await module("update-ref", "--no-deref", "HEAD", one.commit)
        await _start_at(module, one.commit)
        await git("config", f"submodule.{one.name}.url", str(inner.folder))
        folders += [folder, *await _borrow_submodules(inner, module, source / one.path)]
    return folders


def copy_files(place: Place) -> None:
    """Copies what the clone does not have yet, and follows no link on either side."""
    state = place.state()
    source, hidden = Path(state.source), [place.home, *place.node.hidden]
    found = [path for name in place.agent.copy_files for path in _files_at(source / name)]
    names = [str(path.relative_to(source)) for path in found]
    new = [name for name in names if not os.path.lexists(place.path / name)]
    if not new:
        return
    copied = sorted({*state.copied, *new})
    place.kept.save(state.model_copy(update={"copied": copied}))  # First, so none counts as work.
    try:
        for name in new:
            if is_under(source / name, hidden):
                raise PermissionError(0, "It is part of Roost's own configuration or state")
            _copy_file(source, place.path, name)
        name = ".git/info/exclude"
        patterns = "".join("/" + re.sub(r"([\\*?\[ ])", r"\\\1", one) + "\n" for one in new)
        earlier = files.read_regular(place.path / name, MAX_EXCLUDE_BYTES) or b""
        files.write(place.path, place.path / name, earlier + os.fsencode(f"\n{patterns}"))
    except OSError as error:
        cause = f"{name} could not be copied from {source}: {error.strerror}. Correct `copy`."
        raise RunFailed(cause, "workspace_error") from None


def _files_at(path: Path) -> Iterator[Path]:
    if path.is_symlink() or not path.is_dir():
        yield path
        return
    for inner in sorted(path.iterdir()):
        if inner.name != ".git" and not inner.is_symlink():
            yield from _files_at(inner)


def _copy_file(source: Path, clone: Path, name: str) -> None:
    if (source / name).is_symlink():
        raise OSError(0, "It is a symbolic link")
    target = clone / name
    with (
        files.open_regular(source, source / name) as original,
        files.folder(clone, target.parent, create=0o700) as parent,
        files.draft_of(parent, target.name) as draft,
    ):
        mode = os.fstat(original.fileno()).st_mode & 0o777
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(draft, flags, mode, dir_fd=parent), "wb") as copy:
            shutil.copyfileobj(original, copy)
