"""An attempt's frames on disk, one line each, until the server has them.

They are encrypted, because checkpoints and calls are exact.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from pathlib import Path

from roost.host.protocol import FRAME, Ended, Frame
from roost.identity.key import NodeKey

CHUNK_BYTES = 2**18


class Spool:
    def __init__(self, path: Path, key: NodeKey) -> None:
        path.touch(mode=0o600)
        self._path = path
        self._key = key
        self._writer = path.open("ab")
        self._reader = path.open("rb")
        self.size = path.stat().st_size
        self.last = 0
        """Where the last frame starts."""

    def append(self, frame: Frame) -> None:
        self.last = self.size
        sealed = self._key.seal(frame.model_dump_json().encode(), self._path.name)
        self.size += self._writer.write(b64encode(sealed) + b"\n")
        self._writer.flush()

    def read(self, cursor: int) -> tuple[int, list[Frame]]:
        """Some frames from that position on, and the position after them."""
        self._reader.seek(cursor)
        lines = self._reader.readlines(CHUNK_BYTES)
        return self._reader.tell(), [self._open(line) for line in lines]

    def frames(self, cursor: int) -> Iterator[Frame]:
        while cursor < self.size:
            cursor, frames = self.read(cursor)
            yield from frames

    def mend(self) -> None:
        """After the death of the host that wrote it: drop half a line, and make sure it ends."""
        self._reader.seek(0)
        self.size, last = 0, b""
        for line in self._reader:
            if line.endswith(b"\n"):
                self.size, last = self.size + len(line), line
        self.last = self.size - len(last)
        self._writer.truncate(self.size)
        if not last or not isinstance(self._open(last), Ended):
            self.append(Ended(outcome="lost"))

    def delete(self) -> None:
        self._writer.close()
        self._reader.close()
        self._path.unlink()

    def _open(self, line: bytes) -> Frame:
        return FRAME.validate_json(self._key.unseal(b64decode(line), self._path.name))
