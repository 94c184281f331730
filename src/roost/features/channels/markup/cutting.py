"""Cuts content into the paragraphs and tables of messages that a service takes."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar

from roost.features.channels.channel import Content
from roost.features.channels.markup.markdown import (
    Paragraph,
    Span,
    Table,
    from_markdown,
    from_plain,
)

MAX_LINE_CHARACTERS = 2000


class Cutter(ABC):
    """Holds a service's limits on one message. Sizes are in the service's own measure."""

    max_size: ClassVar[int]
    element_size: ClassVar[int]
    """What a paragraph, and each span in it, adds to its text."""
    max_tables: ClassVar[int]
    """A message ends with the last table that it may have."""
    max_rows: ClassVar[int]
    max_columns: ClassVar[int]

    @abstractmethod
    def text_size(self, span: Span, is_code: bool) -> int: ...

    @abstractmethod
    def row_size(self, row: list[list[Span]]) -> int: ...

    def messages(self, content: Content) -> list[list[Paragraph | Table]]:
        text = content.text
        pieces = from_markdown(text) if content.is_markdown else [Paragraph(from_plain(text))]
        pieces.append(Paragraph([Span(content.code)], "code", language=content.language))
        messages: list[list[Paragraph | Table]] = [[]]
        room, tables = self.max_size, 0
        for piece in (cut for whole in pieces for cut in self._fitting(whole)):
            size = self._size(piece)
            if messages[-1] and (size > room or tables == self.max_tables):
                messages.append([])
                room, tables = self.max_size, 0
            messages[-1].append(piece)
            room -= size
            tables += isinstance(piece, Table)
        return [message for message in messages if plain(message).strip()]

    def _size(self, piece: Paragraph | Table) -> int:
        if isinstance(piece, Table):
            return sum(map(self.row_size, piece.rows))
        texts = sum(self.text_size(span, piece.kind == "code") for span in piece.spans)
        return texts + self.element_size * (1 + len(piece.spans))

    def _fitting(self, piece: Paragraph | Table) -> Iterator[Paragraph | Table]:
        if isinstance(piece, Paragraph):
            return self._cut_paragraph(piece)
        heading, *rows = piece.rows
        largest = self.row_size(heading) + max(map(self.row_size, rows), default=0)
        if len(heading) > self.max_columns or largest > self.max_size:
            return self._cut_paragraph(Paragraph([Span(piece.source)], "code"))
        return self._cut_table(piece)

    def _cut_table(self, table: Table) -> Iterator[Table]:
        """Cuts a table between rows. Each piece has the heading."""
        heading, *rest = table.rows
        rows, size = [heading], self.row_size(heading)
        for row in rest:
            if len(rows) == self.max_rows or size + self.row_size(row) > self.max_size:
                yield table._replace(rows=rows)
                rows, size = [heading], self.row_size(heading)
            rows.append(row)
            size += self.row_size(row)
        yield table._replace(rows=rows)

    def _cut_paragraph(self, paragraph: Paragraph) -> Iterator[Paragraph]:
        """Cuts a paragraph after a line where it can, or else after a word."""
        spans: list[Span] = []
        size = self.element_size
        for span in (line for whole in paragraph.spans for line in _lines(whole)):
            is_continued = bool(spans) and not span.url and spans[-1][1:] == span[1:]
            text_size = self.text_size(span, paragraph.kind == "code")
            added = text_size if is_continued else text_size + self.element_size
            if spans and size + added > self.max_size:
                yield paragraph._replace(spans=spans)
                if paragraph.kind == "item":
                    paragraph = paragraph._replace(kind="text")
                spans, size = [span], text_size + 2 * self.element_size
                continue
            spans.append(span._replace(text=spans.pop().text + span.text) if is_continued else span)
            size += added
        if spans or paragraph.kind == "item":
            yield paragraph._replace(spans=spans)


def plain(pieces: Iterable[Paragraph | Table]) -> str:
    """Gives what they say, with no markup."""
    lines: list[str] = []
    for piece in pieces:
        if isinstance(piece, Table):
            lines += [" | ".join(map(words_of, row)) for row in piece.rows]
        else:
            lines.append(_marker(piece) + words_of(piece.spans))
    return "\n".join(lines)


def words_of(spans: Iterable[Span]) -> str:
    return "".join(text if url in ("", text) else f"{text} ({url})" for text, _, url in spans)


def _marker(paragraph: Paragraph) -> str:
    if paragraph.kind != "item":
        return ""
    return "  " * paragraph.indent + (f"{paragraph.number}. " if paragraph.number else "• ")


def _lines(span: Span) -> Iterator[Span]:
    most = MAX_LINE_CHARACTERS
    for text in re.findall(rf".{{0,{most}}}(?:\n|\Z)|.{{0,{most}}} |.{{{most}}}", span.text):
        if text:
            yield span._replace(text=text)
