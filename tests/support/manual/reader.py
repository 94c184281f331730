"""Follows a page of the manual as its reader would, block by block.

- After "Save this as `NAME`" or "Add this to the end of `NAME`", a block is written to that file.
- A `sh` block holds commands, and each has to succeed. A `python` block is run.
- A `console` block holds each `$ command` with all that the screen then shows, typed answers too.
  `…` stands for what is left out, /home/you for the home folder, and screen.py lists what may
  differ. An id or a token that the page shows and later types is replaced with the real one.
- `[laptop]$ command` runs on another machine, which is another home folder.
- `roost serve` and `roost join` keep their terminal, and the next command gets a new one in the
  same folder. The system chooses the port that stands for 3000.
- Any other block fails the test, unless the test adds a handler for its language.
"""

import contextlib
import os
import re
import shlex
import socket
from pathlib import Path

from roost.host.folders import running_hosts
from support import server
from support.agents import KEY, offline
from support.manual.model import replying
from support.manual.page import FILE, blocks, commands
from support.manual.screen import compare
from support.manual.shell import Shell, end_with_children

# These keep their terminal. Each is ready once it has printed its line.
LASTING = {"roost serve": "The web page: ", "roost join": "Joined as "}
STATE = ".local/share/roost"


class Reader(contextlib.ExitStack):
    def __init__(self, markdown, home):
        super().__init__()
        self.left = blocks(markdown)
        self.home = home
        self.replies = {}
        """The model's script for a prompt that holds the key."""
        self.answers = {"Trust this folder": "y"}
        """What is typed, with Enter, at a question that holds the key."""
        self.hidden_answers = {}
        """The same for a password, which has to wait until the terminal no longer shows keys."""
        self.replace = {}
        """What a reader would put in place of the key, such as an address or an id."""
        self.failing = set()
        """The starts of the commands that are meant to fail."""
        self.handlers = {"sh": self._type, "console": self._type, "python": self._run_python}
        """What to do with a block that is no file, by its language."""
        self.env = {
            "PATH": f"{Path(server.ROOST).parent}{os.pathsep}{os.defpath}",
            "LANG": "C.UTF-8",
            "ANTHROPIC_API_KEY": KEY,
        }
        self.url = None
        """The real address of the server, once the page has started it."""
        self.machine = ""
        self._shells, self._lasting, self._enter = {}, [], ()
        self._serve_model(socket.create_server(("127.0.0.1", 0)))

    def go_offline(self):
        """Moves to a network with nothing but loopback, which real coding agents need."""
        network = self.enter_context(offline())
        self._enter = network.enter
        self._serve_model(network.listen())

    def follow(self, until=None):
        """Does what the page says, up to the heading `until` or else to the end."""
        assert until is None or until in [block.heading for block in self.left], until
        while self.left and self.left[0].heading != until:
            block = self.left.pop(0)
            if file := FILE.search(block.before):
                self._write(file[2], block.text, "w" if file[1].lower().startswith("s") else "a")
            else:
                assert block.language in self.handlers, f"Nothing runs this block: {block}"
                self.handlers[block.language](block)

    def run(self, command, shown=None):
        """Runs a command, checks how it ends and that the screen is as `shown`, and gives that."""
        shell = self._shell()
        ready = next((line for start, line in LASTING.items() if command.startswith(start)), None)
        port = " --port 0" if command.startswith("roost serve") else ""
        shell.start(self.replaced(command) + port)
        self._wait(shell, lambda: ready and ready in shell.text)
        self._wait(shell, lambda: self._fits(shown, shell.text), 30)  # It may still print a line.
        report = f"$ {command}\n{shell.text}"
        if shell.code is None:
            self._lasting.append(shell)
            if port:
                address = re.search(r"serving at http://(\S+)", shell.text)[1]
                self.url = f"http://{address}"
                self.replace |= {"127.0.0.1:3000": address, "localhost:3000": address}
        else:
            assert not ready, report
            assert (shell.code != 0) == command.startswith(tuple(self.failing)), report
        assert "Traceback" not in shell.text, report
        assert self._fits(shown, shell.text), f"{report}\n\nThe page says:\n{shown}"
        print(f"{report}\n")  # With `pytest -s`, this is what to put on a page.
        return shell.text

    def interrupt(self):
        """Presses Ctrl-C in the terminal of the latest `roost serve` or `roost join`."""
        shell = self._lasting.pop()
        shell.type("\x03")
        self._wait(shell, lambda: False)

    def replaced(self, text):
        for written in sorted(self.replace, key=len, reverse=True):
            text = text.replace(written, self.replace[written])
        return text

    @property
    def folder(self):
        return Path(self._shell().folder)

    def _type(self, block):
        for command in commands(block):
            self.machine = self.machine if command.screen is None else command.machine
            self.run(command.text, command.screen)

    def _run_python(self, block):
        self.run(f"python -c {shlex.quote(block.text)}")

    def _write(self, name, text, mode):
        path = self.folder / re.sub("^~", str(self._home()), name)
        with path.open(mode) as file:
            file.write(self.replaced(text))

    def _wait(self, shell, is_ready, seconds=150):
        def is_over():
            for other in {shell, *self._lasting}:  # A terminal that is not read fills up.
                other.read()
            number, line = shell.cursor_line
            answers = self.answers | ({} if shell.shows_keys else self.hidden_answers)
            for question, answer in answers.items():
                if question in line and number not in shell.answered:
                    shell.answered.add(number)
                    shell.type(f"{self.replaced(answer)}\n")
            return shell.code is not None or is_ready()

        try:
            server.until(is_over, seconds)
        except AssertionError as error:
            raise AssertionError(f"{error}. The screen shows:\n{shell.text}") from None

    def _fits(self, shown, screen):
        if shown is None:
            return True
        found = compare(self.replaced(shown), screen.replace(str(self._home()), "/home/you"))
        # An id that the page has shown before is the real one by now, and has to come again.
        known = set(self.replace.values())
        if found is None or any(one != real for one, real in found.items() if one in known):
            return False
        self.replace |= {one: real for one, real in found.items() if one not in known}
        return True

    def _home(self):
        return (
            self.home.with_name(f"{self.home.name}-{self.machine}") if self.machine else self.home
        )

    def _shell(self):
        """Gives the machine's terminal, or a new one in the same folder if that is taken."""
        home, last = self._home(), self._shells.get(self.machine)
        if last is None:
            home.mkdir(exist_ok=True)
            self.callback(_end_hosts, home / STATE)
        if last is None or last.code is None:
            shell = Shell(
                last.folder if last else home, {"HOME": str(home)} | self.env, self._enter
            )
            self.callback(shell.close)
            self._shells[self.machine] = shell
        return self._shells[self.machine]

    def _serve_model(self, listener):
        self.env["ANTHROPIC_BASE_URL"] = self.enter_context(replying(self.replies, listener))


def _end_hosts(state):
    for pid in running_hosts(state):
        end_with_children(pid)
    (state / "reserve").unlink(missing_ok=True)
