"""Redacts a patch, and keeps its files, its lines and their marks."""

import re

from roost.redaction.redactor import MASK, Redactor

FILE_START = re.compile(r"^(?=diff --git )", re.MULTILINE)
BODY_START = re.compile(r"^(?:@@ |GIT binary patch$)|\Z", re.MULTILINE)


def redact_patch(redactor: Redactor, patch: str) -> str:
    parts = FILE_START.split(patch)
    return "".join(_file(redactor, one) if redactor.find_anchor(one) else one for one in parts)


def _file(redactor: Redactor, part: str) -> str:
    start = BODY_START.search(part)
    assert start
    heading, body = part[: start.start()], part[start.start() :]
    # Binary data is compressed, so what looks like a secret there is none.
    body = _hunks(redactor, body) if body.startswith("@@") else body
    return "\n".join(map(redactor.text, heading.split("\n"))) + body


def _hunks(redactor: Redactor, body: str) -> str:
    lines = body.split("\n")
    text = "\n".join(line[1:] for line in lines)
    pieces, cursor = [], 0
    for start, end in redactor.finish(text, 0, is_cut=False):
        if end > cursor:
            hidden = text[max(start, cursor) : end]
            pieces += [text[cursor:start], re.sub(".+", MASK, hidden)]
            cursor = end
    shown = "".join([*pieces, text[cursor:]]).split("\n")
    return "\n".join(line[:1] + rest for line, rest in zip(lines, shown, strict=True))
