import asyncio
import gzip
import re
import subprocess
import sys

import psutil
import pytest
from aiohttp import web

from roost.core.settings.mcp_server import McpServer
from roost.tools.base import ToolError
from roost.tools.mcp import connection
from support import mcp_server

pytestmark = pytest.mark.slow


def use(bench, **settings):
    bench.settings["mcp_servers"] = {"test": McpServer(**mcp_server.stdio_settings(**settings))}


@pytest.fixture
def listen():
    processes = []

    def start(transport, port=0):
        command = [sys.executable, mcp_server.__file__, transport, str(port)]
        processes.append(process := subprocess.Popen(command, stdout=subprocess.PIPE))
        return int(process.stdout.readline())

    yield start
    for process in processes:
        process.kill()
        process.communicate()


async def test_a_stdio_server_is_kept_between_runs_and_ended_on_close(bench, monkeypatch):
    monkeypatch.setenv("SERVER_SECRET", "hush")
    use(bench, env={"GIVEN": "yes"})
    offer = await bench.offer()
    assert offer.mcp_servers == [{"name": "test", "status": "connected"}]
    echo, fail = offer.tools["mcp__test__echo"], offer.tools["mcp__test__fail"]
    assert (echo.access, echo.parallel, fail.parallel) == ("other", True, False)
    assert await bench.text("mcp__test__variable", name="GIVEN") == "yes"
    assert await bench.text("mcp__test__variable", name="SERVER_SECRET") == "unset"
    assert "[Cut: 1,972,000 more" in await bench.text("mcp__test__echo", text="x" * 2_000_000)
    assert (await bench.call("mcp__test__fail")).is_error
    assert (await bench.call("mcp__test__picture")).images[0].media_type == "image/png"
    with pytest.raises(ToolError, match="required: text"):
        await bench.prepare("mcp__test__echo")
    pid = await bench.text("mcp__test__pid")
    await bench.launcher.end("run")
    assert await bench.text("mcp__test__pid") == pid
    await bench.toolbox.close()
    assert not bench.alive(pid)


async def test_a_server_that_dies_in_a_call_fails_it_and_starts_again(bench):
    use(bench)
    later = await bench.prepare("mcp__test__echo", text="back")
    with pytest.raises(ToolError, match="dying on purpose"):
        await bench.call("mcp__test__die")
    assert (await later()).text == "back"


@pytest.mark.parametrize(("transport", "path"), [("http", "mcp"), ("sse", "sse")])
async def test_a_remote_server_works_and_is_found_again_after_it_dies(
    bench, listen, transport, path
):
    port = listen(transport)
    url = f"http://127.0.0.1:{port}/{path}"
    server = McpServer(transport=transport, url=url, headers={"X-Key": "hush"})
    bench.settings = {"mcp_servers": {"test": server}}
    assert await bench.text("mcp__test__header", name="x-key") == "hush"
    assert "[Cut: " in await bench.text("mcp__test__echo", text="x" * 2_000_000)
    with pytest.raises(ToolError, match="MCP server test failed"):
        await bench.call("mcp__test__die")
    listen(transport, port)
    assert await bench.text("mcp__test__echo", text="back") == "back"


async def test_an_older_server_that_forgets_its_session_gets_the_call_once(bench, serve_app):
    sessions, calls = [], []

    async def respond(request):
        message = await request.json() if request.method == "POST" else {}
        if "id" not in message:
            return web.Response(status=202 if message else 405)
        if message["method"] == "initialize":
            sessions.append("session")
            result = {"protocolVersion": "2025-03-26", "capabilities": {"tools": {}}}
            result["serverInfo"] = {"name": "old", "version": "1"}
        elif not sessions:
            return web.Response(status=404)
        elif message["method"] == "tools/list":
            result = {"tools": [{"name": "count", "inputSchema": {"type": "object"}}]}
        else:
            calls.append(message)
            result = {"content": [], "structuredContent": {"calls": len(calls)}}
        reply = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        return web.json_response(reply, headers={"Mcp-Session-Id": "session"})

    url, _ = await serve_app(respond)
    bench.settings = {"mcp_servers": {"old": McpServer(transport="http", url=url)}}
    action = await bench.prepare("mcp__old__count")
    sessions.clear()
    assert (await action()).text == '{"calls": 1}'


async def test_a_call_has_a_deadline(bench):
    use(bench, timeout_seconds=0.2)
    with pytest.raises(ToolError, match=r"no answer in 0\.2 seconds"):
        await bench.call("mcp__test__hang")


