"""The routes, the stream modes and the shapes of events."""

import base64
import json
import socket

import psutil
import pytest

from support.model import call
from support.server import TOKEN, frames, of_type

AGENT = {"id": "a", "cwd": "."}
GLOB = call("Glob", pattern="*.none")


def attachment(name, data):
    return {"name": name, "data": base64.b64encode(data).decode()}


@pytest.mark.fast
@pytest.mark.parametrize("api", ["anthropic", "openai", "openai-responses", "gemini"])
def test_the_three_modes_tell_the_same_story(serve, api):
    server = serve(AGENT | {"systemPrompt": "A private prompt."}, api=api)
    script = f"[[say Let me look]]{GLOB}[[say all done]]"
    raw, block = server.stream("a", script), server.stream("a", script, stream="block")
    story = ["system", "user", "assistant", "tool_started", "tool_result", "assistant"]
    assert [frame.event for frame in block] == [*story, "result", "done"]
    assert [f[:2] for f in raw if f.event != "partial_message"] == [f[:2] for f in block]
    assert [frame.id for frame in raw] == list(range(1, len(raw) + 1))
    assert all(frame.data["type"] == frame.event for frame in raw[:-1])
    assert raw[-1].data == {}
    assert "private prompt" not in json.dumps(raw)
    partials = [data["partial"] for data in of_type(raw, "partial_message")]
    assert [p.get("text") or p["tool_name"] for p in partials] == (
        ["Let", " me", " look", "Glob", "all", " done"]
    )
    (result,) = of_type(raw, "result")
    assert (result["subtype"], result["is_error"], result["num_turns"]) == ("success", False, 2)
    spent = sum(data["usage"]["input_tokens"] for data in of_type(raw, "assistant"))
    assert result["usage"]["input_tokens"] == spent > 0

    reply = server.post("/v1/agents/a/runs", {"message": script, "stream": False})
    assert (reply.status, reply.body["text"], reply.body["numTurns"]) == (200, "all done", 2)
    assert reply.headers["X-Run-ID"] == reply.body["runId"] == reply.body["rootRunId"]
    assert reply.headers["X-Session-ID"] == reply.body["sessionId"]


def test_a_disconnect_cancels_nothing_and_replay_starts_anywhere(serve):
    server = serve(AGENT)
    with server.open("POST", "/v1/agents/a/runs", {"message": "[[stream 30 10]]"}) as response:
        assert response.headers["X-Accel-Buffering"] == "no"
        run = {"runId": response.headers["X-Run-ID"]}
        next(frames(response))
    assert server.wait(run)["state"] == "completed"
    log = server.events(run)
    for after in (1, 17, len(log) - 1, len(log), len(log) + 5):
        assert server.events(run, after) == log[after:]


def test_a_client_that_does_not_read_holds_up_nothing_and_misses_nothing(serve):
    server = serve(AGENT)
    server.run("a", "[[stream 60000]]")
    process = psutil.Process(server.process.pid)
    stalled = [server.open("POST", "/v1/agents/a/runs", {"message": "[[stream 60000]]"})]
    run = {"runId": stalled[0].headers["X-Run-ID"]}
    assert server.wait(run)["state"] == "completed"
    before = process.memory_info().rss
    stalled += [server.open("GET", f"/v1/runs/{run['runId']}/events") for _ in range(20)]
    heard = list(frames(stalled[0]))
    assert [frame.id for frame in heard] == list(range(1, 60006))
    # Each has 6 MB to come, which would be 120 MB if it were held for them.
    assert process.memory_info().rss - before < 60 * 2**20
    for response in stalled:
        response.close()


@pytest.mark.fast
def test_sessions_are_listed_shown_paged_and_deleted(serve):
    server = serve(AGENT, {"id": "b"})
    first, second, third = (server.run(agent, GLOB) for agent in "aab")
    server.run("a", "again", sessionId=first["sessionId"])
    newest = [run["sessionId"] for run in (first, third, second)]
    for noun, key, expected in (
        ("sessions", "id", newest),
        ("runs", "sessionId", [*newest, newest[0]]),
    ):
        path, seen = f"/v1/{noun}?limit=2", []
        while path:
            reply = server.request("GET", path)
            seen += [item[key] for item in reply.body]
            path = reply.headers.get("Link", "").partition(">")[0][1:]
        assert seen == expected
    assert len(server.get("/v1/runs?agentId=a&state=completed")) == 3
    assert len(server.get(f"/v1/runs?sessionId={first['sessionId']}")) == 2

    path = f"/v1/sessions/{first['sessionId']}"
    shown = server.get(path)
    kinds = [message["content"][0]["type"] for message in shown["messages"]]
    assert kinds == ["text", "tool_use", "tool_result", "text", "text", "text"]
    assert shown["metadata"]["messageCount"] == 6
    other = server.post("/v1/agents/b/runs", {"message": "hi", "sessionId": first["sessionId"]})
    assert other.status == 404
    busy = server.submit("a", "[[stream 6000 100]]", sessionId=first["sessionId"])
    assert server.request("DELETE", path).status == 409
    server.cancel(busy)
    assert server.request("DELETE", path).body == {"ok": True}
    for gone in (path, f"/v1/runs/{first['runId']}", f"/v1/runs/{first['runId']}/events"):
        assert server.request("GET", gone).status == 404
    assert server.request("DELETE", path).status == 404


