"""Searching runs, and the lists of what passes between agents."""

from support.model import call


def pages(server, path):
    while path:
        reply = server.request("GET", path)
        yield reply.body
        path = reply.headers.get("Link", "").partition(">")[0][1:]


def test_runs_and_messages_are_found_and_paged_within_reach(serve):
    owner = serve(
        {"id": "lead", "delegates": ["writer", "idle", "team:far"]},
        *({"id": name} for name in ("writer", "idle")),
        {"id": "far", "namespace": "team"},
    )
    secret = {"value": "hunter2-hunter2"}
    assert owner.request("PUT", "/v1/namespaces/default/secrets/KEY", secret).status == 200
    member, other = owner.user("member", default="member"), owner.user("other", default="member")
    script = [
        call("send_message", alias="writer", message="first hunter2-hunter2"),
        call("send_task", alias="writer", task="Draft 100% of it [[say drafted]]"),
        call("send_message", alias="writer", message="last"),
    ]
    run = member.run("lead", "Plan the release " + "".join(script))

    sent = [one for page in pages(member, "/v1/messages?limit=1") for one in page]
    assert sent == member.get("/v1/messages") == owner.get("/v1/messages")
    assert [(one["kind"], one["sender"], one["answer"]) for one in sent] == [
        ("note", "agent:lead", None),
        ("task", "agent:lead", "drafted"),
        ("note", "agent:lead", None),
    ]
    assert sent[2]["text"].startswith("first") and "hunter2" not in sent[2]["text"] + run["summary"]
    assert other.get("/v1/messages") == []

    def edges(caller):
        return {one["toAgentId"]: one["runs"] for one in caller.get("/v1/delegations")}

    assert edges(owner) == {"writer": 1, "idle": 0, "team:far": 0}
    assert (edges(member), edges(other)) == ({"writer": 1, "idle": 0}, {"writer": 0, "idle": 0})

    def found(search, caller=member):
        listed = pages(caller, f"/v1/runs?search={search}")
        return [[one["agentId"] for one in page] for page in listed]

    assert found("RELEASE+plan") == found(run["runId"][:13]) == [["lead"]]
    assert found("release+nonesuch") == found("release", other) == found("Pl%25n") == [[]]
    member.run("idle", "release notes")
    assert found("release&limit=1") == [["idle"], ["lead"]]

    path = f"/v1/runs/{run['runId']}/timeline?limit=4"
    steps = [(one["id"], one["type"], one["data"]) for page in pages(member, path) for one in page]
    assert steps == [frame for frame in member.events(run) if frame.event != "partial_message"]
