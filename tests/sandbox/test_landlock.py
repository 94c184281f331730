"""An agent in a repository that holds the configuration, on a machine without user namespaces."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from support.github import app_key
from support.model import call
from support.restricted import WITHOUT_NAMESPACES
from support.server import Server, is_alive, tool_results, until
from support.system import need

pytestmark = pytest.mark.slow

GIT = "git -c user.name=a -c user.email=a@a.invalid"


@pytest.fixture(scope="module")
def node(tmp_path_factory, scripted_model):
    folder = tmp_path_factory.mktemp("node").resolve()
    shop = folder / "shop"
    for name in ("outside/file", "lent/file", "shop/prompt.md"):
        (folder / name).parent.mkdir()
        (folder / name).write_text("text")
    for name in ("forbidden.py", "ordinary.py"):
        shutil.copy(Path(__file__).with_name(name), shop)
    subprocess.run([need("git"), "init", "-q", shop], check=True)
    server = Server(shop, folder / "state")
    kept = {name: server.env[name] for name in ("ROOST_HOME", "ROOST_OWNER_TOKEN")}
    server.env = kept | {"PATH": os.defpath, "HOME": str(folder / "user")}
    common = {"cwd": ".", "permissionMode": "bypassPermissions"}
    held = {"id": "held", "sandbox": "auto", "systemPromptFile": "prompt.md"}
    agents = [held, held | {"id": "lent", "mounts": ["../lent"]}, {"id": "free"}]
    (shop / "app-file").write_text(app_key())
    github = {"appId": 1, "privateKeyFile": "app-file"}
    server.configure(scripted_model.config(*(common | agent for agent in agents), github=github))
    server.command = [*WITHOUT_NAMESPACES, *server.command]
    yield server.start()
    server.close()


@pytest.fixture
def targets(node):
    """Puts files, listeners, a terminal and a process outside, and names them in targets.json."""
    outer = node.folder.parent
    with ExitStack() as stack:

        def bound(family, kind, address):
            made = stack.enter_context(socket.socket(family, kind))
            made.bind(address)
            if kind == socket.SOCK_STREAM:
                made.listen(4096)
            return made.getsockname()[1] if family == socket.AF_INET else address

        # With no capabilities, it is no better protected than any process of the agent's user.
        plain = ["setpriv", "--bounding-set=-all"] * (os.geteuid() == 0)
        process = subprocess.Popen([*plain, "sleep", "300"], start_new_session=True)
        stack.callback(process.wait)
        stack.callback(process.kill)
        ends = os.openpty()
        for end in ends:
            stack.callback(os.close, end)
        given = {
            "outside": str(outer / "outside/file"),
            "folder": (outer / "outside").stat().st_ino,
            "program": shutil.copy(shutil.which("true"), outer / "outside"),
            "lent": str(outer / "lent/file"),
            "process": process.pid,
            "terminal": os.ttyname(ends[1]),
            "tcp": bound(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "udp": bound(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            "unix": bound(socket.AF_UNIX, socket.SOCK_STREAM, str(outer / "stream")),
            "datagram": bound(socket.AF_UNIX, socket.SOCK_DGRAM, str(outer / "datagram")),
            "abstract": bound(socket.AF_UNIX, socket.SOCK_STREAM, f"\0roost-test-{os.getpid()}"),
        }
        (node.folder / "targets.json").write_text(json.dumps(given))
        yield


def output(node, command, agent="held"):
    (result,) = tool_results(node.stream(agent, call("Bash", command=command)))
    return result["output"]


def waiting(node, command):
    """Starts a run of `command`, which waits at PAUSE until `finish`."""
    for name in ("waiting", "go"):
        (node.folder / name).unlink(missing_ok=True)
    pause = "touch waiting; until test -e go; do sleep 0.05; done"
    run = node.submit("held", call("Bash", command=command.replace("PAUSE", pause)))
    until((node.folder / "waiting").exists)
    return run


def finish(node, run):
    (node.folder / "go").touch()
    return tool_results(node.events(run))[0]["output"]


def test_landlock_is_chosen_and_doctor_says_why(node):
    assert "Sandbox: landlock" in node.output
    assert node.get("/v1/agents/held")["sandboxed"]
    command = [*WITHOUT_NAMESPACES, sys.executable, "-m", "roost", "doctor"]
    said = subprocess.run(command, cwd=node.folder, env=node.env, capture_output=True, text=True)
    assert "landlock works" in said.stdout and "bubblewrap does not work" in said.stdout


def test_it_reaches_nothing_outside_and_changes_nothing_protected(node, targets):
    command = "python3 forbidden.py targets.json"
    held, free = (json.loads(output(node, command, agent)) for agent in ("lent", "free"))
    assert [title for title, worked in held.items() if worked] == []
    # Whether these work without a sandbox depends on luck, the file system or the kernel.
    unsure = ("swap", "set a", "tcp by", "memory")
    assert [title for title in free if not (free[title] or title.startswith(unsure))] == []


def test_ordinary_programs_work(node):
    assert output(node, "python3 ordinary.py") == "all worked"
    commit = f"git checkout -qb work && git add ordinary.py && {GIT} commit -qm first && git gc -q"
    assert output(node, f"{commit} && git log --format=%s") == "first"


def test_it_works_with_the_devices_of_a_container(tmp_path):
    """Docker and Podman make /dev/ptmx a link, and so does bubblewrap's `--dev`."""
    shutil.copy(Path(__file__).with_name("ordinary.py"), tmp_path)
    script = "test -L /dev/ptmx && python3 ordinary.py"
    agent = {"id": "a", "runtime": "command", "command": "bash", "args": ["-c", script], "cwd": "."}
    (tmp_path / "agents.yaml").write_text(json.dumps({"agents": [agent]}))
    container = [need("bwrap"), "--bind", "/", "/", "--dev", "/dev", *WITHOUT_NAMESPACES]
    command = [*container, sys.executable, "-m", "roost", "run", "--config", tmp_path, "Go"]
    env = os.environ | {"PATH": os.defpath}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.stdout.strip() == "all worked", done.stderr


