"""Reads a card of version 2.0 as Feishu would show it, and refuses what Feishu refuses."""

import json
import re

from markdown_it import MarkdownIt

MAX_ELEMENTS = 200
MAX_TABLES_IN_MARKDOWN = 4
MAX_TABLES = 5
MAX_LABEL_CHARACTERS = 100
# Version 2.0 refuses a tag or a property that it does not know.
PROPERTIES = {
    "markdown": {"content"},
    "div": {"text"},
    "plain_text": {"content"},
    "column_set": {"flex_mode", "columns"},
    "column": {"width", "elements"},
    "button": {"text", "behaviors"},
}
PARSER = MarkdownIt("commonmark").enable(["strikethrough", "table"])


class Refusal(Exception):
    def __init__(self, code, words, status=400, reset=None):
        super().__init__(f"{code} {words}")
        self.code, self.words, self.status, self.reset = code, words, status, reset


def _refuse(reason):
    raise Refusal(230099, f"Failed to create card content, ext={reason}")


class Reading:
    def __init__(self, card):
        self.buttons, self.tables, self.html = {}, 0, ""
        self._elements, self._lines = 0, []
        if card.get("schema") != "2.0" or set(card) - {"schema", "config", "body"}:
            _refuse("unknown property")
        if card.get("config", {}).get("update_multi") is False:
            _refuse("update_multi must be true")
        for element in card["body"]["elements"]:
            self._read(element)
        if self._elements > MAX_ELEMENTS:
            _refuse("ErrCode: 11310; ErrMsg: element exceeds the limit")
        if self.tables > MAX_TABLES:
            _refuse("ErrCode: 11310; ErrMsg: card table number over limit")
        self.text = "\n".join(self._lines).replace("\u200b", "").replace("\xa0", " ")
        # Stricter than the documentation, by which the tag means nothing in code or plain text.
        self.pings = bool(re.search(r"<\s*at(\s|\\[nt])", json.dumps(card), re.IGNORECASE))

    def _read(self, element):
        tag = element["tag"]
        if tag not in PROPERTIES or set(element) - PROPERTIES[tag] - {"tag"}:
            _refuse(f"ErrCode: 200861; ErrMsg: unsupported tag or property of {tag}")
        self._elements += 1
        if tag == "markdown":
            self._read_markdown(element["content"])
        elif tag == "plain_text":
            self._lines.append(element["content"])
        elif tag == "div":
            self._read(element["text"])
        elif tag == "button":
            self._read_button(element)
        for child in element.get("columns", []) + element.get("elements", []):
            self._read(child)

    def _read_button(self, button):
        self._elements += 1
        label, (behavior,) = button["text"]["content"], button["behaviors"]
        if len(label) > MAX_LABEL_CHARACTERS or not isinstance(behavior["value"], dict):
            _refuse("invalid button")
        if behavior["type"] == "callback":
            self.buttons[label] = behavior["value"]

    def _read_markdown(self, source):
        tokens, is_in_row = PARSER.parse(source), False
        self.html += PARSER.renderer.render(tokens, PARSER.options, {})
        tables = sum(token.type == "table_open" for token in tokens)
        if tables > MAX_TABLES_IN_MARKDOWN:
            _refuse("ErrCode: 11310; ErrMsg: card table number over limit")
        self.tables += tables
        for token in tokens:
            if token.type in ("fence", "code_block"):
                self._lines.append(token.content.removesuffix("\n"))
            elif token.type == "inline" and is_in_row:
                self._lines[-1] += f" | {_words(token)}"
            elif token.type == "inline":
                self._lines.append(_words(token))
            if token.type in ("th_close", "td_close", "tr_close"):
                is_in_row = token.type != "tr_close"


def _words(inline):
    """Gives what is shown of a paragraph. Tags are not."""
    words = ""
    for token in inline.children:
        if token.type == "image":
            _refuse("ErrCode: 200570; ErrMsg: card contains invalid image keys")
        elif token.type.endswith("break"):
            words += "\n"
        elif token.type != "html_inline":
            words += token.content
    return words
