"""Reads a message's blocks as Slack does: it refuses what Slack refuses, and finds the mentions."""

import json
import re

# Slack gives no figure. Its users report refusals from 11,300 characters of text.
MAX_TEXT_CHARACTERS = 11_000
MAX_JSON_CHARACTERS = 13_200
MENTIONS = {"broadcast", "user", "usergroup"}
STYLES = {"bold", "italic", "strike", "code"}
# For each type: the fields that it must have, and those that it may have.
FIELDS = {
    "rich_text": ({"elements"}, {"block_id"}),
    "rich_text_section": ({"elements"}, set()),
    "rich_text_quote": ({"elements"}, {"border"}),
    "rich_text_preformatted": ({"elements"}, {"border", "language"}),
    "rich_text_list": ({"elements", "style"}, {"indent", "offset", "border"}),
    "text": ({"text"}, {"style"}),
    "link": ({"url"}, {"text", "style"}),
    "broadcast": ({"range"}, {"style"}),
    "user": ({"user_id"}, {"style"}),
    "usergroup": ({"usergroup_id"}, {"style"}),
    "table": ({"rows"}, {"block_id", "column_settings"}),
    "raw_text": ({"text"}, set()),
    "actions": ({"elements"}, {"block_id"}),
    "button": ({"text", "action_id", "value"}, {"style"}),
    "plain_text": ({"text"}, {"emoji"}),
}
LEAVES = {"text", "link", *MENTIONS}
CHILDREN = {
    "rich_text": {kind for kind in FIELDS if kind.startswith("rich_text_")},
    "rich_text_section": LEAVES,
    "rich_text_quote": LEAVES,
    "rich_text_preformatted": {"text", "link"},
    "rich_text_list": {"rich_text_section"},
    "actions": {"button"},
}


class Refusal(Exception):
    def __init__(self, error, status=200, retry_after=None, **more):
        super().__init__(error, more)
        self.body = {"ok": False, "error": error, **more}
        self.status = status
        self.headers = {"Retry-After": str(retry_after)} if retry_after else {}


class Reading:
    """What a person gets of a message: its `text`, its `buttons`, and whether it `pings`."""

    def __init__(self, blocks, text="", links_names=False):
        self.buttons = {}
        self.pings = bool(re.search(r"<[!@]", text) or (links_names and "@" in text))
        _need(len(blocks) <= 50, "no more than 50 blocks")
        _need(sum(block.get("type") == "table" for block in blocks) < 2, "only_one_table_allowed")
        shown = [self._read(block, {"rich_text", "table", "actions"}) for block in blocks]
        self.text = "\n".join(filter(None, shown)) if blocks else text
        content = [block for block in blocks if block["type"] != "actions"]
        written = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
        # An escape such as \n is one character to Slack.
        if len(self.text) > MAX_TEXT_CHARACTERS or _unescaped(written) > MAX_JSON_CHARACTERS:
            raise Refusal("msg_blocks_too_long")

    def _read(self, element, allowed):
        kind = element.get("type")
        _need(kind in allowed, f"{kind} is not allowed here")
        required, optional = FIELDS[kind]
        _need(required <= element.keys() - {"type"} <= required | optional, f"fields of {kind}")
        _need(all(element[name] for name in required), f"an empty field of {kind}")
        self.pings |= kind in MENTIONS
        if kind == "table":
            return self._table(element)
        if kind == "button":
            return self._button(element)
        if kind not in CHILDREN:
            _need(element.get("style", {}).keys() <= STYLES, "an unknown style")
            _need(element.get("text") != "" and len(element.get("url", "")) <= 3000, "a leaf")
            return element.get("text") or element.get("url", "@")
        children = [self._read(child, CHILDREN[kind]) for child in element["elements"]]
        if kind == "rich_text_list":
            return _list(element, children)
        if kind == "actions":
            names = {button["action_id"] for button in element["elements"]}
            _need(len(names) == len(children) <= 25, "up to 25 buttons, each with its own id")
        return ("\n" if kind == "rich_text" else "").join(children)

    def _table(self, table):
        rows = table["rows"]
        _need(len(rows) <= 100 and all(0 < len(row) <= 20 for row in rows), "the table's size")
        for column in table.get("column_settings", []):
            _need(column.get("align", "left") in ("left", "center", "right"), "align")
        cells = ([self._read(cell, {"raw_text", "rich_text"}) for cell in row] for row in rows)
        return "\n".join(" | ".join(row) for row in cells)

    def _button(self, button):
        label = self._read(button["text"], {"plain_text"})
        _need(len(label) <= 75 and len(button["value"]) <= 2000, "a button's label or value")
        _need(len(button["action_id"]) <= 255, "action_id")
        self.buttons[label] = button
        return ""


def _list(element, items):
    indent, first = element.get("indent", 0), element.get("offset", 0) + 1
    _need(element["style"] in ("bullet", "ordered") and 0 <= indent <= 8 and first > 0, "a list")
    return "\n".join(
        "  " * indent + (f"{number}. " if element["style"] == "ordered" else "• ") + item
        for number, item in enumerate(items, first)
    )


def _unescaped(written):
    return len(re.sub(r"\\(u....|.)", "?", written))


def _need(holds, what):
    if not holds:
        raise Refusal("invalid_blocks", errors=[what])
