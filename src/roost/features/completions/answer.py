"""Turns a run's events into the text and the reasoning of one answer."""

import json
from collections.abc import Iterable, Iterator
from typing import Literal

from roost.core import events
from roost.core.messages import Thinking
from roost.core.output import as_json
from roost.core.repetition import Repetition
from roost.core.run import Run

Channel = Literal["content", "reasoning_content"]
Piece = tuple[Channel, str]
FINISH_REASONS = {"output_cut": "length", "model_refused": "content_filter"}
NOTE_CHARACTERS = 200


def finish_reason(run: Run) -> str | None:
    """Says why the answer ended, or gives None if OpenAI's format can only tell an error."""
    return "stop" if run.state == "completed" else FINISH_REASONS.get(run.code or "")


class CompletionText:
    """Collects what the agent says as the content, and what it thinks and does as reasoning.

    With an output schema, the content is only the output, and comes once that has been checked.
    """

    def __init__(self, deltas: bool) -> None:
        self.used_tools = False
        self._deltas = deltas
        self._pieces: dict[Channel, list[str]] = {"content": [], "reasoning_content": []}
        self._open: set[Channel] = set()  # Those in which the current message has begun.
        self._sent: list[str] = []  # The content of the current message.
        self._is_streamed = False
        self._repetition = Repetition()
        self._has_schema = False

    def text(self, channel: Channel = "content") -> str:
        return "".join(self._pieces[channel])

    def feed(self, batch: Iterable[events.Logged]) -> list[Piece]:
        """Reads events, and gives the pieces that they add."""
        wanted = (one for one in batch if self._deltas or one.type != "partial_message")
        return [piece for one in wanted for piece in self._of(one.parse())]

    def _of(self, event: events.Event) -> Iterator[Piece]:
        match event:
            case events.Init():
                self._has_schema = event.output_schema is not None
            case events.Result(is_error=False) if self._has_schema:
                yield from self._add("content", as_json(event.output))
            case events.PartialMessage(partial=events.Delta(type="text", text=text)):
                yield from self._say(text)
            case events.PartialMessage(partial=events.Delta(text=text)):
                yield from self._add("reasoning_content", text)
            case events.Assistant(message=message):
                thoughts = (one.thinking for one in message.content if isinstance(one, Thinking))
                if "reasoning_content" not in self._open:
                    yield from self._add("reasoning_content", "".join(thoughts))
                if not self._is_streamed:
                    yield from self._say(message.text)
                if held := self._repetition.release():
                    self._open.discard("content")
                    yield from self._add("content", held)
                self._open.clear()
                self._sent, self._is_streamed = [], False
            case events.ToolStarted():
                self.used_tools = True
                yield from self._note(event.tool_name, json.dumps(event.input, ensure_ascii=False))
            case events.ToolResult(result=result) if result.is_error:
                yield from self._note(f"{result.tool_name} failed:", result.output)
            case events.ApprovalRequested():
                waits = f"Waiting for a person to decide approval {event.approval_id} on"
                yield from self._note(waits, event.tool_name)
            case events.Step():
                yield from self._note("Step", event.text)
            case events.Notice():
                yield from self._note("Note:", event.message)
            case events.Resumed():
                self._open.discard("reasoning_content")
                self._repetition, self._is_streamed = Repetition("".join(self._sent)), False
                yield from self._note("Note:", event.message)

    def _say(self, text: str) -> Iterator[Piece]:
        """Adds content. A restarted answer goes on from what was sent, or in a new paragraph."""
        if self._has_schema:
            return
        self._is_streamed = True
        text = self._repetition.feed(text)
        if self._repetition.has_diverged:
            self._repetition, self._sent = Repetition(), []
            self._open.discard("content")
        self._sent.append(text)
        yield from self._add("content", text)

    def _note(self, label: str, detail: str) -> Iterator[Piece]:
        was_open = "reasoning_content" in self._open
        self._open.discard("reasoning_content")
        yield from self._add("reasoning_content", f"{label} {detail[:NOTE_CHARACTERS]}")
        if not was_open:
            self._open.discard("reasoning_content")

    def _add(self, channel: Channel, text: str) -> Iterator[Piece]:
        if text:
            if self._pieces[channel] and channel not in self._open:
                text = "\n\n" + text
            self._open.add(channel)
            self._pieces[channel].append(text)
            yield channel, text
