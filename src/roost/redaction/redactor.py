"""Finds secrets in text, and leaves only their first characters."""

import json
import logging
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote
from weakref import WeakSet

from roost.core.logs import SHORTEST_SECRET

VISIBLE = 4
MASK = "…(redacted)"
Span = tuple[int, int]


class Shape(NamedTuple):
    """Describes what follows a prefix. The prefix itself stays visible."""

    body: re.Pattern[str]
    least: int
    starts_word: bool = False
    """The prefix also turns up inside ordinary text, as sk- does in task-, and AKIA in base64."""


_PLAIN = re.compile(r"[A-Za-z0-9]*")
_URL_SAFE = re.compile(r"[A-Za-z0-9_-]*")
_DOTTED = re.compile(r"(?:\.?[A-Za-z0-9_-])*+(?:\.\Z)?")

SHAPES = {
    prefix: shape
    for prefixes, shape in [
        ("roost_", Shape(_URL_SAFE, 43)),
        ("roost-", Shape(re.compile(r"[0-9a-f]*"), 48)),
        ("sk-ant- sk-proj- sk-svcacct- sk-admin- sk-or-", Shape(_URL_SAFE, 20)),
        ("sk-", Shape(_URL_SAFE, 20, starts_word=True)),
        ("AIza GOCSPX- glpat- pypi-AgE", Shape(_URL_SAFE, 20)),
        ("xai- gsk_ hf_ npm_", Shape(_PLAIN, 30)),
        ("ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ ya29.", Shape(_DOTTED, 20)),
        ("AKIA ASIA", Shape(re.compile(r"[A-Z0-9]*"), 16, starts_word=True)),
        ("xoxb- xoxp- xoxa- xoxr- xoxs- xoxe- xapp-", Shape(_URL_SAFE, 10)),
        ("sk_live_ rk_live_ whsec_", Shape(_PLAIN, 20)),
    ]
    for prefix in prefixes.split()
}
# JSON inside text spells a line end with a letter.
WORD_START = re.compile(r"(?<![A-Za-z0-9])|(?<=\\n)|(?<=%[0-9A-F]{2})")
# No token is made of short lowercase words, as flask-admin-list-of-all-the-orders is.
WORDS = re.compile(r"[a-z]{0,16}\d{0,2}(?:[_.-][a-z]{0,16}\d{0,2})*+")

# Only the long runs of base64 in a key block go, so that one cannot hide a command from whoever
# approves it, and so that line numbers or quotes around the lines make no difference.
KEY_STARTS = ("PRIVATE KEY-----", "PRIVATE KEY BLOCK-----")
KEY_HEADER = re.compile(r"BEGIN [A-Z0-9 ]{0,20}\Z")
KEY_END = "-----END"
KEY_LINES = re.compile(r"[A-Za-z0-9+/=]{20,}(?:(?:\r?\n|\\n)[A-Za-z0-9+/=]{20,})*")
KEY_CHARACTERS = 16_384
# In a patch, a block that is left open ends with its file.
KEY_BLOCK_END = re.compile(rf"{KEY_END}|\ndiff --git ")
# A key's line has about 26 capitals, and a long name or path has few.
KEY_CAPITALS = 10
BETWEEN_KEY_LINES = re.compile(r"(?:\\[rn]|[^A-Za-z])*+")


# What tools and runtimes write where they cut text. After some, the text goes on in mid-word.
_CUT = re.compile(
    r"(?P<gap>\n\[(?:[\d,]+ characters left out|Cut: [\d,]+ bytes)\]\n)\S{0,256}|[ \n]\[Cut: "
)
_PREFIX = re.compile("|".join(map(re.escape, sorted(SHAPES, reverse=True))))


