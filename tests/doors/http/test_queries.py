"""What a query may hold, and the filters of runs and of cost."""

from datetime import UTC, datetime

import pytest

from support.server import module_server


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_model):
    nightly = {"id": "nightly", "agent": "a", "message": "needle", "runAt": "2999-01-01"}
    config = scripted_model.config({"id": "a"}, {"id": "b"}, schedules=[nightly])
    yield from module_server(tmp_path_factory, config)


def test_every_route_of_roosts_own_refuses_a_parameter_that_it_does_not_know(server):
    # These have callers that Roost does not write: monitors, senders of webhooks, OpenAI's clients.
    lenient = ("/v1/health", "/v1/login", "/v1/webhooks", "/v1/models", "/v1/chat", "/v1/responses")
    for template, methods in server.get("/docs")["paths"].items():
        if template.startswith("/v1/") and not template.startswith(lenient):
            for method in methods:
                path = template.replace("{", "").replace("}", "")
                reply = server.request(method.upper(), f"{path}?agent=a")
                assert reply.status == 400, (method, template)
                assert "agent is not a query parameter" in reply.body["error"]
    assert "It takes agentId, " in server.request("GET", "/v1/runs?agent=a").body["error"]
    assert "only once" in server.request("GET", "/v1/runs?state=failed&state=queued").body["error"]
    for path in ("/health", "/ready", "/metrics", "/v1/health", "/v1/models", "/"):
        assert server.request("GET", f"{path}?api-version=1").status == 200, path
    assert len(server.get("/v1/agents?all=true&limit=100")) == 2


def test_runs_say_where_they_came_from_and_cost_is_by_person_agent_and_model(server):
    alice = server.user("alice", default="member")
    alice.run("a", "needle")
    alice.roost("run", "-a", "b", "hi")
    server.wait(server.post("/v1/schedules/nightly/run").body)
    chat = {"model": "a", "messages": [{"role": "user", "content": "hi"}]}
    server.post("/v1/chat/completions", chat)
    for query, origins in {
        "": ["openai", "schedule:nightly", "cli", "http"],
        "origin=cli": ["cli"],
        "agent_id=b": ["cli"],
        "origin=schedule": ["schedule:nightly"],
        "origin=schedule:nightly&search=needle": ["schedule:nightly"],
        "origin=schedule:night": [],
    }.items():
        assert [run["origin"] for run in server.get(f"/v1/runs?{query}")] == origins, query

    def spend(caller, query, *keys):
        return [[row[key] for key in keys] for row in caller.get(f"/v1/usage?{query}")["spend"]]

    assert spend(server, "by=user&since=2020-01-01", "user", "runs") == [["alice", 2], ["owner", 2]]
    assert spend(alice, "by=agent,user&since=2020-01-01", "user", "agentId") == [
        ["alice", "a"],
        ["alice", "b"],
    ]
    [[whole]] = spend(server, "by=model&since=2020-01-01", "costUsd")
    parts = spend(server, "by=user&since=2020-01-01", "costUsd")
    assert sum(cost for [cost] in parts) == pytest.approx(whole) and whole > 0
    server.sql("UPDATE spend SET day = '2020-02-29' WHERE agent_id = 'b'")
    assert spend(server, "until=2020-02-29", "day", "agentId") == [["2020-02-29", "b"]]
    assert spend(server, "since=2020-01-01&until=2020-02-28") == []
    for query in ("by=colour", "by=", f"since={datetime.now(UTC).date()}&until=2020-01-01"):
        assert server.request("GET", f"/v1/usage?{query}").status == 400, query
