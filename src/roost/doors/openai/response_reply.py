"""Words an answer in the Responses format: one item for the reasoning, and one for the text."""

import json
from dataclasses import dataclass, field

from roost.core.base import Json
from roost.core.budget import Usage
from roost.core.errors import RoostError
from roost.core.run import UNFINISHED, Run
from roost.doors.common import sse_frame
from roost.doors.openai.errors import DONE, error_event
from roost.features.completions.answer import Channel, Piece, finish_reason
from roost.features.completions.responses import MESSAGE, REASONING, RESPONSE, ResponseDetails

INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
# How the events of an item's one part, and of that part's text, are named.
EVENTS: dict[Channel, tuple[str, str]] = {
    "content": ("response.content_part", "response.output_text"),
    "reasoning_content": ("response.reasoning_summary_part", "response.reasoning_summary_text"),
}


@dataclass
class ResponseReply:
    details: ResponseDetails
    run_id: str
    created_at: float
    starting_after: int = -1
    """The events up to this number are left out. Each stream of a run numbers them the same."""
    _texts: dict[Channel, list[str]] = field(default_factory=dict)
    _number: int = -1

    def whole(self, pieces: list[Piece], usage: Usage, reason: str) -> Json:
        self._take(pieces)
        return self._answered(usage, reason)

    def as_of(self, pieces: list[Piece], run: Run) -> Json:
        """Gives the response of a run in any state."""
        self._take(pieces)
        if reason := finish_reason(run):
            return self._answered(run.usage, reason)
        if run.state in UNFINISHED:
            return self._response("queued" if run.state == "queued" else "in_progress")
        return self._unanswered(run)

    def opening(self) -> str:
        begun = self._response("in_progress")
        names = ("response.created", "response.in_progress")
        return "".join(self._event(name, response=begun) for name in names)

    def more(self, pieces: list[Piece]) -> str:
        frames = []
        for channel, text in pieces:
            if channel not in self._texts:
                frames.append(self._open_item(channel))
            self._texts[channel].append(text)
            frames.append(self._text_event(channel, "delta", delta=text))
        return "".join(frames)

    def closing(self, usage: Usage, reason: str) -> str:
        frames = [] if "content" in self._texts else [self._open_item("content")]
        response = self._answered(usage, reason)
        for index, channel in enumerate(self._texts):
            part, item = self._part(channel), response["output"][index]
            frames.append(self._text_event(channel, "done", text=part["text"]))
            frames.append(self._part_event(channel, "done"))
            frames.append(self._event("response.output_item.done", output_index=index, item=item))
        frames.append(self._event(f"response.{response['status']}", response=response))
        return "".join(frames) + DONE

    def broken(self, error: RoostError, ended: Run | None) -> str:
        frames = self._event("error", **error_event(error))
        if ended:
            frames += self._event("response.failed", response=self._unanswered(ended))
        return frames + DONE

    def _take(self, pieces: list[Piece]) -> None:
        for channel, text in pieces:
            self._texts.setdefault(channel, []).append(text)

    def _answered(self, usage: Usage, reason: str) -> Json:
        self._texts.setdefault("content", [])
        if reason not in INCOMPLETE:
            return self._response("completed", usage)
        why = {"incomplete_details": {"reason": INCOMPLETE[reason]}}
        return self._response("incomplete", usage) | why

    def _unanswered(self, run: Run) -> Json:
        if run.state == "cancelled":
            return self._response("cancelled", run.usage)
        error = {"code": run.code, "message": run.error}
        return self._response("failed", run.usage) | {"error": error}

    def _response(self, status: str, usage: Usage | None = None) -> Json:
        of_items = status if status in ("completed", "in_progress") else "incomplete"
        return {
            "id": RESPONSE + self.run_id,
            "object": "response",
            "created_at": int(self.created_at),
            "status": status,
            "error": None,
            "incomplete_details": None,
            "output": [self._item(one, of_items, [self._part(one)]) for one in self._texts],
            "usage": usage and _usage(usage),
            "store": True,
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            **self.details.shown,
        }

    def _item(self, channel: Channel, status: str, parts: list[Json]) -> Json:
        if channel == "reasoning_content":
            return {"id": REASONING + self.run_id, "type": "reasoning", "summary": parts}
        named = {"id": MESSAGE + self.run_id, "type": "message", "role": "assistant"}
        return named | {"status": status, "content": parts}

    def _part(self, channel: Channel) -> Json:
        text = "".join(self._texts[channel])
        if channel == "reasoning_content":
            return {"type": "summary_text", "text": text}
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}

    def _open_item(self, channel: Channel) -> str:
        index, item = len(self._texts), self._item(channel, "in_progress", [])
        self._texts[channel] = []
        added = self._event("response.output_item.added", output_index=index, item=item)
        return added + self._part_event(channel, "added")

    def _part_event(self, channel: Channel, step: str) -> str:
        name = f"{EVENTS[channel][0]}.{step}"
        return self._event(name, **self._place(channel), part=self._part(channel))

    def _text_event(self, channel: Channel, step: str, **text: str) -> str:
        more: Json = {"logprobs": []} if channel == "content" else {}
        return self._event(f"{EVENTS[channel][1]}.{step}", **self._place(channel), **text, **more)

    def _place(self, channel: Channel) -> Json:
        prefix, part = (MESSAGE, "content") if channel == "content" else (REASONING, "summary")
        index = list(self._texts).index(channel)
        return {"item_id": prefix + self.run_id, "output_index": index, f"{part}_index": 0}

    def _event(self, name: str, /, **fields: object) -> str:
        self._number += 1
        if self._number <= self.starting_after:
            return ""
        event = fields | {"type": name, "sequence_number": self._number}
        return sse_frame(json.dumps(event, separators=(",", ":")), name)


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.total - usage.output_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cache_read_input_tokens,
            "cache_write_tokens": usage.cache_creation_input_tokens,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.total,
    }
