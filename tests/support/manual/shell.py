"""A real shell on a pseudo-terminal, which takes one command at a time."""

import contextlib
import fcntl
import os
import pty
import select
import socket
import struct
import subprocess
import termios

import psutil
import pyte

from support.warm import take_terminal

ROWS, COLUMNS = 50, 200
# Commands come on a socket, so the terminal holds only what they print and what is typed to them.
LOOP = """trap : INT
while IFS= read -r -d '' -u {link} line; do
  eval "$line" {link}>&-
  printf '%s %s' $? "$PWD" >&{link}
done"""


class Shell:
    def __init__(self, folder, env, enter=()):
        self.folder, self.code = str(folder), 0
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
        self._link, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [*enter, "bash", "-o", "pipefail", "-c", LOOP.format(link=theirs.fileno())],
                cwd=folder,
                env=env | {"TERM": "xterm"},
                stdin=slave,
                stdout=slave,
                stderr=slave,
                pass_fds=[theirs.fileno()],
                preexec_fn=take_terminal,
            )
        os.close(slave)

    def start(self, command):
        """Starts a command on an empty screen. `code` is None until it has ended."""
        self.code = None
        self.answered = set()
        """The numbers of the lines whose questions have had their answers."""
        self._screen = pyte.HistoryScreen(COLUMNS, ROWS, history=10_000)
        self._stream = pyte.ByteStream(self._screen)
        self._link.sendall(f"{command}\0".encode())

    def read(self):
        """Takes in what has happened since the last call."""
        if select.select([self._link], [], [], 0)[0]:
            code, _, self.folder = self._link.recv(65536).decode().partition(" ")
            assert code, f"The shell has ended:\n{self.text}"
            self.code = int(code)
        while select.select([self._master], [], [], 0)[0]:
            self._stream.feed(os.read(self._master, 65536))

    @property
    def text(self):
        """The scrollback and the screen. A row that is full goes on in the next one."""
        rows = [*self._screen.history.top, *(self._screen.buffer[y] for y in range(ROWS))]
        lines = (_text_of(row).rstrip() for row in rows)
        return "".join(line if len(line) == COLUMNS else f"{line}\n" for line in lines).rstrip()

    @property
    def cursor_line(self):
        """The number and the text of the line in which a question would stand."""
        y = self._screen.cursor.y
        return len(self._screen.history.top) + y, _text_of(self._screen.buffer[y])

    @property
    def shows_keys(self):
        return bool(termios.tcgetattr(self._master)[3] & termios.ECHO)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def close(self):
        end_with_children(self._process.pid)
        self._process.wait()
        self._link.close()
        os.close(self._master)


def end_with_children(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def _text_of(row):
    return "".join(row[x].data for x in range(max(row, default=-1) + 1))
