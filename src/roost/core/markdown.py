"""Quotes plain text for Markdown, and keeps the cost of parsing it in proportion to its length."""

import re

# Parsed, a character can take a kilobyte. Longer text is shown as it was written.
MAX_MARKDOWN_CHARACTERS = 100_000
# A code span that stands by itself, or else one word.
SPAN_OR_WORD = re.compile(
    r"""(\(?(`+)(?!`).{1,999}?(?<!`)\2[.,:;)]*(?!\S))|(\S+?)(?=[.,:;]?(?!\S))"""
)
# An underscore between letters or digits means nothing.
MARKUP = re.compile(r"[\\`*~<\[]|&#?\w+;|(?<![^\W_])_|_(?![^\W_])")


def as_code(text: str) -> str:
    """Gives a code span, whatever backticks the text holds."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    gap = " " if "`" in text else ""
    return f"{fence}{gap}{text}{gap}{fence}"


def as_written(line: str) -> str:
    """Puts each word that Markdown would alter, such as `__init__.py`, in a code span.

    Backslashes would also do, but they spoil a name for whoever reads the text unrendered.
    """

    def quote(found: re.Match[str]) -> str:
        return as_code(found[0]) if not found[1] and MARKUP.search(found[0]) else found[0]

    return SPAN_OR_WORD.sub(quote, line.replace("\n", " "))


def has_sparse_tables(text: str) -> bool:
    """Says whether its tables have more cells than the text could spell out.

    The parser pads each short row to the width of its table, so 2 kB can make 65,000 cells.
    """
    cells = columns = 0
    for line in re.split(r"\r\n?|\n", text):
        if not line.strip(" \t"):
            columns = 0
        elif re.fullmatch(r"[\s>|:-]+", line):
            columns = max(columns, sum("-" in cell for cell in line.split("|")))
        cells += columns
    return 2 * cells > len(text)
