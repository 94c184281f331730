"""Keeps Roost's own copy of a repository, whose objects all the clones of a namespace share.

A sandbox can only read it. Nothing is ever pruned from it, so what happens to the repository
itself cannot take an object from under a clone.
"""

import asyncio
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from roost.engine.clones.git import Git, locked, split
from roost.sandbox import files

MIRRORS = "mirrors"
HEAD = "refs/roost/head"
MAX_PACKS = 20
DESCRIBE = """
git rev-parse --show-object-format
git symbolic-ref -q HEAD || echo
git rev-parse -q --verify 'HEAD^{commit}' || echo
echo $(cat "$(git rev-parse --git-path shallow)" 2>/dev/null)
git for-each-ref --format='%(refname) %(objectname)' refs/heads refs/tags "$@"
"""


class Refs(NamedTuple):
    """Says where a repository's branches and tags stand."""

    branch: str | None
    """The one that is checked out."""
    commits: dict[str, str]

    def tip(self, branch: str | None) -> str | None:
        return self.commits.get(f"refs/heads/{branch}") if branch else None


class Submodule(NamedTuple):
    name: str
    path: str
    commit: str


def name_of(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


@dataclass(frozen=True)
class Mirror:
    folder: Path

    @property
    def git(self) -> Git:
        return Git(self.folder)

    @property
    def _lock(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.lock")

    def of_submodule(self, path: str) -> "Mirror":
        return Mirror(self.folder / "modules" / name_of(path))

    async def refresh(self, source: Git, *more: str) -> Refs:
        """Brings over the source's branches and tags, and the refs under `more`."""
        async with locked(self._lock):
            listing = (await source.script(DESCRIBE, *more)).split("\n")[:-1]
            object_format, branch, head, shallow, *lines = listing
            wanted = _by_name(lines) | ({HEAD: head} if head else {})
            if not (self.folder / "config").exists():
                await init(self.folder, object_format, "--bare")
            had = await self.refs()
            if wanted != had:
                # A history that is deepened later stays cut here, where the older part is missing.
                if cut := {*shallow.split(), *self._shallow().split()}:
                    text = "".join(f"{commit}\n" for commit in sorted(cut))
                    files.write(self.folder, self.folder / "shallow", text.encode())
                await source.send(self.git, set(wanted.values()), set(had.values()))
                await self._set_refs(wanted, had)
        is_branch = branch.startswith("refs/heads/")
        return Refs(branch.removeprefix("refs/heads/") if is_branch else None, wanted)

    async def refresh_submodules(self, source: Path, git_in: Callable[[Path], Git]) -> None:
        """Refreshes the mirrors of those submodules that the source has checked out."""
        for one in await submodules(self.git, HEAD):
            folder = source / one.path
            if Path(os.path.realpath(folder)) == folder and os.path.lexists(folder / ".git"):
                inner = self.of_submodule(one.path)
                await inner.refresh(git_in(folder), "refs/remotes")
                await inner.refresh_submodules(folder, git_in)

    async def remove(self, is_used: Callable[[], bool]) -> None:
        """Removes it, unless a clone needs it. A clone says so before its first `refresh`."""
        async with locked(self._lock):
            if not await asyncio.to_thread(is_used):
                gone = self.folder.with_name(f"{self.folder.name}.removed")
                await asyncio.to_thread(files.remove_tree, gone)
                with suppress(FileNotFoundError):
                    self.folder.rename(gone)  # A crash leaves no refs without their objects.
                await asyncio.to_thread(files.remove_tree, gone)

    async def refs(self) -> dict[str, str]:
        listing = await self.git("for-each-ref", "--format=%(refname) %(objectname)")
        return _by_name(listing.split("\n") if listing else [])

    async def lend(self, folder: Path, *options: str) -> None:
        """Makes a repository that reads the mirror's objects, also after ROOST_HOME has moved."""
        await init(folder, await self.git("rev-parse", "--show-object-format"), *options)
        git_folder = folder if "--bare" in options else folder / ".git"
        way = os.path.relpath(self.folder / "objects", git_folder / "objects")
        (git_folder / "objects/info/alternates").write_text(f"{way}\n")
        self.cut_history(git_folder)

    def cut_history(self, git_folder: Path) -> None:
        """Tells a repository that borrows the objects where a shallow history ends."""
        if shallow := self._shallow():
            (git_folder / "shallow").write_text(shallow)

    def _shallow(self) -> str:
        path = self.folder / "shallow"
        return path.read_text() if path.exists() else ""

    async def _set_refs(self, wanted: dict[str, str], had: dict[str, str]) -> None:
        # Only the holder of the mirror's lock writes it, so these are what a crash left.
        for lock in [*self.folder.glob("refs/**/*.lock"), *self.folder.glob("packed-refs.*")]:
            lock.unlink()
        # In two steps, since a branch `a` may have made way for `a/b`.
        gone = "".join(f"delete {name}\n" for name in had.keys() - wanted.keys())
        new = "".join(f"update {name} {commit}\n" for name, commit in wanted.items() - had.items())
        for steps in filter(None, (gone, new)):
            await self.git("update-ref", "--stdin", given=steps)
        await self.git("pack-refs", "--all")
        if len(list(self.folder.glob("objects/pack/*.pack"))) > MAX_PACKS:
            await self.git("repack", "-dqn", "--geometric=2")  # It keeps every object.


async def init(folder: Path, object_format: str, *options: str) -> None:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    await Git(folder)("init", "-q", "--template=", f"--object-format={object_format}", *options)


async def submodules(git: Git, tree: str) -> list[Submodule]:
    """Lists the submodules of a tree or commit, which may be missing."""
    blob = f"--blob={tree}:.gitmodules"
    asked = "config", "-z", "--no-includes", blob, "--get-regexp", r"^submodule\..*\.path$"
    entries = (one.partition("\n") for one in split(await git(*asked, ok=(0, 1, 128))))
    names = {path: key[len("submodule.") : -len(".path")] for key, _, path in entries}
    found = []
    for entry in split(await git("ls-tree", "-rz", tree)) if names else []:
        about, _, path = entry.partition("\t")
        if about.startswith("160000") and path in names:
            found.append(Submodule(names[path], path, about.split()[2]))
    return found


def _by_name(lines: list[str]) -> dict[str, str]:
    return {name: commit for name, _, commit in (line.rpartition(" ") for line in lines)}
