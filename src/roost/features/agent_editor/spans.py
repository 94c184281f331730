"""Finds where each part of a YAML document stands in its text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from ruamel.yaml import YAML, events

from roost.config.loading.faults import KeyPath


@dataclass
class Span:
    """Holds one value. It ends with its last character, before any comment."""

    kind: Literal["scalar", "alias", "mapping", "list"]
    start: int
    end: int
    text: str = ""
    style: str = ""
    """A scalar's quote, `|` or `>`, or `flow` for a collection in brackets."""
    keys: list["Span"] = field(default_factory=list)
    values: list["Span"] = field(default_factory=list)

    def position(self, step: str | int) -> int | None:
        """Gives the position of an item, or of a key that is written in this very mapping."""
        if isinstance(step, int):
            return step if self.kind == "list" else None
        return next((at for at, key in enumerate(self.keys) if key.text == step), None)

    def at(self, path: KeyPath) -> "Span | None":
        if not path:
            return self
        position = self.position(path[0])
        return None if position is None else self.values[position].at(path[1:])


def with_line_feeds(text: str) -> str:
    """Puts a line feed in place of each lone carriage return, which ends a line in YAML too."""
    return re.sub(r"\r(?!\n)", "\n", text)


def read(text: str) -> Span:
    """Reads a valid document. It goes by events, since nodes do not say where an alias stands."""
    stream = iter(YAML(typ="safe", pure=True).parse(text))
    first = next(event for event in stream if isinstance(event, events.NodeEvent))
    return _span(text, first, stream)


def _span(text: str, event: Any, stream: Iterator[Any]) -> Span:
    start, end = event.start_mark.index, event.end_mark.index
    if isinstance(event, events.AliasEvent):
        return Span("alias", start, end)
    if isinstance(event, events.ScalarEvent):
        end = start + len(text[start:end].rstrip())
        return Span("scalar", start, end, event.value, event.style or "")
    children = []
    while not isinstance(following := next(stream), events.CollectionEndEvent):
        children.append(_span(text, following, stream))
    style = "flow" if event.flow_style else ""
    end = following.end_mark.index if style else children[-1].end
    if isinstance(event, events.SequenceStartEvent):
        return Span("list", start, end, style=style, values=children)
    keys, values = children[::2], children[1::2]
    for key, value in zip(keys, values, strict=True):
        if value.start == value.end:  # The parser puts an empty value where the next part starts.
            colon = text.find(":", key.end, value.start)
            value.start = value.end = key.end if colon < 0 else colon + 1
    return Span("mapping", start, end if style else values[-1].end, "", style, keys, values)
