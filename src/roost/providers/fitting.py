"""Changes a call so that its model, its provider and every API format take it."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from roost.config.data.models import Model, model_named
from roost.config.data.presets import dialect_of
from roost.core.base import Json
from roost.core.lenient_json import as_object
from roost.core.messages import Block, File, Text, ToolReturn, ToolUse
from roost.core.settings.agent import ThinkingSettings
from roost.core.settings.provider import Api, Endpoint
from roost.providers.calls import HistoryMessage, ModelCall, ToolSchema
from roost.providers.output_schemas import fit_output_schema
from roost.providers.schemas import UnfitSchema, fit_schema, is_union

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
Sent = Text | File | ToolUse | ToolReturn


def fit_call(endpoint: Endpoint, call: ModelCall) -> tuple[ModelCall, list[str]]:
    """Gives the call to send, and a warning for each change that a person would notice."""
    model = model_named(call.model)
    thinking, effort = fit_thinking(model, call.thinking), fit_effort(model, call)
    limit = call.max_output_tokens
    if limit and model.output:
        limit = min(limit, model.output)
    tools, warnings = fit_tools(model, call.tools)
    if not any(message.role == "assistant" for message in call.messages):  # Once a session.
        warnings += _merged_unions(call.tools, {tool.name for tool in tools})
    if call.effort and effort != call.effort:
        instead = f"it gets {effort}" if effort else "it gets none"
        warnings.append(f"{call.model} does not take the effort {call.effort}, so {instead}.")
    if _is_off(call.thinking) and model.thinking and "disabled" not in model.thinking:
        warnings.append(f"{call.model} cannot stop thinking, so it thinks as little as it can.")

    messages = call.messages
    takes_pdfs = model.pdfs and (endpoint.api != "openai" or dialect_of(endpoint).pdfs)
    if not (model.images and takes_pdfs):
        messages, left_out = _without_files(call, model.images, takes_pdfs)
        warnings += left_out
    call = ModelCall(
        call.model, call.system, messages, tools, limit, effort, thinking, call.output_schema
    )
    if call.output_schema is not None:
        call = replace(call, output_schema=fit_output_schema(endpoint, model, call))
    return call, warnings


def fit_tools(model: Model, tools: list[ToolSchema]) -> tuple[list[ToolSchema], list[str]]:
    """Gives the tools that the model can be offered, and a warning about the others."""
    fitted, warnings = [], []
    for tool in tools:
        try:
            parameters = fit_schema(tool.parameters, model)
            fitted.append(ToolSchema(tool.name, tool.description, parameters))
        except UnfitSchema as error:
            warnings.append(f"The tool {tool.name} is left out: {error}.")
    if model.tools and len(fitted) > model.tools:
        fitted.sort(key=lambda tool: tool.name.startswith("mcp__"))
        names = ", ".join(tool.name for tool in fitted[model.tools :])
        warnings.append(f"The model takes {model.tools} tools, so these are left out: {names}.")
    return fitted[: model.tools], warnings


def with_extra_body(body: Json, extra: Json) -> Json:
    """Merges `extra` in: objects are merged, null removes a field, other values replace it."""
    merged = dict(body)
    for name, value in extra.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict):
            merged[name] = with_extra_body(as_object(merged.get(name)), value)
        else:
            merged[name] = value
    return merged


def fit_thinking(model: Model, asked: ThinkingSettings | None) -> ThinkingSettings | None:
    if asked is None or model.thinking is None or asked.type in model.thinking:
        return asked
    others = [kind for kind in model.thinking if kind != "disabled"]
    if _is_off(asked) or not others:
        return None
    return ThinkingSettings(type=others[0])


def fit_effort(model: Model, call: ModelCall) -> str | None:
    asked = call.effort
    if _is_off(call.thinking):
        if asked is None and model.efforts and "disabled" not in (model.thinking or ()):
            return model.efforts[0]
        if asked in ("xhigh", "max") and model.efforts:
            asked = "high"  # The higher levels are refused while thinking is off.
    if model.efforts == ():
        return None
    if model.efforts is None or asked not in EFFORTS:
        return asked
    wanted = EFFORTS.index(asked)  # Of two levels that are as near, the higher is taken.
    return min(reversed(model.efforts), key=lambda level: abs(EFFORTS.index(level) - wanted))


def _merged_unions(tools: list[ToolSchema], offered: set[str]) -> list[str]:
    return [
        f"The tool {tool.name} has several sets of arguments, which the model is shown as one."
        for tool in tools
        if tool.name in offered and is_union(tool.parameters)
    ]


def _is_off(thinking: ThinkingSettings | None) -> bool:
    return thinking is not None and thinking.type == "disabled"


def _without_files(
    call: ModelCall, takes_images: bool, takes_pdfs: bool
) -> tuple[list[HistoryMessage], list[str]]:
    """Leaves out the files that the model does not take, and warns of the new ones."""
    warnings: list[str] = []

    def note(file: File) -> str | None:
        kind, is_taken = ("images", takes_images) if is_image(file) else ("PDFs", takes_pdfs)
        if is_taken:
            return None
        name = file.name or "A file"
        warnings.append(f"{name} was left out: {call.model} takes no {kind} here.")
        return f"({name} was left out: you cannot be sent {kind}.)"

    messages = []
    for message in call.messages:
        if message.role == "assistant":
            warnings.clear()  # They were given before this answer.
        messages.append(replace_files(message, note) if message.role == "user" else message)
    return messages, warnings


# These are plain tuples, since each call makes one for every block of the history.
HistoryEntry = tuple[Sent | None, Json]
"""Holds a block, and what its format kept with it. A thought has None for its block."""
ProviderMessage = tuple[Literal["user", "assistant"], list[HistoryEntry]]


def provider_messages(messages: list[HistoryMessage], api: Api) -> list[ProviderMessage]:
    """Merges messages, so that roles alternate, none is empty, and tool results come first."""
    merged: list[ProviderMessage] = []
    for message in messages:
        role, entries = message.role, _entries(message, api)
        if merged and merged[-1][0] == role:
            merged[-1][1].extend(entries)
        elif entries or role == "user":
            merged.append((role, entries))
    for role, entries in merged:
        if not entries:
            # Left out, it would make the model carry on with its own last answer.
            entries.append((Text(text="(empty message)"), {}))
        elif role == "user" and len(entries) > 1:
            entries.sort(key=_is_no_result)
    return merged


def _is_no_result(entry: HistoryEntry) -> bool:
    return entry[0] is None or entry[0].type != "tool_result"


def _entries(message: HistoryMessage, api: Api) -> list[HistoryEntry]:
    """Lists blocks with what `opaque` keeps `before` or `on` the nth that is not a thought."""
    entries: list[HistoryEntry] = []
    before: dict[int, list[HistoryEntry]] = {}
    on: dict[int, Json] = {}
    if message.opaque and message.api == api:
        for kept in message.opaque.get("kept", []):
            if "on" in kept:
                on[kept["on"]] = kept["item"]
            else:
                before.setdefault(kept["before"], []).append((None, kept["item"]))
    position = 0
    for block in message.content:
        if block.type == "thinking":
            continue
        if position in before:
            entries += before[position]
        if block.type != "text" or block.text.strip():
            entries.append((block, on.get(position, {})))
        position += 1
    while entries and entries[-1][0] is None:  # Providers refuse a thought that leads nowhere.
        entries.pop()
    return entries


def result_text(result: ToolReturn) -> str:
    return result.content if result.content.strip() else "(no output)"


def marked_result_text(result: ToolReturn) -> str:
    """Gives a result's text, for the formats that have no flag for an error."""
    return f"Error: {result_text(result)}" if result.is_error else result_text(result)


