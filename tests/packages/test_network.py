"""What a package reaches. The outside world is a proxy of the operator's, on loopback."""

import http.server
import socket
import ssl
import subprocess
import threading

import pytest

from support.model import call
from support.packages import agent, install, toolpack
from support.running import SANDBOX_ON, entry, node_of, value_of
from support.system import need

pytestmark = pytest.mark.slow

# None of these clients reads the proxy variables.
DIRECT = """
    import _socket, asyncio, http.client, ipaddress, socket, ssl, subprocess, sys

    def plain(host):
        client = http.client.HTTPConnection(host, timeout=30)
        client.request("GET", "/")
        assert ipaddress.ip_address(client.sock.getpeername()[0]).is_global
        return client.getresponse().read().decode()

    def secure(host, authority):
        context = ssl.create_default_context(cadata=authority)
        with context.wrap_socket(socket.socket(), server_hostname=host) as own:
            own.connect((host, 443))
            own.sendall(f"GET / HTTP/1.0\\r\\nHost: {host}\\r\\n\\r\\n".encode())
            return own.makefile().read().split()[-1]

    async def awaited(host):
        reader, writer = await asyncio.open_connection(host, 80)
        writer.write(f"GET / HTTP/1.0\\r\\nHost: {host}\\r\\n\\r\\n".encode())
        return (await reader.read()).decode().split()[-1]

    def child(host):
        code = f"import direct; print(direct.plain({host!r}))"
        return subprocess.check_output([sys.executable, "-S", "-c", code], text=True).strip()

    def own_server():
        with socket.create_server(("127.0.0.1", 0)) as server:
            socket.create_connection(("localhost", server.getsockname()[1])).sendall(b"own")
            return server.accept()[0].recv(3).decode()

    def fails(attempt, *arguments):
        try:
            attempt(*arguments)
        except OSError:
            return True
        return False

    def run(context, authority, port):
        host = "www.site.test"
        reached = [plain(host), secure(host, authority), asyncio.run(awaited(host)), child(host)]
        refused = [fails(plain, name) for name in ("other.test", "badsite.test")]
        for kind in (socket.socket, _socket.socket):
            refused.append(fails(kind().connect, ("127.0.0.1", port)))
        return [*reached, own_server(), *refused]
"""
FETCH = "from urllib.request import urlopen\ndef run(host): return urlopen(f'http://{host}').read().decode()"
NAMES = ["www.site.test", "other.test", "badsite.test"]
SITE = {"permissions": {"network": {"level": "restricted", "allowed_domains": ["site.test"]}}}


class World(http.server.BaseHTTPRequestHandler):
    """Plays a proxy, and every site behind it. A page holds its host's name."""

    def do_CONNECT(self):
        self.server.asked.append(self.path)
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        if self.path.endswith(":443"):
            self.request = self.server.tls.wrap_socket(self.request, server_side=True)
            self.setup()
        self.handle_one_request()
        self.request.shutdown(socket.SHUT_WR)

    def do_GET(self):
        self.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(self.host)}\r\n\r\n".encode())
        self.wfile.write(self.host.encode())

    host = property(lambda self: self.headers["Host"])

    def log_message(self, *_):
        pass


@pytest.fixture
def world(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "site.pem"
    options = (
        "req -x509 -newkey ed25519 -nodes -subj /CN=site -addext subjectAltName=DNS:*.site.test"
    )
    command = [need("openssl"), *options.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), World) as server:
        server.asked, server.authority = [], certificate.read_text()
        server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.tls.load_cert_chain(certificate, key)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
async def test_code_that_ignores_the_proxy_reaches_its_hosts_and_no_others(
    model, tmp_path, world, backend
):
    code = DIRECT.replace("context, authority, port", f"context, authority={world.authority!r}")
    with socket.create_server(("127.0.0.1", 0)) as outside:
        code = code.replace(", port))", f", {outside.getsockname()[1]}))")
        install(agent(tmp_path, "direct", code, SITE))
        settings = SANDBOX_ON | {"sandbox": {"backend": backend}, "privateAddresses": NAMES}
        async with node_of(model, entry("direct"), **settings) as node:
            assert await value_of(node, "direct") == [*["www.site.test"] * 4, "own", *[True] * 4]
    assert set(world.asked) == {"www.site.test:80", "www.site.test:443"}


async def test_a_refused_host_is_named_with_the_setting_that_allows_it(model, tmp_path, world):
    install(toolpack(tmp_path, "fetcher", FETCH, **SITE))
    install(toolpack(tmp_path, "offline", FETCH))
    code = "def run(context): context.run_tool('fetcher', host=context.goal)"
    install(agent(tmp_path, "asker", code, termination={"stop_on_consecutive_errors": 1}))
    packs = {"packs": ["fetcher", "offline"], "sandbox": "auto"}
    entries = [{"id": "a", **packs}, {"id": "narrow", "network": ["site.test"], **packs}]
    guard = {"allowedDomains": {"fetcher": ["other.test"], "offline": ["other.test"]}}
    settings = SANDBOX_ON | {"guard": guard, "privateAddresses": NAMES}
    async with node_of(model, *entries, entry("asker"), **settings) as node:

        async def fetch(caller, pack, host):
            return (await node.run(caller, call(f"pack__{pack}__run", host=host))).text

        assert await fetch("a", "fetcher", "www.site.test") == "result: www.site.test"
        assert await fetch("a", "fetcher", "other.test") == "result: other.test"
        assert "other.test: offline declares no network" in await fetch(
            "a", "offline", "other.test"
        )
        said = await fetch("narrow", "fetcher", "www.site.test")
        assert "www.site.test: it is not in the agent's `network`" in said
        error = (await node.run("asker", "badsite.test")).error
        assert "to badsite.test" in error and "`guard.allowedDomains.fetcher`" in error
    assert set(world.asked) == {"www.site.test:80", "other.test:80"}