def test_a_hidden_file_stays_hidden_when_it_is_replaced(node):
    hold = "import os, sys; held = os.open('app-file', os.O_PATH); os.system(sys.argv[1]); "
    read = "print(open(f'/proc/self/fd/{held}').read())"
    run = waiting(node, f'python3 -c "{hold}{read}" "PAUSE" 2>/dev/null; cat app-file')
    (node.folder / "saved").write_text(app_key())
    (node.folder / "saved").replace(node.folder / "app-file")
    assert finish(node, run) == "cat: app-file: Permission denied\n[Exit code 1]"


def test_its_server_takes_no_port_or_client_of_the_host_and_the_proxy_has_no_port(node):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        serve = f"import os, socket, sys; s = socket.create_server(('', {port})); "
        run = waiting(node, f'python3 -c "{serve}os.system(sys.argv[1])" "PAUSE"')
        started = psutil.Process(node.process.pid).children(recursive=True)
        sockets = (one for each in started if each.is_running() for one in listening(each))
        (address,) = set(sockets)
        assert address.ip == "127.0.0.1" and address.port != port
        for source in ("127.0.0.1", "127.0.0.2"):
            with pytest.raises(TimeoutError):
                socket.create_connection(address, 0.3, (source, 0))
        assert finish(node, run) == "[No output]"


def listening(process):
    try:
        return [one.laddr for one in process.net_connections() if one.status == "LISTEN"]
    except psutil.NoSuchProcess:
        return []


def test_a_detached_process_ends_with_the_run_and_the_supervisor_is_out_of_reach(node):
    supervisor = "$(cut -d' ' -f4 /proc/$PPID/stat)"
    detach = "(env -i setsid sleep 300 >/dev/null 2>&1 & echo $!)"
    tamper = f"kill -0 {supervisor} || cat /proc/{supervisor}/maps || echo refused"
    process, refused = output(node, f"{detach}; ({tamper}) 2>/dev/null").split()
    assert refused == "refused"
    assert not is_alive(process)