def arguments_text(use: ToolUse) -> str:
    return json.dumps(use.input, ensure_ascii=False)


def is_image(file: File) -> bool:
    return file.media_type.startswith("image/")


def data_url(file: File) -> str:
    return f"data:{file.media_type};base64,{file.data}"


def split_results(entries: list[HistoryEntry]) -> tuple[list[ToolReturn], list[Text | File]]:
    """Gives tool results and the rest, with their images, for formats whose results are text."""
    results = [block for block, _ in entries if isinstance(block, ToolReturn)]
    rest: list[Text | File] = []
    for result in results:
        if result.images:
            label = f"The {result.tool_name} call {result.tool_use_id} returned:"
            rest += [Text(text=label), *result.images]
    return results, rest + [block for block, _ in entries if isinstance(block, Text | File)]


def replace_files(message: HistoryMessage, note: Callable[[File], str | None]) -> HistoryMessage:
    """Puts a note in the place of each file that `note` gives one for."""
    content: list[Block] = []
    for block in message.content:
        if isinstance(block, File) and (text := note(block)):
            block = Text(text=text)
        elif isinstance(block, ToolReturn) and block.images:
            notes = list(map(note, block.images))
            images = [file for file, text in zip(block.images, notes, strict=True) if not text]
            text = "\n".join([block.content, *filter(None, notes)])
            block = block.model_copy(update={"content": text, "images": images})
        content.append(block)
    if content == message.content:
        return message
    return message.model_copy(update={"content": content})
