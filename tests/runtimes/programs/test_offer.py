"""A person at a terminal is offered the coding agent that is missing."""

import json
from contextlib import closing

import psutil
import pytest

from support.command import Terminal, roost
from support.npm_registry import STARTED
from support.server import is_alive, until
from support.workflows import Repository

pytestmark = pytest.mark.agents

QUESTION = "Gemini CLI is not installed. Install it now? [Y/n]"
COMMAND = "`roost runtimes install gemini`"


@pytest.fixture
def shop(home, model, tmp_path, monkeypatch):
    Repository(tmp_path / "shop", {"cart.py": ""})
    coder = {"id": "coder", "runtime": "gemini", "sandbox": "off"}
    config = model.config(coder, api="gemini", server={"port": 0})
    fix = {"id": "fix", "runtime": "workflow", "cwd": "shop", "sandbox": "off"}
    config["agents"].append(fix | {"steps": [{"id": "build", "agent": "coder"}]})
    (tmp_path / "agents.yaml").write_text(json.dumps(config))
    monkeypatch.chdir(tmp_path)


def test_run_installs_the_agent_of_a_step_and_goes_on(shop, registry, home):
    registry("true")
    assert COMMAND in roost("run", "-a", "fix", "Mend it", code=1).stderr
    assert not (home / "runtimes/gemini").exists()
    with closing(Terminal("run", "-a", "fix", "Mend it")) as shown:
        shown.expect(QUESTION)
        shown.type("\n")
        shown.expect("Gemini CLI is installed.")
        shown.finish(1)
        assert b"Installing Gemini CLI" in shown.raw and STARTED.encode() in shown.raw


def test_serve_offers_while_it_serves_and_a_stop_ends_the_install(shop, registry, home, tmp_path):
    registry(f"echo $$ > {tmp_path}/next; mv {tmp_path}/next {tmp_path}/pid; exec sleep 600")
    with closing(Terminal("serve")) as server:
        server.expect(QUESTION)
        with closing(Terminal("attach", "coder")) as attached:
            attached.expect(QUESTION)
            attached.type("n\n")
            assert COMMAND in attached.finish(1)
        server.type("y\n")
        until(lambda: server.text and (tmp_path / "pid").exists())
        script = psutil.Process(int((tmp_path / "pid").read_text()))
        server.type("\x03")
        server.finish()
    until(lambda: not is_alive(script.pid))
    assert not list(home.glob("runtimes/*gemini")) and not list(home.glob("runtimes/*.partial"))
