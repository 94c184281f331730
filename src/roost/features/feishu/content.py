"""Reads the content of a message, which has a form of its own for each type."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from roost.core.base import Json
from roost.features.channels.channel import RemoteFile

UNREADABLE = {
    "audio": "a voice message",
    "folder": "a folder",
    "location": "a location",
    "media": "a video",
    "sticker": "a sticker",
}
MENTION = re.compile(r"(@_(?:user_\d+|all))( ?)")


class Said(NamedTuple):
    text: str = ""
    files: tuple[RemoteFile, ...] = ()
    unreadable: str = ""


def read(message: str, kind: str, content: str, names: dict[str, str]) -> Said:
    """Reads a message. `names` says whom each mention's key stands for, or is empty to drop it."""
    try:
        said = _read(message, kind, json.loads(content))
    except (LookupError, TypeError, ValueError, AttributeError):
        return Said(unreadable="this kind of message")

    def named(found: re.Match[str]) -> str:
        name = (names | {"@_all": "all"}).get(found[1], found[1][1:])
        return name and f"@{name}{found[2]}"

    return said._replace(text=MENTION.sub(named, said.text).strip())


def _read(message: str, kind: str, content: Json) -> Said:
    if kind == "text":
        return Said(content["text"])
    if kind in ("image", "file"):
        return Said(files=(_file(message, content),))
    if kind == "post":
        return _post(message, content)
    if kind == "interactive" and (text := "\n".join(_card_texts(content))):
        return Said(text)
    return Said(unreadable=UNREADABLE.get(kind, "this kind of message"))


def _post(message: str, post: Json) -> Said:
    """Reads rich text, which is also how a file comes together with words."""
    rows, attached = post.get("content") or [], post.get("files") or []
    elements = [element for row in rows for element in row]
    if any(element["tag"] == "media" for element in elements):
        return Said(unreadable=UNREADABLE["media"])
    if any(file.get("is_folder") for file in attached):
        return Said(unreadable=UNREADABLE["folder"])
    lines = [post.get("title") or "", *("".join(map(_post_text, row)) for row in rows)]
    inline = [element for element in elements if element["tag"] in ("img", "file")]
    files = (_file(message, one) for one in inline + attached)
    return Said("\n".join(lines), tuple({file.id: file for file in files}.values()))


def _post_text(element: Json) -> str:
    tag, text = element["tag"], str(element.get("text") or "")
    if tag == "a":
        return element["href"] if text in ("", element["href"]) else f"[{text}]({element['href']})"
    if tag == "at":
        return str(element["user_id"])
    if tag == "code_block":
        return f"```{element.get('language', '').lower()}\n{text.removesuffix(chr(10))}\n```"
    if tag == "emotion":
        return f":{element['emoji_type']}:"
    return "---" if tag == "hr" else text


def _file(message: str, holder: Json) -> RemoteFile:
    if key := holder.get("file_key"):
        return RemoteFile(id=f"file/{message}/{key}", name=holder.get("file_name") or "file")
    return RemoteFile(id=f"image/{message}/{holder['image_key']}", name="picture")


def _card_texts(node: Any) -> Iterator[str]:
    """Gives the words of a card of either version, apart from its buttons and its settings."""
    if isinstance(node, list):
        for child in node:
            yield from _card_texts(child)
    elif isinstance(node, dict) and node.get("tag") != "button":
        for name, value in node.items():
            if name in ("title", "text", "content") and isinstance(value, str):
                yield re.sub(r"&#(\d{2,3});", lambda found: chr(int(found[1])), value)
            elif name == "rows" and node.get("tag") == "table":
                yield from (" | ".join(map(str, row.values())) for row in value)
            elif name != "config":
                yield from _card_texts(value)
