"""Speaks OpenAI's Chat Completions API, and its many dialects."""

import hashlib
from itertools import groupby
from typing import Any

from roost.config.data.models import model_named
from roost.config.data.presets import Dialect, dialect_of
from roost.core.base import Json
from roost.core.lenient_json import as_index, as_object, as_objects, as_text
from roost.core.messages import File, Text, ToolUse
from roost.core.settings.provider import Endpoint
from roost.providers import fitting
from roost.providers.answer_builder import AnswerBuilder, AnswerPart
from roost.providers.calls import ModelCall, Stop
from roost.providers.output_schemas import openai_format

_STOPS: dict[str, Stop] = {
    "length": "length",
    "model_length": "overflow",
    "model_context_window_exceeded": "overflow",
    "content_filter": "refusal",
    "sensitive": "refusal",
}


def request(endpoint: Endpoint, call: ModelCall) -> Json:
    dialect, model = dialect_of(endpoint), model_named(call.model)
    messages: list[Json] = []
    if call.system.strip():
        messages.append({"role": "system", "content": call.system})
    for role, entries in fitting.provider_messages(call.messages, "openai"):
        messages += _user(entries) if role == "user" else [_assistant(entries, dialect)]
    if model.short_call_ids:
        _shorten_call_ids(messages)
    if not model.user_after_tool:
        messages = _answer_tool_results(messages)
    if model.cache_marks and dialect.cache_marks:
        _mark_for_cache(messages)
    body: Json = {"model": call.model, "messages": messages, "stream": True}
    body["stream_options"] = {"include_usage": True}
    if call.tools:
        body["tools"] = [{"type": "function", "function": vars(tool)} for tool in call.tools]
    if call.effort:
        body["reasoning_effort"] = call.effort
    if call.max_output_tokens:
        body[dialect.limit_field or model.limit_field] = call.max_output_tokens
    if call.output_schema:
        form = openai_format(call.output_schema)
        body["response_format"] = {"type": "json_schema", "json_schema": form}
    if dialect.cache_key:
        body["prompt_cache_key"] = cache_key(call)
    return body | _thinking(call, dialect)


def cache_key(call: ModelCall) -> str:
    """Gives one key for all calls of a conversation, so that they use the same cache."""
    start = call.system + "".join(message.text[:1000] for message in call.messages[:1])
    return _digest(start)[:32]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _thinking(call: ModelCall, dialect: Dialect) -> Json:
    """Gives the thinking fields that the dialect knows, since OpenAI refuses any other."""
    if call.thinking is None:
        return {}
    thinks, budget = call.thinking.type != "disabled", call.thinking.budget_tokens
    if dialect.thinking_field == "thinking":
        return {"thinking": {"type": "enabled" if thinks else "disabled"}}
    if dialect.thinking_field == "reasoning" and not call.effort:
        return {"reasoning": {"max_tokens": budget} if thinks and budget else {"enabled": thinks}}
    return {}


def _shorten_call_ids(messages: list[Json]) -> None:
    for message in messages:
        for use in message.get("tool_calls", []):
            use["id"] = _digest(use["id"])[:9]
        if "tool_call_id" in message:
            message["tool_call_id"] = _digest(message["tool_call_id"])[:9]


def _answer_tool_results(messages: list[Json]) -> list[Json]:
    """Puts a word of the assistant's between a tool's result and a user's message."""
    answered: list[Json] = []
    for message in messages:
        if message["role"] == "user" and answered and answered[-1]["role"] == "tool":
            answered.append({"role": "assistant", "content": "OK."})
        answered.append(message)
    return answered


def _mark_for_cache(messages: list[Json]) -> None:
    """Marks the system prompt, the end of this call's input and the end of the last call's."""
    roles = [message["role"] for message in messages]
    ends = [at - 1 for at, role in enumerate(roles) if role == "assistant" and at][-1:]
    for at in {0 if roles[0] == "system" else -1, *ends, -1}:
        message = messages[at]
        if isinstance(message["content"], str):
            message["content"] = [{"type": "text", "text": message["content"]}]
        if texts := [part for part in message["content"] if part["type"] == "text"]:
            texts[-1]["cache_control"] = {"type": "ephemeral"}


def _user(entries: list[fitting.HistoryEntry]) -> list[Json]:
    results, said = fitting.split_results(entries)
    messages: list[Json] = [
        {"role": "tool", "tool_call_id": r.tool_use_id, "content": fitting.marked_result_text(r)}
        for r in results
    ]
    texts = [block.text for block in said if isinstance(block, Text)]
    if said:
        content = "\n\n".join(texts) if len(texts) == len(said) else list(map(_content, said))
        messages.append({"role": "user", "content": content})
    return messages


def _content(block: Text | File) -> Json:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    url = fitting.data_url(block)
    if fitting.is_image(block):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": block.name or "file.pdf", "file_data": url}}


