"""Real clients in the sandbox, against servers that the tests start on loopback."""

import asyncio
import os
import subprocess
import sys
import zipfile

import pytest

from roost.core.settings.sandbox import Confinement, Sandbox
from roost.gateway.egress import MAX_NOTICES, Egress, Refusals, egress
from support import mcp_server
from support.model import call
from support.server import notices, tool_results
from support.system import need

AGENT = {"id": "a", "sandbox": "required", "permissionMode": "auto"}


def outputs(events):
    return [result["output"] for result in tool_results(events)]


@pytest.fixture
def published(tmp_path_factory, site):
    """A package index and a git repository."""
    folder = tmp_path_factory.mktemp("published")
    (folder / "simple/tiny").mkdir(parents=True)
    with zipfile.ZipFile(folder / "simple/tiny/tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('tiny works')")
        wheel.writestr(
            "tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0"
        )
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    (folder / "repo").mkdir()
    (folder / "repo/file").write_text("cloned")
    git = [need("git"), "-c", "user.name=a", "-c", "user.email=a@a.invalid"]
    for step in ("init", "add file", "commit -m first", "update-server-info"):
        subprocess.run([*git, *step.split()], cwd=folder / "repo", check=True, capture_output=True)
    return site(folder, "127.0.0.2")


def test_pip_installs_and_git_clones_through_the_proxy(serve, published):
    server, url = serve(AGENT, privateAddresses=["127.0.0.2"]), f"http://{published.place}"
    python = os.path.realpath(sys.executable)
    options = f"-q --disable-pip-version-check --trusted-host 127.0.0.2 -i {url}/simple -t lib"
    message = call("Bash", command=f"{python} -m pip install {options} tiny; {python} lib/tiny.py")
    message += call("Bash", command=f"git clone -q {url}/repo/.git && cat repo/file")
    message += call("Bash", command=f"{need('curl')} -sp {url}/repo/file")  # by CONNECT
    installed, cloned, tunnelled = outputs(server.stream("a", message))
    assert installed.endswith("tiny works")
    assert cloned == tunnelled == "cloned"


def test_the_shell_webfetch_and_mcp_all_follow_network(serve, published):
    url = f"http://{published.place}/repo/file"
    remote = {"mcpServers": {"far": {"url": url}, "old": {"type": "sse", "url": url}}}
    server = serve(
        AGENT | {"id": "none", "network": "none"} | remote,
        AGENT | {"id": "others", "network": ["*.example"]} | remote,
        AGENT | {"id": "named", "network": ["127.0.0.2"]},
        privateAddresses=[published.place],
    )
    message = call("Bash", command=f"curl -s {url}") + call("WebFetch", url=url)
    for agent in ("none", "others"):
        events = server.stream(agent, message)
        said = outputs(events) + notices(events)
        assert len(said) == 5
        assert all("refused a connection to 127.0.0.2" in one and "`network" in one for one in said)
    assert not published.asked
    assert outputs(server.stream("named", message)) == ["cloned", "cloned"]


def test_localhost_in_network_reaches_the_listed_port_and_no_other(serve, site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    (folder / "file").write_text("reached")
    listed, other = site(folder), site(folder)
    server = serve(
        AGENT | {"network": ["localhost"]},
        AGENT | {"id": "others", "network": ["*.example"]},
        privateAddresses=[f"localhost:{listed.server_port}"],
    )
    direct = call("Bash", command=f"curl -s localhost:{listed.server_port}/file")
    proxied = call("Bash", command=f"curl -s --noproxy '' {other.place}/file")
    reached, refused = outputs(server.stream("a", direct + proxied))
    assert reached == "reached"
    assert "privateAddresses" in refused
    server.run("others", direct)
    assert (listed.asked, other.asked) == (["/file"], [])


def test_an_mcp_server_on_this_machine_works_once_it_is_listed(serve):
    command = [sys.executable, mcp_server.__file__, "http"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            place = f"localhost:{int(process.stdout.readline())}"
            servers = {"near": {"url": f"http://{place}/mcp"}}
            server = serve(AGENT | {"mcpServers": servers}, privateAddresses=[place])
            assert outputs(server.stream("a", call("mcp__near__header", name="host"))) == [place]
        finally:
            process.kill()


def confinement(tmp_path, **settings):
    return Confinement(sandbox=Sandbox(), state=tmp_path / ("deep" * 30), writable=[], **settings)


async def ask(path, request):
    folder = os.open(path.parent, os.O_RDONLY)
    reader, writer = await asyncio.open_unix_connection(f"/proc/self/fd/{folder}/{path.name}")
    os.close(folder)
    writer.write(request)
    return reader, writer


async def answer(path, request):
    reader, writer = await ask(path, request)
    try:
        return await reader.readline()
    finally:
        writer.close()


async def test_refusals_do_not_flood_the_log(tmp_path):
    told = []
    async with egress(confinement(tmp_path), told.append) as path:
        for number in [0, 0, *range(50)]:
            assert b"403" in await answer(
                path, b"CONNECT n%d.invalid:443 HTTP/1.1\r\n\r\n" % number
            )
    assert len(told) == MAX_NOTICES + 1
    assert "n1.invalid" in told[1].message and "not listed" in told[-1].message
    assert not path.parent.exists()


@pytest.mark.parametrize(
    "line",
    [
        b"CONNECT a.invalid HTTP/1.1",
        b"CONNECT a.invalid:99999 HTTP/1.1",
        b"CONNECT \x1b[2J:80 HTTP/1.1",
        b"GET http://a.invalid@b.invalid/ HTTP/1.1",
        b"GET ftp://a.invalid/ HTTP/1.1",
        b"GET /v1/models HTTP/1.1",
        b"x" * 100_000,
    ],
    ids=lambda line: repr(line[:30]),
)
async def test_a_malformed_request_gets_400(tmp_path, line):
    async with egress(confinement(tmp_path)) as path:
        assert b" 400 " in await answer(path, line + b"\r\n\r\n")


@pytest.mark.slow
async def test_the_proxy_works_only_during_a_run(tmp_path, published):
    way_out = Egress(confinement(tmp_path, network="public", private_addresses=[published.place]))
    await way_out.listen()
    connect = f"CONNECT {published.place} HTTP/1.1\r\n\r\n".encode()
    with way_out.serving(Refusals()):
        reader, writer = await ask(way_out.socket, connect)
        assert b" 200 " in await reader.readuntil(b"\r\n\r\n")
    assert await reader.read() == b""
    assert b" 403 " in await answer(way_out.socket, connect)
    writer.close()
    way_out.close()
