"""Sign-ins to an MCP server through the API, and whose token each call then carries."""

import time
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

import pytest
from pydantic import ValidationError

from roost.core.settings.mcp_server import McpServer
from support.cluster import Cluster
from support.databases import on_both, on_sqlite
from support.model import call
from support.oauth_server import running_tracker
from support.server import notices, of_type, tool_results, until
from support.telegram import Telegram

WHOAMI = call("mcp__tracker__whoami")
SIGN_IN = "/v1/mcp-servers/tracker/sign-in"


def agent(tracker, name="a", entry=None, **settings):
    servers = {"tracker": tracker.entry(**entry or {})}
    return {"id": name, "mcpServers": servers, "permissionMode": "bypassPermissions", **settings}


def whoami(server, name="a", **fields):
    return server.run(name, WHOAMI, **fields)["text"].removeprefix("result: ")


def states(server):
    return [one["state"] for one in server.get("/v1/mcp-servers")]


def finish(server, address):
    return server.post("/v1/mcp-sign-ins", {"callbackUrl": address})


def status_in(events):
    return [one["status"] for one in events[0].data["mcp_servers"]]


def reconfigure(server, model, *agents):
    before = server.get("/v1/mcp-servers")
    server.configure(model.config(*agents))
    until(lambda: server.get("/v1/mcp-servers") != before)


@on_both
def test_each_call_carries_the_token_of_the_person_whose_run_it_is(serve, tracker, model):
    server = serve(
        agent(tracker),
        agent(tracker, "room", sharedSession=True),
        agent(tracker, "b", namespace="team"),
        {"id": "boss", "delegates": ["a"], "permissionMode": "bypassPermissions"},
        privateAddresses=[tracker.host, model.url.removeprefix("http://")],
    )
    alice = server.user("alice", default="member", team="member")
    bob, carol = server.user("bob", default="admin"), server.user("carol", default="member")
    outsider = server.user("dave", team="member", default="viewer")
    ours, theirs = alice.get("/v1/mcp-servers")
    assert (ours["agents"], theirs["agents"]) == (["a", "room"], ["team:b"])
    assert alice.post(SIGN_IN).body["code"] == "ambiguous"
    assert [one["serverId"] for one in outsider.get("/v1/mcp-servers")] == [theirs["serverId"]]
    for method in ("POST", "DELETE"):
        assert outsider.request(method, f"/v1/mcp-servers/{ours['serverId']}/sign-in").status == 404

    # With no sign-in the run goes on, and the person and the model are both told why.
    events = alice.stream("a", call("mcp__tracker__sign_in"))
    [warning], session = notices(events), events[0].data["session_id"]
    assert f"alice is not signed in. Open {server.url}/#/mcp " in warning
    assert warning in tool_results(events)[0]["output"]
    assert status_in(events) == ["needs-auth"] and not of_type(events, "result")[0]["is_error"]
    assert not tracker.requests

    # A link is useless to anyone else, the node's owner too, and their try does not spend it.
    link = alice.post(f"/v1/mcp-servers/{ours['serverId'][:6]}/sign-in").body["url"]
    callback = tracker.answer(link, "Alice")
    for other in (bob, server):
        assert finish(other, callback).body["code"] == "sign_in_not_found"
    assert finish(alice, callback).body["state"] == finish(alice, callback).body["state"]
    assert (states(alice), states(bob)) == (["signed_in", "signed_out"], ["signed_out"])
    tracker.sign_in(bob, "Bob")

    assert whoami(alice, sessionId=session) == "account Alice"
    assert whoami(bob, sessionId=session) == "account Bob"  # An admin, in her session.
    heard = [whoami(person, "room") for person in (alice, bob, carol, alice)]
    assert [heard[0], heard[1], heard[3]] == ["account Alice", "account Bob", "account Alice"]
    assert "no tool named" in heard[2] and "no tool named" in whoami(alice, "team:b")
    task = call("send_task", alias="a", task=WHOAMI)
    assert "account Bob" in bob.run("boss", task)["text"]
    assert "no tool named" in carol.run("boss", task)["text"]

    # Not even a server that repeats a token gets it into the log, or to the model.
    events = alice.stream("a", call("mcp__tracker__repeat_token"), sessionId=session)
    assert tool_results(events)[0]["output"].startswith("you sent ")
    record, audit = alice.get(f"/v1/sessions/{session}/record"), server.get("/v1/audit")
    assert not tracker.leaked(events, record, audit, server.output, server.stored())
    assert not tracker.leaked(model.requests())
    assert [one["actor"] for one in audit if one["action"] == "mcp_sign_in"] == ["bob", "alice"]

    # Signing out ends a pooled connection's use, and another account gets its own.
    assert bob.request("DELETE", SIGN_IN).body["revoked"] is True
    assert "no tool named" in whoami(bob) and whoami(alice) == "account Alice"
    tracker.sign_in(bob, "Robert")
    assert whoami(bob) == "account Robert"

    # An admin's own agent does not get the sign-ins that people made for the file's.
    own = agent(tracker, "own", provider=model.provider(), model="claude-sonnet-4-6")
    assert bob.request("PUT", "/v1/namespaces/default/agents/own", own).status == 200
    assert "no tool named" in whoami(alice, "own")

    # All goes with its user, an unfinished sign-in too.
    assert bob.post(f"/v1/mcp-servers/{ours['serverId']}/sign-in").status == 201
    assert server.request("DELETE", "/v1/users/bob").status == 200
    assert server.sql('SELECT DISTINCT "user" FROM mcp_tokens') == [("alice",)]
    assert "Traceback" not in server.output


