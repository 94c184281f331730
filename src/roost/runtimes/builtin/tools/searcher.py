"""The program behind Glob and Grep: a job as JSON on stdin, and the result on stdout.

It is a process of its own because a regular expression holds the interpreter's lock and cannot be
cancelled. It imports only the standard library, so that it starts in milliseconds.
"""

import json
import os
import re
import signal
import sys
from collections import deque
from collections.abc import Iterator
from fnmatch import fnmatchcase
from io import BufferedReader
from typing import Any

SKIPPED = {".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__"}
SKIPPED |= {".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox"}
PIECE = 2**20
LINE_LIMIT = 500

Job = dict[str, Any]


class OutOfTime(Exception):
    pass


def advance(states: set[tuple[str, ...]], name: str, folder: bool) -> set[tuple[str, ...]]:
    """A state is what is left of a pattern, in segments. An empty one has matched."""
    after = set()
    for state in states:
        while state[:1] == ("**",):
            if folder and name not in SKIPPED:
                after.add(state)
            state = state[1:]
        if state and fnmatchcase(name, state[0]):
            after.add(state[1:])
    return after


def walk(job: Job) -> Iterator[str]:
    """The regular files that match, with no link to a folder followed."""
    root, hidden = os.path.join(job["root"], ""), tuple(job["hidden"])
    if os.path.isfile(job["path"]):
        yield job["path"]
        return
    waiting = [(job["path"], {tuple(glob) for glob in job["globs"]})]
    while waiting:
        folder, states = waiting.pop()
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            continue
        below = []
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            after = advance(states, entry.name, is_folder)
            if not (any(after) if is_folder else () in after):
                continue
            real = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
            if not real.startswith(root) or f"{real}/".casefold().startswith(hidden):
                continue
            if is_folder:
                below.append((entry.path, after))
            elif os.path.isfile(entry.path) and os.path.isfile(real) and not os.path.islink(real):
                yield entry.path
        waiting += reversed(below)


def lines(file: BufferedReader, pattern: re.Pattern[str]) -> Iterator[tuple[int, str, bool]]:
    """Each line's number, the part worth showing, and whether it matches."""
    number = 0
    while piece := file.readline(PIECE):
        number += 1
        text = piece.decode(errors="replace").lstrip("\ufeff").rstrip("\r\n")
        match = pattern.search(text)
        while len(piece) == PIECE and not piece.endswith(b"\n"):
            piece = file.readline(PIECE)
            if not match:
                text = text[-LINE_LIMIT:] + piece.decode(errors="replace").rstrip("\r\n")
                match = pattern.search(text)
        if len(text) > LINE_LIMIT:
            start = max(0, match.start() - LINE_LIMIT // 2) if match else 0
            text = f"{text[start : start + LINE_LIMIT]} [Cut: a long line]"
        yield number, text, bool(match)


def grep(job: Job, file: BufferedReader, name: str, pattern: re.Pattern[str]) -> Iterator[str]:
    if b"\0" in file.peek(8192):
        return
    if job["mode"] == "files_with_matches":
        if any(matched for _, _, matched in lines(file, pattern)):
            yield name
    elif job["mode"] == "count":
        if count := sum(matched for _, _, matched in lines(file, pattern)):
            yield f"{name}:{count}"
    else:
        before: deque[str] = deque(maxlen=job["before"])
        until = 0
        for number, text, matched in lines(file, pattern):
            mark = ":" if matched else "-"
            shown = f"{name}{mark}{number}{mark}{text}" if job["numbers"] else name + mark + text
            if matched:
                yield from before
                before.clear()
                until = number + job["after"]
            if number <= until:
                yield shown
            else:
                before.append(shown)


def results(job: Job) -> Iterator[str]:
    pattern = re.compile(job["regex"], job["flags"]) if "regex" in job else None
    root = os.path.join(job["root"], "")
    for path in walk(job):
        name = path.removeprefix(root)
        if job.get("suffixes") and not name.endswith(tuple(job["suffixes"])):
            continue
        if not pattern:
            yield name
            continue
        try:
            with open(path, "rb") as file:
                yield from grep(job, file, name, pattern)
        except OSError as error:
            yield f"[{name} was not searched: {error.strerror}]"


def give_up(*_: object) -> None:
    raise OutOfTime


def main() -> None:
    job = json.load(sys.stdin)
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(job["seconds"])
    shown: list[str] = []
    size = 0
    try:
        for line in results(job):
            size += len(line) + 1
            if len(shown) == job["limit"] or size > job["characters"]:
                shown.append(f"[Cut: there are more than these {len(shown)}. Narrow the search]")
                break
            shown.append(line)
    except OutOfTime:
        shown.append(
            f"[Cut: stopped after {job['seconds']} seconds. Narrow or simplify the search]"
        )
    except (re.error, RecursionError, OverflowError) as error:
        sys.exit(f"The pattern is not a valid regular expression: {error}")
    signal.alarm(0)
    sys.stdout.buffer.write("\n".join(shown).encode(errors="replace"))


if __name__ == "__main__":
    main()
