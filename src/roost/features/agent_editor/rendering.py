"""Writes values as YAML, the way that a person would."""

import json
import re
from typing import Any

PLAIN = re.compile(r"[^\W\d][\w ./()@+'*!;=-]*(?<! )")
# Outside brackets, a comma and a question mark are plain too.
PLAIN_IN_BLOCK = re.compile(r"[^\W\d][\w ./()@+'*!;=,?-]*(?<! )")
NOT_TEXT = re.compile(r"true|false|null|yes|no|on|off|_.*", re.IGNORECASE)
WIDTH = 80


def inline(value: Any, as_json: bool = False, plain: re.Pattern[str] = PLAIN) -> str:
    """Gives a value on one line."""
    if isinstance(value, dict):
        pairs = (f"{inline(key, as_json)}: {inline(one, as_json)}" for key, one in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(inline(one, as_json) for one in value) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if not as_json and plain.fullmatch(value) and not NOT_TEXT.fullmatch(value):
        return value
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in quoted)


def block(value: Any, indent: int, literal: bool) -> list[str]:
    """Gives what follows a key at that indent: the rest of its line, and the lines below.

    With `literal`, text of several lines is written as those lines.
    """
    margin = " " * (indent + 2)
    if literal and isinstance(value, str) and _can_be_literal(value):
        lines = value.removesuffix("\n").split("\n")
        return ["|" if value.endswith("\n") else "|-", *(line and margin + line for line in lines)]
    if isinstance(value, list) and len(inline(value)) > WIDTH:
        return ["", *(line for one in value for line in item(one, indent + 2, literal))]
    return [inline(value, plain=PLAIN_IN_BLOCK)]


def entry(key: str, value: Any, indent: int, literal: bool) -> list[str]:
    """Gives the lines of a key with its value."""
    first, *rest = block(value, indent, literal)
    return [f"{' ' * indent}{inline(key)}: {first}".rstrip(" "), *rest]


def item(value: Any, indent: int, literal: bool) -> list[str]:
    """Gives the lines of a list's item, whose dash is at that indent."""
    dash = " " * indent + "- "
    if not (isinstance(value, dict) and value):
        return [dash + inline(value, plain=PLAIN_IN_BLOCK)]
    entries = (entry(key, one, indent + 2, literal) for key, one in value.items())
    first, *rest = (line for lines in entries for line in lines)
    return [dash + first.lstrip(" "), *rest]


def _can_be_literal(text: str) -> bool:
    is_trimmed = not text[:1].isspace() and not text.endswith("\n\n")
    return "\n" in text and is_trimmed and text.replace("\n", "").replace("\t", "").isprintable()
