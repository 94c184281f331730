"""The host and its link, with a plain program as the agent."""

import itertools
import json
import os
import signal
import socket
import sys
from importlib.metadata import version

import psutil
import pytest
from websockets.sync.client import unix_connect

from roost.host.folders import link_address
from support.server import assert_whole, is_alive, notices, of_type, until

# Counts its starts, prints until the file `go` appears, and then prints a great deal.
PROGRAM = """
import os, pathlib, sys, time
print(os.getpid(), file=open("starts", "a"), flush=True)
said = 0
while not pathlib.Path("go").exists():
    print(said := said + 1, flush=True)
    time.sleep(0.01)
for said in range(said + 1, said + 20_001):
    print(said)
"""
AGENT = {
    "id": "a",
    "runtime": "command",
    "command": sys.executable,
    "args": ["-c", PROGRAM],
    "cwd": ".",
    "sandbox": "off",
    "permissionMode": "bypassPermissions",
}


@pytest.fixture
def start(serve, tmp_path):
    """Gives a server, a run that is under way on its host, and the id of the run's process."""

    def start(**env):
        (tmp_path / "agents.yaml").write_text(json.dumps({"agents": [AGENT]}))
        server = serve(env=env)
        run = server.submit("a", "go")
        next(frame for frame in server.follow(run) if frame.event == "partial_message")
        return server, run, (tmp_path / "starts").read_text().strip()

    return start


def assert_counted_once(events):
    said = "".join(data["partial"]["text"] for data in of_type(events, "partial_message")).split()
    assert said == [str(n) for n in range(1, len(said) + 1)]
    assert len(said) >= 20_000
    assert of_type(events, "result")[0]["state"] == "completed"
    assert notices(events, "resumed") == []


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_a_run_carries_on_through_restarts_of_the_server(start, tmp_path, how):
    server, run, pid = start()
    heard = []
    for _ in range(3):
        stream = server.follow(run, len(heard))
        heard += itertools.islice(stream, 5)
        getattr(server, how)()
        heard += stream
        server.start()
    (tmp_path / "go").touch()
    heard += server.follow(run, len(heard))
    assert_whole(server, run, heard)
    assert_counted_once(heard)
    assert (tmp_path / "starts").read_text().split() == [pid]
    until(lambda: not list(server.home.glob("hosts/*/*.spool")))
    assert "Traceback" not in server.output


def test_with_no_server_the_host_finishes_and_exits_and_nothing_is_lost(start, tmp_path):
    server, run, _ = start()
    (host,) = server.hosts()
    server.kill()
    (tmp_path / "go").touch()
    until(lambda: not is_alive(host))
    assert_counted_once(server.start().events(run))


def test_when_the_lease_lapses_the_host_ends_the_run_and_itself(start):
    server, run, pid = start(ROOST_LEASE_SECONDS="5")
    (host,) = server.hosts()
    server.kill()
    until(lambda: not is_alive(host))
    assert not is_alive(pid)
    assert "outcome unknown" in server.start().wait(run)["error"]


def test_a_dead_host_is_replaced_and_its_processes_are_ended(start, tmp_path):
    server, run, pid = start()
    os.kill(*server.hosts(), signal.SIGKILL)
    ended = server.wait(run)
    assert "outcome unknown" in ended["error"]
    assert len(notices(server.events(run), "resumed")) == 1
    assert not is_alive(pid)
    assert (tmp_path / "starts").read_text().split() == [pid]
    (tmp_path / "go").touch()
    assert server.run("a", "again", sessionId=run["sessionId"])["state"] == "completed"


def test_a_cancel_that_the_host_missed_is_carried_out_when_it_is_back(start):
    server, run, pid = start()
    (host,) = server.hosts()
    os.kill(host, signal.SIGSTOP)
    server.kill()
    assert server.start().cancel(run).status == 202
    assert server.wait(run)["state"] == "cancelled"
    log = server.events(run)
    os.kill(host, signal.SIGCONT)
    until(lambda: not is_alive(pid) and not list(server.home.glob("hosts/*/*.spool")))
    assert server.events(run) == log


def test_a_ping_from_a_host_that_left_while_the_server_was_frozen_is_no_error(start, tmp_path):
    server, run, _ = start()
    address = link_address(server.home / "hosts")
    with unix_connect(address, "ws://server/link", close_timeout=0) as link:
        link.send(json.dumps({"message": "hello", "name": "0.0.1", "attempts": []}))
        assert "retire" in link.recv()
        server.process.send_signal(signal.SIGSTOP)
        until(lambda: psutil.Process(server.process.pid).status() == psutil.STATUS_STOPPED)
        link.ping()
        link.ping()  # Answering the first finds the link closed.
        link.socket.shutdown(socket.SHUT_RDWR)
    server.process.send_signal(signal.SIGCONT)
    (tmp_path / "go").touch()
    assert server.wait(run)["state"] == "completed"
    assert "Traceback" not in server.output


def test_a_host_of_an_older_release_finishes_its_run_and_is_replaced(start, tmp_path):
    older = tmp_path / "older" / "roost-0.0.1.dist-info"
    older.mkdir(parents=True)
    (older / "METADATA").write_text("Name: roost\nVersion: 0.0.1\n")
    server, run, _ = start(PYTHONPATH=str(older.parent))
    (old,) = server.hosts()
    server.stop()
    del server.env["PYTHONPATH"]
    newer = server.start().submit("a", "go")
    until(lambda: len(server.hosts()) == 2)
    (tmp_path / "go").touch()
    assert_counted_once(server.events(run))
    assert_counted_once(server.events(newer))
    until(lambda: not is_alive(old))
    server.stop()
    server.start()
    assert [folder.parent.name for folder in server.home.glob("hosts/*/lock")] == [version("roost")]


def program(script):
    return AGENT | {"args": ["-c", script]}


def test_deltas_that_gather_are_sent_while_the_agent_is_silent(serve):
    talk = (
        "import time\nfor n in range(5): print(n, flush=True); time.sleep(0.002)\ntime.sleep(600)"
    )
    server = serve(program(talk))
    run, said = server.submit("a", "go"), ""
    for frame in server.follow(run):
        said += frame.data["partial"]["text"] if frame.event == "partial_message" else ""
        if said.split() == list("01234"):
            break
    assert server.cancel(run).body["state"] == "cancelled"


def test_a_program_that_goes_and_comes_back_is_noticed_at_once(serve, tmp_path):
    link = tmp_path / "python"
    link.symlink_to(sys.executable)
    server = serve(program("print('hello')") | {"command": str(link)})
    assert server.run("a", "go")["state"] == "completed"
    link.unlink()
    refusal = server.post("/v1/agents/a/runs", {"message": "go"})
    assert (refusal.status, refusal.body["code"]) == (503, "agent_unavailable")
    assert f"needs {link}, which is missing" in refusal.body["error"]
    link.symlink_to(sys.executable)
    assert server.run("a", "go")["state"] == "completed"


def test_roost_stop_ends_the_host_too(start):
    server, _, pid = start()
    (host,) = server.hosts()
    server.kill()
    assert "host" in server.roost("status").stdout.lower()
    assert server.roost("stop").returncode == 0
    assert not is_alive(pid)
    until(lambda: not is_alive(host))
