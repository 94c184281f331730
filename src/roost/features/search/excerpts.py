"""Cuts the part that matches out of what was said."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from roost.features.search.words import FOLDING, MAX_READ_CHARACTERS, UNSPACED, Term

CHARACTERS = 160
CHARACTERS_BEFORE = 30
_WORD_CHARACTER = f"[^ {UNSPACED}]"
_IS_UNSPACED = re.compile(f"[{UNSPACED}]")
Span = tuple[int, int]


class Excerpts:
    """Finds one query's terms in texts."""

    def __init__(self, terms: Sequence[Term], characters: int = CHARACTERS) -> None:
        self._patterns = [re.compile(_expression(term)) for term in terms]
        self._characters = characters

    def count(self, text: str) -> int:
        """Counts the terms that a text has."""
        folded = _composed(text).translate(FOLDING)
        return sum(bool(pattern.search(folded)) for pattern in self._patterns)

    def cut(self, text: str) -> tuple[str, list[Span]]:
        """Gives a line from around the longest term that the text has, and the terms' spans."""
        text = _composed(text)
        folded = text.translate(FOLDING)
        found = [match.span() for one in self._patterns if (match := one.search(folded))]
        longest = max(found, key=lambda span: span[1] - span[0], default=(0, 0))
        [(at, _)] = _unfolded(text, [longest])
        start = max(0, at - CHARACTERS_BEFORE)
        if start and (space := text.find(" ", start, at)) >= 0:
            start = space + 1
        end = start + self._characters
        line = "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))
        return line, self._spans(line)

    def _spans(self, line: str) -> list[Span]:
        folded = line.translate(FOLDING)
        found = sorted(match.span() for one in self._patterns for match in one.finditer(folded))
        spans: list[Span] = []
        for start, end in _unfolded(line, found):
            if spans and start <= spans[-1][1]:
                spans[-1] = spans[-1][0], max(end, spans[-1][1])
            else:
                spans.append((start, end))
        return spans


def _expression(term: Term) -> str:
    word = re.escape(term.word)
    if _IS_UNSPACED.match(term.word):
        return word
    # With the word first, the search skips ahead to it.
    start = f"{word}(?<!{_WORD_CHARACTER}{word})"
    return f"{start}{_WORD_CHARACTER}*" if term.is_start else f"{start}(?!{_WORD_CHARACTER})"


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text[:MAX_READ_CHARACTERS])


def _unfolded(text: str, spans: list[Span]) -> list[Span]:
    """Turns spans of the folded text into spans of the text, as folding can change lengths."""
    if text.isascii():
        return spans
    ends = list(accumulate(map(len, map(FOLDING.__getitem__, map(ord, text)))))
    return [(bisect_right(ends, start), bisect_right(ends, end - 1) + 1) for start, end in spans]
