"""Decides which of an agent's requests go on to the provider, and prepares them.

Only the model routes of the provider's own format pass, each in one spelling. A body is unpacked,
and changed only to ask a Chat stream for its usage, to fit tool schemas to the provider, and to add
`extraBody`. Protocol and client headers pass, and all others are dropped. The query passes but for
credentials, `fields`, `callback` and names that start with `$`.
"""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlencode

import jiter
from aiohttp import web

from roost.config.data.models import Model, model_named
from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.lenient_json import as_object, as_text, has_more_values
from roost.core.settings.provider import Api
from roost.gateway.provider_work import ProviderWork, find_work
from roost.providers.fitting import with_extra_body
from roost.providers.meter import BYTES_A_TOKEN
from roost.providers.schemas import UnfitSchema, fit_schema

MAX_BODY_BYTES = 32 << 20
MAX_BODY_VALUES = 500_000
MAX_HELD_BYTES = 96 << 20
MAX_MODEL_NAME = 256
IMAGE_TOKENS = 1500

Purpose = Literal["answer", "compact", "count"]

_OPENAI: dict[str, tuple[Api, Purpose]] = {
    "/v1/chat/completions": ("openai", "answer"),
    "/v1/responses": ("openai-responses", "answer"),
    "/v1/responses/compact": ("openai-responses", "compact"),
}
_ANTHROPIC: dict[str, Purpose] = {"/v1/messages": "answer", "/v1/messages/count_tokens": "count"}
_GEMINI = (
    r"/v1(?:beta)?/models/([A-Za-z0-9][A-Za-z0-9._-]*)"
    r":(generateContent|streamGenerateContent|countTokens)"
)
# These reach what the key has stored at the provider, or run where no meter sees them.
_STORED = ("background", "previous_response_id", "conversation", "cachedcontent", "cached_content")
_HEADERS = (
    *("accept", "user-agent", "anthropic-beta", "anthropic-version", "openai-beta", "originator"),
    *("session_id", "session-id", "thread-id", "x-app", "x-client-request-id", "x-goog-api-client"),
)
_HEADER_PREFIXES = ("x-stainless-", "x-claude-", "x-codex-", "x-openai-", "x-grok-")
# Credentials, and Google's ways to reshape an answer so that it has no usage.
_DROPPED_QUERY = ("key", "access_token", "fields", "callback")
# Two patterns, since one that starts with a rare literal is searched for many times faster.
_BASE64 = (rb'data(?<="data)": ?"[\w+/=-]{256,}', rb";base64,[\w+/=-]{256,}")

# Objects come as tuples of pairs, so that a repeated key shows.
_decode_pairs = json.JSONDecoder(object_pairs_hook=tuple).decode


@dataclass(frozen=True)
class Route:
    api: Api
    purpose: Purpose
    path: str
    """Follows the endpoint's base URL."""
    model: str = ""


@dataclass(frozen=True)
class Request:
    """Holds a request as it goes to the provider."""

    api: Api
    purpose: Purpose
    path: str
    headers: dict[str, str]
    body: bytes
    model: str
    offers_tools: bool
    input_tokens: int
    work: ProviderWork
    warnings: list[str] = field(default_factory=list)


def find_route(api: Api, method: str, path: str) -> Route:
    """Finds the route by the path exactly as it was sent, so that no other spelling matches."""
    if method == "POST":
        if api == "anthropic" and path in _ANTHROPIC:
            return Route(api, _ANTHROPIC[path], path)
        if api.startswith("openai") and path in _OPENAI:
            return Route(*_OPENAI[path], path.removeprefix("/v1"))
        if api == "gemini" and (found := re.fullmatch(_GEMINI, path)):
            return Route(api, "count" if found[2] == "countTokens" else "answer", path, found[1])
    raise RoostError(f"Roost's gateway forwards only model calls of the {api} API.", status=404)


def prepare_request(
    incoming: web.BaseRequest, body: bytes, route: Route, token: str, extra_body: Json
) -> Request:
    fields = _fields(body)
    model = route.model or as_text(fields.get("model"))
    if not (0 < len(model) <= MAX_MODEL_NAME and model.isprintable()):
        raise RoostError("The request must name a model.")
    for name in _STORED:
        if fields.get(name):
            raise RoostError(
                f"Roost's gateway does not forward `{name}`. "
                "Send the whole conversation, and wait for the answer."
            )
    changes: Json = {}
    warnings: list[str] = []
    is_chat_stream = route.api == "openai" and fields.get("stream")
    if is_chat_stream and fields.get("stream_options") != {"include_usage": True}:
        changes["stream_options"] = {"include_usage": True}
    if route.api != "gemini" and isinstance(tools := fields.get("tools"), list):
        fitted, warnings = _fit_tools(tools, model_named(model))
        if fitted != tools:
            changes["tools"] = fitted or None
    if route.purpose == "answer":
        changes |= extra_body
    if changes:
        body = _changed(body, changes)
    return Request(
        route.api,
        route.purpose,
        route.path + _query(incoming, token),
        _headers(incoming, token),
        body,
        model,
        _offers_tools(fields),
        _estimate(body),
        find_work(route.api, model, fields),
        warnings,
    )


