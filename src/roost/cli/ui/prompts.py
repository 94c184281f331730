"""Asks the person at the terminal for an approval or an answer."""

import asyncio
import os
import sys
import termios

from roost.cli.ui import workflows
from roost.cli.ui.output import one_line, say
from roost.cli.ui.tool_calls import in_full
from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.events import ApprovalRequested
from roost.core.run import Decision
from roost.transport import Transport

CHOICES: dict[str, Decision] = {
    **dict.fromkeys(("y", "yes", "o", "once"), "allow_once"),
    **dict.fromkeys(("a", "always"), "allow_always"),
    **dict.fromkeys(("n", "no"), "deny"),
}


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def describe(approval: ApprovalRequested) -> None:
    if approval.kind == "question":
        say(f"? {approval.input.get('question', '')}", "bold")
        for number, option in enumerate(options_of(approval.input), 1):
            say(f"  {number}. {one_line(option)}")
    elif workflows.is_change(approval.tool_name, approval.input):
        for line, style in workflows.change_lines(approval.input):
            say(line, style)
        say(f"? {one_line(approval.input['question'])}", "bold")
    else:
        say(f"? {one_line(approval.tool_name)} needs your approval", "bold")
        for line, style in in_full(approval.input):
            say(line, style)


def say_how_to_decide(approval: ApprovalRequested) -> None:
    words = "answer {} TEXT" if approval.kind == "question" else "allow {}"
    say(f"Waiting for `roost approvals {words.format(approval.approval_id)}`, or `deny`.", "yellow")


async def ask(transport: Transport, approval: ApprovalRequested) -> None:
    """Asks, and sends the decision. Cancel it to take the prompt away."""
    prompt = _answer if approval.kind == "question" else _permit
    if workflows.is_change(approval.tool_name, approval.input):
        prompt = _approve_change
    while True:
        decision, answer = await prompt(approval)
        try:
            return await transport.decide(approval.approval_id, decision, answer)
        except RoostError as error:
            if error.code == "already_decided":
                return
            say(one_line(str(error)), "red")


async def _permit(approval: ApprovalRequested) -> tuple[Decision, str | None]:
    always = f"[a] always ({one_line(', '.join(approval.rules))}, this session), "
    prompt = f"Allow? [y] once, {always if approval.rules else ''}[n] no: "
    while (line := await read_line(prompt)) is not None:
        decision = CHOICES.get(line.lower())
        if decision and (approval.rules or decision != "allow_always"):
            return decision, None
    return "deny", None


async def _approve_change(approval: ApprovalRequested) -> tuple[Decision, str | None]:
    while (line := await read_line("Approve? [y] yes, [n] no: ")) is not None:
        if line.lower() in ("y", "yes"):
            return "allow_once", None
        if line.lower() in ("n", "no"):
            return "deny", await read_line("What should change? ") or None
    return "deny", None


async def _answer(approval: ApprovalRequested) -> tuple[Decision, str | None]:
    options = {str(number): option for number, option in enumerate(options_of(approval.input), 1)}
    several = approval.input.get("allow_multiselect")
    hint = ("numbers or text; " if several else "a number or text; ") if options else ""
    if not (line := await read_line(f"Answer ({hint}empty to decline): ")):
        return "deny", None
    picks = line.replace(",", " ").split() if several else [line]
    if picks and all(pick in options for pick in picks):
        line = ", ".join(options[pick] for pick in picks)
    return "allow_once", line


def options_of(question: Json) -> list[str]:
    options = question.get("options")
    return list(map(str, options)) if isinstance(options, list) else []


async def read_line(prompt: str) -> str | None:
    """Reads a line, or gives None at the end of input."""
    loop, typed, stdin = asyncio.get_running_loop(), asyncio.Event(), sys.stdin.fileno()
    termios.tcflush(stdin, termios.TCIFLUSH)  # What was typed earlier must not decide this.
    say(prompt, "bold", end="")
    loop.add_reader(stdin, typed.set)
    line = b""
    try:
        await typed.wait()
        line = os.read(stdin, 65536)
    finally:
        loop.remove_reader(stdin)
        if not line.endswith(b"\n"):
            termios.tcflush(stdin, termios.TCIFLUSH)  # Nor may half an answer reach the shell.
            say()
    return line.decode(errors="replace").strip() if line else None
