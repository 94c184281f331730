"""The real command as a process, in a pipe or on a terminal."""

import fcntl
import os
import pty
import select
import struct
import termios

import pyte

from support import warm
from support.server import ROOST, until
from support.trust import trust_if_configured

ROWS, COLUMNS = 20, 160


def roost(*arguments, stdin="", code=0, trusting=True):
    done = warm.run([ROOST, *arguments], stdin, trusting=trusting)
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done


class Terminal:
    """A pty, and an emulator that shows what a person would see on it."""

    def __init__(self, *arguments, rows=None, trusting=True, enter=()):
        """With `rows`, it is for a program that fills the screen, and keeps no scrollback."""
        if trusting:
            trust_if_configured(".", os.environ)
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", rows or ROWS, COLUMNS, 0, 0))
        self.screen = (
            pyte.Screen(COLUMNS, rows)
            if rows
            else pyte.HistoryScreen(COLUMNS, ROWS, history=10_000)
        )
        self._stream = pyte.ByteStream(self.screen)
        self.raw, self._text = b"", ""
        env = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "NO_COLOR")}
        self.process = warm.on_terminal([*enter, ROOST, *arguments], env | {"TERM": "xterm"}, slave)
        os.close(slave)

    @property
    def text(self):
        """The scrollback and the screen."""
        known = len(self.raw)
        while select.select([self._master], [], [], 0)[0] and (chunk := self._read()):
            self.raw += chunk
            self._stream.feed(chunk)
        if len(self.raw) > known:
            top = self.screen.history.top if hasattr(self.screen, "history") else []
            above = ["".join(row[x].data for x in range(COLUMNS)) for row in top]
            self._text = "\n".join(row.rstrip() for row in above + self.screen.display).rstrip()
        return self._text

    def expect(self, text, times=1):
        until(lambda: self.text.count(text) >= times or self.process.poll() is not None)
        assert self.text.count(text) >= times, self.text

    def type(self, keys):
        os.write(self._master, keys.encode())

    def finish(self, code=0):
        until(lambda: self.text is not None and self.process.poll() is not None)
        assert self.process.returncode == code, self.text
        assert "Traceback" not in self.text
        return self.text

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    def _read(self):
        try:
            return os.read(self._master, 65536)
        except OSError:  # How Linux says that the other end has closed.
            return b""
