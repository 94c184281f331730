"""Finds the changed files with which the work could decide its own checks and reviews."""

import json
import posixpath
import re
import tomllib
from collections.abc import Awaitable, Callable, Iterable, Iterator
from itertools import dropwhile

from roost.core.permissions import paths, shell
from roost.engine.clones.state import Work

Read = Callable[[str | None, str], Awaitable[str]]
"""Gives a file of a commit or a tree, or no text if it is not there."""

INTERPRETER = re.compile(r"(ba|da|z|k)?sh|python[\d.]*|node|perl|ruby|source|\.")
# What may stand before a program, as in `timeout 60 uv run scripts/test`.
BEFORE_PROGRAM = re.compile(r"env|exec|time|timeout|nice|xvfb-run|uv|poetry|run|-.*|\d\w*|\w+=.*")
# The files that tell a program what to run, in any folder.
NODE_FILES = ["package.json", ".npmrc", ".yarnrc*", "bunfig.toml", "pnpm-workspace.yaml"]
NODE_FILES += ["jest.config.*", "vitest.config.*", ".mocharc*"]
PYTHON_FILES = ["pyproject.toml", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"]
PYTHON_FILES += ["setup.cfg", "tox.ini", "tox.toml", "noxfile.py"]
PROGRAM_FILES = {
    **dict.fromkeys(("npm", "npx", "pnpm", "yarn", "bun", "jest", "vitest", "mocha"), NODE_FILES),
    **dict.fromkeys(("pytest", "tox", "nox"), PYTHON_FILES),
    "make": ["Makefile", "GNUmakefile", "*.mk"],
    "cargo": [".cargo"],
    "just": ["justfile", ".justfile"],
    "rake": ["Rakefile"],
}
# Where there was none of these, the work writes the check. No other file gives way to one.
MAY_BE_ADDED = ("Makefile", "package.json", "justfile", "Rakefile", "noxfile.py")
# The rest of these files, such as the dependencies, is the work's to change.
PACKAGE_KEYS = ("scripts", "config", "workspaces", "jest", "mocha", "ava")
PYPROJECT_TOOLS = ("pytest", "tox")
# What a runtime finds in its workspace and obeys: instructions, skills and settings.
INSTRUCTIONS = ["agents.md", "agents.override.md", "claude.md", "claude.local.md", "gemini.md"]
INSTRUCTIONS += ["skill.md", ".agents", ".claude", ".codex", ".gemini", ".grok", ".openagent"]
INSTRUCTIONS += [".opencode", ".pi"]


async def violations(commands: list[str], protect: list[str], work: Work, read: Read) -> list[str]:
    """Gives the changed files that `protect` lists, or that say what one of the commands does."""
    scripts = {script for command in commands for script in _scripts(command)}
    texts = [*commands, *[await read(work.base, script) for script in scripts]]
    words = {word for text in texts for one in shell.parse(text).commands for word in one.words}
    patterns = [one for word in words for one in PROGRAM_FILES.get(posixpath.basename(word), [])]
    added = {one.path for one in work.files if one.status == "added"}

    async def decides_a_command(path: str) -> bool:
        name = posixpath.basename(path)
        if path in added and (path in scripts or name in MAY_BE_ADDED):
            return False
        if path in scripts:
            return True
        if not any(_matches(pattern, path) for pattern in patterns):
            return False
        if name not in ("package.json", "pyproject.toml"):
            return True
        before, after = await read(work.base, path), await read(work.tree, path)
        return _test_settings(name, before) != _test_settings(name, after)

    found = []
    for path in work.paths:
        listed = [one for one in protect if _matches(one.removeprefix("!"), path)]
        # As in .gitignore, the last pattern that matches decides.
        is_protected = listed[-1][0] != "!" if listed else await decides_a_command(path)
        if is_protected:
            found.append(path)
    return found


def instructions(changed: Iterable[str]) -> list[str]:
    """Gives the files among `changed` that a reviewer's runtime would take as orders."""
    return [path for path in changed if set(path.casefold().split("/")) & set(INSTRUCTIONS)]


def _matches(pattern: str, path: str) -> bool:
    # Case is ignored, since on some file systems another spelling is the same file.
    return paths.compiled(pattern.casefold()).match_file(path.casefold())


def _test_settings(name: str, text: str) -> object:
    """Gives the part of a package.json or a pyproject.toml that says how tests run."""
    try:
        if name == "package.json":
            package = json.loads(text.removeprefix("\ufeff"))
            return [package.get(key) for key in PACKAGE_KEYS]
        tools = tomllib.loads(text).get("tool", {})
        return [tools.get(key) for key in PYPROJECT_TOOLS]
    except (ValueError, AttributeError, RecursionError):
        return text


def _scripts(command: str) -> Iterator[str]:
    """Yields the files that a command runs as programs, such as `bin/test` or `sh check.sh`."""
    folders = ["."]  # A `cd` may be in a subshell, so the folders before it still count.
    for one in shell.parse(command).commands:
        program, *given = list(dropwhile(BEFORE_PROGRAM.fullmatch, one.words)) or [""]
        first = next((word for word in given if not word.startswith("-")), "")
        names = [program] if "/" in program or program.endswith(".py") else []
        if program == "cd":
            folders += [first, posixpath.join(folders[-1], first)]
        elif INTERPRETER.fullmatch(posixpath.basename(program)) and not {"-m", "-c"} & set(given):
            names.append(first)
        for name in filter(None, names):
            yield from (posixpath.normpath(posixpath.join(folder, name)) for folder in folders)
