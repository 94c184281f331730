"""Finds the changed files with which the work could decide its own checks and reviews."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from roost.core.permissions import paths, shell
from roost.features.workflows.settings import WorkflowStep

INTERPRETER = re.compile(r"(ba|da|z|k)?sh|python[\d.]*|node|perl|ruby|source|\.")
# What a runtime finds in its workspace and obeys: instructions, skills and settings.
INSTRUCTIONS = ["agents.md", "agents.override.md", "claude.md", "claude.local.md", "gemini.md"]
INSTRUCTIONS += ["skill.md", ".agents", ".claude", ".codex", ".gemini", ".grok", ".openagent"]
INSTRUCTIONS += [".opencode", ".pi"]


def violations(
    steps: list[WorkflowStep], protect: list[str], changed: Iterable[tuple[str, bool]]
) -> list[str]:
    """Gives the protected files among `changed`, each of which is a path and whether it is new.

    The script that a step runs is protected too, unless the work is what adds it.
    """
    scripts = {script for step in steps if step.command for script in _scripts(step.command)}
    # Case is ignored, since on some file systems another spelling is the same file.
    patterns = [paths.compiled(pattern.casefold()) for pattern in protect]
    return [
        path
        for path, is_new in changed
        if (path in scripts and not is_new)
        or any(pattern.match_file(path.casefold()) for pattern in patterns)
    ]


def instructions(changed: Iterable[str]) -> list[str]:
    """Gives the files among `changed` that a reviewer's runtime would take as orders."""
    return [path for path in changed if set(path.casefold().split("/")) & set(INSTRUCTIONS)]


def _scripts(command: str) -> Iterator[str]:
    """Yields the files that a command runs as programs, such as `bin/test` or `sh check.sh`."""
    for one in shell.parse(command).commands:
        if one.words and "/" in one.words[0]:
            yield posixpath.normpath(one.words[0])
        if INTERPRETER.fullmatch(one.program) and not {"-m", "-c"} & set(one.words):
            given = (word for word in one.words[1:] if not word.startswith("-"))
            yield posixpath.normpath(next(given, ""))
