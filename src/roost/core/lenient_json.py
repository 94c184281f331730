"""Reads JSON that cannot be trusted to have its documented shape, or a modest size."""

import json
import math
from typing import Any

from pydantic_core import from_json

from roost.core.base import Json

MAX_DEPTH = 64
_decode = json.JSONDecoder(strict=False).decode


def parse(source: bytes | str) -> Any:
    """Parses JSON, and raises `ValueError` for anything else."""
    try:
        return from_json(source, cache_strings="keys")
    except (ValueError, TypeError):
        pass  # The slower parser also takes control characters, and half a surrogate pair.
    try:
        return _decode(source if isinstance(source, str) else source.decode(errors="replace"))
    except RecursionError:
        raise ValueError("nested too deeply") from None


def as_object(value: Any) -> Json:
    return value if type(value) is dict else {}


def as_objects(value: Any) -> list[Json]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def as_text(value: Any) -> str:
    return value if type(value) is str else ""


def as_index(value: Any) -> int | None:
    return value if type(value) is int else None


def as_count(value: Any) -> int:
    return int(value) if type(value) in (int, float) and 0 < value < 2**31 else 0


def clean(text: str) -> str:
    """Joins surrogate pairs, and turns NUL and lone surrogates into U+FFFD."""
    if not text.isascii():
        text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return text.replace("\0", "\ufffd")


def tidy(value: Any, depth: int = 0) -> Any:
    """Gives a copy that any JSON library and database takes, or raises `ValueError`."""
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a JSON number")
    if isinstance(value, dict | list) and depth >= MAX_DEPTH:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict):
        return {clean(key): tidy(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [tidy(item, depth + 1) for item in value]
    return value


def has_more_values(text: bytes, limit: int) -> bool:
    """Says whether unparsed JSON has over `limit` values, each of which may take 100 bytes.

    An empty array or object counts as two.
    """
    if len(text) <= limit or _count(text) <= limit:
        return False
    if b"\0" in text:  # In UTF-16, which `json` also reads, this byte search cannot find strings.
        return True
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 4 * limit:  # A member has two strings at most.
        return True
    outside_strings = b"".join(unescaped.split(b'"')[::2])
    return _count(outside_strings) > limit


def _count(text: bytes) -> int:
    """Counts the three marks, one of which comes before each value in an array or an object."""
    return text.count(b",") + text.count(b"[") + text.count(b"{")
