"""What `sandbox` and its companions mean."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from roost.config.loading.load import load
from roost.core.errors import ConfigError
from roost.sandbox import placeholders
from support import mcp_server
from support.model import call
from support.runtimes import script, sign_in
from support.server import notices, tool_results, until
from support.system import need

AUTO = {"sandbox": "auto", "permissionMode": "auto"}


def outputs(events):
    return [result["output"] for result in tool_results(events)]


@pytest.mark.parametrize(
    ("agent", "top", "complaint"),
    [
        ({"sandbox": "off", "network": "none"}, {}, "`network` needs the sandbox"),
        ({"sandbox": "off", "mounts": ["."]}, {}, "`mounts` needs the sandbox"),
        ({"sandbox": "off", "limits": {"memoryMb": 64}}, {}, "`limits` needs the sandbox"),
        ({"network": ["https://pypi.example"]}, {}, "not a domain"),
        ({}, {"sandbox": {"backend": "podman"}}, "needs either `image` or `rootfs`"),
        ({}, {"sandbox": {"image": "x"}}, "only a container has"),
        ({}, {"privateAddresses": ["10.0.0.0/40"]}, "HOST:PORT"),
    ],
)
def test_a_setting_that_could_not_hold_is_an_error(tmp_path, agent, top, complaint):
    (tmp_path / "agents.yaml").write_text(json.dumps({"agents": [{"id": "a", **agent}], **top}))
    with pytest.raises(ConfigError, match=complaint):
        load(tmp_path)


def test_mcp_search_and_skills_work_inside_and_a_restart_tidies_the_project(serve, tmp_path):
    (tmp_path / "secret").write_text("outside")
    script(Path.home() / ".agents/skills/tea/brew", "#!/bin/sh\necho brewed")
    (Path.home() / ".agents/skills/tea/SKILL.md").write_text("Brews tea")
    servers = {"test": mcp_server.stdio_settings()}
    server = serve(AUTO | {"id": "a", "mcpServers": servers}, AUTO | {"id": "b", "cwd": "."})
    brew = f"{Path.home()}/.agents/skills/tea/brew > cup; ln -s {tmp_path}/secret link"
    steps = call("mcp__test__pid"), call("Bash", command=brew), call("Grep", pattern="brewed|out")
    pid, _, found = outputs(server.stream("a", "".join(steps)))
    assert (pid, found) == ("2", "cup")

    server.submit("b", call("Bash", command="touch waiting; sleep 100"))
    until((tmp_path / "waiting").exists)
    held = tmp_path / "agent_config.py"
    placeholders.clear([held])
    server.kill()
    assert held.is_dir()
    server.start()
    assert not held.exists()


def test_a_repository_that_a_sandbox_can_write_is_cloned_inside_one(serve, tmp_path):
    git = [
        need("git"),
        "-C",
        tmp_path / "repo",
        "-c",
        "user.name=a",
        "-c",
        "user.email=a@a.invalid",
    ]
    (tmp_path / "repo").mkdir()
    for step in ("init", "commit --allow-empty -m first"):
        subprocess.run([*git, *step.split()], check=True, capture_output=True)
    # It stands for git, and refuses to work in the repository if it can see the host.
    on_host = f'test -e {tmp_path}/agents.yaml && test "$PWD" = {tmp_path}/repo'
    spy = script(tmp_path / "bin/git", f'#!/bin/sh\n{on_host} && exit 9\nexec {git[0]} "$@"')
    server = serve(
        AUTO | {"id": "writer", "cwd": "repo"},
        {"id": "cloner", "cwd": "repo", "workspace": "clone"},
        env={"PATH": f"{spy.parent}:{os.defpath}"},
    )
    run = server.run("cloner", "hi")
    assert run["state"] == "completed", run["error"]
    (server.home / "clones" / run["sessionId"] / "new").touch()
    assert server.post(f"/v1/sessions/{run['sessionId']}/take", {"merge": True}).status == 200
    assert (tmp_path / "repo/new").exists()


def test_a_login_agent_gets_its_sign_in_and_its_provider_and_no_more(serve, tmp_path):
    credentials = sign_in(".grok/auth.json", '{"refresh_token": "first"}')
    (credentials.parent / "config.toml").write_text("private")
    grok = f"""#!{os.path.realpath(sys.executable)}
import json, os, pathlib
file = pathlib.Path(os.environ["GROK_AUTH_PATH"])
os.system("curl -s http://other.invalid/ >&2")
print(json.dumps({{"type": "text", "data": f"{{os.listdir(file.parent)}} {{file.read_text()}}"}}))
file.write_text('{{"refresh_token": "second"}}')
print(json.dumps({{"type": "end", "stopReason": "end_turn"}}))
"""
    agent = {"id": "a", "runtime": "grok-build-cli", "provider": "login", "network": "none"}
    launch = {"command": str(script(tmp_path / "grok", grok))}
    server = serve(AUTO | agent, runtimes={"grok-build-cli": launch})
    run = server.run("a", "hello")
    assert run["text"] == """['auth.json'] {"refresh_token": "first"}""", run
    assert "second" in credentials.read_text()
    # With no provider to reach, the refusal would name `network: none`.
    assert any("other.invalid: it is not in" in one for one in notices(server.events(run)))
