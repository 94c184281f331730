"""Parses the bytes of a successful response, streamed or not, into an answer."""

from codecs import BOM_UTF8

from roost.core.lenient_json import as_objects, parse
from roost.core.settings.provider import Endpoint
from roost.providers import errors
from roost.providers.answer_builder import AnswerBuilder
from roost.providers.calls import Answer, ModelCall, ProviderError
from roost.providers.formats.registry import FORMATS
from roost.providers.usage import read_usage

MAX_ANSWER_BYTES = 64 << 20
MAX_EVENT_BYTES = 16 << 20
EVENT_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")


class ResponseParser:
    """Tells a stream from a whole answer by its first bytes, since providers mislabel them."""

    def __init__(self, endpoint: Endpoint, call: ModelCall) -> None:
        self.builder = AnswerBuilder(call, endpoint.api)
        self._endpoint = endpoint
        self._reader = FORMATS[endpoint.api].reader(self.builder)
        self._splitter: EventSplitter | None = None
        self._body = bytearray()
        self._size = 0

    def feed(self, chunk: bytes) -> bool:
        """Takes bytes, and says whether they held more than keep-alive comments and blanks."""
        self._size += len(chunk)
        if self._size > MAX_ANSWER_BYTES:
            raise errors.too_long(self._endpoint, MAX_ANSWER_BYTES)
        if self._splitter is None:
            self._body += chunk if self._body else chunk.lstrip()
            if self._body.startswith(BOM_UTF8):
                self._body = self._body[len(BOM_UTF8) :].lstrip()
            if not self._body.startswith(EVENT_FIELDS):
                if len(self._body) > MAX_EVENT_BYTES:
                    raise errors.too_long(self._endpoint, MAX_EVENT_BYTES)
                return bool(chunk.strip())
            self._splitter, chunk = EventSplitter(), bytes(self._body)
        events = self._splitter.feed(chunk)
        for data in events:
            self._event(data)
        return bool(events)

    def finish(self) -> Answer:
        if self._splitter:
            for data in self._splitter.flush():
                self._event(data, last=True)
        elif self._body and not any(field.startswith(self._body) for field in EVENT_FIELDS):
            self._whole(bytes(self._body))
        if self.builder.stop is None:
            raise errors.unfinished(self._endpoint)
        return self.builder.finish()

    def _event(self, data: bytes, last: bool = False) -> None:
        builder = self.builder
        if builder.closed:
            return
        try:
            event = parse(data)
        except ValueError as error:
            if data.strip() == b"[DONE]":
                self._done()
            elif b"\n" in data:  # Events with no blank line between them.
                for line in data.split(b"\n"):
                    self._event(line, last)
            elif data.strip() and not last:
                what = "sent an event that is not JSON"
                raise errors.failure(self._endpoint, "transient", what, str(error)) from None
            return
        if type(event) is dict:
            if b"usage" in data:  # Every format's key starts so, and most events have none.
                builder.usage = read_usage(self._endpoint.api, event, builder.usage)
            if (reported := errors.error_in(event)) is not None:
                raise errors.from_event(self._endpoint, reported)
            self._reader.event(event)

    def _done(self) -> None:
        # It is Chat's own last event. Proxies add it to other formats, where it proves nothing.
        if self._endpoint.api == "openai" and self.builder.stop is None:
            self._reader.event({"choices": [{"finish_reason": "stop"}]})
        elif self.builder.stop is None and not self.builder.parts:
            self.builder.stop = "end"  # Nothing came, so nothing was cut: the answer is empty.
        self.builder.closed = True

    def _whole(self, body: bytes) -> None:
        try:
            parsed = parse(body)
        except ValueError:
            if body.startswith((b"{", b"[")):
                raise errors.unfinished(self._endpoint) from None
            raise errors.not_an_api(self._endpoint, body) from None
        # Gemini streams a JSON array when a proxy drops `alt=sse`.
        for answer in as_objects(parsed if isinstance(parsed, list) else [parsed]):
            if (reported := errors.error_in(answer)) is not None:
                raise errors.from_event(self._endpoint, reported)
            self.builder.usage = read_usage(self._endpoint.api, answer, self.builder.usage)
            self._reader.whole(answer)
        if self.builder.stop is None and not self.builder.closed:
            raise errors.not_an_api(self._endpoint, body)


class EventSplitter:
    """Gives the data of each server-sent event. No format needs the event's name."""

    def __init__(self) -> None:
        self._open_line: list[bytes] = []
        self._open_bytes = 0
        self._data: list[bytes] = []
        self._data_bytes = 0
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._open_line:
            lines[0] = b"".join([*self._open_line, lines[0]])
            self._open_line, self._open_bytes = [], 0
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[6:] if line[5:6] == b" " else line[5:])
                self._data_bytes += len(line)
                if self._data_bytes > MAX_EVENT_BYTES:
                    raise _too_long()
            elif not line and self._data:
                events.append(b"\n".join(self._data))
                self._data, self._data_bytes = [], 0
        if rest:
            self._open_line.append(rest)
            self._open_bytes += len(rest)
            if self._open_bytes > MAX_EVENT_BYTES:
                raise _too_long()
        return events

    def flush(self) -> list[bytes]:
        """Gives the last event, where the stream ended without the blank line after it."""
        self._after_cr = False
        return self.feed(b"\n\n")


def _too_long() -> ProviderError:
    limit = MAX_EVENT_BYTES >> 20
    return ProviderError(f"The provider sent an event of more than {limit} MiB.", "refused")
