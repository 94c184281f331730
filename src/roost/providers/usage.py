"""Reads what a provider says that a call has used, for the built-in loop and the gateway alike."""

from typing import Any, TypeGuard

from roost.core.base import Json
from roost.core.budget import COUNTS, DetailedUsage, Usage
from roost.core.lenient_json import as_count, as_object, as_objects, as_text
from roost.core.settings.provider import Api

MAX_ITERATIONS = 100
MAX_NAME = 256
_USUAL_TIERS = ("standard", "default", "auto", "on_demand", "unspecified")


def read_usage(api: Api, event: Json, so_far: Usage | None) -> Usage | None:
    """Returns the usage after this event of a stream, or after this whole answer."""
    if not (fields := _READERS[api](event)):
        return so_far
    fields = (vars(so_far) if so_far else {}) | fields
    is_plain = fields.keys() <= COUNTS
    return Usage(**fields) if is_plain else DetailedUsage(**fields)


def _anthropic(event: Json) -> Json:
    if not (given := as_object(event.get("usage") or as_object(event.get("message")).get("usage"))):
        return {}
    iterations = as_objects(given.get("iterations"))[:MAX_ITERATIONS]
    # The outer counts leave out these two kinds, though both are billed.
    other_calls = [
        DetailedUsage(**_anthropic_counts(one), model=_name(one.get("model")))
        for one in iterations
        if one.get("type") in ("compaction", "advisor_message")
    ]
    fallback = next((one for one in iterations if one.get("type") == "fallback_message"), {})
    details = _given(
        web_searches=as_count(as_object(given.get("server_tool_use")).get("web_search_requests")),
        tier=_tier(given.get("speed")) or _tier(given.get("service_tier")),
        model=_name(fallback.get("model")),
        other_calls=other_calls,
    )
    return _anthropic_counts(given) | details | _cost(given)


def _anthropic_counts(given: Json) -> Json:
    """Gives the counts that are not zero, since a later event may drop an earlier one's."""
    hour = as_object(given.get("cache_creation")).get("ephemeral_1h_input_tokens")
    counts = {name: as_count(given.get(name)) for name in COUNTS}
    return _given(**counts, hour_cache_tokens=as_count(hour))


def _chat(event: Json) -> Json:
    given = as_object(event.get("usage") or as_object(event.get("x_groq")).get("usage"))
    for choice in () if given else as_objects(event.get("choices")):  # Kimi
        given = as_object(choice.get("usage"))
    if not given:
        return {}
    prompt, output = as_count(given.get("prompt_tokens")), as_count(given.get("completion_tokens"))
    if not prompt and not output:
        return {}
    details = as_object(given.get("prompt_tokens_details"))
    cached = given.get("prompt_cache_hit_tokens") or given.get("cached_tokens")  # DeepSeek, Kimi
    # xAI counts reasoning in the total alone.
    output = max(output, as_count(given.get("total_tokens")) - prompt)
    read, written = details.get("cached_tokens") or cached, details.get("cache_write_tokens")
    counts = _counts(prompt, output, as_count(read), as_count(written))
    return counts | _given(tier=_tier(event.get("service_tier"))) | _cost(given)


def _responses(event: Json) -> Json:
    response = as_object(event.get("response")) or event
    if not (given := as_object(event.get("usage") or response.get("usage"))):
        return {}
    prompt, output = as_count(given.get("input_tokens")), as_count(given.get("output_tokens"))
    if not prompt and not output:
        return {}
    details = as_object(given.get("input_tokens_details"))
    read, written = details.get("cached_tokens"), details.get("cache_write_tokens")
    # Opening a page that a search found is the same kind of item, and has no fee.
    searches = sum(
        as_object(item.get("action")).get("type", "search") == "search"
        for item in as_objects(response.get("output"))
        if item.get("type") == "web_search_call"
    )
    more = _given(web_searches=searches, tier=_tier(response.get("service_tier")))
    return _counts(prompt, output, as_count(read), as_count(written)) | more | _cost(given)


def _gemini(event: Json) -> Json:
    given = as_object(event.get("usageMetadata"))

    def total(*names: str) -> int:
        return sum(as_count(given.get(f"{name}TokenCount")) for name in names)

    prompt, output = total("prompt", "toolUsePrompt"), total("candidates", "thoughts")
    if not prompt and not output:
        return {}
    searches = 0
    for candidate in as_objects(event.get("candidates")):
        queries = as_object(candidate.get("groundingMetadata")).get("webSearchQueries")
        searches += len(queries) if isinstance(queries, list) else 0
    more = _given(web_searches=searches, tier=_tier(given.get("serviceTier")))
    return _counts(prompt, output, total("cachedContent"), 0) | more


def _counts(prompt: int, output: int, read: int, written: int) -> Json:
    """Gives the counts, from a count of the prompt that includes its cached tokens."""
    return {
        "input_tokens": max(prompt - read - written, 0),
        "output_tokens": output,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
    }


def _cost(given: Json) -> Json:
    """Reads OpenRouter's figure. With the user's own key for the model, `cost` is only its fee."""
    if not _is_usd(usd := given.get("cost")):
        return {}
    upstream = as_object(given.get("cost_details")).get("upstream_inference_cost")
    return {"usd": usd + upstream if given.get("is_byok") is True and _is_usd(upstream) else usd}


def _is_usd(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float) and 0 <= value < 2**31


def _tier(value: Any) -> str:
    tier = _name(value).lower()
    return "" if tier in _USUAL_TIERS else tier


def _name(value: Any) -> str:
    name = as_text(value)
    return name if len(name) <= MAX_NAME and name.isprintable() else ""


def _given(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


_READERS = {
    "anthropic": _anthropic,
    "openai": _chat,
    "openai-responses": _responses,
    "gemini": _gemini,
}
