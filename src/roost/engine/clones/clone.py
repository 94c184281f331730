"""Gives all that can be done with one session's clone."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from roost.core.errors import RoostError, RunFailed
from roost.engine.clones import making, merging, snapshots, taking
from roost.engine.clones.git import GitFailed, locked
from roost.engine.clones.place import Place
from roost.engine.clones.state import Opening, Taken, Taking, Work, shown
from roost.sandbox import files

# The tasks that hold a clone's lock, which may take it again.
_holders: dict[Path, object] = {}


@dataclass(frozen=True)
class Clone(Place):
    """Stands for a clone, whether or not it exists at the moment. It checks nobody's rights."""

    @property
    def exists(self) -> bool:
        state = self.kept.state()
        return self.path.is_dir() and (state is None or bool(state.clone_id))

    @property
    def own_home(self) -> Path:
        """Gives a `HOME` for commands that is removed with what is kept of the clone."""
        return self.kept.folder / "home"

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Keeps other tasks and replicas from the clone. Each method does so for its own part."""
        if _holders.get(self.path) is asyncio.current_task():
            yield
            return
        async with locked(self.kept.folder / "lock"):
            _holders[self.path] = asyncio.current_task()
            try:
                if self.path.is_dir() and self.kept.state() is None:
                    await making.adopt(self)
                yield
            finally:
                del _holders[self.path]

    async def prepare(self, tag: str, opening: Opening) -> None:
        """Makes the clone if need be, and has it ready for a turn."""
        try:
            async with self.held():
                if self.exists:
                    await self._refresh_or_warn(opening)
                else:
                    await making.make(self, opening, await self._start(opening))
                self.kept.ignored.unlink(missing_ok=True)  # The turn may change what git ignores.
                if not self.kept.ready.exists():
                    await asyncio.to_thread(making.copy_files, self)
            if not self.kept.ready.exists():
                await making.get_ready(self, tag, opening)
        except GitFailed as error:
            if self.path.is_dir() and self.kept.state() is None:
                return  # It is of an earlier release, and needs no source to be worked in.
            cause = f"{self.agent.cwd} could not be cloned: {error}"
            raise RunFailed(cause, "workspace_error") from None

    async def snapshot(self) -> Work:
        """Gives the clone's files as they are now, whether or not they are committed."""
        async with self.held():
            return await snapshots.take_snapshot(self)

    async def latest(self) -> Work | None:
        """Gives the work in the clone or, once that is removed, what was last taken from it."""
        if not (self.path.is_dir() or self.kept.state()):
            return None
        async with self.held():
            state = self.state()
            if state.clone_id:
                return await self.snapshot()
            return self.work(state.tree) if state.tree else None

    def work(self, tree: str) -> Work:
        """Gives an earlier snapshot."""
        return self.kept.work(tree)

    async def diff(
        self, tree: str, paths: Sequence[str] = (), context: int = 3, binary: bool = True
    ) -> bytes:
        """Gives a snapshot as a patch to its base, with no secret redacted."""
        base = await snapshots.or_empty(self.store, self.work(tree).base)
        options = ["-r", "-p", "--find-renames", f"--unified={context}", *["--binary"] * binary]
        return await self.store.run(["git", "diff-tree", *options, base, tree, "--", *paths])

    async def base_tip(self) -> str | None:
        """Gives the commit that the branch which the clone came from is at now."""
        async with self.held():
            state = self.state()
            return (await making.refresh(self, state)).tip(state.branch) or state.base

    async def catch_up(self, keep_conflicts: bool = False) -> list[str]:
        """Merges the base branch into the clone, and gives the files that conflict.

        If there are any it changes nothing, or with `keep_conflicts` leaves markers in them.
        """
        async with self.held():
            tip, work = await self.base_tip(), await self.snapshot()
            if tip is None or tip == work.base:
                return []
            merged = await merging.merge(self, work, work.commit, tip)
            if keep_conflicts or not merged.conflicts:
                head = tip
                if work.head != work.base and not (merged.conflicts or merged.is_transplanted):
                    message = f"Merge branch '{self.state().branch}'"
                    head = await snapshots.commit(self, merged.tree, [work.commit, tip], message)
                await merging.move_clone(self, work, merged.tree, head)
                self.kept.save(self.state().model_copy(update={"base": tip}))
            return [shown(path) for path in merged.conflicts]

    async def reset(self, tree: str) -> None:
        """Puts the clone's files back to an earlier snapshot. Ignored files stay."""
        async with self.held():
            work = self.work(tree)
            now = await self.snapshot()
            if (now.tree, now.base) != (tree, work.base):
                await merging.move_clone(self, now, tree, work.head)
                self.kept.save(self.state().model_copy(update={"base": work.base}))
                await self.snapshot()

    async def squash(self, tree: str, message: str) -> str:
        """Makes one commit of a snapshot, on its base."""
        return await snapshots.commit(self, tree, [self.work(tree).base], message)

    async def put(
        self, tree: str, *, commit: str | None = None, merge: bool = False, exact: bool = False
    ) -> Taken:
        """Puts a snapshot on the session's branch and, with `merge`, into the base branch too.

        With `exact` that branch must still be at the snapshot's base. Doing it again is harmless.
        """
        asked = Taking(tree=tree, commit=commit or self.work(tree).commit, merge=merge, exact=exact)
        async with self.held():
            task = asyncio.create_task(taking.put(self, asked))
            try:
                return await asyncio.shield(task)
            except asyncio.CancelledError:  # A checkout is never left half updated.
                await asyncio.wait([task])
                task.exception()
                raise

    async def remove(self) -> None:
        """Removes the clone. What was taken can still be shown, and the next turn gets another."""
        async with self.held():
            if state := self.kept.state():
                taken = state.taken
                is_shown = taken and (taken.tree == state.tree or not taken.merged_into)
                state = state.showing(self.work(taken.tree) if taken and is_shown else None)
                self.kept.save(state.model_copy(update={"clone_id": "", "taking": None}))
            for path in (self.kept.index, self.kept.ignored, self.kept.ready):
                path.unlink(missing_ok=True)
            await asyncio.to_thread(files.remove_tree, self.path)

    async def forget(self) -> None:
        """Removes the clone, and all that is kept of it."""
        for folder in (self.path, self.kept.folder):
            await asyncio.to_thread(files.remove_tree, folder)

    async def _start(self, opening: Opening) -> tuple[Place, Work] | None:
        """Gives the other clone's work, which only a session's first clone starts from."""
        state = self.kept.state()
        if opening.start is None or (state and state.base):
            return None
        other, tree = opening.start
        is_there = other.kept.state() or other.exists
        if not (is_there and (work := other.work(tree) if tree else await other.latest())):
            raise RunFailed("The work that this was to start from is gone.", "workspace_error")
        return other, work

    async def _refresh_or_warn(self, opening: Opening) -> None:
        try:
            await making.refresh(self, self.state())
        except RoostError as error:
            opening.warnings.append(f"`git fetch origin` will find nothing new, since {error}")
