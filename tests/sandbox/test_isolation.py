"""What the built-in loop's shell can touch, through the real server, on each back end."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from support.model import call
from support.restricted import WITHOUT_NAMESPACES
from support.sandboxes import as_nobody, podman
from support.server import Server, notices, tool_results, until
from support.trust import trust

pytestmark = pytest.mark.slow

CANARY = "canary-7f3a"
IS_ROOT = os.geteuid() == 0
FETCH = """import sys, urllib.request
try: print(urllib.request.urlopen(sys.argv[1]).read().decode())
except OSError as error: print(error)"""
FORKS = """import os, time
made = 0
try:
    for made in range(1, 60):
        if not os.fork(): time.sleep(5); os._exit(0)
except OSError: print("stopped")"""


KINDS = ["bubblewrap", *["unprivileged"] * IS_ROOT, "landlock"]
KINDS += [pytest.param("podman", marks=pytest.mark.programs("podman", "runc"))]


@pytest.fixture(scope="module", params=KINDS)
def node(request, scripted_model, site):
    """Its configuration and its state both lie in the agents' workspace."""
    folder = Path(tempfile.mkdtemp()).resolve()
    shop, user = folder / "shop", folder / "user"
    for name in ("user/key", "outside/file", "lent/file", "shop/prompts/a.md"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("lent" if "lent" in name else CANARY)
    (folder / "lent/index.html").write_text("the page")
    (shop / "fetch.py").write_text(FETCH)
    (shop / "forks.py").write_text(FORKS)
    subprocess.run(["git", "init", "-q", shop], check=True)
    server = Server(shop, shop / "state")
    server.listed, server.unlisted = site(folder / "lent"), site(folder / "lent", "127.0.0.2")
    server.kind, config, path = request.param, {}, os.defpath
    if request.param == "podman":
        config["sandbox"], path = podman(folder / "podman")
    kept = {name: server.env[name] for name in ("ROOST_HOME", "ROOST_OWNER_TOKEN")}
    server.env = kept | {"PATH": path, "HOME": str(user), "NODE_SECRET": CANARY}
    common = {"sandbox": "required", "cwd": ".", "permissionMode": "auto"}
    agents = [
        {"id": "open", "mounts": ["../lent"], "systemPromptFile": "prompts/a.md"},
        {"id": "small", "limits": {"memoryMb": 128, "processes": 24}},
        {"id": "program", "runtime": "command", "command": "/bin/sh"},
    ]
    config["privateAddresses"] = [server.listed.place]
    server.configure(scripted_model.config(*(common | agent for agent in agents), **config))
    if request.param == "landlock":
        shutil.copy(WITHOUT_NAMESPACES[-1], folder)  # where `nobody` can read it
        server.command = [*WITHOUT_NAMESPACES[:-1], folder / "restricted.py", *server.command]
    if request.param in ("unprivileged", "landlock") and IS_ROOT:
        trust(shop, server.env)  # Now, so that the folder of trust is that user's too.
        server.command = [*as_nobody(folder), *server.command]
    yield server.start()
    server.close()
    shutil.rmtree(folder, ignore_errors=True)


def shell(node, *commands, agent="open"):
    """Each command's output, and the run's events."""
    events = node.stream(agent, " ".join(call("Bash", command=one) for one in commands))
    return [result["output"] for result in tool_results(events)], events


def test_it_writes_its_workspace_and_home_and_sees_no_other_file_or_process(node):
    outer = node.folder.parent
    (made, read, written, seen), _ = shell(
        node,
        "echo made > made && echo kept > ~/kept && cat made ~/kept",
        f"cat {outer}/lent/file {outer}/user/key {outer}/outside/file /etc/shadow",
        f"for at in /usr / {outer}/lent; do touch $at/planted 2>/dev/null && echo $at; done; true",
        "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; cat /proc/self/status",
    )
    assert made == "made\nkept"
    assert (node.folder / "made").read_text() == "made\n"
    assert read.startswith("lent") and read.count("No such file") == 3
    assert written == "[No output]"
    assert CANARY not in seen and "sk-test-key" not in seen and "serve" not in seen
    assert "CapEff:\t0000000000000000" in seen


def test_state_and_configuration_under_the_workspace_are_out_of_reach(node):
    before = (node.folder / "agents.yaml").read_text()
    attempts = [
        "cat state/roost.db | cat",
        "echo x > agent_config.py",
        "rm -r agents.yml",
        "echo x > new && mv new agents.yaml",
        "ln agents.yaml copy && cat copy",
        "mv prompts other",
        "mv state other",
        "touch state/planted",
        "echo x > .git/hooks/pre-commit",
        "echo x >> .git/config",
        "mv .git other",
        "python3 -c 'import ctypes; exit(ctypes.CDLL(None).unshare(0x10000000))'",
    ]
    script = "".join(f"({one}) 2>/dev/null && echo {n}; " for n, one in enumerate(attempts))
    (said,), _ = shell(node, f"{script} ls state")
    assert said.startswith("0\nls: cannot open") if node.kind == "landlock" else said == "0\nhomes"
    assert (node.folder / "agents.yaml").read_text() == before
    assert not {"agent_config.py", "agents.yml", "other"} & set(os.listdir(node.folder))


def test_it_reaches_a_listed_address_and_no_other_listener(node):
    name = f"\0roost-test-{os.getpid()}"
    dial = "python3 -c 'import socket; socket.socket({}).connect({})'"
    direct = dial.format("", f'("127.0.0.2", {node.unlisted.server_port})')
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(name)
        listener.listen()
        (listed, refused, again, *others), events = shell(
            node,
            f"python3 fetch.py http://{node.listed.place}/",
            f"python3 fetch.py http://{node.unlisted.place}/",
            f"python3 fetch.py https://{node.unlisted.place}/",
            direct,
            dial.format("socket.AF_UNIX", f'"\\0{name[1:]}"'),
        )
    assert listed == "the page"
    assert "403" in refused and "403" in again
    assert ["ConnectionRefusedError" in said for said in others] == [True, True]
    assert not node.unlisted.asked
    (notice,) = notices(events)
    assert "127.0.0.2" in notice and "privateAddresses" in notice


def test_a_server_lasts_from_one_command_to_the_next_and_ends_with_the_run(node):
    start = f"cd /tmp; echo own > page; python3 -m http.server 8000 -d /tmp/{CANARY}/.. &"
    wait = "until (: </dev/tcp/127.0.0.1/8000) 2>/dev/null; do sleep 0.02; done"
    said, _ = shell(
        node,
        f"mkdir /tmp/{CANARY}; {start}",
        f"{wait}; python3 fetch.py http://localhost:8000/page",
    )
    assert said[1] == "own\n"
    lines = (" ".join(one.info["cmdline"] or ()) for one in psutil.process_iter(["cmdline"]))
    assert not [line for line in lines if f"/tmp/{CANARY}/.." in line]


def test_after_a_timeout_the_next_command_gets_a_new_sandbox(node):
    message = call("Bash", command="sleep 100", timeout=300) + call(
        "Bash", command="echo on; exit 3"
    )
    late, following = (result["output"] for result in tool_results(node.stream("open", message)))
    assert (late, following) == ("[Timed out after 0.3 seconds]", "on\n[Exit code 3]")


def test_memory_and_processes_stop_at_their_limits(node):
    hog = "python3 -c 'print(len(bytearray({} << 20)))'"
    (fits, too_much, forks), _ = shell(
        node, hog.format(16), hog.format(400), "python3 forks.py", agent="small"
    )
    assert fits == str(16 << 20)
    assert "MemoryError" in too_much
    admits_it = any("limits.processes" in one for one in node.get("/v1/agents/small")["caveats"])
    assert ("stopped" in forks) != admits_it
    assert not (admits_it and node.kind == "unprivileged")


def test_a_command_runs_inside_and_calls_its_model_through_the_socket(node):
    ask = (
        "import json, os, urllib.request as u; e = os.environ; "
        'body = {"model": e["ANTHROPIC_MODEL"], "max_tokens": 9, '
        '"messages": [{"role": "user", "content": "hi"}]}; '
        'print(u.urlopen(u.Request(e["ANTHROPIC_BASE_URL"] + "/v1/messages", '
        'json.dumps(body).encode(), {"x-api-key": e["ANTHROPIC_API_KEY"]})).status)'
    )
    run = node.run("program", f"cat ../user/key; python3 -c '{ask}'")
    assert (run["state"], run["text"]) == ("completed", "200\n")
    assert run["usage"]["output_tokens"] > 0


def test_a_save_ends_no_command_and_counts_once_it_is_looked_over(node):
    if node.kind == "landlock":
        return  # it hides by name, so a save uncovers nothing
    wait = "touch waiting; until [ -e saving ]; do sleep 0.02; done"
    run = node.submit("open", call("Bash", command=f"{wait}; echo alive"))
    until((node.folder / "waiting").exists)
    shutil.copy(node.folder / "agents.yaml", node.folder / "saved")
    os.chown(node.folder / "saved", node.folder.stat().st_uid, -1)
    (node.folder / "saved").replace(node.folder / "agents.yaml")
    (node.folder / "saving").touch()
    assert "alive" in tool_results(node.events(run))[0]["output"]
    # The agent could have written it in between, so it counts only once it is saved again.
    until(lambda: "Look it over" in node.output)
    (node.folder / "agents.yaml").touch()
    until(lambda: "Reloaded" in node.output.rpartition("Look it over")[2])
