import json
import subprocess

import pytest

from support.command import Terminal
from support.server import ROOST


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def configure(tmp_path, model):
    """Writes a configuration, and starts no server."""

    def configure(*agents, name="agents.yaml", **config):
        (tmp_path / name).write_text(json.dumps(model.config(*agents, **config)))

    return configure


@pytest.fixture(params=["server", "in-process"])
def either(request, serve, configure):
    return serve if request.param == "server" else configure


@pytest.fixture
def terminal():
    opened = []

    def terminal(*arguments, **size):
        opened.append(Terminal(*arguments, **size))
        return opened[-1]

    yield terminal
    for each in opened:
        each.close()


@pytest.fixture
def spawn():
    processes = []

    def spawn(*arguments):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen([ROOST, *arguments], text=True, **pipes))
        return processes[-1]

    yield spawn
    for process in processes:
        with process:
            process.kill()
