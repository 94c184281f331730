"""Speaks Google's Gemini API."""

from urllib.parse import quote

from roost.config.data.models import model_named
from roost.core.base import Json
from roost.core.lenient_json import as_object, as_objects, as_text
from roost.core.messages import File, Text, ToolUse
from roost.core.settings.provider import Endpoint
from roost.providers import fitting
from roost.providers.answer_builder import AnswerBuilder
from roost.providers.calls import ModelCall

# Google's documented stand-in for the signature of a call that another model made.
_UNSIGNED = "skip_thought_signature_validator"
_BUDGET_OF_EFFORT = {"minimal": 512, "low": 2048, "medium": 8192}
_HIGHEST_BUDGET = 24_576
_NO_ANSWER = ("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "OTHER")


def path(model: str) -> str:
    name = quote(model.removeprefix("models/"), safe="")
    return f"/v1beta/models/{name}:streamGenerateContent?alt=sse"


def request(endpoint: Endpoint, call: ModelCall) -> Json:
    contents: list[Json] = []
    for role, entries in fitting.provider_messages(call.messages, "gemini"):
        contents += _user(entries) if role == "user" else [_model(entries)]
    body: Json = {"contents": contents, "generationConfig": {}}
    if call.system.strip():
        body["systemInstruction"] = {"parts": [{"text": call.system}]}
    if call.tools:
        functions = [
            {"name": t.name, "description": t.description, "parametersJsonSchema": t.parameters}
            for t in call.tools
        ]
        body["tools"] = [{"functionDeclarations": functions}]
    if call.max_output_tokens:
        body["generationConfig"]["maxOutputTokens"] = call.max_output_tokens
    if call.output_schema:
        body["generationConfig"]["responseMimeType"] = "application/json"
        body["generationConfig"]["responseJsonSchema"] = call.output_schema
    if thinking := _thinking(call):
        body["generationConfig"]["thinkingConfig"] = thinking
    return body


def _thinking(call: ModelCall) -> Json:
    """Gives a thinking level or a budget, since no model takes both."""
    thinking = call.thinking
    if call.effort == "none" or (thinking and thinking.type == "disabled"):
        return {"thinkingBudget": 0}
    config: Json = {"includeThoughts": True} if thinking else {}
    if thinking and thinking.budget_tokens:
        config["thinkingBudget"] = thinking.budget_tokens
    elif call.effort and model_named(call.model).effort_as_budget:
        config["thinkingBudget"] = _BUDGET_OF_EFFORT.get(call.effort, _HIGHEST_BUDGET)
    elif call.effort:
        config["thinkingLevel"] = call.effort.upper()
    return config


def _user(entries: list[fitting.HistoryEntry]) -> list[Json]:
    returned, said = fitting.split_results(entries)
    results: list[Json] = []
    for block in returned:
        response = {"error" if block.is_error else "output": fitting.result_text(block)}
        result = {"id": block.tool_use_id, "name": block.tool_name, "response": response}
        results.append({"functionResponse": result})
    return [{"role": "user", "parts": parts} for parts in (results, [*map(_part, said)]) if parts]


def _part(block: Text | File) -> Json:
    if isinstance(block, Text):
        return {"text": block.text}
    return {"inlineData": {"mimeType": block.media_type, "data": block.data}}


def _model(entries: list[fitting.HistoryEntry]) -> Json:
    parts: list[Json] = []
    first_call = {"thoughtSignature": _UNSIGNED}
    for block, kept in entries:
        if isinstance(block, ToolUse):
            function = {"id": block.id, "name": block.name, "args": block.input}
            parts.append({"functionCall": function, **first_call, **kept})
            first_call = {}
        else:
            parts.append(_part(block) | kept if isinstance(block, Text | File) else kept)
    return {"role": "model", "parts": parts}


class GeminiReader:
    def __init__(self, builder: AnswerBuilder) -> None:
        self._builder = builder

    def event(self, event: Json) -> None:
        builder = self._builder
        if blocked := as_object(event.get("promptFeedback")).get("blockReason"):
            builder.stop, builder.refusal = "refusal", as_text(blocked)
        for candidate in as_objects(event.get("candidates"))[:1]:
            for given in as_objects(as_object(candidate.get("content")).get("parts")):
                self._part(given)
            reason = as_text(candidate.get("finishReason"))
            if reason in _NO_ANSWER:  # Not an answer, and another attempt usually gives one.
                builder.stop, builder.closed = None, True
            elif reason in ("STOP", "TOO_MANY_TOOL_CALLS"):
                builder.stop = "end"
            elif reason in ("MAX_TOKENS", "CONTINUATION"):
                builder.stop = "length"
            elif reason and reason != "FINISH_REASON_UNSPECIFIED":
                builder.stop, builder.refusal = "refusal", reason

    def whole(self, body: Json) -> None:
        self.event(body)
        if as_objects(body.get("candidates")) and not self._builder.closed:
            self._builder.stop = self._builder.stop or "end"

    def _part(self, given: Json) -> None:
        builder = self._builder
        if isinstance(function := given.get("functionCall"), dict):
            part = builder.open_call(function.get("id"), function.get("name"))
            builder.write(part, function.get("args"))
        else:
            part = builder.latest("thinking" if given.get("thought") else "text")
            builder.write(part, given.get("text"))
        if signature := as_text(given.get("thoughtSignature")):
            part.kept = {"thoughtSignature": signature}
            if part.kind == "thinking":
                part.kept |= {"thought": True, "text": as_text(given.get("text"))}
