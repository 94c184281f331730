"""The Glob and Grep tools."""

import asyncio
import json
import os
import re
import secrets
from pathlib import Path
from subprocess import PIPE
from typing import Literal

from pydantic import Field

from roost.core.base import Json
from roost.core.runtime import Turn
from roost.runtimes.builtin.tools.arguments import Arguments, define
from roost.runtimes.builtin.tools.base import TEXT_LIMIT, Action, Output, Tool, ToolError
from roost.runtimes.builtin.tools.workspace import Workspace
from roost.sandbox.box import python
from roost.sandbox.launcher import Launcher

SECONDS = 30
GLOB_RESULTS = 1000
ALTERNATIVES_LIMIT = 256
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
    """List the files in the workspace whose paths match a pattern."""

    pattern: str = Field(min_length=1, max_length=4096, description="Such as src/**/*.{js,ts}")
    path: str = Field(".", description="The folder that the pattern starts from")


class Grep(Arguments):
    """Search the text files in the workspace, line by line."""

    pattern: str = Field(min_length=1, max_length=10_000, description="A Python regular expression")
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


def glob_tool(launcher: Launcher) -> Tool:
    def prepare(call: Glob, turn: Turn) -> Action:
        # The plain start of a pattern is a path, and gets a path's checks.
        plain = re.split(r"[*?\[{]", call.pattern)[0]
        start = plain[: plain.rfind("/") + 1]
        job = {"globs": _globs(call.pattern[len(start) :] or "*"), "limit": GLOB_RESULTS}
        return _search(launcher, turn, os.path.join(call.path, start), job)

    return define(Glob, prepare, "read", parallel=True)


def grep_tool(launcher: Launcher) -> Tool:
    def prepare(call: Grep, turn: Turn) -> Action:
        if call.glob.startswith("!"):
            raise ToolError("A glob cannot exclude files. Name the ones to search.")
        around = call.around or call.context
        job = {
            "globs": _globs(call.glob if "/" in call.glob else f"**/{call.glob or '*'}"),
            "suffixes": [f".{end}" for end in TYPES.get(call.type, call.type).split()],
            "regex": call.pattern,
            "flags": re.IGNORECASE if call.ignore_case else 0,
            "mode": call.output_mode,
            "numbers": call.numbers,
            "before": call.before or around,
            "after": call.after or around,
            "limit": call.head_limit or None,
        }
        return _search(launcher, turn, call.path, job)

    return define(Grep, prepare, "read", parallel=True)


def _globs(pattern: str) -> list[list[str]]:
    """Each alternative of the braces, in segments."""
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


def _search(launcher: Launcher, turn: Turn, given: str, job: Json) -> Action:
    Workspace.of(turn).resolve(given)

    async def run() -> Output:
        workspace = Workspace.of(turn)
        path = workspace.resolve(given)
        if not (os.path.isdir(path) or os.path.isfile(path)):
            raise ToolError(f"{given} is not a folder or a regular file.")
        where = {"root": str(workspace.root), "hidden": workspace.hidden, "path": str(path)}
        request = json.dumps(job | where | {"seconds": SECONDS, "characters": TEXT_LIMIT})
        tag = f"{turn.run_id}/{secrets.token_hex(4)}"
        program, confinement = Path(__file__).with_name("searcher.py"), turn.confinement
        process = await launcher.start(
            [python(confinement), "-I", "-S", "-Xutf8", str(program)],
            tag=tag,
            cwd=workspace.root,
            home=turn.home,
            env={},
            stdin=PIPE,
            confinement=confinement and confinement.granting(readable=[program]),
        )
        try:
            # The searcher keeps its own time. This is for a disk that hangs.
            async with asyncio.timeout(SECONDS + 10):
                found, fault = await process.communicate(request.encode())
        except TimeoutError:
            raise ToolError(f"The search took over {SECONDS} seconds. Narrow it.") from None
        finally:
            if process.returncode is None:
                await launcher.end(tag)
        if process.returncode:
            raise ToolError(fault.decode(errors="replace").strip() or "The search was ended.")
        return Output(found.decode() or "[No matches]")

    return run