class SecretSpans(NamedTuple):
    spans: list[Span]
    """Lists what to hide, in order. They may overlap."""
    undecided: Span | None
    """Is the first that more text could make a secret: its start, and where hiding would start."""


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets = sorted(set(secrets))
        grouped = defaultdict(list)
        for form in sorted({form for secret in self.secrets for form in _forms(secret)}):
            grouped[form[:VISIBLE]].append(form)
        self._by_start = {head: _SameStart(forms) for head, forms in grouped.items()}
        anchors = {*self._by_start, *SHAPES, *KEY_STARTS}
        self.find_anchor = re.compile(_any_of(anchors)).search
        """Finds where a secret may start. It looks at nothing that would be hidden."""

    def text(self, text: str, is_cut: bool = False) -> str:
        """Redacts text. Text that `is_cut` may stop inside a secret."""
        if not self.find_anchor(text):
            return text
        pieces, cursor = [], 0
        for start, end in self.finish(text, 0, is_cut):
            if start > cursor:
                pieces += [text[cursor:start], MASK]
            cursor = max(cursor, end)
        return "".join([*pieces, text[cursor:]])

    def clipped(self, text: str) -> str:
        """Redacts output that may have been cut, at a mark, in the middle of a secret."""
        pieces, cursor = [], 0
        for cut in _CUT.finditer(text) if "[Cut: " in text or "left out]" in text else ():
            pieces += [self.text(text[cursor : cut.start()], is_cut=True), cut["gap"] or cut[0]]
            cursor = cut.end()
        return "".join([*pieces, self.text(text[cursor:])])

    def error(self, text: str) -> str:
        """Redacts an error. It may quote the end of stderr, which can start inside a secret."""
        text = self.clipped(text)
        long = (secret for secret in self.secrets if len(secret) > SHORTEST_SECRET)
        ends = {secret[-SHORTEST_SECRET:] for secret in long if secret[-SHORTEST_SECRET:] in text}
        if not ends:
            return text
        # The whole word goes. Hiding just what matches would confirm a guess letter by letter.
        return re.sub(r"\S+", lambda word: MASK if _holds(word[0], ends) else word[0], text)

    def json(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list | tuple):
            return [self.json(item) for item in value]
        if isinstance(value, dict):
            shown: dict[Any, Any] = {}
            for key, item in value.items():
                name = self.json(key)
                shown[f"{name} ({len(shown)})" if name in shown else name] = self.json(item)
            return shown
        if isinstance(value, int) and MASK in (digits := self.text(str(value))):
            return digits
        return value

    def finish(self, text: str, start: int, is_cut: bool) -> list[Span]:
        """Gives what to hide in text that has no more to come."""
        spans, undecided = self.find(text, start, is_whole=not is_cut)
        if undecided and undecided[1] < len(text):
            return sorted([*spans, (undecided[1], len(text))])
        return spans

    def find(self, text: str, start: int, is_whole: bool) -> SecretSpans:
        """Finds secrets. Only its first characters and length make a stored one undecided."""
        spans: list[Span] = []
        undecided: list[Span] = []
        read: dict[re.Pattern[str], int] = {}
        key_end = 0
        while anchor := self.find_anchor(text, start):
            at, start = anchor.start(), anchor.start() + 1
            if group := self._by_start.get(text[at : at + VISIBLE]):
                if length := group.length_at(text, at):
                    spans.append((at + VISIBLE, at + length))
                if at + group.longest > len(text):
                    undecided.append((at, at + VISIBLE))
            if token := _token(text, at, read):
                (body, end), least = token
                if end - body >= least and not WORDS.fullmatch(text, body, end):
                    spans.append((body, end))
                if end == len(text):
                    undecided.append((at, body))
            is_key = at >= key_end and anchor[0] in KEY_STARTS
            if is_key and (header := KEY_HEADER.search(text, max(0, at - 26), at)):
                limit = anchor.end() + KEY_CHARACTERS
                closed = KEY_BLOCK_END.search(text, anchor.end(), limit)
                key_end = closed.start() if closed else limit
                spans += _key_lines(text, anchor.end(), key_end)
                if key_end > len(text):
                    undecided.append((header.start(), anchor.end()))
        if is_whole or not undecided:
            return SecretSpans(sorted(spans), None)
        hidden_from = min(hidden for _, hidden in undecided)
        return SecretSpans(sorted(spans), (min(undecided)[0], hidden_from))


