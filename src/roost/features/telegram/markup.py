"""Turns Markdown into Telegram's HTML, in pieces that each fit a message.

The text is cut before any tag is written, so no cut can fall inside one.
"""

import re
from collections.abc import Iterable, Iterator
from html import escape, unescape
from itertools import accumulate
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

from roost.core.markdown import MAX_MARKDOWN_CHARACTERS
from roost.features.channels.channel import units

MAX_UNITS = 4096
MAX_ENTITIES = 100
MAX_LINK_CHARACTERS = 1000
# Of a message's links together, since Telegram also limits the size of its entities.
MAX_TAG_CHARACTERS = 5000
MAX_NESTING = 30
STYLES = {"strong": "<b>", "em": "<i>", "s": "<s>"}
QUOTE = "<blockquote>"
MENTION = re.compile(r"((?<!\w)@[A-Za-z]\w{2,31})", re.ASCII)


class Span(NamedTuple):
    text: str
    tags: tuple[str, ...] = ()
    """The tags that open it, the outermost first."""


def code_block(text: str, language: str = "") -> Span:
    return Span(text, ("<pre>", f'<code class="language-{language}">') if language else ("<pre>",))


def from_markdown(source: str) -> list[Span]:
    if len(source) > MAX_MARKDOWN_CHARACTERS:
        return [Span(source)]
    # References and tables stay as they are written, since the parser drops parts of them.
    options = {"html": False, "maxNesting": MAX_NESTING}
    parser = MarkdownIt("commonmark", options).enable("strikethrough").disable("reference")
    tokens = parser.parse(source)
    inline = [child for token in tokens for child in token.children or ()]
    depths = accumulate(token.nesting for token in inline)
    if any(depth >= MAX_NESTING - 1 for depth in [*depths, *(token.level for token in tokens)]):
        return [Span(source)]
    return list(_blocks(tokens))


def without_pings(spans: Iterable[Span]) -> Iterator[Span]:
    """Makes each @name code, in which Telegram notifies nobody."""
    for text, tags in spans:
        is_safe = any(tag.startswith(("<pre", "<code", "<a ")) for tag in tags)
        for index, part in enumerate([text] if is_safe else MENTION.split(text)):
            yield Span(part, _as_code(tags) if index % 2 else tags)


def _as_code(tags: tuple[str, ...]) -> tuple[str, ...]:
    """Gives the tags of code among these. No style may hold code."""
    return (QUOTE, "<code>") if QUOTE in tags else ("<code>",)


def split(spans: Iterable[Span]) -> list[list[Span]]:
    """Cuts spans into pieces, each ending with a line where it can, or else with a word."""
    pieces: list[list[Span]] = []
    piece: list[Span] = []
    size = entities = weight = 0
    for span in (word for whole in spans for word in _lines(whole)):
        is_new = not piece or piece[-1].tags != span.tags
        tags = span.tags if is_new else ()
        while piece and (
            size + units(span.text) > MAX_UNITS
            or entities + len(tags) > MAX_ENTITIES
            or weight + len("".join(tags)) > MAX_TAG_CHARACTERS
        ):
            ends = (n for n in range(len(piece), 0, -1) if piece[n - 1].text.endswith("\n"))
            cut = next(ends, len(piece))
            pieces.append(_joined(piece[:cut]))
            piece = piece[cut:]
            rest = _joined(piece)
            size = sum(units(one.text) for one in rest)
            entities = sum(len(one.tags) for one in rest)
            weight = sum(len("".join(one.tags)) for one in rest)
            tags = span.tags
        piece.append(span)
        size, entities = size + units(span.text), entities + len(tags)
        weight += len("".join(tags))
    return [one for one in [*pieces, _joined(piece)] if any(span.text.strip() for span in one)]


def as_html(piece: Iterable[Span]) -> str:
    written: list[str] = []
    opened: tuple[str, ...] = ()
    for text, tags in [*piece, Span("")]:
        while opened != tags[: len(opened)]:
            written.append(f"</{opened[-1][1:-1].partition(' ')[0]}>")
            opened = opened[:-1]
        written += [*tags[len(opened) :], escape(text, quote=False)]
        opened = tags
    return "".join(written)


