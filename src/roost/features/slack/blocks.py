"""Writes content as Slack's blocks, in parts that each fit a message.

All text goes into rich text, where Slack reads no markup. So code stays as it was written, and
nothing can ping: a mention is an element of its own, and none is ever made here.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import groupby
from typing import NamedTuple

from roost.core.base import Json
from roost.features.channels.channel import Button, Content, units
from roost.features.slack.markdown import Paragraph, Span, Table, from_markdown, from_plain

# Slack refuses blocks at about 12,000 characters, and counts something for each element too.
MAX_SIZE = 9000
ELEMENT_SIZE = 50
MAX_LINE_CHARACTERS = 2000
MAX_ROWS = 100
MAX_COLUMNS = 20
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


def render(content: Content) -> list[Part]:
    text = content.text
    pieces = from_markdown(text) if content.is_markdown else [Paragraph(from_plain(text))]
    pieces.append(Paragraph([Span(content.code)], "code", language=content.language))
    messages: list[list[Paragraph | Table]] = [[]]
    room = MAX_SIZE
    for piece in (cut for whole in pieces for cut in _fitting(whole)):
        # A message takes one table, and Slack may show it last.
        if messages[-1] and (_size(piece) > room or isinstance(messages[-1][-1], Table)):
            messages.append([])
            room = MAX_SIZE
        messages[-1].append(piece)
        room -= _size(piece)
    return [part for part in map(_part, messages) if part.plain.strip()]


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


def _size(piece: Paragraph | Table) -> int:
    if isinstance(piece, Table):
        return sum(map(_row_size, piece.rows))
    return ELEMENT_SIZE + sum(map(_span_size, piece.spans))


def _row_size(row: list[list[Span]]) -> int:
    return sum(len(json.dumps(_cell(cell), ensure_ascii=False)) for cell in row)


def _span_size(span: Span) -> int:
    url = "" if span.url == span.text else span.url
    return ELEMENT_SIZE + units(span.text + url)


def _fitting(piece: Paragraph | Table) -> Iterator[Paragraph | Table]:
    if isinstance(piece, Paragraph):
        return _cut_paragraph(piece)
    heading, *rows = piece.rows
    largest = _row_size(heading) + max(map(_row_size, rows), default=0)
    if len(heading) > MAX_COLUMNS or largest > MAX_SIZE:
        return _cut_paragraph(Paragraph([Span(piece.source)], "code"))
    return _cut_table(piece)


def _cut_table(table: Table) -> Iterator[Table]:
    """Cuts a table between rows. Each piece has the heading."""
    heading, *rest = table.rows
    rows, size = [heading], _row_size(heading)
    for row in rest:
        if len(rows) == MAX_ROWS or size + _row_size(row) > MAX_SIZE:
            yield table._replace(rows=rows)
            rows, size = [heading], _row_size(heading)
        rows.append(row)
        size += _row_size(row)
    yield table._replace(rows=rows)


def _cut_paragraph(paragraph: Paragraph) -> Iterator[Paragraph]:
    """Cuts a paragraph after a line where it can, or else after a word."""
    spans: list[Span] = []
    size = ELEMENT_SIZE
    for span in (line for whole in paragraph.spans for line in _lines(whole)):
        is_continued = bool(spans) and not span.url and spans[-1][1:] == span[1:]
        added = _span_size(span) - ELEMENT_SIZE * is_continued
        if size + added > MAX_SIZE:
            yield paragraph._replace(spans=spans)
            if paragraph.kind == "item":
                paragraph = paragraph._replace(kind="text")
            spans, size = [span], ELEMENT_SIZE + _span_size(span)
            continue
        spans.append(span._replace(text=spans.pop().text + span.text) if is_continued else span)
        size += added
    if spans or paragraph.kind == "item":
        yield paragraph._replace(spans=spans)


def _lines(span: Span) -> Iterator[Span]:
    most = MAX_LINE_CHARACTERS
    for text in re.findall(rf".{{0,{most}}}(?:\n|\Z)|.{{0,{most}}} |.{{{most}}}", span.text):
        if text:
            yield span._replace(text=text)


def _part(pieces: list[Paragraph | Table]) -> Part:
    paragraphs = [piece for piece in pieces if isinstance(piece, Paragraph)]
    blocks = [_rich_text(paragraphs)] if paragraphs else []
    lines = [_marker(paragraph) + _plain(paragraph.spans) for paragraph in paragraphs]
    for table in (piece for piece in pieces if isinstance(piece, Table)):
        blocks.append(_table(table))
        lines += [" | ".join(map(_plain, row)) for row in table.rows]
    return Part(blocks, "\n".join(lines))


def _marker(paragraph: Paragraph) -> str:
    if paragraph.kind != "item":
        return ""
    return "  " * paragraph.indent + (f"{paragraph.number}. " if paragraph.number else "• ")


def _plain(spans: Iterable[Span]) -> str:
    return "".join(text if url in ("", text) else f"{text} ({url})" for text, _, url in spans)


def _table(table: Table) -> Json:
    rows = [[_cell(cell) for cell in row] for row in table.rows]
    columns = [{"align": align, "is_wrapped": True} for align in table.aligns]
    return {"type": "table", "rows": rows, "column_settings": columns}


def _cell(spans: list[Span]) -> Json:
    if any(span.styles or span.url for span in spans):
        return _rich_text([Paragraph(spans)])
    return {"type": "raw_text", "text": _plain(spans) or " "}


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
