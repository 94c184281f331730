"""Tokens, passwords and the audit log."""

import itertools
import json

import pytest

AGENT = {"id": "a"}
ENDLESS = "[[stream 60000 100]]"


@pytest.mark.parametrize("how", ["revoked", "expired", "removed", "deleted"])
def test_an_open_stream_ends_with_its_token(serve, how):
    owner = serve(AGENT)
    alice = owner.user("alice", default="member")
    run = alice.submit("a", ENDLESS)
    lifetime = {"expiresInSeconds": 5} if how == "expired" else {}
    made = owner.post("/v1/tokens", {"user": "alice", **lifetime}).body
    holder = owner.holding(made["token"])
    stream = holder.follow(run)
    assert len(list(itertools.islice(stream, 3))) == 3
    if path := {
        "revoked": f"/v1/tokens/{made['tokenId']}",
        "removed": "/v1/namespaces/default/members/alice",
        "deleted": "/v1/users/alice",
    }.get(how):
        assert owner.request("DELETE", path).status == 200
    assert "done" not in [frame.event for frame in stream]
    assert holder.request("GET", f"/v1/runs/{run['runId']}").status == (
        404 if how == "removed" else 401
    )
    still = "cancelled" if how in ("removed", "deleted") else "running"
    assert owner.get(f"/v1/runs/{run['runId']}")["state"] == still
    assert "Traceback" not in owner.output


def test_a_password_gives_a_token_and_neither_is_stored(serve):
    owner = serve(AGENT)
    anonymous = owner.holding("")

    def log_in(user, password):
        return anonymous.post("/v1/login", {"user": user, "password": password})

    assert owner.roost("users", "create", "alice").returncode == 0
    assert log_in("alice", "").body == log_in("nobody", "").body == log_in("owner", "").body
    assert "8 characters" in owner.roost("users", "password", "alice", stdin="short\n").stderr
    assert owner.roost("users", "password", "alice", stdin="correct horse\n").returncode == 0
    alice = owner.holding(owner.roost("login", "alice", stdin="correct horse\n").stdout.strip())
    assert alice.get("/v1/me")["name"] == "alice"
    assert "owner" in alice.roost("users", "list").stderr

    other = owner.holding(log_in("alice", "correct horse").body["token"])
    path, new = "/v1/users/alice/password", {"password": "battery staple"}
    assert alice.request("PUT", path, new).status == 403
    assert alice.request("PUT", path, new | {"currentPassword": "correct horse"}).status == 200
    assert [each.request("GET", "/v1/me").status for each in (alice, other)] == [200, 401]
    assert alice.request("DELETE", f"/v1/tokens/{alice.get('/v1/me')['tokenId']}").status == 200
    assert alice.request("GET", "/v1/me").status == 401

    stored = owner.stored()
    assert b"$argon2id$" in stored
    assert not any(text.encode() in stored for text in (alice.token, "correct horse"))
    assert [log_in("mallory", "guess").status for _ in range(6)] == [401] * 5 + [429]


def test_the_commands_set_up_a_team_and_the_audit_log_has_each_act(serve):
    owner = serve(AGENT)
    owner.user("alice")
    assert owner.roost("namespaces", "create", "shop", "--month-usd", "50").returncode == 0
    assert owner.roost("namespaces", "add", "shop", "alice", "--role", "admin").returncode == 0
    alice = owner.holding(owner.roost("tokens", "create", "alice", "--days", "1").stdout.strip())
    assert "$50.00 a month  alice (admin)" in alice.roost("namespaces").stdout
    assert "namespace shop" in alice.roost("usage").stdout
    acts = [
        (act["actor"], act["action"]) for act in json.loads(owner.roost("audit", "--json").stdout)
    ]
    actions = ["create_token", "set_member", "create_namespace", "create_token", "create_user"]
    assert acts == [("owner", action) for action in actions]
    assert [act["action"] for act in alice.get("/v1/audit")] == ["set_member", "create_namespace"]


def test_a_removed_user_leaves_no_schedule_and_misleading_names_are_refused(serve):
    owner = serve(AGENT)
    schedule = {"agentId": "a", "message": "hi", "cron": "0 0 1 1 *"}
    assert owner.user("gone", default="member").post("/v1/schedules", schedule).status == 201
    owner.request("DELETE", "/v1/users/gone")
    assert owner.get("/v1/schedules") == []
    for name, status in [("Alice", 400), ("..", 400), ("a/b", 400), ("agent:a", 400), ("a\n", 400)]:
        assert owner.post("/v1/users", {"name": name}).status == status
    for name in ("owner", "everyone", "gone"):
        assert owner.post("/v1/users", {"name": name}).status == 409
    assert owner.post("/v1/tokens", {"user": "gone"}).status == 404
    assert owner.request("DELETE", "/v1/users/owner").status == 400
