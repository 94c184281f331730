"""Keeps secrets that are written in settings off the page. A `${…}` is shown as it is written."""

import re
from collections.abc import Iterator
from difflib import unified_diff
from typing import Any

from roost.config.loading.variables import REFERENCE, with_fallbacks
from roost.config.resolving.secret_values import SCHEME, SECRET_NAME, URL_PASSWORD
from roost.features.agent_editor import spans
from roost.features.agent_editor.spans import Span
from roost.redaction.redactor import MASK, Redactor

# As in a URL's query, an option, or a setting that has become a comment.
NAMED_VALUE = re.compile(r"(?<![\w-])([\w-]++)(=)([^&;\s\"']+)")
COMMENTED = re.compile(r"(?<![\w-])([\w-]++)([\"']?: +)(.+)")


def hidden(value: Any, redactor: Redactor, name: str = "", within: str = "") -> Any:
    """Gives settings with each secret replaced by `MASK`."""
    if isinstance(value, dict):
        return {key: hidden(one, redactor, key, name) for key, one in value.items()}
    if isinstance(value, list):
        before = zip(["", *value], value, strict=False)
        return [hidden(one, redactor, _as_option(last)) for last, one in before]
    if not isinstance(value, str):
        return value
    return MASK if _is_secret(name, value, within) else _hidden_within(value, redactor)


def diff(before: str, after: str, redactor: Redactor) -> str:
    """Gives the hunks of a unified diff between two documents."""
    texts = (_masked(spans.with_line_feeds(text)) for text in (before, after))
    old, new = (re.split(r"\r?\n", text.rstrip("\r\n")) for text in texts)
    lines = list(unified_diff(old, new, lineterm=""))[2:]
    return "\n".join(_hidden_within(_hidden_comment(line), redactor) for line in lines)


def _masked(text: str) -> str:
    for span in reversed(list(_secrets(spans.read(text)))):
        line_ends = "\n" * text.count("\n", span.start, span.end)
        text = text[: span.start] + MASK + line_ends + text[span.end :]
    return text


def _secrets(span: Span, name: str = "", within: str = "") -> Iterator[Span]:
    if span.kind == "scalar" and _is_secret(name, span.text, within):
        yield span
    for at, value in enumerate(span.values):
        if span.kind == "mapping":
            yield from _secrets(value, span.keys[at].text, name)
        else:
            yield from _secrets(value, _as_option(span.values[at - 1].text) if at else "")


def _as_option(argument: object) -> str:
    """Gives the name for what follows this argument, as the value follows --token."""
    return argument if isinstance(argument, str) and re.fullmatch(r"--[\w-]+", argument) else ""


def _is_secret(name: str, value: str, within: str = "") -> bool:
    is_named = SECRET_NAME.search(name) or name.endswith("Key") or within == "headers"
    is_hook = name == "notify" and "://" in value  # Whoever has such an address can post to it.
    written = REFERENCE.sub("", SCHEME.sub("", with_fallbacks(value), count=1)).strip("\"' ")
    return bool((is_named or is_hook) and written and (name, value) != ("auth", "oauth"))


def _hidden_within(text: str, redactor: Redactor) -> str:
    text = URL_PASSWORD.sub(lambda found: found[0] if "${" in found[0] else f"://{MASK}@", text)
    return redactor.text(NAMED_VALUE.sub(_hidden_value, text))


def _hidden_comment(line: str) -> str:
    code, mark, comment = line.partition("#")
    for found in re.finditer(f"(?={COMMENTED.pattern})", comment):
        if _is_secret(found[1], found[3]):
            return code + mark + comment[: found.start(3)] + MASK
    return line


def _hidden_value(found: re.Match[str]) -> str:
    return found[1] + found[2] + MASK if _is_secret(found[1], found[3]) else found[0]
