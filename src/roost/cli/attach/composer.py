"""Shows the composer, where the person types, with its menu and its status lines."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.widgets import TextArea

from roost.cli.attach.text import Line, line, plain
from roost.cli.ui.output import money
from roost.core.run import SessionStatus

NEW_LINE = ("ctrl+j", "shift+enter", "alt+enter")
# Left to Textual, these would wait their turn in the app, and letters typed later would overtake.
EDITS = {binding.key: binding.action for binding in Binding.make_bindings(TextArea.BINDINGS)}
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
SPIN_SECONDS = 0.2
QUEUE_ROWS = 3
MENU_ROWS = 6


class Composer(TextArea):
    """Takes what is typed. It always has the focus, and offers the app each key first."""

    def __init__(self, takes_key: Callable[[str], bool]) -> None:
        super().__init__(compact=True, highlight_cursor_line=False)
        self.cursor_blink = False
        self.sent: list[str] = []
        self._takes_key = takes_key
        self._back = 0
        """How far into `sent` the person has gone."""
        self._unsent = ""

    def put(self, text: str) -> None:
        self.text = plain(text)
        self.move_cursor(self.document.end)

    def take(self) -> str:
        """Empties it, and gives the text. Up brings that back."""
        text, self._back = self.text, 0
        if text.strip() and self.sent[-1:] != [text]:
            self.sent.append(text)
        self.put("")
        return text

    @property
    def is_recalled(self) -> bool:
        return bool(self._back) and self.text == self.sent[-self._back]

    async def _on_key(self, event: events.Key) -> None:
        if not self._own_key(event.key):
            if event.key not in EDITS:
                return
            await self.run_action(EDITS[event.key])
        event.stop()
        event.prevent_default()

    async def _on_paste(self, event: events.Paste) -> None:
        self._takes_key("paste")
        event.text = plain(event.text.replace("\r\n", "\n").replace("\r", "\n"))
        event.stop()

    def _own_key(self, key: str) -> bool:
        if self._takes_key(key):
            return True
        at = self.cursor_location
        if key in NEW_LINE:
            self.insert("\n")
        elif key == "up" and self.navigator.is_first_wrapped_line(at) and self.sent:
            self._recall(min(self._back + 1, len(self.sent)))
        elif key == "down" and self.navigator.is_last_wrapped_line(at) and self._back:
            self._recall(self._back - 1)
        else:
            return False
        return True

    def _recall(self, back: int) -> None:
        if not self._back:
            self._unsent = self.text
        self._back = back
        self.put(self.sent[-back] if back else self._unsent)


def activity_lines(status: SessionStatus, me: str) -> Text:
    rows: list[list[Line]] = []
    stop = " · Esc stops" if status.can_send else ""
    if status.runs and status.runs[0].state != "queued" and not status.approvals:
        run, spinner = status.runs[0], SPINNER[int(time.monotonic() / SPIN_SECONDS) % len(SPINNER)]
        whose = "" if run.sender == me else f" for {run.sender}"
        rows.append([(f"{spinner} {run.state.title()}{whose}", "yellow"), (stop, "dim")])
    elif status.open_tasks and not status.runs:
        tasks = "1 task" if status.open_tasks == 1 else f"{status.open_tasks} tasks"
        rows.append([(f"  {tasks} still under way", "yellow"), (stop, "dim")])
    queued = [run for run in status.runs if run.state == "queued"][:QUEUE_ROWS]
    rows += [
        [("  Queued  ", "dim"), (run.sender, "bold"), (f"  {run.text}", "dim")] for run in queued
    ]
    if rest := status.queued - len(queued):
        rows.append([(f"  … and {rest:,} more. /queue lists them.", "dim")])
    return Text("\n").join(line(*parts) for parts in rows)


def settings_line(status: SessionStatus, width: int) -> Text:
    """Draws the settings. The protections that are off take a row of their own if they must."""
    session = status.session
    cost = f"{status.tokens:,} tokens" if status.cost_usd is None else money(status.cost_usd)
    known = (session.runtime, session.model, session.effort, session.mode, status.permission_mode)
    rest = "".join(f" · {fact}" for fact in (*known, cost) if fact)
    facts = line((session.agent_id, "bold"), (rest, "dim"))
    count = len(status.caveats)
    off = [
        "" if status.sandboxed else "no sandbox",
        "no approvals" if status.permission_mode == "bypassPermissions" else "",
        f"{count} caveat{'s' if count > 1 else ''}: /status" if count else "",
    ]
    warning = line((" · ".join(filter(None, off)), "yellow"))
    gap = width - facts.cell_len - warning.cell_len
    return facts + Text(" " * gap if gap > 1 else "\n") + warning if warning else facts


class Option(NamedTuple):
    label: str
    pick: Callable[[], object]
    about: str = ""


@dataclass
class Menu:
    """Shows a list to pick from: completions, a command's choices, or an approval's answers."""

    options: list[Option]
    at: int | None = 0
    """With None, Enter picks nothing."""
    title: str = ""
    ticked: set[int] = field(default_factory=set)

    def move(self, down: int) -> None:
        start = min(0, -down) if self.at is None else self.at
        self.at = (start + down) % len(self.options)

    def pick(self) -> None:
        if self.at is not None:
            self.options[self.at].pick()

    def drawn(self, style: str | None = None) -> Text:
        first = max(0, min((self.at or 0) - MENU_ROWS // 2, len(self.options) - MENU_ROWS))
        width = max(len(option.label) for option in self.options)
        rows = [line((f"  {self.title}", "bold"), ("  ↑↓ Enter", "dim"))] if self.title else []
        for number, option in enumerate(self.options[first : first + MENU_ROWS], first):
            label = f"✓ {option.label}" if number in self.ticked else option.label
            label = label.ljust(width + 2) if option.about else label
            chosen = (f"▸ {label}", "bold cyan") if number == self.at else (f"  {label}", style)
            rows.append(line(chosen, (option.about, "dim")))
        if len(self.options) > MENU_ROWS:
            rows.append(line((f"  {(self.at or 0) + 1} of {len(self.options)}", "dim")))
        return Text("\n").join(rows)