async def test_a_cancelled_call_leaves_the_server_usable(bench):
    use(bench)
    call = asyncio.create_task((await bench.prepare("mcp__test__hang"))())
    pid = await bench.text("mcp__test__pid")
    call.cancel()
    assert await bench.text("mcp__test__pid") == pid


async def test_an_idle_server_is_ended(bench, monkeypatch):
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0.5)
    use(bench)
    pid = await bench.text("mcp__test__pid")
    await bench.until(lambda: not bench.alive(pid))
    assert await bench.text("mcp__test__pid") != pid


@pytest.mark.parametrize(
    ("command", "args", "message"),
    [
        ("sh", ["-c", "echo banner; echo TOKEN is missing >&2"], "TOKEN is missing"),
        ("no-such-program", [], "No such file"),
        ("sh", ["-c", "head -c 40000000 /dev/zero; sleep 600"], "over 32 MiB"),
    ],
)
async def test_a_server_that_cannot_connect_is_a_warning(bench, command, args, message):
    use(bench, command=command, args=args)
    offer = await bench.offer()
    assert offer.mcp_servers == [{"name": "test", "status": "failed"}]
    assert message in offer.warnings[0]
    assert "Read" in offer.tools


async def test_a_silent_server_is_given_up_on_and_ended(bench, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.2)
    before = set(psutil.Process().children())
    use(bench, command="sleep", args=["600"])
    assert "no answer in 0.2 seconds" in (await bench.offer()).warnings[0]
    assert set(psutil.Process().children()) <= before


async def test_names_are_made_safe_without_collisions(bench):
    names = ["a.b", "a_b", "x" * 80 + "1", "x" * 80 + "2"]
    use(bench, env={"EXTRA_TOOLS": " ".join([*names, "no.way"])})
    bench.settings |= {"tools": [], "disallowed_tools": ["mcp__test__no.way"]}
    offered = (await bench.offer()).tools
    assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in offered)
    odd = [name for name in offered if re.match("mcp__test__(a_b|x|no)", name)]
    assert sorted([await bench.text(name) for name in odd]) == names
    assert await bench.text("mcp__test__a_b") == "a_b"


async def use_plain_server(bench, serve_app, call):
    """`call` gives a result or a whole response for each call of the server's one tool."""

    async def respond(request):
        message = await request.json() if request.method == "POST" else {}
        if "id" not in message:
            return web.Response(status=202 if message else 405)
        if message["method"] == "initialize":
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
            result["serverInfo"] = {"name": "plain", "version": "1"}
        elif message["method"] == "tools/list":
            result = {"tools": [{"name": "get", "inputSchema": {"type": "object"}}]}
        elif message["method"] != "tools/call":
            return web.Response(status=400)
        elif isinstance(result := call(), web.Response):
            return result
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})

    url, _ = await serve_app(respond)
    bench.settings = {"mcp_servers": {"plain": McpServer(url=url)}}


@pytest.mark.parametrize(
    ("text", "shown"), [("Found one.", 'Found one.\n{"id": 7}'), ('{ "id":7 }', '{ "id":7 }')]
)
async def test_structured_content_is_shown_once_beside_the_text(bench, serve_app, text, shown):
    result = {"content": [{"type": "text", "text": text}], "structuredContent": {"id": 7}}
    await use_plain_server(bench, serve_app, lambda: result)
    assert await bench.text("mcp__plain__get") == shown


async def test_a_refusal_or_a_huge_answer_fails_one_call_and_says_why(bench, serve_app):
    huge = gzip.compress(b" " * 40_000_000, 1)
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    answers = [web.Response(status=401), web.Response(body=huge, headers=headers), {"content": []}]
    await use_plain_server(bench, serve_app, lambda: answers.pop(0))
    for why in ("credential is wrong", "over 32 MiB"):
        with pytest.raises(ToolError, match=why):
            await bench.call("mcp__plain__get")
    assert await bench.text("mcp__plain__get") == "[No output]"


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_a_wrong_credential_is_a_warning_that_names_the_setting(bench, serve_app, transport):
    url, _ = await serve_app(lambda _: web.Response(status=401))
    bench.settings = {"mcp_servers": {"far": McpServer(transport=transport, url=url)}}
    [warning] = (await bench.offer()).warnings
    assert "credential is wrong" in warning and "`mcpServers.far.headers`" in warning
