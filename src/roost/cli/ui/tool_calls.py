"""Puts tool calls and their results into words."""

import json
from collections.abc import Iterator
from typing import Any

from roost.cli.ui.output import columns, one_line, say

SUBJECTS = ("command", "question", "file_path", "pattern", "url", "query", "skill")
RESULT_LINES = 4
DIFF_LINES = 60
DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
PLAN_MARKS = {"completed": "x", "in_progress": ">", "cancelled": "-"}
# The arguments that are shown as a change, with the mark of each line.
CHANGES = {"old_string": "-", "new_string": "+", "content": "+"}


def summary(tool: str, arguments: dict[str, Any]) -> str:
    """Gives a call in one line. That is never enough to decide an approval: see `in_full`."""
    return one_line(f"{tool} {'' if tool == 'TodoWrite' else subject_of(tool, arguments)}")


def subject_of(tool: str, arguments: dict[str, Any]) -> str:
    """Says in one line what a call is about, such as its command or its file."""
    if tool.endswith("send_task") and {"alias", "task"} <= arguments.keys():
        return one_line(f"{arguments['alias']}: {arguments['task']}")
    subject = next((arguments[name] for name in SUBJECTS if name in arguments), None)
    if subject is None:
        subject = json.dumps(arguments, ensure_ascii=False) if arguments else ""
    return one_line(str(subject))


def result_text(tool: str, output: str) -> str:
    """Gives a call's result for a person. A task's result is JSON, which is meant for the model."""
    if not tool.endswith(("send_task", "get_task")):
        return output
    try:
        task = json.loads(output)
        details = "\n".join(filter(None, [task["error"], task["text"], task["note"]]))
        return f"{task['state']}: {details}" if details else str(task["state"])
    except (ValueError, KeyError, TypeError):  # It was refused, or another tool has this name.
        return output


def in_full(arguments: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
    """Yields every argument, uncut and with nothing invisible, as lines with their styles."""
    for name, value in arguments.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines = [visible(line) for line in text.removesuffix("\n").split("\n")]
        if len(lines) == 1 and name not in CHANGES:
            yield f"  {visible(name)}: {lines[0]}", None
        else:
            mark = CHANGES.get(name, "|")
            yield f"  {visible(name)}:", None
            yield from ((f"  {mark} {line}", DIFF_STYLES.get(mark)) for line in lines)


def say_call(tool: str, arguments: dict[str, Any]) -> None:
    say(one_line(f"● {summary(tool, arguments)}", columns()), "cyan")


def say_result(output: str, is_error: bool) -> None:
    lines = output.strip().splitlines() or ["(no output)"]
    # A single line, which is often the cause of a failure, may take the room of them all.
    room = max(20, columns() - 2) * (RESULT_LINES if len(lines) == 1 else 1)
    for line in lines[:RESULT_LINES]:
        say(f"  {one_line(line, room)}", "red" if is_error else "dim")
    _say_rest(len(lines) - RESULT_LINES)


def say_artifact(kind: str, data: dict[str, Any]) -> None:
    if kind == "diff":
        lines = str(data.get("diff", "")).splitlines()
        for line in lines[:DIFF_LINES]:
            say(f"  {line[:500]}", DIFF_STYLES.get(line[:1], "dim"))
        _say_rest(len(lines) - DIFF_LINES)
    elif kind == "plan":
        for entry in data.get("entries", []):
            mark = PLAN_MARKS.get(entry.get("status"), " ")
            say(f"  [{mark}] {one_line(str(entry.get('content')))}")


def _say_rest(count: int) -> None:
    if count > 0:
        say(f"  … {count:,} more {'line' if count == 1 else 'lines'}", "dim")


def visible(line: str) -> str:
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in line)
