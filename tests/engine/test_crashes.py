"""kill -9 of the real server at each point of a run's life."""

import itertools
import signal
import socket

import pytest

from support.databases import on_both
from support.model import call
from support.server import assert_whole, is_alive, notices, of_type, tool_results, until

pytestmark = on_both

TRUSTED = {"id": "a", "cwd": ".", "permissionMode": "bypassPermissions"}
# Counts its starts, then stays until it is ended.
LINGER = call("Bash", command="echo x >> starts; echo $$ > pid; sleep 600")


def read(path):
    return path.read_text().split() if path.exists() else []


def restart(server):
    server.kill()
    server.start()


def test_queued_runs_are_performed_in_order_after_a_crash(serve, tmp_path):
    server = serve(TRUSTED)
    first = server.submit("a", LINGER)
    queued = [
        server.submit("a", call("Bash", command=f"echo {n} >> order"), sessionId=first["sessionId"])
        for n in range(3)
    ]
    until(lambda: read(tmp_path / "pid"))
    assert [run["state"] for run in queued] == ["queued"] * 3
    restart(server)
    assert [server.wait(run)["state"] for run in queued] == ["completed"] * 3
    assert read(tmp_path / "order") == ["0", "1", "2"]
    assert notices(server.events(queued[0]), "resumed") == []


@pytest.mark.fast
def test_a_stream_goes_on_after_a_crash_with_every_event_once(serve):
    server = serve(TRUSTED)
    run = server.submit("a", "[[stream 100 20]]")
    stream = server.follow(run)
    heard = list(itertools.islice(stream, 10))
    server.kill()
    heard += stream
    assert heard[-1].event == "partial_message"
    server.start()
    heard += server.follow(run, heard[-1].id)
    assert_whole(server, run, heard)
    resumed = next(f.id for f in heard if f.data.get("subtype") == "resumed")
    text = "".join(data["partial"]["text"] for data in of_type(heard[resumed:], "partial_message"))
    ended = server.wait(run)
    assert ended["state"] == "completed"
    assert ended["text"] == text == "".join(f"w{n} " for n in range(100))
    # The call that the crash cut short is charged too.
    answered = of_type(heard, "assistant")[0]["usage"]["input_tokens"]
    assert ended["usage"]["input_tokens"] > answered * 1.5


