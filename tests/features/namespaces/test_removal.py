"""Removing a namespace, and adding something whose name exists."""

from contextlib import closing

import pytest

from support.command import Terminal
from support.model import call
from support.shared_server import BOTH, shared_server


@pytest.fixture(scope="module", params=BOTH)
def server(request, tmp_path_factory, scripted_model):
    agents = {"id": "a"}, {"id": "b", "namespace": "filed"}
    address = scripted_model.url.removeprefix("http://")
    config = scripted_model.config(*agents, privateAddresses=[address])
    yield from shared_server(request, tmp_path_factory, config)


def test_a_namespace_goes_only_with_consent_and_its_sessions_stay(server, model):
    url = "/v1/namespaces/team"
    server.post("/v1/namespaces", {"name": "team"})
    ann = server.user("ann", team="admin")
    ann.request("PUT", f"{url}/secrets/KEY", {"value": "a secret value"})
    settings = {"provider": model.provider(apiKey="${secret:KEY}"), "model": "claude-sonnet-4-6"}
    ann.request("PUT", f"{url}/agents/own", settings)
    ann.post("/v1/schedules", {"agentId": "team:own", "message": "hi", "runAt": "2999-01-01"})
    run = ann.submit("team:own", call("Bash", command="true"))
    ann.approval(run)
    server.post("/v1/tokens", {"host": "box", "namespace": "team"})
    for name, why in (("team", "the host box"), ("filed", "take b out"), ("default", "cannot")):
        assert why in server.request("DELETE", f"/v1/namespaces/{name}?discard=true").body["error"]
    server.request("DELETE", "/v1/hosts/box")

    deleted = ["the roles of ann", "the secret KEY", "the agent own", "1 schedule"]
    assert server.get(f"{url}/contents") == {
        "deleted": deleted,
        "kept": ["1 session"],
        "obstacles": [],
    }
    assert server.request("DELETE", url).body["code"] == "not_empty"
    unasked = server.roost("namespaces", "delete", "team")
    assert "the secret KEY" in unasked.stdout and "Add --yes" in unasked.stderr
    assert server.roost("namespaces", "delete", "team", "--yes").returncode == 0

    assert server.wait(run)["state"] == "cancelled"
    assert server.get("/v1/audit")[0]["details"] == {"deleted": deleted}
    assert server.get("/v1/schedules") == ann.get("/v1/agents") == ann.get("/v1/sessions") == []
    assert server.request("GET", "/v1/agents/team:own").status == 404
    assert server.request("GET", url).status == 404
    again = server.post("/v1/namespaces", {"name": "team", "replace": False})
    assert again.body["code"] == "name_removed"
    assert server.post("/v1/namespaces", {"name": "team"}).body["members"] == {}
    assert server.get(f"{url}/secrets") == []

    assert server.request("DELETE", f"/v1/sessions/{run['sessionId']}").status == 200
    assert server.get("/v1/audit")[0]["title"] == "A session of ann with team:own"


def test_a_name_that_exists_is_refused_on_request_a_person_is_asked_and_a_script_told(
    server, monkeypatch
):
    server.user("bob", filed="admin")
    secret, member = "/v1/namespaces/filed/secrets/KEY", "/v1/namespaces/filed/members/bob"
    first = server.request("PUT", secret, {"value": "the first value", "replace": False}).body
    for method, path, body, field in [
        ("PUT", secret, {"value": "the second value"}, "name"),
        ("PUT", member, {"role": "viewer"}, "user"),
        ("POST", "/v1/namespaces", {"name": "filed", "budget": {"dayUsd": 1}}, "name"),
    ]:
        reply = server.request(method, path, body | {"replace": False})
        assert (reply.status, list(reply.body["fields"])) == (409, [field])
    assert server.get("/v1/namespaces/filed/secrets") == [first]
    monkeypatch.setenv("ROOST_URL", server.url)
    monkeypatch.setenv("ROOST_TOKEN", server.token)
    with closing(Terminal("namespaces", "add", "filed", "bob")) as terminal:
        terminal.expect("Give them the role member?")
        terminal.type("n\n")
        terminal.expect("Nothing was changed.")
    found = server.get("/v1/namespaces/filed")
    assert (found["members"], found["budget"]) == ({"bob": "admin"}, None)

    told = server.roost("namespaces", "add", "filed", "bob", "--role", "viewer")
    assert told.returncode == 0 and "already, with the role admin" in told.stderr
    assert server.get("/v1/namespaces/filed")["members"] == {"bob": "viewer"}