class _SameStart:
    """Holds secrets with the same first characters in order, so that many cost as much as few."""

    def __init__(self, forms: list[str]) -> None:
        self.longest = max(map(len, forms))
        self._forms = forms
        self._prefixes: list[int] = []
        """Gives, for each, the longest other one that it starts with."""
        for index, form in enumerate(forms):
            self._prefixes.append(self._prefix_of(form, index - 1))

    def length_at(self, text: str, at: int) -> int:
        window = text[at : at + self.longest]
        index = self._prefix_of(window, bisect_right(self._forms, window) - 1)
        return len(self._forms[index]) if index >= 0 else 0

    def _prefix_of(self, text: str, index: int) -> int:
        while index >= 0 and not text.startswith(self._forms[index]):
            index = self._prefixes[index]
        return index


def _token(text: str, at: int, read: dict[re.Pattern[str], int]) -> tuple[Span, int] | None:
    """Gives the body of a token that starts there, and how long it must be to count.

    `read` is where the last token of each kind ended, so that no text is read twice.
    """
    if not (prefix := _PREFIX.match(text, at)):
        return None
    shape = SHAPES[prefix[0]]
    if prefix.end() < read.get(shape.body, 0):
        return None
    if shape.starts_word and not WORD_START.match(text, at):
        return None
    body = shape.body.match(text, prefix.end())
    assert body
    if len(body[0]) >= shape.least:
        read[shape.body] = body.end()
    return body.span(), shape.least


def _key_lines(text: str, start: int, end: int) -> list[Span]:
    """Gives the runs of base64 in a key block, and leaves the names and paths that are there."""
    spans: list[Span] = []
    for run in KEY_LINES.finditer(text, start, end):
        # The last line of a key is short, and may have few capitals.
        goes_on = spans and BETWEEN_KEY_LINES.fullmatch(text, spans[-1][1], run.start())
        if goes_on or sum(map(str.isupper, run[0])) >= KEY_CAPITALS:
            spans.append(run.span())
    return spans


def _holds(word: str, parts: set[str]) -> bool:
    return any(word[at : at + SHORTEST_SECRET] in parts for at in range(len(word)))


def _forms(secret: str) -> Iterator[str]:
    """Gives the forms in which a secret turns up in output."""
    forms = [line.strip() for line in secret.splitlines()]
    forms += [secret, json.dumps(secret)[1:-1], quote(secret, safe="", errors="replace")]
    if secret.startswith(("http://", "https://")):
        forms.append(secret.partition("?")[0].rstrip("/"))
    # The lines around a key are no secret, and would hold up every table and rule in a stream.
    around_key = ("-----BEGIN", KEY_END)
    return (f for f in forms if len(f) >= SHORTEST_SECRET and not f.startswith(around_key))


def _any_of(words: set[str]) -> str:
    """Builds a pattern as a tree, so that trying a position takes no longer with more words."""
    rests = defaultdict(set)
    for word in words - {""}:
        rests[word[0]].add(word[1:])
    branches = "|".join(re.escape(first) + _any_of(rest) for first, rest in sorted(rests.items()))
    if "" in words:
        return f"(?:{branches})?" if branches else ""
    return f"(?:{branches})" if len(rests) > 1 else branches


# Logging is global, so this is too.
_redactors: WeakSet[Redactor] = WeakSet()


def use_in_logs(redactor: Redactor) -> Redactor:
    """Applies a redactor to logs, for as long as something else holds on to it."""
    global _redactors
    _redactors = WeakSet([*_redactors, redactor])  # A new set, since other threads log.
    return redactor


def for_log(value: Any) -> Any:
    """Redacts what belongs to no one run: this process's log, and the audit log."""
    for redactor in list(_redactors) or [Redactor()]:
        value = redactor.error(value) if isinstance(value, str) else redactor.json(value)
    return value


class RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return str(for_log(super().format(record)))
