"""Words an answer in the Chat Completions format."""

from dataclasses import dataclass

from roost.core.base import Json
from roost.core.budget import Usage
from roost.core.errors import RoostError
from roost.core.run import Run
from roost.doors.openai.errors import DONE, frame, shaped
from roost.features.completions.answer import Piece
from roost.features.completions.request import CompletionRequest


@dataclass(frozen=True)
class ChatReply:
    body: CompletionRequest
    run_id: str
    created_at: float

    def whole(self, pieces: list[Piece], usage: Usage, reason: str) -> Json:
        message: Json = {"role": "assistant", "refusal": None, "content": ""}
        for channel in dict(pieces):
            message[channel] = "".join(text for name, text in pieces if name == channel)
        choices = [_choice(reason, message=message)]
        return self._head("chat.completion") | {"choices": choices, "usage": _usage(usage)}

    def opening(self) -> str:
        return self._chunk({"role": "assistant", "content": ""})

    def more(self, pieces: list[Piece]) -> str:
        return "".join(self._chunk({channel: text}) for channel, text in pieces)

    def closing(self, usage: Usage, reason: str) -> str:
        counts, options = "", self.body.stream_options
        if options and options.include_usage:
            head = self._head("chat.completion.chunk")
            counts = frame(head | {"choices": [], "usage": _usage(usage)})
        return self._chunk({}, reason) + counts + DONE

    def broken(self, error: RoostError, ended: Run | None) -> str:
        return frame(shaped(error)) + DONE

    def _chunk(self, delta: Json, reason: str | None = None) -> str:
        choices = [_choice(reason, delta=delta)]
        return frame(self._head("chat.completion.chunk") | {"choices": choices})

    def _head(self, kind: str) -> Json:
        return {
            "id": f"chatcmpl-{self.run_id}",
            "object": kind,
            "created": int(self.created_at),
            "model": self.body.model,
        }


def _choice(finish_reason: str | None, **content: Json) -> Json:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.total - usage.output_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_input_tokens},
    }
