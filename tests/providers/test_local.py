"""The real starter model, run by the real llama.cpp."""

import asyncio
import contextlib
import json
import os
import shutil
import sys
import termios
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import psutil
import pytest

from roost.core.errors import RoostError
from roost.core.settings.provider import STARTER_MODEL
from roost.providers.calls import ProviderError
from roost.providers.client import ModelClient
from roost.providers.formats.registry import FORMATS
from roost.providers.local.fetch import choose
from roost.providers.local.servers import LOCAL_CONTEXT_WINDOW, LocalServers
from support.local_model import LOCAL_ENDPOINT, share_starter, starter_file
from support.model_calls import ask, user

REPO = "someone/tiny-GGUF"
FILES = ["README.md", "tiny-Q2_K.gguf", "tiny-Q8_0.gguf", "mmproj-Q4_K_M.gguf"]
PREPARE_AND_WAIT = """
import asyncio, pathlib, sys
from roost.core.settings.provider import Endpoint
from roost.providers.client import ModelClient
async def main():
    client = ModelClient(pathlib.Path(sys.argv[1]))
    await client.prepare(Endpoint(name="local", api="openai", base_url=""), sys.argv[2])
    print("ready", flush=True)
    await asyncio.Event().wait()
asyncio.run(main())
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.seen.append((self.command, self.path))
        size = starter_file().stat().st_size
        self.listing = b""
        if f"{REPO}/tree/" in self.path:
            entries = [{"type": "file", "path": name, "size": size, "oid": "1"} for name in FILES]
            self.listing = json.dumps(entries).encode()
        self.send_response(200 if REPO in self.path else 404)
        self.send_header("content-length", len(self.listing) or size * (REPO in self.path))
        self.send_header("etag", '"1"')
        self.send_header("x-repo-commit", "a" * 40)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        if self.listing or REPO not in self.path:
            self.wfile.write(self.listing)
        else:
            with starter_file().open("rb") as file:
                shutil.copyfileobj(file, self.wfile)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    starter_file()
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()
    shutil.rmtree(tmp_path / "models", ignore_errors=True)


def servers(parent=None):
    children = psutil.Process(parent).children()
    running = (child for child in children if child.status() != psutil.STATUS_ZOMBIE)
    return [child for child in running if "roost.providers.local.serve" in child.cmdline()]


async def until_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE or process.ppid() == os.getpid():
            await asyncio.sleep(0.02)


async def chat(client, model, text="Hi"):
    return await ask(client, LOCAL_ENDPOINT, user(text), model=model, max_output_tokens=3)


@pytest.mark.local_model
async def test_the_starter_answers_without_the_network(client, tmp_path, hub, capfd):
    share_starter(tmp_path)
    deltas, answer = await chat(client, STARTER_MODEL, "Write a long story.")
    assert "".join(delta.text for delta in deltas) == answer.message.text != ""
    assert answer.usage.input_tokens > answer.usage.output_tokens > 0
    with pytest.raises(ProviderError) as caught:
        await chat(client, STARTER_MODEL, "word " * LOCAL_CONTEXT_WINDOW)
    assert caught.value.kind == "overflow"
    assert hub.seen == []
    assert capfd.readouterr() == ("", "")
    assert not list(starter_file().parent.rglob("*.safetensors"))


@pytest.mark.local_model
async def test_the_converted_starter_knows_what_the_original_knows(tmp_path):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    body = {"messages": question, "temperature": 0, "max_tokens": 12}
    local = LocalServers(tmp_path)
    try:
        served = await local.endpoint(str(starter_file()))
        url, headers = f"{served.base_url}/chat/completions", FORMATS["openai"].headers(served)
        async with aiohttp.request("POST", url, json=body, headers=headers) as response:
            reply = await response.json()
    finally:
        await local.close()
    assert "Paris" in reply["choices"][0]["message"]["content"]


@pytest.mark.local_model
async def test_one_private_server_is_shared_restarted_and_stopped(client, monkeypatch):
    model = str(starter_file().parent)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-private")
    starts = [asyncio.create_task(client.prepare(LOCAL_ENDPOINT, model)) for _ in range(3)]
    await asyncio.sleep(0)
    starts[0].cancel()
    await asyncio.gather(*starts[1:])
    (server,) = servers()
    assert "OPENAI_API_KEY" not in server.environ()
    (address,) = [c.laddr for c in server.net_connections() if c.status == psutil.CONN_LISTEN]
    assert address.ip == "127.0.0.1"
    url = f"http://127.0.0.1:{address.port}/v1/chat/completions"
    async with aiohttp.request("POST", url, json={}) as response:
        assert response.status == 401
    server.kill()
    await until_gone(server)
    assert (await chat(client, model))[1].usage.output_tokens
    await client.close()
    assert servers() == []


@pytest.mark.local_model
async def test_a_gguf_is_downloaded_once_even_by_two_at_a_time(client, tmp_path, hub):
    other = ModelClient(tmp_path)
    await asyncio.gather(client.prepare(LOCAL_ENDPOINT, REPO), other.prepare(LOCAL_ENDPOINT, REPO))
    await other.close()
    await client.close()
    downloads = [path for method, path in hub.seen if method == "GET" and "/resolve/" in path]
    assert downloads == [f"/{REPO}/resolve/main/tiny-Q8_0.gguf"]
    hub.seen.clear()
    assert (await chat(client, REPO))[1].usage.output_tokens
    assert hub.seen == []


@pytest.mark.local_model
async def test_a_download_shows_progress_and_the_server_ends_with_roost(tmp_path, hub):
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    command = (sys.executable, "-c", PREPARE_AND_WAIT, tmp_path, f"{REPO}:q2_k")
    pipe = asyncio.subprocess.PIPE
    roost = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=terminal)
    try:
        assert await roost.stdout.readline() == b"ready\n"
        assert b"100%" in os.read(screen, 65536)
        (server,) = servers(roost.pid)
    finally:
        roost.kill()
        await roost.wait()
        os.close(screen)
        os.close(terminal)
    await until_gone(server)


@pytest.mark.local_model
@pytest.mark.parametrize(
    ("model", "said"),
    [
        ("someone/missing", "404. Check the name"),
        (f"{REPO}:Q5", "tiny-Q2_K.gguf, tiny-Q8_0.gguf"),
        ("../up", "names no local model"),
        ("{}/none.gguf", "does not exist"),
        ("{}/page.gguf", "not a GGUF file"),
        ("{}/cut.gguf", "did not start"),
    ],
)
async def test_a_model_that_cannot_run_says_why(client, tmp_path, hub, model, said):
    (tmp_path / "page.gguf").write_text("<html>")
    with starter_file().open("rb") as file:
        (tmp_path / "cut.gguf").write_bytes(file.read(4096))
    with pytest.raises(ProviderError, match=said) as caught:
        await client.prepare(LOCAL_ENDPOINT, model.format(tmp_path))
    assert caught.value.kind == "refused"
    assert servers() == []


async def test_a_missing_extra_says_what_to_install(client, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ProviderError, match=r"pip install --editable '.*\[local\]'") as caught:
        await client.prepare(LOCAL_ENDPOINT, STARTER_MODEL)
    assert f"{sys.executable} -m pip" in str(caught.value)


SHARDS = [f"Q4_K_M/m-Q4_K_M-0000{n}-of-00002.gguf" for n in (1, 2)]


@pytest.mark.parametrize(
    ("names", "wanted", "chosen"),
    [
        (["m-Q8_0.gguf", *SHARDS], "", SHARDS),
        (["m-Q8_0.gguf", *SHARDS], SHARDS[0], SHARDS),
        (["m-BF16.gguf", "m-F16.gguf"], "f16", ["m-F16.gguf"]),
        (["odd.GGUF", "mmproj-F16.gguf"], "", ["odd.GGUF"]),
    ],
)
def test_a_sensible_file_is_chosen(names, wanted, chosen):
    assert choose("a/b", names, wanted) == chosen


@pytest.mark.parametrize(
    ("names", "said"),
    [
        (["x-Q4_0.gguf", "y-Q4_0.gguf"], "a/b:FILE.*x-Q4_0.gguf, y-Q4_0.gguf"),
        (["model.safetensors"], "no GGUF file"),
        (SHARDS[:1], "1 of the 2 files"),
    ],
)
def test_an_unclear_choice_is_explained(names, said):
    with pytest.raises(RoostError, match=said):
        choose("a/b", names)