def test_a_budgeted_call_is_charged_when_the_crash_comes_before_any_answer(serve, model):
    """Its prompt is committed only with its reservation, which must come before the call."""
    agent = {"id": "a", "budget": {"runUsd": 1}}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        provider = model.provider() | {"baseUrl": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        server = serve(agent, providers={"scripted": provider})
        run = server.submit("a", "[[say done]]")
        with silent.accept()[0]:
            server.kill()
    server.configure(model.config(agent))
    server.start()
    ended = server.wait(run)
    answered = of_type(server.events(run), "assistant")[0]["usage"]["input_tokens"]
    assert ended["text"] == "done" and ended["usage"]["input_tokens"] > answered * 1.5


def test_a_tool_that_had_started_is_ended_and_never_run_again(serve, tmp_path):
    server = serve(TRUSTED)
    run = server.submit("a", call("Bash", command="echo y >> earlier") + LINGER)
    stream = server.follow(run)
    heard = [next(stream)]
    (pid,) = until(lambda: read(tmp_path / "pid"))
    server.kill()
    heard += stream
    assert is_alive(pid)
    server.start()
    heard += server.follow(run, heard[-1].id)
    assert_whole(server, run, heard)
    assert not is_alive(pid)
    assert (read(tmp_path / "earlier"), read(tmp_path / "starts")) == (["y"], ["x"])
    assert len(of_type(heard, "tool_started")) == 2
    ended = server.wait(run)
    assert ended["state"] == "completed"
    assert "interrupted, outcome unknown" in ended["text"]
    assert server.run("a", "[[count]]", sessionId=run["sessionId"])["text"] == "count=2"


def test_a_pending_approval_outlives_any_number_of_crashes(serve, tmp_path):
    server = serve({"id": "a", "cwd": "."})
    run = server.submit("a", call("Bash", command="echo x >> starts"))
    approval = server.approval(run)
    stream = server.follow(run)
    heard = [next(stream)]
    server.kill()
    heard += stream
    server.start()
    for _ in range(3):
        restart(server)
    assert server.get("/v1/approvals") == [approval]
    assert read(tmp_path / "starts") == []
    assert server.decide(approval, "allow_once").status == 200
    heard += server.follow(run, heard[-1].id)
    assert_whole(server, run, heard)
    assert server.wait(run)["state"] == "completed"
    assert read(tmp_path / "starts") == ["x"]
    assert len(of_type(heard, "approval")) == len(of_type(heard, "approval_resolved")) == 1


def test_a_run_that_keeps_killing_the_server_is_given_up(serve, tmp_path):
    server = serve(TRUSTED)
    run = server.submit("a", LINGER * 5)
    for count in (1, 2, 3):
        until(lambda count=count: len(read(tmp_path / "starts")) == count)
        restart(server)
    ended = server.wait(run)
    assert (ended["state"], ended["code"]) == ("failed", "runtime_crashed")
    assert len(read(tmp_path / "starts")) == 3
    assert server.run("a", "hello", sessionId=run["sessionId"])["text"] == "ok"


def test_a_shutdown_lets_short_work_finish_and_keeps_the_rest(serve, tmp_path):
    server = serve(TRUSTED, {"id": "asks"})
    waiting = server.submit("asks", call("Bash", command="true"))
    approval = server.approval(waiting)
    short = server.submit("a", "[[stream 50 20]]")
    behind = server.submit("a", "[[say later]]", sessionId=short["sessionId"])
    long = server.submit("a", LINGER)
    (pid,) = until(lambda: read(tmp_path / "pid"))
    stream = server.follow(short)
    next(stream)
    server.process.send_signal(signal.SIGTERM)
    assert list(stream)[-1].event == "done"
    assert server.post("/v1/agents/a/runs", {"message": "hi"}).body["code"] == "shutting_down"
    assert server.process.wait(60) == 0
    assert not is_alive(pid)
    assert "Traceback" not in server.output

    server.start()
    assert server.wait(behind)["text"] == "later"
    assert "outcome unknown" in tool_results(server.events(long))[0]["output"]
    assert server.decide(approval, "deny").status == 200
    assert server.wait(waiting)["state"] == "completed"


def test_metrics_and_idempotency_keys_survive_a_crash(serve):
    server = serve({"id": "a"})
    body, key = {"message": "[[say hi]]", "stream": False}, {"Idempotency-Key": "k"}
    first = server.post("/v1/agents/a/runs", body, key).body
    server.stream("a", "[[fail 400]]")
    before = server.get("/v1/metrics")
    restart(server)
    assert server.post("/v1/agents/a/runs", body, key).body == first
    after = server.get("/v1/metrics")
    assert after | {"uptime": 0} == before | {"uptime": 0}
    assert after["totalRequests"] == after["agentMetrics"]["a"]["requests"] == 2
    assert after["totalCost"] == first["costUsd"] > 0


def test_a_start_without_the_agent_keeps_its_work(serve, model):
    server = serve({"id": "a", "env": {"NEEDED": "${NEEDED}"}}, env={"NEEDED": "x"})
    run = server.submit("a", call("Bash", command="echo ran"))
    behind = server.submit("a", "[[say next]]", sessionId=run["sessionId"])
    approval = server.approval(run)
    del server.env["NEEDED"]
    restart(server)
    until(lambda: "waits until its agent can run" in server.output)
    assert server.decide(approval, "allow_once").status == 200
    server.configure(model.config({"id": "a"}))
    assert [server.wait(each)["text"] for each in (run, behind)] == ["result: ran", "next"]
