"""Prints a session's work, and what taking it has done."""

import sys

from roost.cli.base import Item
from roost.cli.ui.output import is_terminal, out, say
from roost.cli.ui.tool_calls import visible
from roost.redaction.redactor import MASK

STYLES = {"diff --git ": "bold", "+++ ": "bold", "--- ": "bold", "@@": "cyan"}
STYLES |= {"+": "green", "-": "red"}


def counts(files: int, added: int, removed: int) -> str:
    return f"{files} {'file' if files == 1 else 'files'} +{added} -{removed}"


def summary(work: Item | None) -> str | None:
    """Words a session's `work`."""
    if not work:
        return None
    if work["taken"]:
        return "merged" if work["merged"] else "taken"
    return counts(work["files"], work["added"], work["removed"])


def print_patch(patch: bytes) -> None:
    """Prints a patch: byte for byte into a file or a pipe, and safely on a terminal."""
    if not patch:
        say("Nothing has changed.")
    elif sys.stdout.isatty():
        for line in patch.decode(errors="replace").removesuffix("\n").split("\n"):
            out(line, next((STYLES[one] for one in STYLES if line.startswith(one)), None))
    else:
        sys.stdout.buffer.write(patch)
        sys.stdout.buffer.flush()
    if MASK.encode() in patch:
        say(f"Secrets show as {MASK} in this patch. `take` brings the files as they are.", "yellow")


def wants_binary() -> bool:
    return not is_terminal(sys.stdout)


def print_stat(changes: Item) -> None:
    files = changes["files"]
    for one in files:
        lines = "binary" if one["binary"] else f"+{one['added']} -{one['removed']}"
        name = f"{one['oldPath']} -> {one['path']}" if one["oldPath"] else one["path"]
        out(f"{one['status']:<9} {lines:<12} {visible(name)}")
    added, removed = (sum(one[key] for one in files) for key in ("added", "removed"))
    out(counts(len(files), added, removed) if files else "Nothing has changed.", "bold")
    for sentence in changes["leftOut"]:
        say(f"{sentence} A take does not carry that.", "yellow")


def print_taken(taken: Item) -> None:
    branch, commit = taken["branch"], taken["commit"][:12]
    if taken["mergedInto"]:
        out(f"Merged into {taken['mergedInto']}, from the branch {branch} ({commit}).")
    else:
        out(f"The work is on the branch {branch} ({commit}).")
    for sentence in taken["leftOut"]:
        say(f"{sentence} That was not taken, so the clone stays.", "yellow")


def print_hint(session: Item) -> None:
    """Says how to see and take the work, if a run has left any."""
    if (work := session.get("work")) and not work["taken"]:
        session_id = session["id"]
        say(f"The session's clone has changes: {summary(work)}.")
        say(f"  roost sessions diff {session_id}", "dim")
        say(f"  roost sessions take {session_id} [--merge]", "dim")
