"""Draws the blocks that make up a conversation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from textual.strip import Strip

from roost.cli.attach.text import BLANK, MAX_CHARACTERS, Line, prose, row, wrapped
from roost.cli.ui import tool_calls, workflows
from roost.core.base import Json
from roost.core.events import Step, ToolOutput
from roost.core.messages import clip

FOLDED_LINES = 16
PLAN_MARKS = {
    "completed": ("✓", "dim"),
    "in_progress": ("▸", "bold"),
    "cancelled": ("-", "dim strike"),
}


@dataclass(eq=False)
class Block(ABC):
    is_open: bool = field(default=False, init=False)
    _drawn: tuple[object, list[Strip]] = field(default=(None, []), init=False)

    def rows(self, width: int) -> list[Strip]:
        if (key := (width, self.is_open)) != self._drawn[0]:
            self._drawn = key, self.draw(width)
        return self._drawn[1]

    def touch(self) -> None:
        self._drawn = None, []

    @abstractmethod
    def draw(self, width: int) -> list[Strip]: ...

    def _folded(self, lines: Sequence[Line], most: int = FOLDED_LINES) -> list[Line]:
        if self.is_open:
            return list(lines)
        shown = [(text if len(text) < 1500 else f"{text[:1500]}…", s) for text, s in lines[:most]]
        rest = len(lines) - most
        return [*shown, (f"… {_lines(rest)} more", "dim")] if rest > 0 else shown


@dataclass(eq=False)
class Note(Block):
    lines: list[Line]
    is_apart: bool = True

    def draw(self, width: int) -> list[Strip]:
        rows = wrapped(self.lines, width)
        return [BLANK, *rows] if self.is_apart else rows


@dataclass(eq=False)
class TurnBlock(Block):
    sender: str
    text: str
    colour: str

    def draw(self, width: int) -> list[Strip]:
        said = self._folded(_split(self.text, None)) if self.text else []
        lines = [(self.sender, f"bold {self.colour}"), *said]
        return [BLANK, *wrapped(lines, width, ("▌ ", self.colour))]


@dataclass(eq=False)
class Words(Block):
    text: str
    is_thinking: bool

    def draw(self, width: int) -> list[Strip]:
        if not self.text.strip():
            return []
        if not self.is_thinking:
            return [BLANK, *prose(self.text, width)]
        if self.is_open:
            thoughts = wrapped(_split(self.text, "dim italic"), width, ("│ ", "dim"))
            return [BLANK, row(width, ("▾ Thinking", "dim")), *thoughts]
        latest = self.text.strip().rpartition("\n")[2]
        return [BLANK, row(width, ("▸ Thinking  ", "dim"), (latest, "dim italic"))]


@dataclass(eq=False)
class CallBlock(Block):
    name: str
    input: Json | None
    """None while the start of the call is on a page that has not been fetched."""
    result: ToolOutput | None = None
    decision: str = ""

    def draw(self, width: int) -> list[Strip]:
        result = self.result
        failed = result is not None and result.is_error
        if self.name == "TodoWrite" and not (failed or self.is_open):
            return []  # Its plan follows.
        mark = ("○ ", "yellow") if result is None else ("● ", "red" if failed else "green")
        subject = tool_calls.subject_of(self.name, self.input or {})
        rows = [BLANK, row(width, mark, (self.name, "bold"), (f" {subject}", None))]
        if self.is_open and self.input:
            rows += wrapped(tool_calls.in_full(self.input), width, ("│", "dim"))
        if self.decision:
            rows.append(row(width, ("│ " if result else "└ ", "dim"), (self.decision, "dim")))
        if result is None:
            return rows
        text = result.output if self.is_open else tool_calls.result_text(self.name, result.output)
        output = _split(text.strip() or "(no output)", "red" if failed else "dim")
        if self.is_open:
            return rows + wrapped(output, width, ("│ ", "dim"))
        more = f"  +{_lines(len(output) - 1)}" if len(output) > 1 else ""
        first = row(width - len(more), ("└ ", "dim"), output[0])
        return [*rows, Strip.join([first, row(width, (more, "dim italic"))]) if more else first]


@dataclass(eq=False)
class Diff(Block):
    text: str
    most: int = FOLDED_LINES

    def draw(self, width: int) -> list[Strip]:
        lines = []
        for text, _ in _split(self.text, None):
            is_header = text.startswith(("+++ ", "--- "))
            lines.append((text, "bold" if is_header else tool_calls.DIFF_STYLES.get(text[:1])))
        return wrapped(self._folded(lines, self.most), width, ("  │ ", "dim"))


@dataclass(eq=False)
class PlanBlock(Block):
    entries: list[Json]

    def draw(self, width: int) -> list[Strip]:
        done = sum(entry.get("status") == "completed" for entry in self.entries)
        count = f" {done} of {len(self.entries)} done"
        lines = []
        for entry in self.entries:
            mark, style = PLAN_MARKS.get(str(entry.get("status")), ("○", ""))
            lines.append((f"{mark} {entry.get('content')}", style))
        title = row(width, ("● ", "cyan"), ("Plan", "bold"), (count, "dim"))
        return [BLANK, title, *wrapped(self._folded(lines), width)]


@dataclass(eq=False)
class StepBlock(Block):
    step: Step

    def draw(self, width: int) -> list[Strip]:
        return wrapped(workflows.step_lines(self.step, self.is_open), width, ("", None))


def _split(text: str, style: str | None) -> list[Line]:
    whole = clip(text, MAX_CHARACTERS).replace("\r\n", "\n").strip("\n")
    return [(each, style) for each in whole.split("\n")]


def _lines(count: int) -> str:
    return "1 line" if count == 1 else f"{count:,} lines"
