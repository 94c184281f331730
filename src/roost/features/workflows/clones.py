"""Gives a workflow its clone, and the throwaway copies in which checks and reviewers work."""

import asyncio
import shlex
from dataclasses import dataclass, replace

from roost.engine.clones import merging, snapshots
from roost.engine.clones.clone import Clone
from roost.engine.clones.git import split
from roost.engine.clones.place import Ran
from roost.engine.clones.state import Kept, Opening, Work, shown
from roost.engine.runs.context import RunContext
from roost.redaction.patch import redact_patch

# A copy has a HOME of its own, so that no check can leave anything behind for a later one.
# These are copied there from the workflow's HOME, to keep `setup` quick.
CACHES = [".cache", ".npm", ".local/share/pnpm", ".cargo/registry", "go/pkg/mod"]
CACHES += [".m2/repository", ".gradle/caches", ".nuget/packages"]
COPY_CACHES = """
for cache in {caches}; do
    [ -d {home}/$cache ] && mkdir -p ~/$cache && cp -Rp {home}/$cache/. ~/$cache
done 2>/dev/null
"""
SAME_MODE = {(":100644", "100644"), (":100755", "100755")}
HASH_BYTES = "xargs -0 git hash-object --no-filters --"


@dataclass(frozen=True)
class WorkflowClones:
    clone: Clone
    context: RunContext

    async def shown_diff(self, work: Work, characters: int) -> tuple[str, bool]:
        """Gives the start of the redacted diff, and whether that is cut short."""
        whole = (await self.diff(work)).decode(errors="replace")
        diff = await asyncio.to_thread(redact_patch, self.context.recorder.redactor(), whole)
        return diff[:characters], len(diff) > characters

    async def diff(self, work: Work, *paths: str) -> bytes:
        # Not `Clone.diff`: the agent can move the base that a later snapshot gives this tree.
        base = await snapshots.or_empty(self.clone.store, work.base)
        command = ["git", "diff-tree", "-r", "-p", "--find-renames", base, work.tree, "--", *paths]
        return await self.clone.store.run(command)

    async def read(self, revision: str | None, path: str) -> str:
        """Gives a file of a commit or a tree, or no text if it is not there."""
        if revision is None:
            return ""
        return await self.clone.store("cat-file", "blob", f"{revision}:{path}", ok=(0, 128))

    async def differing(self, before: Work, after: Work) -> list[str]:
        files = await snapshots.changed_files(self.clone.store, before.tree, after.tree)
        return [one.path for one in files]

    async def merged(self, work: Work, base: str) -> merging.Merged:
        """Works out what the work is on another base, whatever the clone holds now."""
        return await merging.merge(self.clone, work, work.commit, base)

    def copy(self, name: str) -> Clone:
        clone, agent = self.clone, self.clone.agent
        if agent.setup:
            home = clone.agent_home
            home.mkdir(0o700, parents=True, exist_ok=True)
            first = COPY_CACHES.format(caches=" ".join(CACHES), home=shlex.quote(str(home)))
            setup = f"{first}exec bash -c {shlex.quote(agent.setup)}"
            agent = agent.model_copy(update={"setup": setup, "mounts": [*agent.mounts, str(home)]})
        copy = replace(clone, agent=agent, path=clone.path.with_name(f"{clone.path.name}.{name}"))
        return replace(copy, agent_home=copy.own_home)

    async def make_copy(self, name: str, work: Work) -> list[str]:
        """Checks the tree out afresh, with `copy` and `setup`, unless that copy is there.

        It gives the files that the work adds and `setup` changes, such as a forged test runner.
        """
        copy, author = self.copy(name), self.clone.state().author
        is_there = copy.kept.ready.exists()
        await copy.prepare(self.context.run.id, Opening(author, start=(self.clone, work.tree)))
        if is_there or not (copy.agent.setup and (altered := await self.altered(name, work))):
            return []
        await copy.in_clone(writes=True)("read-tree", "--reset", "-u", work.tree)
        added = {one.path for one in work.files if one.status in ("added", "renamed")}
        return [path for path in altered if path in added]

    async def put_back(self, name: str, work: Work, paths: list[str]) -> None:
        """Makes these files of a copy as they are in the work's base."""
        base = await snapshots.or_empty(self.clone.store, work.base)
        options = "--pathspec-from-file=-", "--pathspec-file-nul"
        git = self.copy(name).in_clone(writes=True)
        await git("restore", f"--source={base}", *options, given="\0".join(paths))

    async def run(self, name: str, command: str, env: dict[str, str], seconds: float) -> Ran:
        context = self.context
        ran = await self.copy(name).run(
            command, tag=context.run.id, env=env, seconds=seconds, record=context.record
        )
        return ran._replace(output=context.recorder.redactor().error(ran.output))

    async def altered(self, name: str, work: Work) -> list[str]:
        """Lists the tree's files that are no longer so in the copy. New files do not count."""
        options = "--raw", "--no-abbrev", "-z", "--no-renames", "--diff-filter=a"
        git = self.copy(name).in_clone()
        listing = await git("diff", *options, "--ignore-submodules=untracked", work.tree, "--")
        fields = split(listing)
        changes = dict(zip(fields[1::2], map(str.split, fields[::2]), strict=True))
        # Git also lists a file that was committed before .gitattributes came to convert it.
        plain = [path for path, about in changes.items() if tuple(about[:2]) in SAME_MODE]
        hashes = await git.script(HASH_BYTES, given="\0".join(plain)) if plain else ""
        for path, now in zip(plain, hashes.split(), strict=True):
            if now == changes[path][2]:
                del changes[path]
        return [shown(path) for path in changes]


async def remove_copies(clone: Clone) -> None:
    def find() -> list[str]:
        pattern = f"{clone.path.name}.*"
        folders = clone.path.parent, Kept.of(clone.path).folder.parent
        return sorted({path.name for folder in folders for path in folder.glob(pattern)})

    for name in await asyncio.to_thread(find):
        await replace(clone, path=clone.path.with_name(name)).forget()
