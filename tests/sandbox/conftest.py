import functools
import http.server
import threading

import pytest

from support.system import need


@pytest.fixture(autouse=True, scope="session")
def bubblewrap():
    need("bwrap")


@pytest.fixture(scope="module")
def site():
    """Serves a folder on loopback. Gives the server, with its `place` and the `asked` paths."""
    servers = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            self.server.asked.append(self.path)

        def log_error(self, *_):
            pass

    def start(folder, host="127.0.0.1"):
        handler = functools.partial(Handler, directory=folder)
        servers.append(server := http.server.ThreadingHTTPServer((host, 0), handler))
        server.asked, server.place = [], f"{host}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
