"""Order, limits, cancel and retry."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.databases import on_both
from support.model import call
from support.server import is_alive, of_type, until
from support.system import need

pytestmark = on_both

TRUSTED = {"id": "a", "cwd": ".", "permissionMode": "bypassPermissions"}
SLOW = "[[stream 6000 100]]"


def running(server, run):
    until(lambda: server.get(f"/v1/runs/{run['runId']}")["state"] == "running")
    return run


def test_cancel_ends_the_whole_process_tree_and_the_session_goes_on(serve, tmp_path):
    server = serve(TRUSTED)
    stubborn = "trap '' TERM; echo $$ >> pids; sleep 600"
    command = f"(setsid sh -c '{stubborn.replace(chr(39), chr(34))}' &); {stubborn}"
    run = server.submit("a", call("Bash", command=command))
    pids = tmp_path / "pids"
    until(lambda: pids.exists() and len(pids.read_text().split()) == 2)
    reply = server.cancel(run)
    assert (reply.status, reply.body["state"]) == (202, "cancelled")
    assert not any(map(is_alive, pids.read_text().split()))
    assert [frame.event for frame in server.events(run)[-3:]] == ["tool_result", "result", "done"]
    assert server.cancel(run).status == 202
    following = server.run("a", "[[count]]", sessionId=run["sessionId"])
    assert following["text"] == "count=2"
    assert server.cancel(following).status == 409


@pytest.mark.fast
def test_a_queued_run_can_be_cancelled_and_a_cut_stream_is_charged(serve):
    server = serve(TRUSTED)
    first = server.submit("a", SLOW)
    queued = server.submit("a", "never", sessionId=first["sessionId"])
    assert server.cancel(queued).body["state"] == "cancelled"
    assert [frame.event for frame in server.events(queued)] == ["system", "user", "result", "done"]
    next(frame for frame in server.follow(first) if frame.event == "partial_message")
    cut = server.cancel(first).body
    assert cut["usage"]["output_tokens"] > 0
    assert cut["costUsd"] > 0


def test_past_the_queue_limit_comes_429_and_nothing_is_stored(serve):
    server = serve(TRUSTED, server={"maxRunning": 1, "maxQueued": 2})
    first = running(server, server.submit("a", SLOW))
    body = {"message": "hi", "background": True}
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: server.post("/v1/agents/a/runs", body), range(8)))
    assert sorted(reply.status for reply in replies) == [202] * 2 + [429] * 6
    assert len(server.get("/v1/runs")) == len(server.get("/v1/sessions")) == 3
    server.cancel(first)
    assert {server.wait(r.body)["state"] for r in replies if r.status == 202} == {"completed"}


def test_a_waiting_run_holds_no_slot_and_its_clock_stands_still(serve):
    agents = {"id": "asks", "timeoutSeconds": 3}, {"id": "slow", "timeoutSeconds": 3.5}
    server = serve(*agents, server={"maxRunning": 1})
    waiting = server.submit("asks", call("Bash", command="true"))
    approval = server.approval(waiting)
    assert server.run("slow", SLOW)["code"] == "timeout"
    server.decide(approval, "allow_once")
    assert server.wait(waiting)["state"] == "completed"


def test_one_key_makes_one_run_however_often_it_is_sent(serve, model):
    server = serve(TRUSTED)

    def send(message):
        body = {"message": message, "stream": False}
        return server.post("/v1/agents/a/runs", body, {"Idempotency-Key": "once"})

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(send, ["[[stream 5 20]]"] * 8))
    assert {(reply.status, reply.body["runId"]) for reply in replies} == {
        (200, replies[0].body["runId"])
    }
    assert len(model.requests()) == 1
    assert send("something else").body["code"] == "idempotency_conflict"
    for key in (" ", "k" * 256):
        refused = server.post("/v1/agents/a/runs", {"message": "hi"}, {"Idempotency-Key": key})
        assert (refused.status, refused.body["code"]) == (400, "invalid_request")


def test_retry_and_reassign_make_new_runs(serve):
    server = serve(TRUSTED, {"id": "b"})
    failed = server.run("a", "[[fail 400]]")
    retried = server.post(f"/v1/runs/{failed['runId']}/retry").body
    assert (retried["retryOf"], retried["sessionId"]) == (failed["runId"], failed["sessionId"])
    slow = server.submit("a", SLOW)
    path = f"/v1/runs/{slow['runId']}"
    assert server.post(f"{path}/retry").status == 409
    assert server.post(f"{path}/reassign", {"agentId": "nobody"}).status == 404
    assert server.get(path)["state"] != "cancelled"
    moved = server.post(f"{path}/reassign", {"agentId": "b"}).body
    assert (moved["agentId"], moved["retryOf"]) == ("b", slow["runId"])
    assert server.get(path)["state"] == "cancelled"
    asked = next(frame for frame in server.follow(moved) if frame.event == "user")
    assert asked.data["message"]["content"][0]["text"] == SLOW


def test_each_session_gets_a_clone_on_a_branch_of_its_own(serve, tmp_path):
    need("git")
    shop = tmp_path / "shop"
    shop.mkdir()
    (shop / "file").write_text("original")
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "First"]):
        subprocess.run(["git", *arguments], cwd=shop, check=True, capture_output=True)
    (tmp_path / "plain/.git").mkdir(parents=True)
    clone = TRUSTED | {"workspace": "clone"}
    server = serve(clone | {"cwd": "shop"}, clone | {"id": "plain", "cwd": "plain"})
    look = call("Bash", command="git branch --show-current; cat file; echo changed > file")
    first, second = server.run("a", look), server.run("a", look)
    for run in (first, second):
        assert run["text"] == f"result: roost/{run['sessionId']}\noriginal"
    assert server.run("a", look, sessionId=first["sessionId"])["text"].endswith("changed")
    assert (shop / "file").read_text() == "original"
    assert "could not be cloned" in server.run("plain", "hi")["error"]
    assert server.request("DELETE", f"/v1/sessions/{first['sessionId']}?discard=true").status == 200
    assert [path.name for path in server.home.glob("clones/*-*[!t]")] == [second["sessionId"]]


def test_an_edit_is_loaded_and_a_broken_one_changes_nothing(serve, model, tmp_path):
    server = serve({"id": "a"})
    server.configure(model.config({"id": "a"}, {"id": "b", "tools": ["Read"]}))
    until(lambda: len(server.get("/v1/agents")) == 2)
    (tmp_path / "agents.yaml").write_text("agents:\n  - id: a\n    maxTurn: 3\n")
    until(lambda: "agents.yaml:3" in server.output)
    assert of_type(server.stream("b", "hi"), "system")[0]["tools"] == ["Read"]


def test_a_full_queue_behind_one_session_does_not_turn_away_others(serve):
    server = serve(TRUSTED, server={"maxQueued": 1})
    same = {"sessionId": running(server, server.submit("a", SLOW))["sessionId"]}
    server.submit("a", "behind", **same)
    assert server.post("/v1/agents/a/runs", {"message": "too many", **same}).status == 429
    assert server.run("a", "elsewhere")["state"] == "completed"
