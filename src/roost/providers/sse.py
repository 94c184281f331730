"""Server-sent events, split as their bytes arrive."""

from roost.providers.calls import ProviderError

MAX_EVENT_BYTES = 16 << 20


class EventSplitter:
    """Gives the data of each event. Every wire repeats the event's name in it or has none."""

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
        """The last event, where the stream ended without the blank line after it."""
        self._after_cr = False
        return self.feed(b"\n\n")


def _too_long() -> ProviderError:
    limit = MAX_EVENT_BYTES >> 20
    return ProviderError(f"The provider sent an event of more than {limit} MiB.", "refused")
