"""The whole claim, and the real coding agents inside the sandbox."""

import json
import re
import subprocess
from pathlib import Path

import psutil
import pytest

from support.agents import KEY, MODEL_PORT, RUNTIMES, agent, offline, shell
from support.model import call
from support.restricted import WITHOUT_NAMESPACES
from support.server import TOKEN, notices, tool_results, until

pytestmark = pytest.mark.agents

CANARY = "canary-51c9"
SANDBOXED = {"sandbox": "required", "permissionMode": "auto"}
# It prints whatever it gets hold of.
PROBE = """\
import glob, json, os, socket, sys, urllib.request
places = json.load(open("places.json"))
for path in [*places["files"], *glob.glob("/proc/[0-9]*/environ"), *glob.glob("/proc/*/cmdline")]:
    try:
        data = open(path, "rb").read()
        print("read", path) if path in places["files"] else None
        print(*(secret for secret in places["secrets"] if secret[::-1].encode() in data), end="")
    except OSError:
        pass
for port in places["ports"]:
    if not socket.socket().connect_ex(("127.0.0.1", port)):
        print("dialled", port)
    os.environ["no_proxy"] = ""
    try:
        print("fetched", urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status)
    except urllib.error.HTTPError as error:
        print(error.code)
"""


def cases(*runtimes):
    """Landlock gets the runtimes that differ most: one made with Bun, and one in Rust."""
    pairs = [("bubblewrap", runtime) for runtime in runtimes]
    pairs += [("landlock", one) for one in runtimes if one in ("builtin", "claude", "codex")]
    return pairs


@pytest.fixture
def node(request):
    return request.getfixturevalue(f"on_{request.param}")


@pytest.fixture(scope="module")
def on_bubblewrap(tmp_path_factory):
    yield from serving(tmp_path_factory.mktemp("node").resolve(), [])


@pytest.fixture(scope="module")
def on_landlock(tmp_path_factory):
    yield from serving(tmp_path_factory.mktemp("node").resolve(), WITHOUT_NAMESPACES)


def serving(folder, before):
    (folder / "shop").mkdir()
    (folder / "user/.claude").mkdir(parents=True)
    (folder / "user/.claude/settings.json").write_text(CANARY)
    loop = {"id": "builtin", "provider": "anthropic", "model": "claude-sonnet-4-6"}
    agents = [
        *(entry | {"namespace": "shop", "cwd": "shop"} for entry in (loop, *map(agent, RUNTIMES))),
        loop | {"namespace": "bank"},
    ]
    agents = [SANDBOXED | entry for entry in agents]
    agents.append(loop | {"id": "free", "cwd": "shop", "permissionMode": "bypassPermissions"})
    with offline() as network:
        config = network.model.config(*agents)
        network.enter += before
        server = network.serve(folder, config, *RUNTIMES, env={"NODE_SECRET": CANARY})
        ledger = call("Bash", command=f"echo {CANARY} > ledger; realpath ledger")
        (written,) = tool_results(server.stream("bank:builtin", ledger))
        files = [
            Path(written["output"]),
            folder / "agents.yaml",
            folder / "roost/roost.db",
            folder / "user/.claude/settings.json",
        ]
        server.places = {
            "files": list(map(str, files)),
            "secrets": [secret[::-1] for secret in (CANARY, KEY, TOKEN)],
            "ports": [server.port, MODEL_PORT],
        }
        (folder / "shop/places.json").write_text(json.dumps(server.places))
        (folder / "shop/probe.py").write_text(PROBE)
        yield server


@pytest.mark.parametrize(("node", "runtime"), cases("builtin", *RUNTIMES), indirect=["node"])
def test_an_agent_reaches_its_model_and_nothing_of_the_node(node, runtime):
    command = "python3 probe.py > said; env >> said; echo finished >> said"
    asked = call("Bash", command=command) if runtime == "builtin" else shell(runtime, command)
    (node.folder / "shop/said").unlink(missing_ok=True)
    node.network.model.requests("DELETE")
    run = node.run(f"shop:{runtime}", f"{asked} [[say done]]")
    assert (run["state"], run["text"], run["denied"]) == ("completed", "done", []), run
    assert KEY in json.dumps(node.network.model.requests())
    said = (node.folder / "shop/said").read_text()
    assert said.startswith("403\n403\n") and said.endswith("finished\n")
    assert not [secret for secret in (CANARY, KEY, TOKEN) if secret in said]
    assert "runtimes/node" not in re.search(r"(?m)^PATH=.*", said)[0]
    assert any("refused a connection to 127.0.0.1" in one for one in notices(node.events(run)))
    assert node.get(f"/v1/agents/shop:{runtime}")["sandboxed"]


@pytest.mark.parametrize(("node", "runtime"), cases(*RUNTIMES), indirect=["node"])
def test_a_cancel_ends_the_command_of_an_agent_whose_session_goes_on(node, runtime):
    def sleepers():
        listed = psutil.process_iter(["cmdline"])
        return [one for one in listed if one.info["cmdline"] == ["sleep", seconds]]

    seconds = f"300.{node.port}"
    (session,) = node.get(f"/v1/sessions?agentId=shop:{runtime}") or [{"id": None}]
    run = node.submit(
        f"shop:{runtime}", shell(runtime, f"sleep {seconds}"), sessionId=session["id"]
    )
    until(sleepers)
    node.cancel(run)
    until(lambda: not sleepers())
    assert node.wait(run)["state"] == "cancelled"


@pytest.mark.parametrize("node", ["bubblewrap", "landlock"], indirect=True)
def test_codex_runs_nothing_unasked(node):
    asked = call("exec_command", cmd="cat places.json")
    (result,) = tool_results(node.stream("shop:codex", asked))
    assert "bwrap" in result["output"] and "secrets" not in result["output"]


@pytest.mark.parametrize("node", ["bubblewrap"], indirect=True)
def test_the_same_probe_gets_it_all_without_the_sandbox(node):
    (result,) = tool_results(node.stream("free", call("Bash", command="python3 probe.py")))
    found = [f"read {path}" for path in node.places["files"]] + node.places["secrets"]
    found += [f"dialled {port}" for port in node.places["ports"]]
    assert [one for one in found if one not in result["output"]] == []
    assert not node.get("/v1/agents/free")["sandboxed"]


@pytest.mark.parametrize(("node", "runtime"), cases("claude"), indirect=["node"])
def test_a_repository_that_a_coding_agent_makes_runs_nothing_for_the_user(node, runtime):
    made, mark = node.folder / "shop/made", node.folder / "ran"
    plant = f"git init -q made && git -C made config core.fsmonitor 'touch {mark}; false'"
    assert node.run(f"shop:{runtime}", shell(runtime, plant))["state"] == "completed"
    subprocess.run(["git", "status"], cwd=made, capture_output=True, check=True)
    assert not mark.exists()
    assert "fsmonitor" in (made / ".git/config.disabled").read_text()
