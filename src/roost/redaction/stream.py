"""Redacts a run's events, including text that comes in pieces.

A delta is held while the text before it could be the start of a secret. How long depends only on a
secret's visible characters and its length, so the delay does not confirm part of a guess.
"""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel

from roost.core import events
from roost.core.base import Record
from roost.core.budget import Usage
from roost.core.events import Delta, Event, PartialMessage, Resumed
from roost.core.messages import Block, File, Message, Text
from roost.redaction.redactor import MASK, Redactor, Span

CONTEXT = 64
"""This much of what has gone out is kept, which holds the visible start of any secret."""
LONGEST_ANCHOR = 22
LONG_HOLD = 512
# Roost's own words and ids. A secret that equalled one must not break the log, or hide who acted.
STRUCTURE = {"type", "subtype", "role", "kind", "phase", "state", "code", "decision"}
STRUCTURE |= {"id", "run_id", "session_id", "approval_id", "tool_use_id", "sender", "decided_by"}
STRUCTURE |= {"step_id", "back", "by", "tree", "commit", "how", "land"}
# These can come in the middle of a block of text.
INSIDE_TEXT = (events.Notice, events.ToolStarted, events.ToolResult, events.Artifact)
# A hold is stored anew with each delta, so a long one would take quadratic time.
MAX_STORED_HOLD = 2**14

_NUMBERS = (int, float, Usage)

R = TypeVar("R", bound=BaseModel)


class HeldText(NamedTuple):
    """Holds all that a `TextRedactor` needs to go on in another process."""

    text: str
    ends: list[int]
    start: int
    sent: int
    hidden: int


class Withheld(Record):
    """Holds the deltas that could be part of a secret, and are not in the log yet."""

    deltas: list[Delta]
    hold: HeldText


class TextRedactor:
    """Gives one piece for each that it takes, in order. One that hides nothing is unchanged.

    A piece is held while it could be part of a secret, so its boundaries tell nothing.
    """

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._text = ""
        self._fresh: list[str] = []
        """Holds what came after `_text`."""
        self._size = 0
        self._ends: deque[int] = deque()
        """Says where each held piece ends."""
        self._start = 0
        """Says where to search from. What lies before is only looked back at."""
        self._sent = 0
        self._hidden = -1
        """Says where the last mask ends."""

    def hold(self, limit: int) -> HeldText | None:
        """Gives its state, unless it holds nothing back, or more than `limit` characters."""
        if (not self._ends and self._hidden < 0) or self._size > limit:
            return None
        text = self._text + "".join(self._fresh)
        return HeldText(text, list(self._ends), self._start, self._sent, self._hidden)

    def restore(self, hold: HeldText) -> None:
        self._text, self._size, self._ends = hold.text, len(hold.text), deque(hold.ends)
        self._start, self._sent, self._hidden = hold.start, hold.sent, hold.hidden

    def feed(self, piece: str) -> list[str]:
        if not self._ends and self._hidden < 0:
            text = self._text + piece
            if not self._redactor.find_anchor(text, self._size - LONGEST_ANCHOR):
                self._text, self._start = text[-CONTEXT:], 2 if len(text) > CONTEXT else self._start
                self._size = self._sent = len(self._text)
                return [piece]
        self._fresh.append(piece)
        self._size += len(piece)
        self._ends.append(self._size)
        # Searching a long hold again for every piece would take quadratic time.
        if self._size - self._sent > LONG_HOLD and self._size < len(self._text) * 1.25:
            return []
        spans, undecided = self._redactor.find(self._gather(), self._start, is_whole=False)
        start, limit = undecided or (self._size, self._size)
        pieces = self._release(spans, limit)
        self._forget(min(start, self._sent))
        return pieces

    def finish(self, is_cut: bool = False) -> list[str]:
        if not self._ends:
            return []
        return self._release(self._redactor.finish(self._gather(), self._start, is_cut), self._size)

    def _gather(self) -> str:
        self._text += "".join(self._fresh)
        self._fresh.clear()
        return self._text

    def _release(self, spans: list[Span], limit: int) -> list[str]:
        text, waiting, pieces = self._text, deque(spans), []
        while self._ends and self._ends[0] <= limit:
            end, shown = self._ends.popleft(), []
            while waiting and waiting[0][0] < end:
                start, stop = waiting.popleft()
                if start > self._hidden and stop > self._sent:
                    shown += [text[max(self._sent, self._hidden) : start], MASK]
                self._hidden = max(self._hidden, stop)
            pieces.append("".join([*shown, text[max(self._sent, self._hidden) : end]]))
            self._sent = end
        return pieces

    def _forget(self, needed: int) -> None:
        if (gone := needed - CONTEXT) > 0:
            self._text, self._start = self._text[gone:], 2
            self._size, self._sent = self._size - gone, self._sent - gone
            self._hidden = max(self._hidden - gone, -1)
            self._ends = deque(end - gone for end in self._ends)


