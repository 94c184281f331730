"""Shows a run's events to people: the answer on stdout, and all else on stderr."""

import sys
from typing import TYPE_CHECKING

from roost.cli.ui import tool_calls, workflows
from roost.cli.ui.output import columns, duration, is_terminal, money, one_line, out, say, tokens
from roost.core import events
from roost.core.messages import Message, Thinking, ToolUse
from roost.core.output import as_json
from roost.core.run import Run

if TYPE_CHECKING:
    from roost.cli.ui.markdown import LiveText

DECISIONS = {
    "allow_once": "Allowed",
    "allow_always": "Allowed for the rest of the session",
    "deny": "Denied",
    "expired": "Nobody decided in time",
    "cancelled": "Withdrawn",
}


class RunView:
    """Prints a run. A pipe gets only whole messages, since `resumed` can take back a part."""

    def __init__(self) -> None:
        self._live: LiveText | None = None
        if is_terminal(sys.stdout):
            from roost.cli.ui import markdown

            self._live = markdown.LiveText()
        self._partial: list[str] = []
        self._has_answered = False
        self._calls: dict[str, ToolUse] = {}
        self._last_call = ""
        self._is_workflow = False
        self._step: events.Step | None = None
        self._has_schema = False

    def show(self, event: events.Event) -> None:
        match event:
            case events.Init(output_schema=dict()):
                self._has_schema, self._live = True, None
            case events.PartialMessage(partial=events.Delta(type=kind, text=text)):
                if kind == "text":
                    self._partial.append(text)
                if self._live:
                    self._live.add(text, is_thinking=kind == "thinking")
            case events.Assistant(message=message):
                self._show_message(message)
            case events.Resumed(message=why):
                self._partial = []
                if self._live:
                    self._live.drop()
                say(one_line(why), "yellow")
            case events.PartialMessage():
                pass
            case _:
                self.pause()
                self._show_activity(event)

    def pause(self) -> None:
        """Makes way for other output."""
        if self._live:
            self._live.finish()

    def close(self, run: Run) -> None:
        self._end_message("".join(self._partial))
        if self._has_schema and run.state == "completed":
            out(as_json(run.output))
        for denied in run.denied:
            call = one_line(tool_calls.summary(denied.tool_name, denied.input), 80)
            say(f"Denied: {call} ({one_line(denied.reason)})", "yellow")
        if run.state != "completed":
            self._show_failure(run)
        cost = "cost unknown" if run.cost_usd is None else money(run.cost_usd)
        facts = f"{cost} · {duration(run.duration_ms)}"
        if not run.steps:  # A workflow's tokens are those of its steps' runs.
            facts = f"Tokens: {tokens(run.usage.model_dump())} · {facts}"
        say(f"{facts} · continue with --session {run.session_id}", "dim")

    def _show_failure(self, run: Run) -> None:
        first, _, rest = (run.error or "").strip().partition("\n")
        cause = f" ({run.code}): {one_line(first)}" if first else "."
        verb = "was cancelled" if run.state == "cancelled" else run.state
        say(f"The run {verb}{cause}", "red")
        if self._step and self._step.state == "failed" and self._step.output:
            say(f"  `roost runs show {run.run_id}` has all the output.", "dim")
            return
        for line in workflows.TERMINAL_CODES.sub("", rest).strip("\n").splitlines():
            say(f"  │ {line}")

    def _show_message(self, message: Message) -> None:
        self._calls |= {block.id: block for block in message.content if isinstance(block, ToolUse)}
        if not self._live:
            for block in message.content:
                if isinstance(block, Thinking) and block.thinking.strip():
                    say(block.thinking.strip(), "dim")
        elif not self._partial:
            self._live.add(message.text)  # Not every runtime streams.
        self._end_message(message.text)

    def _end_message(self, text: str) -> None:
        self._partial = []
        if self._live:
            self._live.finish()
        elif text.strip() and not self._has_schema:  # With one, stdout gets only the output.
            if self._has_answered:
                out()
            out(text.removesuffix("\n"))
            self._has_answered = True

    def _show_activity(self, event: events.Event) -> None:
        match event:
            case events.ToolStarted() if self._is_workflow:  # It is a step's agent that calls.
                call_line = tool_calls.summary(event.tool_name, event.input)
                say(f"  ● {one_line(call_line, max(20, columns() - 4))}", "dim")
            case events.ToolStarted():
                tool_calls.say_call(event.tool_name, event.input)
                self._last_call = event.tool_use_id
            case events.ToolResult(result=result):
                call = self._calls.pop(result.tool_use_id, None)
                # It never started, or others started beside it.
                if result.tool_use_id != self._last_call:
                    tool_calls.say_call(result.tool_name, call.input if call else {})
                text = tool_calls.result_text(result.tool_name, result.output)
                tool_calls.say_result(text, result.is_error)
                self._last_call = ""
            case events.Artifact():
                tool_calls.say_artifact(event.kind, event.data)
            case events.Workflow():
                self._is_workflow = True
                say(workflows.plan_line(event), "bold")
            case events.Step():
                self._step = event
                for line, style in workflows.step_lines(event):
                    say(line, style)
            case events.Notice():
                say(f"Warning: {one_line(event.message)}", "yellow")
            case events.Compact(phase="start"):
                say("Summarising the conversation, to make room.", "dim")
            case events.ApprovalResolved() if self._step and self._step.state == "waiting":
                pass  # The step's next line says what was decided.
            case events.ApprovalResolved() if not (event.answer and event.decision != "deny"):
                by = f" by {event.decided_by}" if event.decided_by else ""
                say(one_line(f"{DECISIONS[event.decision]}{by}."), "dim")
