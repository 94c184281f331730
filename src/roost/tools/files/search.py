"""Defines the Glob and Grep tools."""

import asyncio
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal

from pydantic import Field

from roost.core.permissions.paths import CREDENTIALS, holds_credentials
from roost.core.runtime import Turn
from roost.tools.arguments import Arguments, define
from roost.tools.base import TEXT_LIMIT, Action, Output, Tool, ToolError
from roost.tools.files import ripgrep, withheld
from roost.tools.files.call_files import forbidden_to_read
from roost.tools.files.ripgrep import Search
from roost.tools.files.search_shell import Finished
from roost.tools.files.workspace import Workspace
from roost.tools.shell.sandboxes import Sandboxes

GLOB_RESULTS = 1000
ALTERNATIVES_LIMIT = 256
LINE_LIMIT = 500
SKIPPED = {".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__"}
SKIPPED |= {".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox"}
CREDENTIAL_NAMES = sorted({end.rpartition("/")[2] for end in CREDENTIALS})
NO_RIPGREP = "[.gitignore was not read, because ripgrep is not installed where this search runs]"
# Any other type is taken as the suffix itself.
TYPES = {
    "py": "py pyi",
    "python": "py pyi",
    "js": "js jsx mjs cjs",
    "javascript": "js jsx mjs cjs",
    "ts": "ts tsx mts cts",
    "typescript": "ts tsx mts cts",
    "c": "c h",
    "cpp": "cpp cc cxx hpp hh h",
    "csharp": "cs",
    "kotlin": "kt kts",
    "markdown": "md",
    "ruby": "rb",
    "rust": "rs",
    "yaml": "yaml yml",
}


class Glob(Arguments):
    """List the files in the workspace whose paths match a pattern, but for ignored ones."""

    pattern: str = Field(min_length=1, max_length=4096, description="Such as src/**/*.{js,ts}")
    path: str = Field(".", description="The folder that the pattern starts from")


class Grep(Arguments):
    """Search the text files in the workspace, line by line, but for those that git ignores."""

    pattern: str = Field(min_length=1, max_length=10_000, description="A regular expression")
    path: str = Field(".", description="A folder or a file")
    glob: str = Field("", max_length=4096, description="Only files that match, such as *.{js,ts}")
    type: str = Field("", description="Only files of a type, such as py or rust")
    output_mode: Literal["files_with_matches", "content", "count"] = "files_with_matches"
    ignore_case: bool = Field(False, alias="-i", description="Ignore case")
    numbers: bool = Field(True, alias="-n", description="Show line numbers")
    after: int = Field(0, alias="-A", ge=0, le=1000, description="Lines after each match")
    before: int = Field(0, alias="-B", ge=0, le=1000, description="Lines before each match")
    around: int = Field(0, alias="-C", ge=0, le=1000, description="Lines around each match")
    context: int = Field(0, ge=0, le=1000, description="The same as -C")
    head_limit: int = Field(250, ge=0, description="The most lines to give; 0 for all that fit")


@dataclass(frozen=True)
class ResultFilter:
    """Says what to show of all that a search finds."""

    globs: list[list[str]]
    limit: int | None
    suffixes: tuple[str, ...] = ()
    numbers: bool = True


def glob_tool(sandboxes: Sandboxes) -> Tool:
    def prepare(call: Glob, turn: Turn) -> Action:
        # The plain start of a pattern is a path, and gets a path's checks.
        plain = re.split(r"[*?\[{]", call.pattern)[0]
        start = plain[: plain.rfind("/") + 1]
        wanted = ResultFilter(_globs(call.pattern[len(start) :] or "*"), GLOB_RESULTS)
        return _action(sandboxes, turn, Search(os.path.join(call.path, start)), wanted)

    return define(Glob, prepare, "read", parallel=True)


def grep_tool(sandboxes: Sandboxes) -> Tool:
    def prepare(call: Grep, turn: Turn) -> Action:
        if call.glob.startswith("!"):
            raise ToolError("A glob cannot exclude files. Name the ones to search.")
        if "\0" in call.pattern + call.glob + call.type:
            raise ToolError("A pattern holds no NUL.")
        around = call.around or call.context
        before, after = call.before or around, call.after or around
        search = Search(call.path, call.output_mode, call.pattern, call.ignore_case, before, after)
        wanted = ResultFilter(
            _globs(call.glob if "/" in call.glob else f"**/{call.glob or '*'}"),
            call.head_limit or None,
            tuple(f".{end}" for end in TYPES.get(call.type, call.type).split()),
            call.numbers,
        )
        return _action(sandboxes, turn, search, wanted)

    return define(Grep, prepare, "read", parallel=True)


def _globs(pattern: str) -> list[list[str]]:
    """Gives each alternative of the braces, in segments."""
    waiting, globs = [pattern], []
    while waiting:
        glob = waiting.pop()
        if braces := re.search(r"\{([^{},]*,[^{}]*)\}", glob):
            head, tail = glob[: braces.start()], glob[braces.end() :]
            waiting += [head + choice + tail for choice in braces[1].split(",")]
        else:
            segments = [segment for segment in glob.split("/") if segment not in ("", ".")]
            globs.append([*segments, "*"] if segments[-1:] == ["**"] else segments)
        if len(waiting) + len(globs) > ALTERNATIVES_LIMIT:
            raise ToolError(f"The braces make over {ALTERNATIVES_LIMIT} patterns. Use fewer.")
    return globs


