"""What the real providers refuse, for the scripted model to refuse too.

The first step of a request's path can name a service, as in /mistral/v1/chat/completions.
Any other request is judged as the API's own maker would judge it. The facts are written here a
second time, apart from Roost's table of models, so that a mistake in the table shows.
"""

import base64
import hashlib
import json
import re
import struct
from functools import lru_cache

import jsonschema_rs

from support.sdk_types import type_fault

THOUGHTS = ["reasoning", "reasoning_content", "reasoning_details"]
# The fields that a service takes beyond OpenAI's: in the body, and in a message or its parts.
SERVICES = {
    "openrouter": (["reasoning", "provider"], ["cache_control", *THOUGHTS]),
    "deepseek": (["thinking"], ["reasoning_content"]),
    "glm": (["thinking"], ["reasoning_content"]),
    "groq": ([], ["reasoning"]),
    "mistral": ([], []),
    "azure": ([], []),
    "ollama": ([], THOUGHTS),
    "llamacpp": ([], ["reasoning_content"]),
}
TEXT_ONLY = r"glm-5\.3$|minimax-m2\.7|text-only"
IMAGE = re.compile(r'"data:image/|"(media_type|mimeType)": "image/')


class Refused(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def refuse_if(condition, message, status=400):
    if condition:
        raise Refused(message, status)


def check(api, path, headers, body, model):
    """Raises `Refused`."""
    service = path.split("/")[1]
    service = service if service in SERVICES else None
    model = model.lower().rpartition("/")[2]
    name = "anthropic-beta" if api == "anthropic" and "anthropic-beta" in headers else api
    refuse_if(fault := type_fault(name, _without_extras(body, service)), f"Invalid field {fault}")
    if re.match(TEXT_ONLY, model) and IMAGE.search(json.dumps(body)):
        raise Refused("No endpoints found that support image input", 404)
    CHECKS[api](body, model, service)


def _without_extras(body, service):
    if service is None:
        return body
    in_body, in_message = SERVICES[service]

    def strip(value):
        if isinstance(value, dict):
            return {key: strip(item) for key, item in value.items() if key not in in_message}
        return list(map(strip, value)) if isinstance(value, list) else value

    kept = {key: value for key, value in body.items() if key not in in_body}
    return kept | ({"messages": strip(body["messages"])} if "messages" in body else {})


# Tools


def _check_names(names):
    refuse_if(len(set(names)) < len(names), "tools: Tool names must be unique")
    for name in names:
        refuse_if(not re.fullmatch(r"[\w-]{1,128}", name, re.ASCII), f"Invalid tool name {name}")


def _subschemas(schema):
    if not isinstance(schema, dict):
        return
    yield schema
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            value = list(value.values())
        elif key not in ("items", "anyOf", "oneOf", "allOf", "additionalProperties"):
            continue
        for item in value if isinstance(value, list) else [value]:
            yield from _subschemas(item)


def _check_root(name, schema, banned):
    refuse_if(schema.get("type") != "object", f"Invalid schema for {name}: type must be object")
    for key in banned:
        refuse_if(key in schema, f"Invalid schema for {name}: no {key} at the top level")


def _check_openai_schema(name, schema):
    for part in _subschemas(schema):
        is_array = part.get("type") == "array"
        refuse_if(is_array and "items" not in part, f"{name}: array schema missing items")
        try:
            re.compile(part.get("pattern", ""))
        except re.error:
            raise Refused(f"Invalid schema for {name}: the pattern is not a 'regex'") from None


@lru_cache(maxsize=512)
def _is_draft_2020(text):
    schema = json.loads(text) | {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return jsonschema_rs.meta.is_valid(schema)


def _check_output_schema(schema, banned, requires_all):
    """Checks a schema that the model is to be held to."""
    for part in _subschemas(schema):
        for key in banned:
            refuse_if(key in part, f"Invalid output schema: '{key}' is not permitted")
        is_typed = part.keys() & {"type", "anyOf", "allOf", "$ref", "enum", "const"}
        refuse_if(not is_typed, "Invalid output schema: a schema must have a 'type' key")
        if part.get("type") == "object":
            is_closed = part.get("additionalProperties") is False
            refuse_if(not is_closed, "'additionalProperties' must be supplied and be false")
            lacks = set(part.get("properties", ())) - set(part.get("required", ()))
            refuse_if(requires_all and lacks, "'required' must include every key in properties")


def _check_openai_format(form, model, service):
    refuse_if(service in ("deepseek", "glm"), "This response_format type is unavailable now")
    is_old = re.match(r"gpt-3|gpt-4(-|$)", model)
    refuse_if(is_old, "'response_format' of type 'json_schema' is not supported with this model")
    refuse_if(not re.fullmatch(r"[\w-]{1,64}", form.get("name", "")), "Invalid format name")
    _check_root("response_format", form["schema"], ("oneOf", "anyOf", "allOf", "enum", "not"))
    _check_openai_schema("response_format", form["schema"])
    if form.get("strict"):
        banned = ("oneOf", "allOf", "not", "if", "patternProperties", "uniqueItems")
        _check_output_schema(form["schema"], banned, requires_all=True)


# Anthropic

BINDS_THINKING = r"claude-(opus-5-[56]|sonnet-5-[56]|haiku-5-5|fable-5-[1-9])"


def signature(body, place, thinking):
    """Signs the thinking of the message at `place`. Some models sign all before it too."""
    before = []
    if re.match(BINDS_THINKING, body["model"]):
        before = _uncached([body.get("system"), body["messages"][:place]])
    return hashlib.sha256(json.dumps([thinking, before]).encode()).hexdigest()


def _uncached(value):
    if isinstance(value, dict):
        return {key: _uncached(item) for key, item in value.items() if key != "cache_control"}
    return list(map(_uncached, value)) if isinstance(value, list) else value


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def anthropic(body, model, service):
    tools = body.get("tools", [])
    _check_names([tool["name"] for tool in tools])
    for tool in (tool for tool in tools if "input_schema" in tool):
        schema = tool["input_schema"]
        _check_root(tool["name"], schema, ("oneOf", "anyOf", "allOf"))
        refuse_if(not _is_draft_2020(json.dumps(schema)), "input_schema must match draft 2020-12")
        for key in schema.get("properties") or {}:
            is_plain = re.fullmatch(r"[\w.-]{1,64}", key, re.ASCII)
            refuse_if(not is_plain, "Property keys should match pattern")
    blocks = [block for message in body["messages"] for block in _blocks(message["content"])]
    marked = [*tools, *_blocks(body.get("system")), *blocks]
    refuse_if(sum("cache_control" in one for one in marked) > 4, "At most 4 cache_control blocks")
    _anthropic_messages(body)
    _anthropic_images(blocks)
    _anthropic_settings(body, model)
    if form := (body.get("output_config") or {}).get("format"):
        is_old = re.match(r"claude-(3|\w+-4(-0|-20|$))", model)
        refuse_if(is_old, "This model does not support output format")
        banned = ("minimum", "maximum", "multipleOf", "maxItems", "uniqueItems", "oneOf", "not")
        _check_output_schema(form["schema"], banned, requires_all=False)


def _anthropic_messages(body):
    refuse_if(not body["messages"], "messages: at least one message is required")
    used, waiting = [], set()
    for place, message in enumerate(body["messages"]):
        blocks = _blocks(message["content"])
        if message["role"] == "system":
            continue
        refuse_if(not blocks, f"messages.{place}: content must not be empty")
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        leading = [block["type"] for block in blocks[: len(results)]]
        refuse_if(set(leading) - {"tool_result"}, f"messages.{place}: tool_result must come first")
        refuse_if(set(results) != waiting, f"messages.{place}: tool_use without its tool_result")
        waiting = {block["id"] for block in blocks if block["type"] == "tool_use"}
        used += waiting
        for block in blocks:
            if block["type"] == "text":
                refuse_if(not block["text"].strip(), "text blocks must hold more than whitespace")
            elif block["type"] == "thinking":
                is_signed = block["signature"] == signature(body, place, block["thinking"])
                refuse_if(not is_signed, "Invalid `signature` in `thinking` block")
    refuse_if(waiting, "tool_use ids were found without tool_result blocks")
    refuse_if(len(set(used)) < len(used), "tool_use ids must be unique")
    refuse_if(not all(re.fullmatch(r"[\w-]+", id) for id in used), "Invalid tool_use id")


def _anthropic_images(blocks):
    results = [block.get("content") for block in blocks if block["type"] == "tool_result"]
    nested = [inner for content in results for inner in _blocks(content)]
    images = [b["source"].get("data", "") for b in (*blocks, *nested) if b["type"] == "image"]
    refuse_if(len(images) > 600, "Too many images")
    longest = 2000 if len(images) > 20 else 8000
    for data in images:
        refuse_if(len(data) > 5 << 20, "image exceeds 5 MB maximum")
        start = base64.b64decode(data[:32])
        if start.startswith(b"\x89PNG\r\n\x1a\n") and start[12:16] == b"IHDR":
            sides = struct.unpack(">II", start[16:24])
            refuse_if(max(sides) > longest, f"An image's dimensions exceed {longest} pixels")


def _anthropic_settings(body, model):
    thinking, limit = body.get("thinking") or {}, body["max_tokens"]
    effort = (body.get("output_config") or {}).get("effort")
    is_4_5 = re.match(r"claude-\w+-4-5", model)
    refused = {
        "enabled": re.match(r"claude-(opus-4-[78]|\w+-5)", model),
        "disabled": re.match(r"claude-(opus-5-[56]|sonnet-5-[56]|fable)", model),
        "adaptive": is_4_5,
    }
    kind = thinking.get("type")
    refuse_if(refused.get(kind), f"thinking.type.{kind} is not supported for this model")
    if kind == "enabled":
        refuse_if(not 1024 <= thinking["budget_tokens"] < limit, "Invalid budget_tokens")
    most = 64_000 if is_4_5 else 128_000
    refuse_if("claude" in model and limit > most, "max_tokens is over the model's maximum")
    refuse_if(effort and is_4_5 and "opus" not in model, "This model does not support effort")
    refuse_if(effort == "xhigh" and re.match(r"claude-\w+-4-[56]", model), "Unsupported effort")
    is_prefill = body["messages"][-1]["role"] == "assistant"
    refuse_if(is_prefill and not is_4_5, "The conversation must end with a user message")


# OpenAI


def _check_effort(effort, model):
    refuse_if(effort and model.startswith("gpt-4"), "Unsupported parameter: reasoning effort")
    refused = {
        "none": r"gpt-5(-|$)|gpt-6-astra|gpt-6\.2|o\d|glm-5\.3",
        "minimal": r"gpt-5\.|gpt-6|o\d|glm-5\.3",
        "medium": r"glm-5\.3",
        "xhigh": r"gpt-5(-|$)|o\d|glm-5\.3",
        "max": r"gpt-5(\.[1-5]|-|$)|o\d",
    }
    is_refused = effort in refused and re.match(refused[effort], model)
    refuse_if(is_refused, f"Unsupported value: the effort {effort} on this model")


def chat(body, model, service):
    functions = [tool["function"] for tool in body.get("tools") or [] if "function" in tool]
    refuse_if(body.get("tools") == [], "Invalid 'tools': empty array")
    refuse_if(len(functions) > 128, "Invalid 'tools': array too long")
    _check_names([function["name"] for function in functions])
    for function in (function for function in functions if "parameters" in function):
        name, schema = function["name"], function["parameters"]
        _check_root(name, schema, ("oneOf", "anyOf", "allOf", "enum", "const", "not"))
        _check_openai_schema(name, schema)
    effort = body.get("reasoning_effort")
    if service != "openrouter":
        _check_effort(effort, model)
        is_new = re.match(r"gpt-[5-9]|o\d", model)
        refuse_if(is_new and "max_tokens" in body, "Use 'max_completion_tokens' with this model")
        by_default = re.match(r"gpt-5\.6|gpt-6", model)
        reasons = effort != "none" and (by_default or (effort and re.match(r"gpt-5\.[45]", model)))
        refuse_if(functions and reasons, "Function tools with reasoning need /v1/responses")
    if service == "mistral":
        refuse_if("max_completion_tokens" in body, "Extra inputs are not permitted", 422)
    if model == "glm-5.3":
        refuse_if(body.get("thinking") == {"type": "disabled"}, "This model always thinks")
    if form := (body.get("response_format") or {}).get("json_schema"):
        _check_openai_format(form, model, service)
    _chat_messages(body["messages"], service)


def _chat_messages(messages, service):
    refuse_if(not messages, "Invalid 'messages': empty array")
    waiting, before = set(), None
    for message in messages:
        role, content = message["role"], message.get("content")
        if role == "tool":
            refuse_if(message["tool_call_id"] not in waiting, "A tool message answers no call")
            waiting.remove(message["tool_call_id"])
        else:
            refuse_if(waiting, "'tool_calls' must be followed by tool messages")
            waiting = {use["id"] for use in message.get("tool_calls") or []}
        refuse_if(any(len(id) > 40 for id in waiting), "A tool call's id is too long")
        if role == "assistant":
            refuse_if(content is None and not waiting, "Invalid value for 'content': got null")
            lacks_thought = service == "deepseek" and "reasoning_content" not in message
            refuse_if(lacks_thought, "The reasoning_content must be passed back")
        if service in ("ollama", "azure") and isinstance(content, list):
            refuse_if(any(part["type"] == "file" for part in content), "invalid message format")
        if service == "mistral":
            refuse_if((before, role) == ("tool", "user"), "Unexpected role 'user' after 'tool'")
            is_short = all(re.fullmatch("[A-Za-z0-9]{9}", id) for id in waiting)
            refuse_if(not is_short, "A tool call's id must be 9 letters and digits")
        before = role
    refuse_if(waiting, "'tool_calls' must be followed by tool messages")


def responses(body, model, service):
    refuse_if(service in ("glm", "mistral"), "Not found", 404)
    functions = [tool for tool in body.get("tools") or [] if tool["type"] == "function"]
    _check_names([function["name"] for function in functions])
    for function in functions:
        _check_openai_schema(function["name"], function.get("parameters"))
    _check_effort((body.get("reasoning") or {}).get("effort"), model)
    refuse_if((body.get("max_output_tokens") or 16) < 16, "max_output_tokens must be 16 or more")
    refuse_if(body.get("include") and model.startswith("gpt-4"), "No encrypted content here")
    if (form := (body.get("text") or {}).get("format") or {}).get("type") == "json_schema":
        _check_openai_format(form, model, service)
    items = body["input"] if isinstance(body.get("input"), list) else []
    kinds = [item.get("type") or "" for item in items]
    typed = list(zip(items, kinds, strict=True))
    calls = {item.get("call_id") for item, kind in typed if kind.endswith("_call")}
    outputs = {item.get("call_id") for item, kind in typed if kind.endswith("_call_output")}
    refuse_if(calls != outputs, "No tool output found for a function call")
    is_unstored = body.get("store") is False
    refuse_if(is_unstored and "item_reference" in kinds, "Item not found: store is false", 404)
    for item in items if service == "llamacpp" else []:
        is_untyped = item.get("role") == "assistant" and item.get("type") != "message"
        refuse_if(is_untyped, "Cannot determine type of 'item'")


# Gemini


def gemini(body, model, service):
    config = (body.get("generationConfig") or {}).get("thinkingConfig") or {}
    budget, level = config.get("thinkingBudget"), config.get("thinkingLevel")
    refuse_if(budget is not None and level, "Set only one of thinking budget and level")
    refuse_if(budget == 0 and "-pro" in model, "Budget 0 is invalid: this model always thinks")
    refuse_if(level and model.startswith("gemini-2"), "Thinking level is not supported")
    has_no_minimal = re.match(r"gemini-(3\.[78]-flash|4|3.*-pro)", model)
    refuse_if(level == "MINIMAL" and has_no_minimal, "Thinking level MINIMAL is not supported")
    generation = body.get("generationConfig") or {}
    is_json = generation.get("responseMimeType") == "application/json"
    refuse_if("responseJsonSchema" in generation and not is_json, "A schema needs a mime type")
    is_mixed = is_json and body.get("tools") and model.startswith("gemini-2")
    refuse_if(is_mixed, "Function calling with a response mime type is unsupported")
    refuse_if(not body["contents"], "contents is not specified")
    waiting = 0
    for content in body["contents"]:
        parts = content.get("parts")
        refuse_if(not parts, "contents.parts must not be empty")
        answers = sum("functionResponse" in part for part in parts)
        refuse_if(answers != waiting, "The function responses must match the function calls")
        calls = [part for part in parts if "functionCall" in part]
        if calls and re.match("gemini-[3-9]", model):
            refuse_if("thoughtSignature" not in calls[0], "A call is missing a thought_signature")
        waiting = len(calls)
    refuse_if(waiting, "The function responses must match the function calls")


CHECKS = {"anthropic": anthropic, "openai": chat, "openai-responses": responses, "gemini": gemini}
