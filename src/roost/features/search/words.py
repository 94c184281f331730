"""Splits text into words, for the index and for a query alike, so both databases agree."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MAX_WORD_CHARACTERS = 64
MAX_INDEXED_BYTES = 500_000
"""It is the room for one run's different words. PostgreSQL takes at most 1 MB."""
MAX_READ_CHARACTERS = 1_000_000
"""This much of a run is split, since other runs wait meanwhile for the same writer."""
MIN_START_CHARACTERS = 3
# Thai and Lao, Burmese, Khmer, then Japanese, Chinese and Korean: spaces do not end their words.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff"
    "\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
)
_PIECES = re.compile(f"([{UNSPACED}]+)|([^ {UNSPACED}]+)")
# Accents, the vowel points of Hebrew and Arabic, and variation selectors.
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\ufe00-\ufe0f\U000e0100-\U000e01ef]")
# Unicode does not count the stroke or the missing dot of these as an accent.
_PLAIN = str.maketrans("øłđħ\u0131", "oldhi")


class _Folding(dict[int, str]):
    """Maps a character to its form without case or accent, or to a space if it is in no word."""

    def __missing__(self, code: int) -> str:
        category, folded = unicodedata.category(chr(code)), " "
        if category[0] in "LMN":
            parts = unicodedata.normalize("NFKD", chr(code)).casefold().translate(_PLAIN)
            whole = unicodedata.normalize("NFC", _ACCENTS.sub("", parts))
            folded = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in whole)
        elif category == "Cf":  # Such as a soft hyphen, which nobody sees.
            folded = ""
        self[code] = folded
        return folded


FOLDING = _Folding()


class Term(NamedTuple):
    """Holds one word of a query."""

    word: str
    is_start: bool = False
    """Any word that starts so will do."""

    @property
    def pattern(self) -> str:
        """Gives the text that `words_of` holds where the term matches."""
        return f" {self.word}" if self.is_start else f" {self.word} "


def words_of(texts: Iterable[str]) -> str:
    """Gives each different word once, with a space on each side.

    In a script without spaces, each character and each pair of neighbours counts as a word.
    """
    found: dict[str, None] = {}
    room = MAX_READ_CHARACTERS
    for text in texts:
        found |= dict.fromkeys(_words(_fold(text[:room])))
        room = max(0, room - len(text))
    joined = " ".join(found).encode()
    if len(joined) > MAX_INDEXED_BYTES:
        joined = joined[:MAX_INDEXED_BYTES].rpartition(b" ")[0]
    return f" {joined.decode()} "


def terms_of(query: str) -> list[Term]:
    """Gives a query's words. The last may be the start of one, since people search as they type."""
    terms: list[Term] = []
    pieces = _PIECES.findall(_fold(query))
    for position, (unspaced, word) in enumerate(pieces, 1):
        if unspaced:
            terms += map(Term, _pairs(unspaced) or [unspaced])
        else:
            is_start = position == len(pieces) and len(word) >= MIN_START_CHARACTERS
            terms.append(Term(word[:MAX_WORD_CHARACTERS], is_start))
    return list(dict.fromkeys(terms))


def matches(terms: Iterable[Term], text: str) -> bool:
    """Says whether a text has all the terms, as the index would."""
    words = words_of([text])
    return all(term.pattern in words for term in terms)


def _fold(text: str) -> str:
    return unicodedata.normalize("NFC", text.translate(FOLDING))


def _words(folded: str) -> Iterator[str]:
    for chunk in dict.fromkeys(folded.split()):
        if chunk.isascii():
            yield chunk[:MAX_WORD_CHARACTERS]
            continue
        for unspaced, word in _PIECES.findall(chunk):
            yield from [*unspaced, *_pairs(unspaced)] if unspaced else [word[:MAX_WORD_CHARACTERS]]


def _pairs(text: str) -> list[str]:
    return [text[start : start + 2] for start in range(len(text) - 1)]
