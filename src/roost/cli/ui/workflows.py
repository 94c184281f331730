"""Puts a workflow's steps, and the change that it asks approval for, into words."""

import re
from collections.abc import Iterator

from roost.cli.ui.output import duration, money, one_line
from roost.cli.ui.tool_calls import DIFF_STYLES, visible
from roost.core import events
from roost.core.base import Json
from roost.core.run import APPROVE_CHANGE

Line = tuple[str, str | None]

OUTPUT_LINES = 12
MARKS = {
    "running": ("▸", "cyan"),
    "waiting": ("▸", "yellow"),
    "passed": ("✓", "green"),
    "failed": ("✗", "red"),
}
# Colours and the like, which a command may print although it has no terminal.
TERMINAL_CODES = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
CHANGE_FIELDS = {"question", "step", "summary", "tree", "sessionId", "land", "base", "files"}
CHANGE_FIELDS |= {"checks", "reviews", "costUsd", "diff", "diffIsCut"}


def plan_line(plan: events.Workflow) -> str:
    return one_line("Steps: " + " → ".join(step.id for step in plan.steps))


def step_heading(step: events.Step) -> Line:
    mark, style = MARKS[step.state]
    facts = []
    if step.duration_ms is not None:
        facts.append(duration(step.duration_ms))
    if step.state in ("passed", "failed") and step.cost_usd != 0:
        facts.append("cost unknown" if step.cost_usd is None else f"{money(step.cost_usd)} so far")
    return one_line(f"{mark} {step.text}") + (f" ({', '.join(facts)})" if facts else ""), style


def step_details(step: events.Step) -> list[str]:
    """Gives the lines of a check's output, or of a reason that the heading does not hold."""
    reason = "" if one_line(step.reason or "") in one_line(step.text) else step.reason
    return TERMINAL_CODES.sub("", step.output or reason or "").strip("\n").splitlines()


def step_lines(step: events.Step, is_whole: bool = False) -> Iterator[Line]:
    """Yields what a step says. Unless `is_whole`, only the end of a check's output is in it."""
    yield step_heading(step)
    details = step_details(step)
    most = OUTPUT_LINES if step.state == "failed" else 1
    if step.output and not is_whole and len(details) > most:
        if step.state == "failed":
            yield f"  … {len(details) - most:,} earlier", "dim"
        details = details[-most:]
    yield from ((f"  │ {line}", "dim") for line in details)
    if step.run_id and step.state == "running":
        yield f"  roost runs follow {step.run_id}", "dim"


def is_change(tool_name: str, arguments: Json) -> bool:
    """Says whether an approval is an approve step's. An agent's own tool may have that name."""
    texts = (arguments.get(name) for name in ("question", "summary", "diff", "sessionId"))
    is_shaped = all(isinstance(text, str) for text in texts)
    return tool_name == APPROVE_CHANGE and is_shaped and arguments.keys() <= CHANGE_FIELDS


def change_lines(change: Json) -> Iterator[Line]:
    """Yields the diff and then the summary, which is what stays in view above a prompt."""
    yield from diff_lines(change)
    yield "", None
    yield from summary_lines(change)


def diff_lines(change: Json) -> Iterator[Line]:
    for line in change["diff"].removesuffix("\n").split("\n"):
        is_heading = line.startswith("diff --git ")
        if not line.startswith("index "):
            yield f"  {visible(line)}", "bold" if is_heading else DIFF_STYLES.get(line[:1])
    if change.get("diffIsCut"):
        command = f"roost sessions diff {visible(change['sessionId'])}"
        yield f"  The diff is cut here. `{command}` shows all of it.", "yellow"


def summary_lines(change: Json) -> Iterator[Line]:
    return ((f"  {visible(line)}", None) for line in change["summary"].splitlines())