class EventRedactor:
    """Takes a run's events in order, and gives those that may be stored."""

    def __init__(self, redactor: Callable[[], Redactor]) -> None:
        self._redactor = redactor
        self._stream: TextRedactor | None = None
        self._held: deque[tuple[Event, Delta]] = deque()

    def feed(self, event: Event) -> list[Event]:
        if isinstance(event, PartialMessage) and isinstance(delta := event.partial, Delta):
            self._stream = self._stream or TextRedactor(self._redactor())
            pieces = self._stream.feed(delta.text)
            if not self._held and pieces == [delta.text]:
                return [event]
            self._held.append((event, delta))
            return self._release(pieces)
        earlier = [] if isinstance(event, INSIDE_TEXT) else self.finish(isinstance(event, Resumed))
        return [*earlier, redacted(event, self._redactor())]

    def withheld(self) -> Withheld | None:
        hold = self._stream.hold(MAX_STORED_HOLD) if self._stream else None
        return Withheld(deltas=[delta for _, delta in self._held], hold=hold) if hold else None

    def restore(self, withheld: Withheld) -> None:
        """Goes on from where another process was."""
        self._stream = TextRedactor(self._redactor())
        self._stream.restore(withheld.hold)
        self._held = deque((PartialMessage(partial=delta), delta) for delta in withheld.deltas)

    def finish(self, is_cut: bool) -> list[Event]:
        """Releases what is held at a block's end. One that `is_cut` may stop inside a secret."""
        stream, self._stream = self._stream, None
        return self._release(stream.finish(is_cut)) if stream else []

    def _release(self, pieces: list[str]) -> list[Event]:
        released: list[Event] = []
        for piece in pieces:
            event, delta = self._held.popleft()
            if piece == delta.text:
                released.append(event)
            elif piece:
                released.append(PartialMessage(partial=Delta(type=delta.type, text=piece)))
        return released


def redacted(record: R, redactor: Redactor) -> R:
    changes = {}
    for name, value in vars(record).items():
        if value and name not in STRUCTURE and not isinstance(value, _NUMBERS):
            shown = _field(record, name, value, redactor)
            if shown is not value and shown != value:
                changes[name] = shown
    return record.model_copy(update=changes) if changes else record


def _field(record: BaseModel, name: str, value: Any, redactor: Redactor) -> Any:
    kind = type(record)
    if kind is Message:
        return _blocks(value, redactor)
    if isinstance(record, events.Artifact) and record.kind == "file" and name == "data":
        # As in a `File`. Enough base64 holds the shape of some key by chance.
        content = {key: item for key, item in value.items() if key == "data" and type(item) is str}
        return redactor.json(value | dict.fromkeys(content, "")) | content
    if isinstance(value, str):
        if kind is events.Notice:
            return redactor.error(value)
        if kind is events.ToolOutput:
            return redactor.clipped(value)
        return value if kind is File and name == "data" else redactor.text(value)
    if isinstance(value, list) and isinstance(value[0], BaseModel):
        return [redacted(item, redactor) for item in value]
    return redacted(value, redactor) if isinstance(value, BaseModel) else redactor.json(value)


def _blocks(blocks: list[Block], redactor: Redactor) -> list[Block]:
    """Redacts a message's texts as one, since readers join them."""
    stream = TextRedactor(redactor)
    pieces = [piece for one in blocks if isinstance(one, Text) for piece in stream.feed(one.text)]
    texts = iter([*pieces, *stream.finish()])
    return [
        block.model_copy(update={"text": next(texts)})
        if isinstance(block, Text)
        else redacted(block, redactor)
        for block in blocks
    ]