@on_sqlite
@pytest.mark.fast
def test_what_fails_keeps_the_tokens_that_worked(serve, tracker):
    server = serve(agent(tracker))
    tracker.sign_in(server, "Ada")

    def begun():
        return server.post(SIGN_IN).body["url"]

    link = begun()
    for wrong in ("", "words", "http://[", link, f"{server.url}/#/mcp?callback=x"):
        assert "Copy the whole address" in finish(server, wrong).body["error"]
    assert finish(server, f"{server.url}/?state=x&code=y").status == 404
    assert "not given access" in finish(server, tracker.answer(link, "Eve", "deny")).body["error"]
    forged = tracker.answer(begun(), "Eve").replace("code=t", "code=x")
    assert "invalid_grant" in finish(server, forged).body["error"]
    callback, tracker.token_is_down = tracker.answer(begun(), "Eve"), True
    assert finish(server, callback).body["code"] == "sign_in_failed"
    tracker.token_is_down = False
    assert whoami(server) == "account Ada"

    # An answer with no refresh token leaves the old one in use.
    tracker.auth.rotates = False
    for count in (1, 2):
        tracker.auth.expire("Ada")
        assert whoami(server) == "account Ada" and len(tracker.auth.refreshed) == count

    tracker.needs_scope = "write"
    assert "sign in again, to allow more" in notices(server.stream("a", WHOAMI))[0]
    assert tracker.sign_in(server, "Ada")["scopes"] == ["read", "write"]
    assert whoami(server) == "account Ada"

    tracker.needs_scope = None
    tracker.auth.revoke("Ada")
    assert "has to sign in again" in whoami(server) and states(server) == ["expired"]
    assert status_in(server.stream("a", "hello")) == ["needs-auth"]

    tracker.sign_in(server, "Ada")
    tracker.auth.expire("Ada")
    tracker.token_is_down = True
    events = server.stream("a", WHOAMI)
    assert status_in(events) == ["failed"] and "HTTP 503" in notices(events)[0]
    assert states(server) == ["signed_in"] and "Traceback" not in server.output


@on_sqlite
def test_a_token_outlasts_a_restart_and_goes_to_no_other_url(serve, tracker, model):
    settings = {"permissionMode": "default", "disallowedTools": ["mcp__tracker__expire"]}
    server = serve(agent(tracker, **settings))
    tracker.auth.first_lifetime = 1
    tracker.sign_in(server, "Ada")
    expiry = time.time() + 1
    server.kill()
    server.start()
    until(lambda: time.time() > expiry)
    refusals = tracker.refusals
    run = server.submit("a", call("mcp__tracker__picture"), approvals="wait")
    approval = server.approval(run)
    assert approval["toolName"] == "mcp__tracker__picture"
    server.decide(approval, "allow_once")
    events = server.events(run)
    assert tool_results(events)[0]["output"].endswith("[image]")
    assert "mcp__tracker__expire" not in events[0].data["tools"]
    assert tracker.auth.refreshed == ["Ada"] and tracker.refusals == refusals

    unfinished = tracker.answer(server.post(SIGN_IN).body["url"], "Ada")
    with running_tracker() as other:
        reconfigure(server, model, agent(other))
        assert states(server) == ["signed_out"] and "no tool named" in whoami(server)
        assert finish(server, unfinished).status == 404
        other.sign_in(server, "Grace")
        assert whoami(server) == "account Grace" and not tracker.leaked(other.requests)


