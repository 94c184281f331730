"""Reads Markdown into the paragraphs and tables that a chat can show."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, takewhile
from typing import Literal, NamedTuple
from unicodedata import east_asian_width

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.token import Token

from roost.core.markdown import MAX_MARKDOWN_CHARACTERS, has_sparse_tables

MAX_NESTING = 30
MAX_URL_CHARACTERS = 1000
MAX_BARE_LINKS = 20
STYLES = {"strong": "bold", "em": "italic", "s": "strike"}
BARE_LINK = re.compile(r"(https?://\w[!#-;=?-_a-~]*[\w/=#])", re.ASCII)


class Span(NamedTuple):
    text: str
    styles: frozenset[str] = frozenset()
    url: str = ""


class Paragraph(NamedTuple):
    spans: list[Span]
    kind: Literal["text", "item", "code"] = "text"
    is_quoted: bool = False
    indent: int = 0
    number: int = 0
    """An item's number, or 0 for a bullet."""
    language: str = ""


class Table(NamedTuple):
    rows: list[list[list[Span]]]
    aligns: list[str]
    source: str
    """It is shown as code if the service cannot show the table."""


def from_plain(text: str, styles: frozenset[str] = frozenset()) -> list[Span]:
    """Makes links of the addresses in a text, since a service may not."""
    return [
        Span(piece, styles, piece if index % 2 and len(piece) <= MAX_URL_CHARACTERS else "")
        for index, piece in enumerate(BARE_LINK.split(text, MAX_BARE_LINKS))
    ]


def from_markdown(source: str) -> list[Paragraph | Table]:
    as_written: list[Paragraph | Table] = [Paragraph([Span(source)])]
    if len(source) > MAX_MARKDOWN_CHARACTERS or has_sparse_tables(source):
        return as_written
    # References stay as they are written, since the parser drops those that nothing uses.
    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": MAX_NESTING})
    parser.inline.ruler.at("emphasis", _emphasis)
    tokens = parser.enable(["strikethrough", "table"]).disable("reference").parse(source)
    nested = accumulate(child.nesting for token in tokens for child in token.children or ())
    if max([0, *nested, *(token.level for token in tokens)]) >= MAX_NESTING - 1:
        return as_written  # The parser drops what lies deeper.
    return list(_blocks(tokens, re.split(r"\r\n?|\n", source))) or as_written


def _emphasis(state: StateInline, silent: bool) -> bool:
    """Also finds bold in Chinese and Japanese, where no space follows a punctuation mark."""
    start, known = state.pos, len(state.delimiters)
    if not emphasis.tokenize(state, silent):
        return False
    before, after = state.src[start - 1 : start] or " ", state.src[state.pos : state.pos + 1] or " "
    is_wide = any(east_asian_width(one) in "WF" for one in (before, after))
    if is_wide and state.src[start : start + 2] == "**":
        for delimiter in state.delimiters[known:]:
            delimiter.open, delimiter.close = not after.isspace(), not before.isspace()
    return True


def _blocks(tokens: Sequence[Token], lines: list[str]) -> Iterator[Paragraph | Table]:
    quotes, is_heading = 0, False
    numbers: list[int | None] = []  # For each open list: its item's number, or None for bullets.
    stream = iter(tokens)
    item: Paragraph | None = None  # An item that has yet to get its first words.
    for token in stream:
        kind = token.type
        if item and kind not in ("paragraph_open", "heading_open", "inline"):
            yield item
            item = None
        if kind.startswith("blockquote"):
            quotes += token.nesting
        elif kind.startswith("heading"):
            is_heading = token.nesting > 0
        elif kind.endswith("_list_open"):
            numbers.append(int(token.attrs.get("start", 1)) - 1 if token.tag == "ol" else None)
        elif kind.endswith("_list_close"):
            numbers.pop()
        elif kind == "list_item_open":
            number = numbers[-1] = None if numbers[-1] is None else numbers[-1] + 1
            spans = [Span("0. ")] if number == 0 else []  # The number 0 stands for a bullet.
            item = Paragraph(spans, "item", bool(quotes), len(numbers) - 1, number or 0)
        elif kind == "inline":
            spans = list(_inline(token, frozenset({"bold"} if is_heading else ())))
            paragraph = item or Paragraph([], "text", bool(quotes))
            yield paragraph._replace(spans=paragraph.spans + spans)
            item = None
        elif kind in ("fence", "code_block"):
            yield _code(token, bool(quotes))
        elif kind == "hr":
            yield Paragraph([Span("———")], "text", bool(quotes))
        elif kind == "table_open" and token.map:
            inside = list(takewhile(lambda one: one.type != "table_close", stream))
            yield _table(inside, lines[token.map[0] : token.map[1]])


def _code(token: Token, is_quoted: bool) -> Paragraph:
    language, text = token.info.strip(), token.content.removesuffix("\n")
    if not re.fullmatch(r"[\w+#.-]{0,30}", language, re.ASCII):
        language, text = "", f"{language}\n{text}"
    return Paragraph([Span(text)], "code", is_quoted, language=language)


def _table(tokens: list[Token], lines: list[str]) -> Paragraph | Table:
    rows: list[list[list[Span]]] = []
    aligns = []
    for token in tokens:
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "th_open":
            aligns.append(str(token.attrs.get("style", "left")).removeprefix("text-align:"))
        elif token.type == "inline":
            rows[-1].append(list(_inline(token, frozenset({"bold"} if len(rows) == 1 else ()))))
    source = "\n".join(lines)
    # The parser drops the cells that a row has beyond the heading's.
    cells = (re.split(r"(?<!\\)\|", line.strip(" \t>").removeprefix("|")) for line in lines)
    if any("".join(row[len(aligns) :]).strip() for row in cells):
        return Paragraph([Span(source)], "code")
    return Table(rows, aligns, source)


def _inline(parent: Token, outer: frozenset[str]) -> Iterator[Span]:
    opened: list[str] = []
    url = after = ""
    tokens = parent.children or []
    for index, token in enumerate(tokens):
        styles = outer.union(opened)
        if token.type == "link_open":
            url, after = _link(token, "href", has_words=tokens[index + 1].type != "link_close")
        elif token.type == "link_close":
            yield Span(after, styles)
            url = ""
        elif token.type == "image":  # As a link, since the service would fetch a picture's address.
            source, rest = _link(token, "src", has_words=not url)
            yield Span(token.content or "image", styles, url or source)
            yield Span(rest, styles)
        elif token.nesting > 0:
            opened.append(STYLES[token.tag])
        elif token.nesting < 0:
            opened.pop()
        elif token.type == "code_inline":
            yield Span(token.content, styles | {"code"}, url)
        elif token.type.endswith("break"):
            yield Span("\n", styles)
        elif url:
            yield Span(token.content, styles, url)
        else:
            yield from from_plain(token.content, styles)


def _link(token: Token, attribute: str, has_words: bool) -> tuple[str, str]:
    """Gives a link's address and the text after it, which shows what a chat cannot open."""
    url, title = str(token.attrs[attribute]), token.attrs.get("title")
    after = f" ({title})" if title else ""
    if has_words and re.match(r"https?://\w", url) and len(url) <= MAX_URL_CHARACTERS:
        return url, after
    return "", after if token.markup == "autolink" or not url else f" ({url}){after}"