async def read_body(
    incoming: web.BaseRequest, in_flight: Collection[web.BaseRequest] = ()
) -> bytes:
    """Reads a body within its own limits, and that of all the requests `in_flight` together.

    aiohttp undoes gzip, deflate and zstd piece by piece, so the limits are on the result.
    """
    chunks, size = [], 0
    try:
        while chunk := await incoming.content.readany():
            chunks.append(chunk)
            size += len(chunk)
            if size > MAX_BODY_BYTES:
                message = f"The request is larger than {MAX_BODY_BYTES >> 20} MiB. Send less."
                raise RoostError(message, status=413)
            if sum(one.content.total_bytes for one in in_flight) > MAX_HELD_BYTES:
                message = f"The calls in flight have over {MAX_HELD_BYTES >> 20} MiB together."
                raise RoostError(message, status=503)
    except web.RequestPayloadError:
        raise RoostError("The request's body does not match its Content-Encoding.") from None
    body = b"".join(chunks)
    if has_more_values(body, MAX_BODY_VALUES):
        message = f"The request holds over {MAX_BODY_VALUES:,} JSON values. Send less."
        raise RoostError(message, status=413)
    return body


def _fields(body: bytes) -> Json:
    """Gives each field once, in lower case, so that provider and meter read the same model."""
    try:
        pairs = _pairs(body)
    except (ValueError, RecursionError):
        pairs = None
    if not isinstance(pairs, tuple):
        raise RoostError("The request's body must be a JSON object.")
    fields = {name.casefold(): value for name, value in pairs}
    if len(fields) < len(pairs):
        raise RoostError("The request's body repeats a field.")
    return fields


def _pairs(body: bytes) -> object:
    """Parses a body, which is most of what a long call costs. jiter is about twice as fast."""
    try:
        parsed = jiter.from_json(body, catch_duplicate_keys=True)
    except ValueError:  # Providers take more than it does, such as half a surrogate pair.
        return _decode_pairs(body.decode())
    return tuple(parsed.items()) if isinstance(parsed, dict) else None


def _offers_tools(fields: Json) -> bool:
    """Says whether tools are offered. For most models, Codex lists them in an item of `input`."""
    if fields.get("tools"):
        return True
    items = fields.get("input")
    return isinstance(items, list) and any(
        dict(item).get("tools") for item in items if isinstance(item, dict | tuple)
    )


def _changed(body: bytes, changes: Json) -> bytes:
    try:
        fields = with_extra_body(json.loads(body), changes)
        text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
    except RecursionError:
        raise RoostError("The request's body is nested too deeply.") from None
    return text.encode(errors="backslashreplace")  # A lone surrogate goes back to its escape.


def _estimate(body: bytes) -> int:
    files = [found.end() - found.start() for blob in _BASE64 for found in re.finditer(blob, body)]
    return (len(body) - sum(files)) // BYTES_A_TOKEN + len(files) * IMAGE_TOKENS


def _query(incoming: web.BaseRequest, token: str) -> str:
    kept = [
        (name, value)
        for name, value in incoming.query.items()
        if name not in _DROPPED_QUERY and not name.startswith("$") and token not in value
    ]
    return f"?{urlencode(kept, errors='replace')}" if kept else ""


def _headers(incoming: web.BaseRequest, token: str) -> dict[str, str]:
    kept = {"accept-encoding": "identity"}
    for name, value in incoming.headers.items():
        name = name.lower()
        is_known = name in _HEADERS or name.startswith(_HEADER_PREFIXES)
        if is_known and value.isascii() and token not in value:
            kept[name] = f"{kept[name]},{value}" if name in kept else value
    return kept


def _fit_tools(tools: list[Any], model: Model) -> tuple[list[Any], list[str]]:
    """Gives the tools to send, and a warning for each that is left out."""
    fitted, warnings = [], []
    for tool in tools:
        try:
            fitted.append(_fit_tool(tool, model) if isinstance(tool, dict) else tool)
        except UnfitSchema as error:
            name = as_text(as_object(tool.get("function", tool)).get("name"))
            warnings.append(f"The tool {name[:128]} is left out: {error}.")
    return fitted, warnings


def _fit_tool(tool: Json, model: Model) -> Json:
    """Fits one tool. One that needs no change is given back as it is."""
    if isinstance(function := tool.get("function"), dict):
        return tool | {"function": _fit_tool(function, model)}
    if isinstance(members := tool.get("tools"), list):  # A namespace of the Responses API
        return tool | {"tools": _fit_tools(members, model)[0]}
    for key in ("input_schema", "parameters"):
        if isinstance(schema := tool.get(key), dict):
            fitted = fit_schema(schema, model)
            # Naming its draft does no harm, so it is no reason to rewrite a request.
            is_same = fitted == {name: item for name, item in schema.items() if name != "$schema"}
            return tool if is_same else tool | {key: fitted}
    return tool