@on_sqlite
def test_a_registered_client_and_the_addresses_that_a_server_names(serve, model, tmp_path):
    secret = "the-secret-of-the-client"
    with running_tracker(registers=False) as tracker, running_tracker() as elsewhere:
        server = serve(agent(tracker), env={"SECRET": secret})
        refusal = server.post(SIGN_IN, {"returnTo": "http://127.0.0.1:1/"}).body
        assert refusal["code"] == "needs_client_id"
        redirect = refusal["error"].partition("redirect address ")[2].partition(",")[0]
        assert redirect.startswith(f"{server.url}/oauth/")
        report = server.roost("doctor").stdout
        assert "takes only registered clients" in report and redirect in report

        tracker.names_issuer = elsewhere.origin
        advice = f"list {elsewhere.host} in `privateAddresses`"
        assert advice in server.post(SIGN_IN).body["error"]
        assert advice in server.roost("doctor").stdout and not elsewhere.requests
        tracker.names_issuer = None

        tracker.register("roost", secret, redirect)
        entry = {"clientId": "roost", "clientSecret": "${SECRET}", "scopes": ["read", "write"]}
        reconfigure(server, model, agent(tracker, entry=entry))
        link = server.post(SIGN_IN, {"returnTo": "http://127.0.0.1:1/"}).body["url"]
        assert parse_qs(urlsplit(link).query)["redirect_uri"] == [redirect]
        assert finish(server, tracker.answer(link, "Ada")).body["scopes"] == ["read", "write"]
        tracker.auth.expire("Ada")
        assert whoami(server) == "account Ada"
        assert secret not in server.run("a", f"[[say {secret}]]")["text"]

        # The client's secret stays with the issuer that it was first used at.
        tracker.names_issuer = elsewhere.origin
        assert "not your client's issuer." in server.post(SIGN_IN).body["error"]
        assert "ServerSettings" not in server.post(SIGN_IN).body["error"]


def test_two_replicas_refresh_a_token_once(tracker, model, postgres_url, tmp_path):
    cluster = Cluster(tmp_path, postgres_url, takeover=600)
    try:
        one, other = cluster.start(model.config(agent(tracker), server={"maxRunning": 1}))
        callback = tracker.answer(one.post(SIGN_IN).body["url"], "Ada")
        assert finish(other, callback).status == 200
        # The refresh is answered only once both replicas have been refused the old token.
        tracker.auth.expire("Ada")
        both = tracker.refusals + 2
        tracker.auth.may_refresh = lambda: tracker.refusals >= both
        runs = [replica.submit("a", WHOAMI) for replica in (one, other)]
        assert [one.wait(run)["text"] for run in runs] == ["result: account Ada"] * 2
        assert {cluster.holder(run) for run in runs} == {one, other}
        assert (tracker.auth.refreshed, tracker.auth.reused) == (["Ada"], [])
        one.request("DELETE", SIGN_IN)
        assert states(other) == ["signed_out"]
    finally:
        cluster.close()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"auth": "basic"}, "oauth"),
        ({"clientId": "x"}, "need `auth: oauth`"),
        ({"scopes": []}, "need `auth: oauth`"),
        ({"auth": "oauth", "type": "sse"}, "needs the http transport"),
        ({"auth": "oauth", "url": None, "command": "x"}, "needs the http transport"),
        ({"auth": "oauth", "headers": {"authorization": "x"}}, "sets the Authorization header"),
        ({"auth": "oauth", "clientSecret": "x"}, "needs `clientId`"),
        ({"auth": "oauth", "scopes": ["read write"]}, "is one word"),
    ],
)
def test_settings_that_do_not_fit_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        McpServer.model_validate({"url": "https://mcp.example/", **settings})


@on_sqlite
def test_a_person_signs_in_from_a_chat_and_a_group_is_shown_nothing(serve, tracker):
    with closing(Telegram()) as service:
        server = serve(agent(tracker), channels={service.name: service.settings})
        person = service.person().pair(server)
        member = person.within(service.new_group())
        person.ask("/mcp", "signed out")
        person.ask("/mcp login", "Send /mcp")
        member.ask("/mcp login tracker", "Sign-ins are personal", mention=True)
        member.ask("hello", f"{server.url}/#/mcp or send", mention=True)
        assert not tracker.requests

        link = person.ask("/mcp login tracker", "yours alone")["text"].split("\n\n")[1]
        person.ask(f"/mcp done {tracker.answer(link, 'Ada')}", "Signed in to tracker")
        person.ask(WHOAMI, "account Ada")
        member.ask(WHOAMI, "account Ada", mention=True)
        person.ask("/mcp logout tracker", "Signed out of tracker.")
        assert not tracker.leaked(person.texts, member.texts, server.stored())
