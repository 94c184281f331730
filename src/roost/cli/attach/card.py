"""Shows an approval or a question above the composer.

Typing never answers one: it takes Tab, an arrow and Enter, and any other key leads away.
"""

from collections.abc import Callable
from functools import partial

from textual.app import ComposeResult
from textual.containers import VerticalGroup

from roost.cli.attach.blocks import Note
from roost.cli.attach.composer import Composer, Menu, Option
from roost.cli.attach.pane import Lines, Pane
from roost.cli.attach.text import Line, line
from roost.cli.ui import tool_calls, workflows
from roost.cli.ui.prompts import options_of
from roost.core.run import Approval, Decision

# What the rest of the screen keeps, however long the request.
ROWS_KEPT = 15

SHORT_RULES_CHARACTERS = 30


class ApprovalCard(VerticalGroup):
    def __init__(
        self, composer: Composer, decide: Callable[[Approval, Decision, str | None], None]
    ) -> None:
        super().__init__()
        self.approval: Approval | None = None
        self.writing: Decision | None = None
        """Set while the composer holds an answer or a reason, and not a message."""
        self._is_choosing = False
        self._interrupted = ""
        """What the person was doing when it was decided elsewhere."""
        self._composer = composer
        self._decide = decide
        self._draft = ""
        self._menu = Menu([])
        self._request = Pane("request")
        self._choices = Lines()
        self._more = 0

    def compose(self) -> ComposeResult:
        yield self._request
        yield self._choices

    def ask(self, approvals: list[Approval]) -> None:
        first, self._more = next(iter(approvals), None), len(approvals) - 1
        if first != self.approval:
            if self.writing or self._is_choosing:
                self._interrupted = "writing" if self.writing else "choosing"
            self._leave()
            self.approval = first
            if first:
                self._menu = Menu(self._options(first), at=None)
                self._request.show([Note(_described(first), is_apart=False)], from_start=True)

    def paint(self, can_answer: bool) -> None:
        self.display = self.approval is not None
        if not (approval := self.approval):
            return
        rows = len(self._request.blocks[0].rows(self.app.size.width - 6))
        self._request.styles.height = min(rows, max(3, self.app.size.height - ROWS_KEPT))
        self._choices.display = can_answer and not self.writing
        self._choices.put(self._menu.drawn(None if self._is_choosing else "dim"))
        verb = "Deny" if self.writing else "Allow"
        what = "Question" if approval.kind == "question" else f"{verb} {approval.tool_name}?"
        if _is_change(approval):
            what = approval.input["question"]
        more = f" · {self._more} more" if self._more else ""
        self.border_title = line((what, "bold"), (more, None))
        hints = [f"{self._request.below:,} more lines"] if self._request.below else []
        if self.writing:
            hints.append("Enter sends · Esc goes back")
        elif self._is_choosing:
            if self._request.below:
                hints.append("PgDn")
            if self._takes_several:
                hints.append("Space ticks")
            hints.append("↑↓ choose · Enter confirms · Esc goes back")
        else:
            hints.append("Tab to answer" if can_answer else "A viewer cannot answer")
        self.border_subtitle = " · ".join(hints)
        self.set_class(self._is_choosing or bool(self.writing), "entered")

    def takes_key(self, key: str) -> bool:
        if self._interrupted:
            # A key that was meant for it must not send the draft, or stop the run.
            was_choosing = self._interrupted == "choosing"
            is_late = key in ("enter", "escape") or (was_choosing and key in ("up", "down"))
            if key in ("enter", "escape", "tab") or (was_choosing and not is_late):
                self._interrupted = ""
            if is_late:
                return True
        if self.writing:
            if key == "enter" and self._composer.text.strip():
                self._answer(self.writing, self._composer.text.strip())
            elif key == "escape":
                self._leave()
            return key in ("enter", "escape")
        if not self._is_choosing:
            self._is_choosing = key == "tab" and self.approval is not None
            return self._is_choosing
        menu = self._menu
        if key in ("up", "down"):
            menu.move(1 if key == "down" else -1)
        elif key in ("pageup", "pagedown"):
            self._request.turn_page(1 if key == "pagedown" else -1)
        elif key == "space" and self._takes_several and menu.at is not None:
            menu.ticked ^= {menu.at} if menu.at < len(menu.options) - 2 else set()
        elif key == "enter":
            menu.pick()
        else:
            self._leave()
            return key in ("escape", "tab")
        return True

    @property
    def _takes_several(self) -> bool:
        asked = self.approval
        return bool(asked and asked.kind == "question" and asked.input.get("allow_multiselect"))

    def _options(self, approval: Approval) -> list[Option]:
        if approval.kind == "question":
            return [
                *(Option(one, partial(self._choose, one)) for one in options_of(approval.input)),
                Option("Write an answer…", partial(self._write, "allow_once")),
                Option("Decline", partial(self._answer, "deny")),
            ]
        if _is_change(approval):
            return [
                Option("Approve", partial(self._answer, "allow_once")),
                Option("Ask for changes…", partial(self._write, "deny")),
                Option("Refuse", partial(self._answer, "deny")),
            ]
        label = f"Allow {', '.join(approval.rules)} for the rest of this session"
        always = [Option(label, partial(self._answer, "allow_always"))] if approval.rules else []
        return [
            Option("Allow once", partial(self._answer, "allow_once")),
            *always,
            Option("Deny, and say why…", partial(self._write, "deny")),
            Option("Deny", partial(self._answer, "deny")),
        ]

    def _choose(self, label: str) -> None:
        ticked = [self._menu.options[number].label for number in sorted(self._menu.ticked)]
        self._answer("allow_once", ", ".join(ticked) or label)

    def _write(self, decision: Decision) -> None:
        self.writing, self._draft = decision, self._composer.text
        self._composer.put("")

    def _answer(self, decision: Decision, answer: str | None = None) -> None:
        if self.approval:
            self._decide(self.approval, decision, answer)
        self._leave()

    def _leave(self) -> None:
        if self.writing:
            self._composer.take()
            self._composer.put(self._draft)
        self.writing, self._is_choosing, self._menu.at, self._menu.ticked = None, False, None, set()


def _is_change(approval: Approval) -> bool:
    return workflows.is_change(approval.tool_name, approval.input)


def _described(approval: Approval) -> list[Line]:
    if approval.kind == "question":
        return [(str(approval.input.get("question", "")), None)]
    if _is_change(approval):
        change = approval.input
        parts = [*workflows.summary_lines(change), ("", None), *workflows.diff_lines(change)]
        return [(text.removeprefix("  "), style) for text, style in parts]
    lines = [(text.removeprefix("  "), style) for text, style in tool_calls.in_full(approval.input)]
    lines = lines or [("It takes no arguments.", "dim")]
    # The menu cuts a label that is wider than the terminal.
    if len(rules := ", ".join(approval.rules)) > SHORT_RULES_CHARACTERS:
        lines.append((f"For the session, it would allow {rules}", "dim"))
    return lines