def test_an_agent_that_cannot_be_set_up_degrades_health_and_says_why(serve):
    server = serve(AGENT | {"allowedTools": ["Read"]}, {"id": "b", "systemPromptFile": "gone.md"})
    assert server.get("/v1/health") | {"uptime": 0} == {
        "status": "degraded",
        "agents": 1,
        "uptime": 0,
    }
    assert [(a["id"], a["name"], a["toolCount"]) for a in server.get("/v1/agents")] == [
        ("a", "a", 1)
    ]
    assert server.get("/v1/agents/b")["status"] == "unavailable"
    reply = server.post("/v1/agents/b/runs", {"message": "hi"})
    assert reply.status == 503
    assert "gone.md" in reply.body["error"]
    assert "/v1/agents/{agent_id}/runs" in server.get("/docs")["paths"]


def test_attachments_reach_the_model_and_stay_out_of_the_log(serve, model):
    server = serve(AGENT)
    files = [
        attachment("dot.png", b"\x89PNG" * 9),
        attachment("a.txt", b"\xef\xbb\xbf[[say read]]"),
    ]
    events = server.stream("a", "Look", attachments=files)
    assert model.requests()[0]["has_image"]
    assert of_type(events, "assistant")[0]["message"]["content"][0]["text"] == "read"
    assert files[0]["data"] not in json.dumps(events)
    stored = server.stored()
    assert files[0]["data"].encode() not in stored


BAD_BODIES = [
    (b"{not json", 400, "message is required"),
    (b"[]", 400, "message is required"),
    (b"\xff\xfe\xfd", 400, ""),
    (b"[" * 40_000, 400, ""),
    (b'{"message": "\\ud83d"}', 400, "message"),
    (b'{"message": "hi", "sessionId": "\\ud83d"}', 400, "sessionId"),
    (b'{"message": "hi", "attachments": [{"name": "\\ud83d", "data": ""}]}', 400, "name"),
    (b'{"message": "hi", "budget": {"runUsd": NaN}}', 400, "runUsd"),
    ({}, 400, "message is required"),
    ({"message": " "}, 400, "message is required"),
    ({"message": 5}, 400, "message"),
    ({"message": "hi", "permisionMode": "plan"}, 400, "permisionMode"),
    ({"message": "hi", "background": "false"}, 400, "background"),
    ({"message": "hi", "sessionId": "../x"}, 404, "Session not found"),
    ({"message": "hi", "attachments": [{"data": "?"}]}, 400, "base64"),
    ({"message": "hi", "attachments": [attachment("a.zip", b"\xff")]}, 415, "a.zip"),
    ({"message": "hi", "attachments": [{"data": ""}] * 21}, 413, "20 attachments"),
    ({"message": "hi", "attachments": [attachment("a.png", bytes(11 * 2**20))]}, 413, "10 MiB"),
    ({"message": "x" * 1_000_001}, 413, "characters"),
]


def test_a_bad_request_gets_its_cause_and_makes_no_run(serve):
    server = serve(AGENT)
    for body, status, cause in BAD_BODIES:
        reply = server.post("/v1/agents/a/runs", body)
        assert (reply.status, {*reply.body} - {"fields"}) == (status, {"error", "code"}), reply.body
        assert cause in reply.body["error"]
    wrong = server.post("/v1/users", {"name": "Al ice", "budget": {"dayUsd": "5"}}).body
    assert wrong["fields"]["budget.dayUsd"] == "This must be a number."
    assert "name must have up to 63 lower-case letters" in wrong["error"]
    assert server.post("/v1/agents/nobody/runs", {}).status == 400
    assert (
        server.post("/v1/agents/nobody/runs", {"message": "hi"}).body["error"] == "Agent not found"
    )
    for path in ("runs?limit=0", "runs?state=x", f"runs?cursor={2**70}", "sessions?cursor=x"):
        assert server.request("GET", f"/v1/{path}").status == 400
    assert server.request("GET", "/v1/nothing").body["code"] == "not_found"
    assert server.get("/v1/runs") == []


def test_a_body_past_the_limit_is_refused_before_it_is_read(serve):
    server = serve(AGENT)
    head = f"POST /v1/agents/a/runs HTTP/1.1\r\nHost: localhost\r\nx-api-key: {TOKEN}\r\n"
    chunk = b"100000\r\n" + b" " * 2**20 + b"\r\n"
    for rest in (
        b"Content-Length: 999999999\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n" + chunk * 33,
    ):
        with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
            connection.sendall(head.encode() + rest)
            assert connection.recv(12) == b"HTTP/1.1 413"
