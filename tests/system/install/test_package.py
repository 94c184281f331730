"""The package, installed away from the checkout with one line, as a new user does it."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.agents import KEY, offline, shell
from support.command import Terminal
from support.local_model import share_starter
from support.runtimes import share_runtimes
from support.server import Server
from support.workflows import Repository, verdict

pytestmark = pytest.mark.timeout(600)

PIPX = "pipx==1.18.4"


def run(line):
    done = subprocess.run(
        line, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def programs(repository, tmp_path, monkeypatch):
    """The folder that uv and pipx put commands in. PATH has it and the system's folders only."""
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "uv").symlink_to(find_uv_bin())
    monkeypatch.setenv("PATH", f"{folder}:{os.defpath}")
    for name in ("UV_TOOL_BIN_DIR", "PIPX_BIN_DIR"):
        monkeypatch.setenv(name, str(folder))
    for name in ("UV_PYTHON", "PIPX_DEFAULT_PYTHON"):
        monkeypatch.setenv(name, os.path.realpath(sys.executable))
    for name in ("UV_CONSTRAINT", "UV_BUILD_CONSTRAINT"):
        monkeypatch.setenv(name, str(repository / "constraints.txt"))
    return folder


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel, repository):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    source = repository / "src"
    assert names == {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    assert any(name.startswith("roost/store/migrations/versions/0002") for name in names)
    assert not [name for name in names if "/test" in name or "scripted" in name]


@pytest.mark.agents
@pytest.mark.local_model
@pytest.mark.parametrize(("tool", "source"), [("uv tool", "git"), ("pipx", "wheel")])
def test_one_line_installs_a_roost_that_does_the_whole_job(
    tool, source, programs, wheel, repository, tmp_path, monkeypatch
):
    if tool == "pipx":
        run(f"uv tool install {PIPX}")
    url = wheel.as_uri() if source == "wheel" else f"git+{repository.as_uri()}"
    run(f"{tool} install 'roost[slack] @ {url}'")
    roost = programs / "roost"
    add_the_local_extra_as_advised(roost, tool)
    assert "slack_sdk" in run(f"ls {roost.resolve().parents[1]}/lib/*/site-packages")
    example = shutil.copytree(repository / "examples/fix-and-merge", tmp_path / "example")
    monkeypatch.setattr("support.command.ROOST", str(roost))
    merge_a_change(example, monkeypatch)
    serve_the_page(roost, example, repository)


def add_the_local_extra_as_advised(roost, tool):
    command = [roost, "run", "--json", "What is the capital of France?"]
    refused = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert refused.returncode == 1 and "Traceback" not in refused.stderr
    [advised] = set(re.findall(rf"{tool} install .*'", refused.stderr + refused.stdout))
    assert "'roost[local,slack] @ " in advised
    run(advised)
    share_starter(os.environ["ROOST_HOME"])
    answer = json.loads(run("roost run --json 'What is the capital of France?'"))
    assert "Paris" in answer["text"] and answer["usage"]["output_tokens"] > 0


def merge_a_change(example, monkeypatch):
    share_runtimes(os.environ["ROOST_HOME"], "claude")
    shop = Repository(example / "shop", {})
    mend = shell("claude", "sed -i 's/sum(price/sum(price * quantity/' cart.py")
    task = f"The cart total is wrong\n{mend}{verdict(True)}[[say Mended.]]"
    arguments = "run", "--config", str(example), "--agent", "fix", task
    with offline() as network:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", network.model.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        with closing(Terminal(*arguments, trusting=False, enter=network.enter)) as shown:
            shown.expect("Approve?")
            shown.type("y\n")
            assert "Merged into main" in shown.finish()
    assert shop.git("diff", "--name-only", shop.first) == "cart.py"


def serve_the_page(roost, example, repository):
    server = Server(example, os.environ["ROOST_HOME"], ["--config", str(example)])
    server.command[0] = str(roost)
    assets = repository / "src/roost/doors/web/assets"
    with closing(server):
        server.start()
        assert b"assets/main.js" in server.open("GET", "/").read()
        for file in filter(Path.is_file, assets.rglob("*")):
            served = server.open("GET", f"/assets/{file.relative_to(assets)}")
            assert served.read() == file.read_bytes(), file
