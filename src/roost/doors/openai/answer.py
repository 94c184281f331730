"""A run's events as the text and the reasoning of one answer."""

import json
from collections.abc import Iterable, Iterator
from typing import Literal

from roost.core import events
from roost.core.messages import Text, Thinking
from roost.runtimes.builtin.loop import STOP_NOTICES

Channel = Literal["content", "reasoning_content"]
CHANNELS: dict[str, Channel] = {"text": "content", "thinking": "reasoning_content"}
FINISH_REASONS = {STOP_NOTICES["length"]: "length", STOP_NOTICES["refusal"]: "content_filter"}
NOTE_CHARACTERS = 200


class Answer:
    """What the agent says is the content. What it thinks and does is the reasoning."""

    def __init__(self, deltas: bool) -> None:
        self.used_tools = False
        self.finish_reason = "stop"
        self._deltas = deltas
        self._pieces: dict[Channel, list[str]] = {"content": [], "reasoning_content": []}
        self._open: set[Channel] = set()  # Those in which the current message has begun.

    def text(self, channel: Channel = "content") -> str:
        return "".join(self._pieces[channel])

    def feed(self, batch: Iterable[events.Logged]) -> list[tuple[Channel, str]]:
        """What these events add."""
        wanted = (one for one in batch if self._deltas or one.type != "partial_message")
        return [piece for one in wanted for piece in self._of(one.parse())]

    def _of(self, event: events.Event) -> Iterator[tuple[Channel, str]]:
        match event:
            case events.PartialMessage(partial=events.Delta(type=kind, text=text)):
                yield from self._add(CHANNELS[kind], text)
            case events.Assistant(message=message):
                self.finish_reason = "stop"
                thoughts = (one.thinking for one in message.content if isinstance(one, Thinking))
                if "reasoning_content" not in self._open:
                    yield from self._add("reasoning_content", "".join(thoughts))
                if "content" not in self._open:
                    said = (one.text for one in message.content if isinstance(one, Text))
                    yield from self._add("content", "".join(said))
                self._open.clear()
            case events.ToolStarted():
                self.used_tools = True
                yield from self._note(event.tool_name, json.dumps(event.input, ensure_ascii=False))
            case events.ToolResult(result=result) if result.is_error:
                yield from self._note(f"{result.tool_name} failed:", result.output)
            case events.ApprovalRequested():
                waits = f"Waiting for a person to decide approval {event.approval_id} on"
                yield from self._note(waits, event.tool_name)
            case events.Notice():
                self.finish_reason = FINISH_REASONS.get(event.message, self.finish_reason)
                yield from self._note("Note:", event.message)
            case events.Resumed():
                # What has been sent cannot be taken back, so the answer starts a new paragraph.
                self._open.clear()
                yield from self._note("Note:", event.message)

    def _note(self, label: str, detail: str) -> Iterator[tuple[Channel, str]]:
        was_open = "reasoning_content" in self._open
        self._open.discard("reasoning_content")
        yield from self._add("reasoning_content", f"{label} {detail[:NOTE_CHARACTERS]}")
        if not was_open:
            self._open.discard("reasoning_content")

    def _add(self, channel: Channel, text: str) -> Iterator[tuple[Channel, str]]:
        if text:
            if self._pieces[channel] and channel not in self._open:
                text = "\n\n" + text
            self._open.add(channel)
            self._pieces[channel].append(text)
            yield channel, text
