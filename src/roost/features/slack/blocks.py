"""Writes content as Slack's blocks, in parts that each fit a message.

All text goes into rich text, where Slack reads no markup. So code stays as it was written, and
nothing can ping: a mention is an element of its own, and none is ever made here.
"""

import json
from collections.abc import Iterable, Sequence
from html import escape
from itertools import groupby
from typing import NamedTuple

from roost.core.base import Json
from roost.features.channels.channel import Button, Content, units
from roost.features.channels.markup.cutting import Cutter, plain, words_of
from roost.features.channels.markup.markdown import Paragraph, Span, Table

MAX_INDENT = 8
BUTTONS_IN_BLOCK = 25
# Escaped, it stays under the 4,000 bytes that an edit's `text` may have.
MAX_PREVIEW_CHARACTERS = 700


class Part(NamedTuple):
    blocks: list[Json]
    plain: str
    """The same, with no markup."""

    @property
    def preview(self) -> str:
        """Gives the text of the notification. It is the one place where Slack reads markup."""
        return escape(self.plain.strip()[:MAX_PREVIEW_CHARACTERS], quote=False)

    def unformatted(self) -> "Part":
        return Part([_rich_text([Paragraph([Span(self.plain)])])], self.plain)


class _Cutter(Cutter):
    # Slack refuses blocks at about 12,000 characters, and counts something for each element too.
    max_size = 9000
    element_size = 50
    max_tables = 1  # Slack may show it last.
    max_rows = 100
    max_columns = 20

    def text_size(self, span: Span, is_code: bool) -> int:
        return units(span.text + ("" if span.url == span.text else span.url))

    def row_size(self, row: list[list[Span]]) -> int:
        return sum(len(json.dumps(_cell(cell), ensure_ascii=False)) for cell in row)


def render(content: Content) -> list[Part]:
    return [_part(pieces) for pieces in _Cutter().messages(content)]


def actions(buttons: Sequence[Button], thread: str) -> list[Json]:
    """Makes the blocks of buttons. A press does not surely name its thread, so each button does."""
    elements = [
        {
            "type": "button",
            "action_id": f"{number}/{thread}",
            "text": {"type": "plain_text", "text": label, "emoji": False},
            "value": data,
        }
        for number, (label, data) in enumerate(buttons)
    ]
    starts = range(0, len(elements), BUTTONS_IN_BLOCK)
    return [{"type": "actions", "elements": elements[n : n + BUTTONS_IN_BLOCK]} for n in starts]


def _part(pieces: list[Paragraph | Table]) -> Part:
    paragraphs = [piece for piece in pieces if isinstance(piece, Paragraph)]
    blocks = [_rich_text(paragraphs)] if paragraphs else []
    blocks += [_table(piece) for piece in pieces if isinstance(piece, Table)]
    return Part(blocks, plain(pieces))


def _table(table: Table) -> Json:
    rows = [[_cell(cell) for cell in row] for row in table.rows]
    columns = [{"align": align, "is_wrapped": True} for align in table.aligns]
    return {"type": "table", "rows": rows, "column_settings": columns}


def _cell(spans: list[Span]) -> Json:
    if any(span.styles or span.url for span in spans):
        return _rich_text([Paragraph(spans)])
    return {"type": "raw_text", "text": words_of(spans) or " "}


def _rich_text(paragraphs: Sequence[Paragraph]) -> Json:
    groups = groupby(enumerate(paragraphs), _group)
    elements = [_element([paragraph for _, paragraph in group]) for _, group in groups]
    return {"type": "rich_text", "elements": elements}


def _group(entry: tuple[int, Paragraph]) -> tuple[object, ...]:
    """Gives the same for neighbours that make one element, such as items whose numbers go on."""
    index, (_, kind, is_quoted, indent, number, _) = entry
    if kind == "code":
        return (index,)
    return kind, is_quoted, indent, number - index if number else None


def _element(group: list[Paragraph]) -> Json:
    first = group[0]
    border = {"border": 1} if first.is_quoted else {}
    if first.kind == "code":
        language = {"language": first.language} if first.language else {}
        return _holder("rich_text_preformatted", first.spans) | border | language
    if first.kind == "item":
        return {
            "type": "rich_text_list",
            "style": "ordered" if first.number else "bullet",
            "indent": min(first.indent, MAX_INDENT),
            "elements": [_holder("rich_text_section", item.spans) for item in group],
            **({"offset": first.number - 1} if first.number > 1 else {}),
            **border,
        }
    spans = [span for paragraph in group for span in (Span("\n\n"), *paragraph.spans)][1:]
    return _holder("rich_text_quote" if first.is_quoted else "rich_text_section", spans)


def _holder(kind: str, spans: Iterable[Span]) -> Json:
    # Slack refuses an empty text, and an element that holds none.
    leaves = [_leaf(span) for span in spans if span.text] or [_leaf(Span(" "))]
    return {"type": kind, "elements": leaves}


def _leaf(span: Span) -> Json:
    leaf: Json = {"type": "link", "url": span.url} if span.url else {"type": "text"}
    if span.text != span.url:
        leaf["text"] = span.text
    if span.styles:
        leaf["style"] = dict.fromkeys(sorted(span.styles), True)
    return leaf
