"""HTML as text for a model to read."""

import re
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import urljoin

CHUNK = 2**16
TAG_LIMIT = 2**18
UNSEEN = {"script", "style", "noscript", "template", "svg"}
BLOCKS = {"article", "blockquote", "br", "dd", "div", "dt", "footer", "header", "hr", "main", "nav"}
BLOCKS |= {"ol", "p", "pre", "section", "table", "title", "tr", "ul"}
HEADINGS = {f"h{level}": "#" * level for level in range(1, 7)}


class _Reader(HTMLParser):
    def __init__(self, base: str) -> None:
        super().__init__()
        self.parts: list[str] = []
        self.size = 0
        self._base = base
        self._unseen = self._link = ""
        self._verbatim = False

    def _add(self, text: str) -> None:
        if text and not self._unseen:
            self.parts.append(text)
            self.size += len(text)

    def _break(self) -> None:
        if self.parts and not self.parts[-1].endswith(("\n", "- ")):
            self.parts[-1] = self.parts[-1].rstrip(" ")
            self._add("\n")

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in UNSEEN:
            self._unseen = self._unseen or tag
        elif tag in BLOCKS or tag in HEADINGS or tag == "li":
            self._break()
            self._add("- " if tag == "li" else f"{HEADINGS[tag]} " if tag in HEADINGS else "")
            self._verbatim |= tag == "pre"
        elif tag in ("td", "th"):
            self._add("| ")
        elif tag == "img":
            self.handle_data(dict(attrs).get("alt") or "")
        elif tag == "a" and (target := dict(attrs).get("href")) and not target.startswith("#"):
            with suppress(ValueError):
                self._link = urljoin(self._base, target)

    def handle_endtag(self, tag: str) -> None:
        if tag == self._unseen:
            self._unseen = ""
        elif tag in BLOCKS or tag in HEADINGS:
            self._break()
            self._verbatim &= tag != "pre"
        elif tag in ("td", "th"):
            self.handle_data(" ")
        elif tag == "a":
            self._add(f" <{self._link}>" if self._link.startswith("http") else "")
            self._link = ""

    def handle_data(self, data: str) -> None:
        if not self._verbatim:
            data = re.sub(r"\s+", " ", data)
            if not self.parts or self.parts[-1][-1:].isspace():
                data = data.lstrip()
        self._add(data)


def readable(html: str, base: str, enough: int) -> str:
    """Stops soon after `enough` characters."""
    reader = _Reader(base)
    # Older parsers raise on `<![`, and take quadratic time in `close`, which a last tag replaces.
    html = html.replace("<![", "<!-[") + "<br>"
    html = re.sub(r"base64,[A-Za-z0-9+/=]+", "", html)
    for start in range(0, len(html), CHUNK):
        reader.feed(html[start : start + CHUNK])
        if reader.size > enough:
            break
        # The parser matches a whole tag with one regular expression, which holds up every thread.
        if len(reader.rawdata) > TAG_LIMIT and not reader.cdata_elem:
            reader.parts.append(f"\n[Cut: a tag is over {TAG_LIMIT:,} characters]")
            break
    return "".join(reader.parts).strip()
