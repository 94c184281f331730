"""A stand-in for whatever takes notifications."""

import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Received(NamedTuple):
    path: str
    delivery: str
    status: int
    body: dict
    headers: object


class Receiver:
    """Answers each post with `status`, as that is at the time."""

    def __init__(self):
        self.status, self.posts = 200, []
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                delivery = self.headers["X-Roost-Delivery"]
                post = Received(self.path, delivery, receiver.status, body, self.headers)
                receiver.posts.append(post)
                self.send_response(post.status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.place = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.place}"
        self._serve()

    def _serve(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    @contextmanager
    def stalled(self):
        """Its backlog is full meanwhile, so whoever connects has to wait."""
        self._server.shutdown()
        self._server.socket.listen(0)
        with socket.create_connection(self._server.server_address):
            try:
                yield
            finally:
                self._server.socket.listen()
                self._serve()

    @property
    def taken(self):
        return [post.body for post in self.posts if post.status == 200]

    def close(self):
        self._server.shutdown()
        self._server.server_close()