def _assistant(entries: list[fitting.HistoryEntry], dialect: Dialect) -> Json:
    text = "".join(block.text for block, _ in entries if isinstance(block, Text))
    message: Json = {"role": "assistant", "content": text or None}
    if dialect.needs_thoughts:
        message["reasoning_content"] = ""
    for block, given in entries:
        kept = {name: value for name, value in given.items() if name in dialect.thought_fields}
        if block is None:
            message |= kept
        elif isinstance(block, ToolUse):
            function = {"name": block.name, "arguments": fitting.arguments_text(block)}
            use = {"id": block.id, "type": "function", "function": function, **kept}
            message.setdefault("tool_calls", []).append(use)
    return message


class ChatReader:
    def __init__(self, builder: AnswerBuilder) -> None:
        self._builder = builder
        self._thought = builder.open("thinking")
        self._text = builder.open("text")
        self._thought_field = ""
        self._details: list[Json] = []
        self._calls: dict[int | str, AnswerPart] = {}
        self._latest: AnswerPart | None = None
        self._refused = False

    def event(self, event: Json) -> None:
        for choice in as_objects(event.get("choices"))[:1]:
            if delta := as_object(choice.get("delta")):
                self._delta(delta)
            elif not self._text.pieces and self._latest is None:
                self._delta(as_object(choice.get("message")), whole=True)
            if reason := as_text(choice.get("finish_reason")):
                self._end(reason)

    def whole(self, body: Json) -> None:
        self.event(body)
        if self._builder.stop is None and as_objects(body.get("choices")):
            self._end("stop")

    def _delta(self, delta: Json, whole: bool = False) -> None:
        builder = self._builder
        for name in ("reasoning_content", "reasoning"):
            if thought := delta.get(name):
                self._thought_field = name
                builder.write(self._thought, thought)
                break
        if content := delta.get("content"):
            if isinstance(content, list):
                for piece in as_objects(content):  # Mistral's thinking is a list of texts.
                    builder.write(self._thought, _text_of(piece.get("thinking")))
                content = _text_of(content)
            builder.write(self._text, content)
        if refusal := delta.get("refusal"):
            self._refused = True
            builder.write(self._text, refusal)
        if details := delta.get("reasoning_details"):
            self._details += as_objects(details)
        if calls := delta.get("tool_calls"):
            for given in as_objects(calls):
                self._call(given, whole)

    def _call(self, given: Json, whole: bool) -> None:
        function = as_object(given.get("function"))
        name, arguments = as_text(function.get("name")), function.get("arguments")
        index, given_id = as_index(given.get("index")), as_text(given.get("id"))
        part = self._calls.get(given_id, self._latest) if index is None else self._calls.get(index)
        if whole or part is None or _is_another_call(part, index, given_id, name, arguments):
            part = self._builder.open("tool_use")
        self._latest = part
        if index is not None or given_id:
            self._calls[given_id if index is None else index] = part
        part.given_id = part.given_id or given_id
        if not part.id and name != part.name:
            part.name = (part.name + name)[:256]
        if extra := given.get("extra_content"):  # Gemini's thought signature
            part.kept = {"extra_content": extra}
        self._builder.write(part, arguments)
        if part.name and part.pieces:  # A name may come in pieces, until the arguments start.
            self._builder.announce(part)

    def _end(self, reason: str) -> None:
        if reason in ("error", "network_error", "insufficient_system_resource"):
            self._builder.stop, self._builder.closed = None, True
            return
        if self._builder.stop is None:
            if self._thought_field:
                self._thought.kept[self._thought_field] = self._thought.text
            if self._details:
                self._thought.kept["reasoning_details"] = _join_details(self._details)
        self._builder.stop = "refusal" if self._refused else _STOPS.get(reason, "end")


def _text_of(pieces: Any) -> str:
    return "".join(as_text(piece.get("text")) for piece in as_objects(pieces))


def _is_another_call(
    part: AnswerPart, index: int | None, given_id: str, name: str, new: Any
) -> bool:
    """Says whether a new call begins. Some providers give all the same index or id, or none."""
    if name and part.name and given_id and part.given_id and given_id != part.given_id:
        return True
    ended = bool(part.pieces) and part.pieces[-1].rstrip().endswith("}")
    begins = isinstance(new, dict) or as_text(new).startswith(('{"', "{}"))
    if ended and begins:
        return bool(name or given_id)
    if name and part.name and index is None and not given_id:
        return name != part.name or (ended and not new)
    return bool(name) and ended and name != part.name and bool(part.name)


def _join_details(details: list[Json]) -> list[Json]:
    """Joins each detail's pieces, since OpenRouter wants it back whole."""
    joined: list[Json] = []
    groups = groupby(details, lambda d: (as_text(d.get("type")), as_index(d.get("index"))))
    for key, group in groups:
        pieces = list(group)
        if name := {"reasoning.text": "text", "reasoning.summary": "summary"}.get(key[0]):
            fields = {k: v for piece in pieces for k, v in piece.items() if v not in (None, "")}
            pieces = [fields | {name: "".join(as_text(piece.get(name)) for piece in pieces)}]
        joined += pieces
    return joined
