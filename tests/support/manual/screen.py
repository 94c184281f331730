"""Compares what a page says that the screen shows with the real screen."""

import re

# Each of these differs from one try to the next. Where the page has one, any of its kind will do.
VARYING = {
    "token": r"roost_[\w-]+…?",
    "id": r"\b(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{7,})\b",
    "date": r"\b\d{4}-\d\d-\d\d",
    "port": r"(?<=127\.0\.0\.1:)\d+",
    "time": r"(?<![.\d])\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?",
    "duration": r"\b(?:\d+ min )?[\d.]+ ?m?s\b",
    "cost": r"\$\d+\.\d{3,}",
    "count": r"\b[\d.,]+k?(?= (?:tokens|in\b|out\b))",
    "rule": r"─+",
}
PIECE = re.compile(
    "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in VARYING.items())
    + r"|(?P<gap>\s*…\s*)|(?P<space>\s+)|(?P<character>.)"
)
FIXED = {"gap": r".*?", "space": r"\s+"}


def compare(shown, real):
    """Gives the real id or token for each one in `shown`, or None if the screens differ."""
    pattern, names = "", []
    for piece in PIECE.finditer(shown.strip()):
        kind = piece.lastgroup
        if kind in ("token", "id"):
            names.append(piece[0])
            pattern += f"({VARYING[kind]})"
        else:
            pattern += VARYING.get(kind) or FIXED.get(kind) or re.escape(piece[0])
    found = re.fullmatch(pattern, real.strip(), re.DOTALL)
    return found and dict(zip(names, found.groups(), strict=True))
