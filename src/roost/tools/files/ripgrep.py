"""Runs a search with ripgrep, or with `searcher.py` where there is none."""

import json
import os
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from roost.core.runtime import Turn
from roost.sandbox.instance import python
from roost.tools.base import ToolError
from roost.tools.files.search_shell import Finished, SearchShell

SECONDS = 30
SEARCHER = Path(__file__).with_name("searcher.py")
MODE_OPTIONS = {
    "files": ["--files"],
    "files_with_matches": ["--files-with-matches"],
    "count": ["--count"],
    "content": ["--line-number", "--column", "--no-heading", "--no-context-separator"],
}


@dataclass(frozen=True)
class Search:
    path: str
    """Names a file or a folder, as `./` and its path in the workspace, or absolute."""
    mode: Literal["files", "files_with_matches", "count", "content"] = "files"
    regex: str = ""
    ignore_case: bool = False
    before: int = 0
    after: int = 0
    names: list[str] = field(default_factory=lambda: ["*"])
    """Holds patterns for a file's own name. More files than these may come back."""
    skipped: list[str] = field(default_factory=list)
    """Names the folders that are not entered."""
    depth: int | None = None
    ignored: Literal["none", "named", "all"] = "none"
    """Says which ignored files are found: `named` are those outside ignored folders."""


def program(turn: Turn) -> str | None:
    """Finds ripgrep. This machine's is of no use in a container."""
    confinement = turn.confinement
    is_container = confinement and confinement.sandbox.backend in ("docker", "podman")
    found = None if is_container else shutil.which("rg")
    return found and os.path.realpath(found)


async def run(shell: SearchShell, turn: Turn, search: Search) -> Finished:
    """Searches. Each record of the output starts with a path and a NUL.

    With `count` and `content`, a record is a line.
    """
    if ripgrep := program(turn):
        command = [ripgrep, *_options(search, turn), "--", search.path]
    else:
        job = json.dumps(asdict(search))
        command = [python(turn.confinement), "-I", "-S", "-Xutf8", str(SEARCHER), job]
    found = await shell.run(turn, command, Path(ripgrep or SEARCHER), SECONDS)
    if found.has_failed and found.fault and not found.output:
        if "regex" in found.fault.lower():
            raise ToolError(f"The pattern is not a valid regular expression: {found.fault}")
        raise ToolError(f"The search found nothing, and had a fault: {found.fault}")
    return found


def _options(search: Search, turn: Turn) -> list[str]:
    options = ["--no-config", "--hidden", "--null", "--no-ignore-messages", "--no-messages"]
    options += [*MODE_OPTIONS[search.mode], *_ignore_options(turn)]
    if search.ignored == "all":
        options.append("--no-ignore")
    # A glob overrides .gitignore, and a type does not.
    if search.ignored != "none":
        options += [f"--iglob={name}" for name in search.names]
    elif not any(name == "*" or set(name) & set(":[]{}\\") for name in search.names):
        options += [*(f"--type-add=wanted:{name}" for name in search.names), "--type=wanted"]
    options += [f"--glob=!{name}/" for name in search.skipped]
    if search.depth is not None:
        options.append(f"--max-depth={search.depth}")
    if search.mode != "files":
        options += ["--with-filename", "--crlf", "--engine=auto", f"--regexp={search.regex}"]
        options.append("--ignore-case" if search.ignore_case else "--case-sensitive")
    if search.mode == "content":
        options += [f"--before-context={search.before}", f"--after-context={search.after}"]
    return options


def _ignore_options(turn: Turn) -> list[str]:
    """Makes the workspace's `.gitignore`, and none above it, count outside a repository."""
    root = turn.workspace
    is_in_state = any(root.is_relative_to(hidden) for hidden in turn.hidden)
    folders = [root] if is_in_state else [root, *root.parents]
    if any(os.path.lexists(folder / ".git") for folder in folders):
        # A sandbox does not show a `.git` above the workspace.
        is_unseen = turn.confinement and not os.path.lexists(root / ".git")
        return ["--no-require-git"] if is_unseen else []
    own = ["--ignore-file=.gitignore"] if (root / ".gitignore").is_file() else []
    return ["--no-require-git", "--no-ignore-parent", *own]
