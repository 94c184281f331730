"""Gets the address at which a sign-in ends: from the browser itself, or pasted by its person."""

import os
import select
import sys
import time
import webbrowser
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer

WAIT_SECONDS = 30 * 60


class CallbackListener(TCPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/"
        self.received: list[str] = []

    def addresses(self, expects_browser: bool) -> Iterator[str]:
        """Yields each callback and each line of input, until no more can come in time."""
        deadline, stdin, typed = time.monotonic() + WAIT_SECONDS, sys.stdin.fileno(), b""
        sources = [stdin, self.fileno()] if expects_browser else [stdin]
        while sources and (left := deadline - time.monotonic()) > 0:
            ready = select.select(sources, [], [], left)[0]
            if self.fileno() in ready:
                self.handle_request()
            if stdin in ready:
                # Unbuffered, or `select` would not see a second line that came with the first.
                if not (more := os.read(stdin, 2**16)):
                    sources.remove(stdin)
                    more = b"\n" if typed else b""
                *lines, typed = (typed + more).split(b"\n")
                self.received += [line.decode(errors="replace").strip() for line in lines]
            while self.received:
                yield self.received.pop(0)


class _Handler(BaseHTTPRequestHandler):
    server: CallbackListener
    timeout = 2  # A browser opens connections that it never uses.

    def do_GET(self) -> None:
        if not self.path.startswith("/oauth/"):
            return self.send_error(404)
        self.server.received.append(self.server.url + self.path[1:])
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(b"Close this tab. The terminal says whether you are signed in.\n")

    def log_message(self, format: str, *args: object) -> None:
        """Logs nothing, since the address holds a code."""


def open_browser(url: str) -> None:
    """Opens a link on a desktop. Elsewhere a text browser would take over the terminal."""
    if sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
        webbrowser.open(url)