def as_plain(piece: Iterable[Span]) -> list[str]:
    """Gives plain text with each link's address, which may need more than one message."""
    spans = []
    for text, tags in piece:
        links = [unescape(tag[9:-2]) for tag in tags if tag.startswith("<a ")]
        spans.append(Span(text + "".join(f" ({link})" for link in links if link != text)))
    return ["".join(span.text for span in one) for one in split(spans)]


def _lines(span: Span) -> Iterator[Span]:
    """Yields parts that each fit a message, even if all its characters take two units."""
    half = MAX_UNITS // 2 - 1
    for found in re.finditer(
        rf"[^\n]{{0,{half}}}(?:\n|\Z)|[^\n]{{0,{half}}} |.{{{half}}}", span.text
    ):
        if found[0]:
            yield Span(found[0], span.tags)


def _joined(spans: list[Span]) -> list[Span]:
    joined: list[Span] = []
    for span in spans:
        before = joined.pop().text if joined and joined[-1].tags == span.tags else ""
        joined.append(Span(before + span.text, span.tags))
    return joined


def _blocks(tokens: list[Token]) -> Iterator[Span]:
    quotes, lists, gap, is_heading = 0, 0, "", False
    last: tuple[str, ...] = ()
    for token in tokens:
        kind, outer = token.type, (QUOTE,) * bool(quotes)
        quotes += token.nesting * kind.startswith("blockquote")
        lists += token.nesting * ("_list_" in kind)
        if kind.startswith("heading"):
            is_heading = token.nesting > 0
        if "_list_close" in kind and not lists:
            gap = "\n\n"
        if kind not in ("list_item_open", "inline", "fence", "code_block", "hr"):
            continue
        is_block = kind in ("fence", "code_block") or _is_table(token)
        yield Span(gap or "\n" * (is_block and bool(lists)), outer if outer == last else ())
        gap, last = "\n" if lists else "\n\n", outer
        if kind == "list_item_open":
            yield Span(f"{'  ' * (lists - 1)}{f'{token.info}.' if token.info else '•'} ", outer)
            gap = ""
        elif kind == "hr":
            yield Span("———", outer)
        elif is_block:
            language, text = token.info.strip(), token.content.removesuffix("\n")
            if not re.fullmatch(r"[\w+#.-]{0,30}", language, re.ASCII):
                language, text = "", f"{language}\n{text}"
            yield code_block(text, language)
        else:
            yield from _inline(token.children or [], outer + ("<b>",) * is_heading)


def _is_table(token: Token) -> bool:
    lines = token.content.split("\n")
    return len(lines) > 1 and all(line.lstrip().startswith("|") for line in lines)


def _inline(tokens: list[Token], outer: tuple[str, ...]) -> Iterator[Span]:
    opened: list[tuple[str, str]] = []  # Each tag, and the text that follows its end.
    for index, token in enumerate(tokens):
        tags = tuple(dict.fromkeys([*outer, *(tag for tag, _ in opened if tag)]))
        is_linked = any(tag.startswith("<a ") for tag in tags)
        if token.type == "link_open":
            has_no_words = tokens[index + 1].type == "link_close"
            opened.append(_link(token, "href", is_linked or has_no_words))
        elif token.type == "image":
            tag, after = _link(token, "src", is_linked)
            yield Span(token.content or "image", (*tags, tag) if tag else tags)
            yield Span(after, tags)
        elif token.nesting > 0:
            opened.append((STYLES[token.tag], ""))
        elif token.nesting < 0:
            yield Span(opened.pop()[1], outer)
        elif token.type == "code_inline" and not is_linked:
            yield Span(token.content, _as_code(tags))
        elif token.type.endswith("break"):
            yield Span("\n", tags)
        else:
            yield Span(token.content, tags)


def _link(token: Token, attribute: str, as_text: bool) -> tuple[str, str]:
    """Gives a link's tag and the text after it, which shows what Telegram cannot open."""
    url, title = str(token.attrs[attribute]), token.attrs.get("title")
    after = f" ({title})" if title else ""
    if re.match(r"https?://\w", url) and len(escape(url)) <= MAX_LINK_CHARACTERS and not as_text:
        return f'<a href="{escape(url)}">', after
    return "", after if token.markup == "autolink" or not url else f" ({url}){after}"