def _action(sandboxes: Sandboxes, turn: Turn, search: Search, wanted: ResultFilter) -> Action:
    first = Workspace.of(turn).resolve(search.path)

    async def run() -> Output:
        workspace = Workspace.of(turn)
        path = workspace.resolve(search.path)
        if path != first or not (os.path.isdir(path) or os.path.isfile(path)):
            raise ToolError(f"{search.path} is not a folder or a regular file.")
        narrowed = _narrowed(replace(search, path=f"./{path.relative_to(workspace.root)}"), wanted)
        results = _ResultWriter(turn, workspace, narrowed, wanted)
        searches = [narrowed]
        if results.skips_credentials:
            # They are listed apart, since naming only those that match would tell what they hold.
            listing = replace(narrowed, mode="files", names=CREDENTIAL_NAMES, ignored="named")
            searches.append(listing)
        shell = sandboxes.of(turn).search_shell
        found = [await ripgrep.run(shell, turn, each) for each in searches]
        text = await asyncio.to_thread(results.text, *found)
        if not ripgrep.program(turn) and (workspace.root / ".gitignore").exists():
            text += f"\n{NO_RIPGREP}"
        return Output(text)

    return run


def _narrowed(search: Search, wanted: ResultFilter) -> Search:
    """Leaves out of a search the files and folders that cannot be wanted."""
    segments = {segment for glob in wanted.globs for segment in glob}
    names = sorted({glob[-1] for glob in wanted.globs if glob})
    if "*" in names and wanted.suffixes:
        names = [f"*{suffix}" for suffix in wanted.suffixes]
    return replace(
        search,
        names=names or ["*"],
        skipped=sorted(SKIPPED - segments),
        depth=None if "**" in segments else max(map(len, wanted.globs)),
    )


class _ResultWriter:
    """Turns the output of a search into text, without the files that may not be shown."""

    def __init__(
        self, turn: Turn, workspace: Workspace, search: Search, wanted: ResultFilter
    ) -> None:
        self._root = os.path.join(workspace.root, "")
        self._hidden = workspace.hidden
        self._forbidden = forbidden_to_read(turn)
        self._search = search
        self._wanted = wanted
        self._start = os.path.normpath(search.path)
        self._is_file = os.path.isfile(self._root + self._start)
        # A file that is named as the path has been through the policy.
        self.skips_credentials = search.mode != "files" and not self._is_file

    def text(self, found: Finished, credentials: Finished | None = None) -> str:
        shown: list[str] = []
        size, cut = 0, found.why_cut and f"[Cut: {found.why_cut}. Narrow or simplify the search]"
        for line in self._lines(found.output):
            size += len(line) + 1
            if len(shown) == self._wanted.limit or size > TEXT_LIMIT - 1000:
                cut = f"[Cut: there are more than these {len(shown)}. Narrow the search]"
                break
            shown.append(line)
        shown += [cut] if cut else []
        listed = _names(credentials.output) if credentials else []
        skipped = [name for name in filter(self._is_wanted, listed) if self._is_secret(name)]
        notes = [withheld.note(skipped)] if skipped else []
        return "\n".join([*(shown or ["[No matches]"]), *notes])

    def _lines(self, output: bytes) -> Iterator[str]:
        if self._search.mode in ("files", "files_with_matches"):
            yield from filter(self._is_shown, _names(output))
            return
        records: dict[bytes, list[bytes]] = {}
        # The last piece is empty or cut. A line with no NUL is a remark on a binary file.
        for record in output.split(b"\n")[:-1]:
            path, nul, rest = record.partition(b"\0")
            if nul:
                records.setdefault(path, []).append(rest)
        for path in sorted(records):
            for name in filter(self._is_shown, _names(path + b"\0")):
                yield from (name + self._after_name(rest) for rest in records[path])

    def _after_name(self, record: bytes) -> str:
        line = re.match(rb"(\d+)(?::(\d+):|-)", record)
        if not line:
            return f":{record.decode(errors='replace').strip()}"
        data, column = record[line.end() :].removesuffix(b"\r"), int(line[2] or 0)
        text = data[: 4 * LINE_LIMIT + 4].decode(errors="replace")
        if len(text) > LINE_LIMIT:
            start = max(0, column - LINE_LIMIT // 2)
            text = data[start : start + 4 * LINE_LIMIT].decode(errors="replace")
            text = f"{text[:LINE_LIMIT]} [Cut: a long line]"
        mark = ":" if column else "-"
        return f"{mark}{int(line[1])}{mark}{text}" if self._wanted.numbers else mark + text

    def _is_shown(self, name: str) -> bool:
        return self._is_wanted(name) and not (self.skips_credentials and self._is_secret(name))

    def _is_secret(self, name: str) -> bool:
        return holds_credentials(self._root + name)

    def _is_wanted(self, name: str) -> bool:
        path, wanted = self._root + name, self._wanted
        if f"{path}/".casefold().startswith(self._hidden):
            return False
        if withheld.matches(self._forbidden, path) or not name.endswith(wanted.suffixes or ""):
            return False
        below = name if self._start == "." else name[len(self._start) + 1 :]
        return self._is_file or _is_matched(wanted.globs, below)


def _names(output: bytes) -> list[str]:
    """Gives the paths in the workspace, sorted. The piece after the last NUL is empty or cut."""
    paths = os.fsdecode(output).split("\0")[:-1]
    return sorted(path[2:].removeprefix("./") for path in paths if path.startswith("./"))


def _is_matched(globs: Iterable[list[str]], path: str) -> bool:
    """Says whether a glob matches. A state is the segments of one that are still to match."""
    states = {tuple(glob) for glob in globs}
    for name in path.split("/"):
        after = set()
        for state in states:
            while state[:1] == ("**",):
                after.add(state)
                state = state[1:]
            if state and fnmatchcase(name, state[0]):
                after.add(state[1:])
        states = after
    return () in states
