"""Speaks Anthropic's Messages API."""

from roost.config.data.models import model_named
from roost.core.base import Json
from roost.core.lenient_json import as_index, as_object, as_objects, as_text
from roost.core.messages import File, Text, ToolUse
from roost.core.settings.provider import Endpoint
from roost.providers.answer_builder import AnswerBuilder, AnswerPart
from roost.providers.calls import ModelCall, Stop
from roost.providers.fitting import Sent, is_image, provider_messages, result_text

OUTPUT_TOKENS = 16_384
THINKING_TOKENS = 8192
_LEAST_THINKING_TOKENS = 1024
_CACHE = {"type": "ephemeral"}
_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "pause_turn": "length",
    "model_context_window_exceeded": "overflow",
    "refusal": "refusal",
}


def request(endpoint: Endpoint, call: ModelCall) -> Json:
    messages: list[Json] = [
        {"role": role, "content": [_block(block) if block else kept for block, kept in entries]}
        for role, entries in provider_messages(call.messages, "anthropic")
    ]
    # The mark before the latest is where the last call wrote the cache, however far back it is.
    for message in [message for message in messages if message["role"] == "user"][-2:]:
        message["content"][-1]["cache_control"] = _CACHE
    body: Json = {"model": call.model, "stream": True, "messages": messages, **_limits(call)}
    if call.system.strip():
        body["system"] = [{"type": "text", "text": call.system, "cache_control": _CACHE}]
    if call.tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in call.tools
        ]
        body["tools"][-1]["cache_control"] = _CACHE
    if call.effort:
        body["output_config"] = {"effort": call.effort}
    if call.output_schema:
        form = {"type": "json_schema", "schema": call.output_schema}
        body.setdefault("output_config", {})["format"] = form
    return body


def _limits(call: ModelCall) -> Json:
    model = model_named(call.model)
    limit = call.max_output_tokens or model.default_output or model.output or OUTPUT_TOKENS
    if call.thinking is None:
        return {"max_tokens": limit}
    if call.thinking.type == "adaptive":
        return {"max_tokens": limit, "thinking": {"type": "adaptive", "display": "summarized"}}
    if call.thinking.type == "disabled" or limit <= _LEAST_THINKING_TOKENS:
        return {"max_tokens": limit, "thinking": {"type": "disabled"}}
    # Thinking counts towards max_tokens, and its budget must be the smaller.
    budget = call.thinking.budget_tokens or THINKING_TOKENS
    if call.max_output_tokens is None:
        limit = min(limit + budget, model.output or limit + budget)
    if budget >= limit:
        budget = limit // 2
    budget = max(budget, _LEAST_THINKING_TOKENS)
    return {"max_tokens": limit, "thinking": {"type": "enabled", "budget_tokens": budget}}


def _block(block: Sent) -> Json:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    if isinstance(block, File):
        source = {"type": "base64", "media_type": block.media_type, "data": block.data}
        return {"type": "image" if is_image(block) else "document", "source": source}
    if isinstance(block, ToolUse):
        return {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
    return {
        "type": "tool_result",
        "tool_use_id": block.tool_use_id,
        "content": [{"type": "text", "text": result_text(block)}, *map(_block, block.images)],
        "is_error": block.is_error,
    }


def _refusal(message: Json) -> str:
    details = as_object(message.get("stop_details"))
    return as_text(details.get("explanation")) or as_text(details.get("category"))


class MessagesReader:
    def __init__(self, builder: AnswerBuilder) -> None:
        self._builder = builder
        self._parts: dict[int | None, AnswerPart | None] = {}
        self._latest: AnswerPart | None = None
        self._inputs: list[tuple[AnswerPart, object]] = []
        self._signatures: dict[int, list[str]] = {}

    def event(self, event: Json) -> None:
        kind, builder = event.get("type"), self._builder
        if kind == "content_block_delta":
            self._delta(as_index(event.get("index")), as_object(event.get("delta")))
        elif kind == "content_block_start":
            self._latest = self._start(as_object(event.get("content_block")))
            if (index := as_index(event.get("index"))) is not None:
                self._parts[index] = self._latest
        elif kind == "message_delta":
            delta = as_object(event.get("delta"))
            if reason := as_text(delta.get("stop_reason")):
                builder.refusal = _refusal(delta)
                self._end(_STOPS.get(reason, "end"))
        elif kind == "message_stop":
            self._end(builder.stop or "end")
            builder.closed = True
        elif kind == "message":
            self.whole(event)

    def whole(self, body: Json) -> None:
        if isinstance(body.get("content"), list) or body.get("type") == "message":
            for block in as_objects(body.get("content")):
                self._start(block)
            self._builder.refusal = _refusal(body)
            self._end(_STOPS.get(as_text(body.get("stop_reason")), "end"))

    def _start(self, block: Json) -> AnswerPart | None:
        kind, builder = block.get("type"), self._builder
        if kind == "text":
            builder.write(part := builder.open("text"), block.get("text"))
        elif kind == "thinking":
            builder.write(part := builder.open("thinking"), block.get("thinking"))
            self._signatures[id(part)] = [as_text(block.get("signature"))]
        elif kind == "redacted_thinking":
            builder.open("thinking").kept = {"type": kind, "data": as_text(block.get("data"))}
            return None
        elif kind == "tool_use":
            part = builder.open_call(block.get("id"), block.get("name"))
            self._inputs.append((part, block.get("input")))
        else:
            return None
        return part

    def _delta(self, index: int | None, delta: Json) -> None:
        kind, builder = delta.get("type"), self._builder
        part = self._parts.get(index, self._latest)
        if kind == "text_delta":
            part = part if part and part.kind == "text" else builder.latest("text")
            builder.write(part, delta.get("text"))
        elif kind == "thinking_delta":
            part = part if part and part.kind == "thinking" else builder.latest("thinking")
            builder.write(part, delta.get("thinking"))
        elif kind == "input_json_delta" and part and part.kind == "tool_use":
            builder.write(part, delta.get("partial_json"))
        elif kind == "signature_delta" and id(part) in self._signatures:
            self._signatures[id(part)].append(as_text(delta.get("signature")))

    def _end(self, stop: Stop) -> None:
        ended, self._builder.stop = self._builder.stop, stop
        if ended:
            return
        for part, given in self._inputs:
            # A streamed call starts with {}, which stands for nothing; others give it all there.
            if not part.pieces and given != {}:
                self._builder.write(part, given)
        for part in self._builder.parts:
            if signature := "".join(self._signatures.get(id(part), [])):
                part.kept = {"type": "thinking", "thinking": part.text, "signature": signature}
