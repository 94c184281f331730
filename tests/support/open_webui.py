"""Holds a three-turn chat in the real Open WebUI, and checks that it is one session of three runs.

An argument names a file for a picture of the chat.
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from PIL import Image
from uv import find_uv_bin

from support.browser import chromium, expect
from support.model import ScriptedModel, call
from support.needs import CACHE
from support.server import Server, until

VERSION = "0.12.4"
FOLDER = CACHE / f"open-webui-{VERSION}"
# They run models of its own, and would bring gigabytes of PyTorch.
LEFT_OUT = "accelerate sentence-transformers faster-whisper rapidocr opencv-python-headless"
# It is to reach nothing but Roost. With no model for embeddings, it sends whole documents.
SETTINGS = {
    "OFFLINE_MODE": "true",
    "ENABLE_OLLAMA_API": "false",
    "ANONYMIZED_TELEMETRY": "false",
    "BYPASS_EMBEDDING_AND_RETRIEVAL": "true",
    "RAG_EMBEDDING_ENGINE": "openai",
    "WEBUI_AUTH": "false",
    "DEFAULT_MODELS": "helper",
}


def install():
    if not (FOLDER / "bin" / "open-webui").exists():
        uv = find_uv_bin()
        subprocess.run([uv, "venv", "--clear", "-p", "3.11", FOLDER], check=True)
        (excluded := FOLDER / "excluded.txt").write_text(LEFT_OUT.replace(" ", "\n"))
        options = ["-p", FOLDER, "--excludes", excluded, f"open-webui=={VERSION}"]
        subprocess.run([uv, "pip", "install", *options], check=True)


@contextlib.contextmanager
def open_webui(server, folder):
    """Starts it with Roost as its one connection, and gives its address."""
    env = SETTINGS | {"PATH": os.environ["PATH"], "HOME": str(folder), "DATA_DIR": str(folder)}
    env |= {"OPENAI_API_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": server.token}
    command = [FOLDER / "bin" / "open-webui", "serve", "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, cwd=folder, env=env, stdout=sys.stderr) as process:

        def ports():
            assert process.poll() is None, "Open WebUI has exited"
            sockets = psutil.Process(process.pid).net_connections("tcp")
            return [one.laddr.port for one in sockets if one.status == psutil.CONN_LISTEN]

        try:
            until(ports, 600)
            yield f"http://127.0.0.1:{ports()[0]}"
        finally:
            process.kill()


def chat(page, folder):
    def say(message, answer):
        page.locator("#chat-input").click()
        page.keyboard.insert_text(message)
        page.locator("#send-message-button").click()
        expect(page.locator("#response-content-container").last).to_contain_text(answer)
        expect(page.get_by_label("Regenerate").last).to_be_visible()

    page.get_by_role("button", name="Okay, Let's Go!").click()
    (folder / "tides.txt").write_text("High water is at noon.")
    Image.new("RGB", (64, 64), "teal").save(folder / "sea.png")
    for name in ("tides.txt", "sea.png"):
        with page.expect_response(lambda one: "/api/v1/files/" in one.url):
            page.locator("input[type=file][multiple]").first.set_input_files(folder / name)
    say("When is high water? [[say At noon.]]", "At noon.")
    say(call("Bash", command="echo x >> calls") + " [[count]]", "count=2")
    say("And now? [[count]]", "count=3")
    expect(page).to_have_title(re.compile("^When is high water"))


def main(picture=None):
    install()
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder, model = Path(name), ScriptedModel()
        stack.callback(model.stop)
        server = Server(folder, folder / "roost", env={"HOME": name})
        server.configure(model.config({"id": "helper", "allowedTools": ["Bash"], "cwd": "."}))
        stack.callback(server.start().close)
        (folder / "webui").mkdir()
        url = stack.enter_context(open_webui(server, folder / "webui"))
        page = stack.enter_context(chromium()).new_page()
        page.set_default_timeout(120_000)
        page.goto(url)
        try:
            chat(page, folder)
        finally:
            if picture:
                page.screenshot(path=picture)
        [session], runs = server.get("/v1/sessions"), server.get("/v1/runs")
        first = server.get(f"/v1/sessions/{session['id']}")["messages"][0]["content"]
        assert [run["state"] for run in runs] == ["completed"] * 3
        assert str(first).count("High water is at noon.") == 1 and model.requests()[0]["has_image"]
        assert (folder / "calls").read_text() == "x\n"
        print(f"Open WebUI {VERSION}: one session with three runs, titled {session['summary']!r}")


if __name__ == "__main__":
    main(*sys.argv[1:])
