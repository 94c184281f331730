"""Speaks OpenAI's Responses API, and stores nothing at the provider."""

from roost.config.data.models import model_named
from roost.config.data.presets import dialect_of
from roost.core.base import Json
from roost.core.lenient_json import as_index, as_object, as_objects, as_text
from roost.core.messages import File, Text, ToolReturn, ToolUse
from roost.core.settings.provider import Endpoint
from roost.providers import fitting
from roost.providers.answer_builder import AnswerBuilder, AnswerPart
from roost.providers.calls import ModelCall
from roost.providers.formats.chat import cache_key
from roost.providers.output_schemas import openai_format

_LEAST_OUTPUT_TOKENS = 16
_KINDS = {"message": "text", "reasoning": "thinking", "function_call": "tool_use"}


def request(endpoint: Endpoint, call: ModelCall) -> Json:
    items: list[Json] = []
    for role, entries in fitting.provider_messages(call.messages, "openai-responses"):
        items += _user(entries) if role == "user" else map(_assistant, entries)
    body: Json = {"model": call.model, "input": items, "stream": True, "store": False}
    model = model_named(call.model)
    if call.system.strip() and model.system_as_input:
        items.insert(0, _message("developer", [_content(Text(text=call.system))]))
    elif call.system.strip():
        body["instructions"] = call.system
    if dialect_of(endpoint).cache_key:
        body["prompt_cache_key"] = cache_key(call)
    if call.tools:
        # Strict, the default, would make every optional argument required.
        body["tools"] = [{"type": "function", **vars(tool), "strict": False} for tool in call.tools]
    if call.max_output_tokens:
        body["max_output_tokens"] = max(call.max_output_tokens, _LEAST_OUTPUT_TOKENS)
    if call.output_schema:
        body["text"] = {"format": {"type": "json_schema", **openai_format(call.output_schema)}}
    reasoning = {"effort": call.effort} if call.effort else {}
    if call.thinking and call.thinking.type != "disabled":
        reasoning["summary"] = "auto"
    if reasoning:
        body["reasoning"] = reasoning
    if model.efforts != ():  # A model that does not reason refuses the field.
        body["include"] = ["reasoning.encrypted_content"]
    return body


def _user(entries: list[fitting.HistoryEntry]) -> list[Json]:
    items: list[Json] = []
    for block, _ in entries:
        if isinstance(block, ToolReturn):
            text = fitting.marked_result_text(block)
            images = [_content(image) for image in block.images]
            output = [_content(Text(text=text)), *images] if images else text
            result = {"call_id": block.tool_use_id, "output": output}
            items.append({"type": "function_call_output", **result})
    if said := [_content(block) for block, _ in entries if isinstance(block, Text | File)]:
        items.append(_message("user", said))
    return items


def _message(role: str, content: list[Json]) -> Json:
    return {"type": "message", "role": role, "content": content}


def _content(block: Text | File) -> Json:
    if isinstance(block, Text):
        return {"type": "input_text", "text": block.text}
    url = fitting.data_url(block)
    if fitting.is_image(block):
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "input_file", "filename": block.name or "file.pdf", "file_data": url}


def _assistant(entry: fitting.HistoryEntry) -> Json:
    block, kept = entry
    if isinstance(block, Text):
        text = {"type": "output_text", "text": block.text, "annotations": []}
        return _message("assistant", [text]) | kept
    if isinstance(block, ToolUse):
        function = {"name": block.name, "arguments": fitting.arguments_text(block)}
        return {"type": "function_call", "call_id": block.id, **function}
    return kept


class ResponsesReader:
    def __init__(self, builder: AnswerBuilder) -> None:
        self._builder = builder
        self._parts: dict[int | None, AnswerPart] = {}
        self._refused = False

    def event(self, event: Json) -> None:
        kind, builder = event.get("type"), self._builder
        index = as_index(event.get("output_index"))
        part = self._parts.get(index)
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self._refused |= kind == "response.refusal.delta"
            if part is None or part.kind != "text":
                part = self._parts[index] = builder.latest("text")
            builder.write(part, event.get("delta"))
        elif kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            if part is None or part.kind != "thinking":
                part = self._parts[index] = builder.latest("thinking")
            builder.write(part, event.get("delta"))
        elif kind == "response.reasoning_summary_part.added":
            if part and part.kind == "thinking" and part.pieces:
                builder.write(part, "\n\n")
        elif kind == "response.function_call_arguments.delta":
            if part and part.kind == "tool_use":
                builder.write(part, event.get("delta"))
        elif kind == "response.output_item.added":
            if part := self._open(as_object(event.get("item"))):
                self._parts[index] = part
        elif kind == "response.output_item.done":
            if part := self._close(part, as_object(event.get("item"))):
                self._parts[index] = part
        elif kind in ("response.completed", "response.incomplete"):
            self._end(as_object(event.get("response")))
            builder.closed = True

    def whole(self, body: Json) -> None:
        if isinstance(body.get("output"), list):
            self._end(body)

    def _open(self, item: Json) -> AnswerPart | None:
        kind = item.get("type")
        if kind == "function_call":
            return self._builder.open_call(item.get("call_id"), item.get("name"))
        if kind in ("message", "reasoning"):
            return self._builder.open("text" if kind == "message" else "thinking")
        return None

    def _close(self, part: AnswerPart | None, item: Json) -> AnswerPart | None:
        """Takes a finished item, which repeats what was streamed and supplies what was not."""
        if part is None or part.kind != _KINDS.get(as_text(item.get("type"))) or part.whole:
            part = self._open(item)
        if part is None:
            return None
        part.whole = True
        if part.kind == "tool_use":
            part.name = part.name or as_text(item.get("name"))
            if item.get("arguments"):
                part.pieces.clear()
                self._builder.write(part, item["arguments"])
            return part
        pieces = as_objects(item.get("summary") or item.get("content"))
        self._refused |= any(piece.get("type") == "refusal" for piece in pieces)
        if not part.pieces:
            texts = (as_text(piece.get("text") or piece.get("refusal")) for piece in pieces)
            self._builder.write(part, ("" if part.kind == "text" else "\n\n").join(texts))
        if part.kind == "text":
            part.kept = {"phase": item["phase"]} if item.get("phase") else {}
        elif item.get("encrypted_content"):
            names = ("type", "id", "summary", "encrypted_content")
            part.kept = {"summary": []} | {name: item[name] for name in names if item.get(name)}
        return part

    def _end(self, response: Json) -> None:
        builder = self._builder
        # Proxies number these items otherwise than the streamed ones, and a call must not double.
        streamed = {part.kind for part in builder.parts if part.pieces or part.id}
        calls = {part.given_id: part for part in builder.parts if part.kind == "tool_use"}
        for index, item in enumerate(as_objects(response.get("output"))):
            kind, part = _KINDS.get(as_text(item.get("type"))), self._parts.get(index)
            if kind == "tool_use":
                part = calls.get(as_text(item.get("call_id")))
            if part and part.kind == kind:
                if not part.whole:
                    self._close(part, item)
            elif kind == "tool_use" or kind not in streamed:
                self._close(None, item)
        reason = as_object(response.get("incomplete_details")).get("reason")
        if self._refused or reason == "content_filter":
            builder.stop = "refusal"
        else:
            builder.stop = "length" if reason or response.get("status") == "incomplete" else "end"
