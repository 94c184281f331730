"""Declares what Roost knows of a clone and its work. It is kept where no agent can write."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from roost.core.base import CamelRecord
from roost.core.errors import NotFound, RoostError
from roost.core.run import WorkSummary
from roost.core.runtime import Git as Author
from roost.sandbox import files

if TYPE_CHECKING:
    from roost.engine.clones.clone import Clone

OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
KEPT = "kept"
MAX_NAMED = 20
MAX_OUTLINED = 100
Status = Literal["added", "modified", "deleted", "renamed"]


class ChangedFile(CamelRecord):
    path: str
    status: Status
    added: int
    removed: int
    """Lines. A binary file has none."""
    old_path: str | None = None
    binary: bool = False


class Work(CamelRecord):
    """Describes a snapshot: all the files of a clone at one moment, committed or not."""

    base: str | None
    """The commit that it is compared with. None in a repository that had no commit."""
    head: str | None
    """The last of the agent's own commits that goes with it, or else `base`."""
    commit: str
    tree: str
    files: list[ChangedFile]
    left_out: list[str] = []
    """A sentence on each piece of work that the tree cannot hold."""
    unpushed_submodules: list[str] = []
    """Those that the tree may point to a commit of, which only the clone has."""

    @property
    def paths(self) -> list[str]:
        return [path for one in self.files for path in (one.old_path, one.path) if path]


class Taken(CamelRecord):
    branch: str
    commit: str
    tree: str
    merged_into: str | None = None


class Taking(CamelRecord):
    """Holds a request to put a tree into the repository, so that a crash does not cut it short."""

    tree: str
    commit: str
    merge: bool
    exact: bool


class State(CamelRecord):
    source: str
    mirror: str
    branch: str | None
    """The source's branch that the clone came from. None if no branch was checked out."""
    base: str | None
    start: str | None = None
    """Where the session's branch stood when the clone was made. A take may move it from there."""
    clone_id: str = ""
    """New for each clone that is made, and empty while there is none."""
    copy_of: tuple[str, str] | None = None
    """The name of the clone that this one was made from, and the tree that it began with."""
    author: Author
    title: str
    """The message of the commit that holds uncommitted work."""
    copied: list[str] = []
    ignore: list[str] = []
    """The agent's `ignore`, as it was when the clone was made."""
    tree: str | None = None
    """That of the latest snapshot."""
    counts: tuple[int, int, int] = (0, 0, 0)
    """Its files, added lines and removed lines."""
    taken: Taken | None = None
    taking: Taking | None = None

    @property
    def summary(self) -> WorkSummary | None:
        if not self.counts[0]:
            return None
        taken = self.taken if self.taken and self.taken.tree == self.tree else None
        count, added, removed = self.counts
        merged = bool(taken and taken.merged_into)
        return WorkSummary(
            files=count, added=added, removed=removed, taken=bool(taken), merged=merged
        )

    def showing(self, work: Work | None) -> "State":
        """Gives the state whose latest snapshot is this one."""
        found = work.files if work else []
        counts = len(found), sum(one.added for one in found), sum(one.removed for one in found)
        return self.model_copy(update={"tree": work and work.tree, "counts": counts})


class Outline(CamelRecord):
    """Says in short what a clone held when it was last looked at."""

    summary: WorkSummary | None
    paths: list[str]
    """Those of the first changed files."""


@dataclass(frozen=True)
class Opening:
    """Says how a clone begins, if one has to be made, and collects what the run should be told."""

    author: Author | None = None
    title: str = ""
    start: "tuple[Clone, str | None] | None" = None
    """Another clone, and the tree of one of its snapshots, or None for its work as it is."""
    warnings: list[str] = field(default_factory=list)


class Refused(RoostError):
    """Refuses to take work, and names the files that are the cause."""

    def __init__(self, message: str, code: str, paths: list[str]) -> None:
        names = sorted(map(shown, paths))
        more = f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else ""
        super().__init__(message.replace("{}", ", ".join(names[:MAX_NAMED]) + more, 1), code, 409)
        self.files = names


@dataclass(frozen=True)
class Kept:
    """Names the files that Roost keeps for one clone. They outlast it."""

    folder: Path

    @classmethod
    def of(cls, clone: Path) -> "Kept":
        return cls(clone.parent / KEPT / clone.name)

    @property
    def store(self) -> Path:
        """Gives a bare repository that has the checked objects of every snapshot."""
        return self.folder / "store.git"

    @property
    def index(self) -> Path:
        return self.folder / "index"

    @property
    def ignored(self) -> Path:
        """Gives the list of what git ignores in the clone, which a backup leaves out."""
        return self.folder / "ignored"

    @property
    def ready(self) -> Path:
        """Gives a file that exists once `copy` and `setup` have run. A backup may leave it out."""
        return self.folder / "ready"

    def state(self) -> State | None:
        try:
            return State.model_validate_json((self.folder / "state.json").read_bytes())
        except FileNotFoundError:
            return None

    def outline(self) -> Outline | None:
        """Gives what is known of the work, also if the clone is on a joined host."""
        if state := self.state():
            found = self.work(state.tree).files[:MAX_OUTLINED] if state.tree else []
            return Outline(summary=state.summary, paths=[one.path for one in found])
        try:
            return Outline.model_validate_json((self.folder / "on_host.json").read_bytes())
        except FileNotFoundError:
            return None

    def save_outline(self, outline: Outline) -> None:
        """Keeps what a joined host has said of its clone."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        files.write(self.folder, self.folder / "on_host.json", outline.model_dump_json().encode())

    def work(self, tree: str) -> Work:
        path = self.folder / "trees" / f"{tree}.json"
        if not (OBJECT_ID.fullmatch(tree) and path.is_file()):
            raise NotFound("tree")
        return Work.model_validate_json(path.read_bytes())

    def save(self, value: State | Work) -> None:
        name = "state.json" if isinstance(value, State) else f"trees/{value.tree}.json"
        files.write(self.folder, self.folder / name, value.model_dump_json().encode())


def shown(path: str) -> str:
    """Gives a file's name as text, also where its bytes are not UTF-8."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")
