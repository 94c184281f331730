"""Writes paragraphs and tables as the Markdown of a card.

Feishu reads tags there, and one of them pings. So nothing is passed on as it was written: each
mark is made here, and every other character that could be markup is escaped.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from urllib.parse import quote

from roost.features.channels.markup.markdown import Paragraph, Span, Table

ZERO_WIDTH = "\u200b"
MARKS = (("bold", "**"), ("italic", "*"), ("strike", "~~"))
ALIGNS = {"left": "---", "center": ":---:", "right": "---:"}
LANGUAGES = {"py": "python", "js": "javascript", "ts": "typescript", "sh": "shell", "yml": "yaml"}
MAX_INDENT = 4
# Also the colon that starts an emoji's name, and the mark that makes a picture of the next link.
SPECIAL = re.compile(r"[&<>*_~`\[\]\\|#$]|:(?=\w{1,40}:)|!\Z")
LINE_START = re.compile(r"^[-+=]|^\d+[.)]", re.MULTILINE)
INDENT = re.compile(r"^[ \t]+", re.MULTILINE)
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f]")


def harmless(text: str) -> str:
    """Breaks up the tag that pings, where nothing can be escaped, and shows control characters."""
    text = CONTROL.sub(lambda found: chr(0x2400 + ord(found[0])), text.replace("\r\n", "\n"))
    return re.sub(r"<(?=\s*at\s)", f"<{ZERO_WIDTH}", text, flags=re.IGNORECASE)


def write(pieces: Iterable[Paragraph | Table]) -> str:
    written, depth, was_quoted = "", -1, False
    for piece in pieces:
        if isinstance(piece, Paragraph) and piece.kind == "item":
            is_next = depth >= 0 and piece.is_quoted == was_quoted
            # An item with no parent in this message would be code, if it were indented.
            depth = min(piece.indent, depth + 1 if is_next else 0, MAX_INDENT)
            written += ("\n" if is_next else "\n\n") + _item(piece, depth)
            was_quoted = piece.is_quoted
        else:
            written += "\n\n" + _block(piece)
            depth = -1
    return written.lstrip("\n")


def prose(spans: Sequence[Span]) -> str:
    text = LINE_START.sub(
        lambda found: found[0][:-1] + _entity(found[0][-1]), _styled(spans, MARKS)
    )
    return INDENT.sub(lambda found: "&nbsp;" * len(found[0]), text)


def row(cells: list[list[Span]]) -> str:
    # In a table, a bar ends the cell even inside code.
    texts = (_styled(cell, MARKS).replace("|", "\\|").replace("\n", " ") for cell in cells)
    return f"| {' | '.join(texts)} |"


def _block(piece: Paragraph | Table) -> str:
    if isinstance(piece, Table):
        heading, *rows = map(row, piece.rows)
        return "\n".join([heading, f"|{'|'.join(ALIGNS[one] for one in piece.aligns)}|", *rows])
    if piece.kind == "code":
        code, language = harmless("".join(span.text for span in piece.spans)), piece.language
        fence = _fence(code, 3)
        return f"{fence}{LANGUAGES.get(language, language)}\n{code}\n{fence}"
    return "> " * piece.is_quoted + prose(piece.spans)


def _item(item: Paragraph, depth: int) -> str:
    marker = f"{item.number}. " if item.number else "- "
    return "> " * item.is_quoted + "    " * depth + marker + (prose(item.spans) or "&nbsp;")


def _styled(spans: Sequence[Span], marks: Sequence[tuple[str, str]]) -> str:
    """Puts the first mark around each run of spans that has its style, and the others inside."""
    if not marks:
        links = groupby(spans, lambda span: span.url)
        return "".join(_link("".join(map(_text, group)), url) for url, group in links)
    (style, mark), *inner = marks
    groups = groupby(spans, lambda span: style in span.styles)
    runs = [(has_style, _styled(list(group), inner)) for has_style, group in groups]
    texts = ["", *(text for _, text in runs), ""]
    return "".join(
        _marked(text, mark, texts[index][-1:], texts[index + 2][:1]) if has_style else text
        for index, (has_style, text) in enumerate(runs)
    )


def _marked(text: str, mark: str, before: str, after: str) -> str:
    """Marks a text. Markdown sees no mark between a letter outside and punctuation inside."""
    if not (words := text.strip()):
        return text
    lead, _, trail = text.partition(words)
    start = ZERO_WIDTH * ((before + lead)[-1:].isalnum() and not words[0].isalnum())
    end = ZERO_WIDTH * ((trail + after)[:1].isalnum() and not words[-1].isalnum())
    return f"{lead}{mark}{start}{words}{end}{mark}{trail}"


def _link(text: str, url: str) -> str:
    return f"[{text}]({quote(url, safe='%/:=&?#+!$,;@')})" if url else text


def _text(span: Span) -> str:
    if "code" not in span.styles:
        return harmless(SPECIAL.sub(lambda found: _entity(found[0]), span.text))
    code = harmless(span.text)
    fence, space = _fence(code, 1), " " * ("`" in code)
    return f"{fence}{space}{code}{space}{fence}"


def _fence(code: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", code))])


def _entity(character: str) -> str:
    return f"&#{ord(character)};"
