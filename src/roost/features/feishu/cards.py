"""Writes content as cards, in parts that each fit a message. Only a card can be edited freely."""

from collections.abc import Sequence
from typing import NamedTuple

from roost.core.base import Json
from roost.features.channels.channel import Address, Button, Content, units
from roost.features.channels.markup.cutting import Cutter, plain
from roost.features.channels.markup.markdown import Span
from roost.features.feishu import markdown
from roost.features.feishu.api import as_json
from roost.features.feishu.markdown import harmless

# A request may have 30 kB. Half is for the text, which takes up to four bytes a unit, and half
# for the buttons.
MAX_TEXT_BYTES = 14_000
MESSAGE_UNITS = MAX_TEXT_BYTES // 4
MAX_BUTTONS = 28
MAX_SUMMARY_CHARACTERS = 60


class Part(NamedTuple):
    markdown: str
    """It is empty for a part that is shown with no markup."""
    plain: str

    def unformatted(self) -> "Part":
        return self._replace(markdown="")


class _Cutter(Cutter):
    max_size = MAX_TEXT_BYTES
    element_size = 16
    max_tables = 4
    max_rows = 100
    max_columns = 20

    def text_size(self, span: Span, is_code: bool) -> int:
        if is_code:  # Its fences are longer than any run of backticks in it.
            return _size(harmless(span.text)) + 2 * span.text.count("`")
        return max(_size(markdown.prose([span])), _size(span.text))

    def row_size(self, row: list[list[Span]]) -> int:
        return _size(markdown.row(row)) + self.element_size


def render(content: Content) -> list[Part]:
    parts = [Part(markdown.write(one), plain(one)) for one in _Cutter().messages(content)]
    is_short = units(content.text + content.code) <= MESSAGE_UNITS
    if len(parts) > 1 and is_short and not content.is_markdown:
        # Its escapes made it too long, and an approval has to be one message.
        return [Part("", f"{content.text}\n{content.code}".strip("\n"))]
    return parts


def card(part: Part, buttons: Sequence[Button], at: Address) -> Json:
    elements: list[Json] = [
        {"tag": "markdown", "content": part.markdown}
        if part.markdown
        else {"tag": "div", "text": _plain_text(part.plain)}
    ]
    if buttons:
        columns = [
            {"tag": "column", "width": "auto", "elements": [_button(b, at)]} for b in buttons
        ]
        elements.append({"tag": "column_set", "flex_mode": "flow", "columns": columns})
    summary = {"content": harmless(" ".join(part.plain.split())[:MAX_SUMMARY_CHARACTERS])}
    config = {"update_multi": True, "summary": summary}
    return {"schema": "2.0", "config": config, "body": {"elements": elements}}


def _button(button: Button, at: Address) -> Json:
    # A press names neither its thread nor the kind of its chat.
    value = {"data": button.data, "thread": at.thread, "group": at.is_group}
    behaviors = [{"type": "callback", "value": value}]
    return {"tag": "button", "text": _plain_text(button.label), "behaviors": behaviors}


def _plain_text(text: str) -> Json:
    return {"tag": "plain_text", "content": harmless(text)}


def _size(text: str) -> int:
    """Counts a text's bytes in a request, where the card is JSON inside JSON."""
    return len(as_json(as_json(text)[1:-1]).encode(errors="replace")) - 2
