"""Writes Markdown that GitHub, the manual's site and `/docs` all show alike."""

import re
from collections.abc import Iterable, Sequence

CODE_SPAN = re.compile(r"(`[^`]+`)")
# An underscore inside a word is no markup.
MARKUP = re.compile(r"[\\*\[\]`]|(?<!\w)_+|_+(?!\w)")


def line(docstring: str) -> str:
    """Gives a docstring on one line. All of it but its code spans is plain text."""
    parts = CODE_SPAN.split(" ".join(docstring.split()))
    parts[::2] = map(_escaped, parts[::2])
    return "".join(parts)


def paragraphs(docstring: str) -> list[str]:
    return [line(paragraph) for paragraph in docstring.split("\n\n") if paragraph.strip()]


def _escaped(text: str) -> str:
    text = MARKUP.sub(lambda found: "".join(f"\\{mark}" for mark in found[0]), text)
    return text.replace("&", "&amp;").replace("<", "&lt;")


def anchor(heading: str) -> str:
    return re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-")


def link(text: str, heading: str) -> str:
    return f"[{text}](#{anchor(heading)})"


def alternatives(choices: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(choices[:-1]), choices[-1]]))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Gives a table, less its empty columns. With no rows, it gives nothing."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    if not columns:
        return ""
    lines = [f"| {' | '.join(map(_cell, row))} |" for row in zip(*columns, strict=True)]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:]])


def _cell(text: str) -> str:
    """Escapes each bar, and moves it out of its code span, where the site shows the backslash."""
    parts = CODE_SPAN.split(text)
    parts[1::2] = (span.replace("|", "`|`") for span in parts[1::2])
    return "".join(parts).replace("|", "\\|")


def page(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"
