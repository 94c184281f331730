import json
import os
import shutil
from pathlib import Path

import pytest

from roost.config.data.programs import PROGRAMS
from roost.core.errors import RunFailed
from roost.core.settings.agent import Launch
from roost.runtimes.programs.locate import locate, problem
from support.runtimes import script, share_runtimes, sign_in

ON_NODE = "#!/usr/bin/env node\n"


def node(folder, version):
    return script(folder / "node", f"#!/bin/sh\necho v{version}")


def test_a_launch_wins_then_the_install_then_path_then_the_usual_folders(
    home, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(tmp_path))
    for folder in (
        Path.home() / ".opencode/bin",
        tmp_path,
        home / "runtimes/opencode/node_modules/.bin",
    ):
        program = script(folder / "opencode", "#!/bin/sh")
        found = locate(home, "opencode", None)
        assert (found.command, found.args) == (str(program), ["acp"])
    mine = script(tmp_path / "mine", "#!/bin/sh")
    found = locate(home, "opencode", Launch(command="mine", env={"A": "b"}))
    assert (found.command, found.args, found.env["A"]) == (str(mine), [], "b")


def test_a_missing_program_says_how_to_get_it(home):
    with pytest.raises(RunFailed, match="`roost runtimes install grok`") as caught:
        locate(home, "grok-build-cli", None)
    assert caught.value.code == "runtime_unavailable"
    script(Path.home() / ".local/bin/pi-acp", "#!/bin/sh")
    assert "needs pi, which is missing" in problem(home, "pi", None)
    assert "arguments go in `args`" in problem(home, "goose", Launch(command="goose acp"))


def test_an_old_node_is_named_and_a_newer_one_runs_the_agent(home, tmp_path, monkeypatch):
    monkeypatch.setattr("roost.config.data.programs.USUAL_FOLDERS", ())
    monkeypatch.setenv("PATH", f"{tmp_path}/old:{tmp_path}/new")
    for name in ("pi-acp", "pi"):
        script(tmp_path / "old" / name, ON_NODE)
    assert "needs Node 22.19 or newer, and there is none" in problem(home, "pi", None)
    old = node(tmp_path / "old", "22.18.0")
    assert f"{old} is 22.18.0" in problem(home, "pi", None)
    new = node(tmp_path / "new", "22.19.0")
    found = locate(home, "pi", None)
    assert (found.command, found.args) == (str(new), [str(tmp_path / "old/pi-acp")])
    assert shutil.which("node", path=found.env["PATH"]) == str(old)
    assert problem(home, "pi", None) is None
    new.unlink()
    assert f"{old} is 22.18.0" in problem(home, "pi", None)
    node(tmp_path / "new", "24.0.0")
    assert problem(home, "pi", None) is None
    (tmp_path / "old/pi").unlink()
    assert "needs pi, which is missing" in problem(home, "pi", None)


def test_roosts_node_runs_a_coding_agent_and_leaves_the_users_script_to_the_users_node(
    home, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(tmp_path))
    own, users = node(home / "runtimes/node/bin", "24.19.0"), node(tmp_path, "26.0.0")
    gemini = script(tmp_path / "gemini", "#!/usr/bin/env -S node --no-warnings\n")
    found = locate(home, "gemini", None)
    assert [found.command, *found.args] == [str(own), "--no-warnings", str(gemini), "--acp"]
    assert str(own.parent) not in found.env["PATH"]
    found = locate(home, "command", Launch(command="gemini"))
    assert found.command == str(gemini)
    assert shutil.which("node", path=found.env["PATH"]) == str(users)


def test_a_relative_folder_on_path_is_not_searched(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f".:{os.defpath}")
    script(tmp_path / "gemini", "#!/bin/sh")
    assert "missing" in problem(home, "gemini", None)


@pytest.mark.agents
def test_grok_is_the_binary_and_not_its_launcher(home, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    script(tmp_path / "grok", ON_NODE)
    binary = script(Path.home() / ".grok/bin/grok", "#!/bin/sh")
    assert locate(home, "grok", None).command == str(binary)
    share_runtimes(home, "grok")
    found = locate(home, "grok-build-cli", None)
    assert found.args == [] and os.path.getsize(found.command) > 50_000_000


@pytest.mark.agents
def test_the_listing_gives_version_origin_and_sign_in(home, runtimes, tmp_path):
    share_runtimes(home, "claude", "pi")
    script(Path.home() / ".local/bin/opencode", "#!/bin/sh\necho opencode 9.8.7")
    sign_in(".claude/.credentials.json")
    sign_in(".pi/agent/auth.json", "{}")
    config = {"runtimes": {"own": {"command": "cat"}}, "agents": [{"id": "a", "runtime": "own"}]}
    (tmp_path / "agents.yaml").write_text(json.dumps(config))
    listed = {
        one["name"]: (one["usable"], one["version"], one["source"], one["signedIn"])
        for one in json.loads(runtimes("list", "--json").stdout)
    }
    assert list(listed) == [*PROGRAMS, "own"]
    assert listed["claude"] == (True, "0.101.0", "roost", True)
    assert listed["pi"] == (True, "0.0.34", "roost", False)
    assert listed["opencode"] == (True, "9.8.7", "path", False)
    assert listed["codex"] == (False, None, None, False)
    assert listed["own"] == (True, None, "configuration", None)
    shown = runtimes()
    assert "9.8.7" in shown.stdout and "`roost runtimes install codex`" in shown.stderr
