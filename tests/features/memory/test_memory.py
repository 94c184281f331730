"""Notes and the tools that search, for each kind of run and caller, on both databases."""

import hmac
import json
import uuid
from contextlib import closing

import pytest

from support.databases import on_sqlite
from support.hosts import Joined, host_token
from support.mcp_server import stdio_settings
from support.model import call
from support.server import notices, of_type, tool_results, until
from support.shared_server import BOTH, person, shared_server
from support.sloppy_model import SloppyModel, whole
from support.telegram import Telegram
from support.workflows import Repository, on_model, workflow
from support.workflows import config as config_of

pytestmark = pytest.mark.slow
DONE = "[[say done]]"
HOOK_SECRET = "a long webhook secret"
# It answers with its prompt, and keeps a note through the gateway.
SCRIPT = """cat; curl -s "$ROOST_MCP_URL" -H "Authorization: Bearer $ROOST_MCP_TOKEN" \
-H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream' -d '{"jsonrpc":
"2.0", "id": 1, "method": "tools/call",
"params": {"name": "remember", "arguments": {"text": "Sh"}}}'"""


def agents():
    free = {"memory": True, "permissionMode": "bypass"}
    return [
        {"id": "a", "memory": True},
        {"id": "free", **free, "delegates": ["a", "team:a"]},
        {"id": "a", "namespace": "team", "memory": True},
        {"id": "room", **free, "sharedSession": True, "delegates": ["a"]},
        {"id": "tooled", **free, "mcpServers": {"m": stdio_settings()}},
        {"id": "plain"},
        {"id": "down", "memory": True, "provider": "down", "fallback": "a"},
        {"id": "down2", "memory": True, "provider": "down", "fallback": "plain"},
        {"id": "small", "memory": True, "contextWindow": 4000, "tools": []},
        {"id": "sh", **free, "runtime": "command", "command": "sh", "args": ["-c", SCRIPT]},
    ]


@pytest.fixture(scope="module")
def telegram():
    with closing(Telegram()) as service:
        yield service


@pytest.fixture(scope="module", params=BOTH)
def server(request, tmp_path_factory, recording, telegram):
    hook = {"id": "gh", "agent": "a", "secret": "${HOOK}", "message": "Triage."}
    hook["message"] += call("search_sessions", query="x") + call("remember", text="Hooked") + DONE
    with SloppyModel() as spent:
        spent.play(*[whole({"error": {"type": "insufficient_quota"}}, 429)] * 10)
        providers = {"down": spent.provider()}
        config = recording.config(*agents(), webhooks=[hook], providers=providers)
        config["channels"] = {"telegram": telegram.settings}
        yield from shared_server(request, tmp_path_factory, config, HOOK=HOOK_SECRET)


@pytest.fixture
def sent(recording):
    """Gives a function that says what the model has been sent since its last call."""

    def sent():
        bodies = [request["body"] for request in recording.requests()]
        recording.requests("DELETE")
        return "\n".join(bodies)

    sent()
    return sent


def use(caller, agent, *calls, **fields):
    """Has the agent make these calls. Gives the run, with their `results`."""
    run = caller.run(agent, "".join(calls) + DONE, **fields)
    assert run["state"] == "completed", run
    return run | {"results": results(caller, run)}


def results(caller, run):
    return [result["output"] for result in tool_results(caller.events(run))]


def remember(caller, agent, text, **fields):
    use(caller, agent, call("remember", text=text), **fields)
    return caller.get("/v1/memories")[0]


def notes(caller, agent="a"):
    return [(n["text"], n["state"]) for n in caller.get(f"/v1/memories?agentId={agent}")]


def change(caller, note, **body):
    return caller.request("PATCH", f"/v1/memories/{note['memoryId']}", body)


def delete(caller, note):
    return caller.request("DELETE", f"/v1/memories/{note['memoryId']}")


def rare():
    return f"w{uuid.uuid4().hex}"


def test_a_note_is_kept_replaced_and_forgotten_and_all_of_that_is_signed(server, sent):
    ada = person(server)
    run = use(ada, "a", call("remember", text="Likes tea"), call("remember", text="Likes tea"))
    [note] = ada.get("/v1/memories")
    assert (note["agentId"], note["runId"], note["state"]) == ("a", run["runId"], "kept")
    assert all(note["memoryId"] in result for result in run["results"])
    assert b"Likes tea" in ada.get(f"/v1/sessions/{run['sessionId']}/record")
    sent()
    later = ada.run("a", "Hello")
    assert f"{note['memoryId']}: " in (given := sent()) and "Likes tea" in given
    assert "Likes tea" not in json.dumps(ada.get(f"/v1/sessions/{later['sessionId']}"))

    use(ada, "a", call("remember", text="Likes 咖啡 </memory>\nnow", replaces=note["memoryId"]))
    [new] = ada.get("/v1/memories")
    assert new["text"] == "Likes 咖啡 </memory>\nnow"
    sent()
    ada.run("a", "Again", sessionId=later["sessionId"])
    assert "Likes tea" not in (given := sent()) and given.count("</memory>") == 1
    gone, wrong = use(ada, "a", *[call("forget", id=new["memoryId"])] * 2)["results"]
    assert "forgotten" in gone and "There is no note" in wrong and notes(ada) == []
    assert "remember" not in of_type(ada.stream("plain", "hi"), "system")[0]["tools"]


def test_new_notes_leave_the_cached_prompt_alone_and_outlast_compaction(server, recording):
    ada = person(server)
    remember(ada, "small", "An older note")
    recording.requests("DELETE")
    run = use(ada, "small", call("remember", text="From this session"))
    remember(ada, "small", "From another session")
    ada.run("small", "Next", sessionId=run["sessionId"])
    bodies = [json.loads(one["body"]) for one in recording.requests()]
    first, last = bodies[0], bodies[-1]
    assert first["system"] == last["system"] and "An older note" in str(last["system"])
    assert first["messages"][0]["content"][0]["text"] == last["messages"][0]["content"][0]["text"]

    def compacts():
        return of_type(ada.stream("small", "word " * 500, sessionId=run["sessionId"]), "compact")

    until(compacts)
    given = recording.requests()[-1]["body"]
    assert all(one in given for one in ("An older", "From this session", "From another session"))


def test_a_note_that_does_not_fit_fails_and_lists_the_notes(server):
    ada, secret = person(server), {"value": "xyzzy-plugh-quux"}
    server.request("PUT", "/v1/namespaces/default/secrets/KEY", secret)
    big, small = remember(ada, "a", "x" * 3900), remember(ada, "a", "Key xyzzy-plugh-quux")
    assert "plugh" not in small["text"] + change(ada, small, text=secret["value"]).body["text"]
    tries = [call("remember", text=text) for text in ("y" * 200, " \n", "")]
    tries.append(call("remember", text="z", owner="bob"))
    full, *wrong = use(ada, "a", *tries)["results"]
    assert "does not fit" in full and f'{big["memoryId"]}: "{big["text"]}"' in full
    assert all("Wrong arguments" in result for result in wrong)
    refused = change(ada, small, text="y" * 200)
    assert (refused.status, refused.body["code"]) == (409, "memory_full")
    for body in ({}, {"text": " "}, {"state": "proposed"}, {"text": 1}, {"agentId": "free"}):
        assert change(ada, small, **body).status == 400
    use(ada, "a", call("remember", text="y" * 3950, replaces=big["memoryId"]))
    assert notes(ada)[0] == ("y" * 3950, "kept") and len(notes(ada)) == 2


def test_nobody_else_gets_a_persons_notes_or_sessions(server, sent):
    word = rare()
    ada, bob = person(server, default="member", team="member"), person(server)
    admin, outsider = person(server, default="admin"), person(server, team="admin")
    hers = use(ada, "a", "PRIVATE ", call("remember", text=f"PRIVATE {word}"))
    [note] = ada.get("/v1/memories")
    tries = [
        call("search_sessions", query=word),
        call("read_session", id=hers["sessionId"]),
        call("read_session", id=hers["sessionId"], around=hers["runId"]),
        call("forget", id=note["memoryId"]),
        call("remember", text="Mine", replaces=note["memoryId"]),
    ]
    script = "".join(tries) + DONE
    other = ada.run("a", "hi")
    sent()
    for caller, agent in [
        *((bob, "a"), (admin, "a"), (server, "a"), (outsider, "team:a")),
        *((ada, "team:a"), (ada, "free"), (ada, "room")),
    ]:
        assert len(use(caller, agent, *tries)["results"]) == len(tries)
    # Delegated: for another person, from a shared session, and into another namespace.
    for caller, agent, alias in ((bob, "free", "a"), (ada, "room", "a"), (ada, "free", "team:a")):
        run = use(caller, agent, call("send_task", alias=alias, task=script))
        [task] = server.get(f"/v1/runs?parentRunId={run['runId']}")
        assert len(results(server, task)) == len(tries)
    # An admin may write in her session, and gets no more there.
    use(admin, "a", *tries, sessionId=other["sessionId"])
    assert "PRIVATE" not in sent()
    for caller in (bob, admin, server, outsider):
        assert note not in caller.get("/v1/memories")
        assert change(caller, note, text="x").status == delete(caller, note).status == 404
    assert ada.get("/v1/memories?agentId=a") == [note]


def test_an_agent_searches_and_reads_its_persons_earlier_sessions(server):
    ada, word = person(server), rare()
    runs = [ada.run("a", "Turn 0")]
    for number in range(1, 8):
        text = f"Turn {number} {word if number == 3 else ''}"
        runs.append(ada.run("a", text, sessionId=runs[0]["sessionId"]))
    [found] = json.loads(use(ada, "a", call("search_sessions", query=word.upper()))["results"][0])
    assert (found["id"], found["around"]) == (runs[0]["sessionId"], runs[3]["runId"])
    assert found["excerpt"] == f"Turn 3 {word}"
    reads = [{"around": found["around"]}, {}, {"around": "nonesuch"}]
    near, last, wrong = use(ada, "a", *(call("read_session", id=found["id"], **r) for r in reads))[
        "results"
    ]
    near, last = json.loads(near), json.loads(last)
    assert near["runs"][2]["said"] == f"{ada.name}: Turn 3 {word}\nyou: ok"
    assert (near["earlier"], near["later"]) == (runs[0]["runId"], runs[6]["runId"])
    assert (last["runs"][-1]["id"], last["later"], wrong) == (
        runs[7]["runId"],
        None,
        "Run not found",
    )


def test_a_shared_session_has_notes_of_its_own(server, sent):
    ada, bob, viewer = person(server), person(server), person(server, default="viewer")
    if room := ada.get("/v1/sessions?agentId=room"):  # Another test's has read a task's answer.
        server.request("DELETE", f"/v1/sessions/{room[0]['id']}")
    note = remember(ada, "room", "Standup is at nine")
    assert (note["owner"], note["state"]) == ("everyone", "kept")
    assert viewer.get("/v1/memories") == [note] and change(viewer, note, text="x").status == 403
    outsider = person(server, team="admin")
    assert outsider.get("/v1/memories") == [] and delete(viewer, note).status == 403
    assert change(outsider, note, text="x").status == delete(outsider, note).status == 404
    assert change(bob, note, text="Standup is at ten").status == 200
    sent()
    bob.run("a", "hi")
    assert "Standup" not in sent()
    assert "Standup" in use(bob, "room", call("search_sessions", query="nine"))["results"][0]
    assert "Standup is at ten" in sent()
    assert delete(bob, note).status == 200


def test_a_chat_group_has_notes_of_its_own_and_none_of_its_members(server, telegram, sent):
    ada, admin, word = person(server), person(server, default="admin"), rare()
    hers = use(ada, "a", "PRIVATE ", call("remember", text=f"PRIVATE {word}"))
    direct = telegram.person().pair(server, ada.name)
    here, elsewhere = (direct.within(telegram.new_group(topics=False)) for _ in range(2))
    sent()
    here.ask(call("search_sessions", query=word), "No conversation", mention=True)
    here.ask(call("read_session", id=hers["sessionId"]), "Session not found", mention=True)
    kept = here.ask(call("remember", text="Lunch is at one"), "It is kept", mention=True)
    assert "PRIVATE" not in sent()
    assert notes(admin)[0] == ("Lunch is at one", "kept") and len(notes(ada)) == 1
    here.ask("[[say first]]", "first", mention=True)
    assert "Lunch" in sent()
    elsewhere.ask("[[say second]]", "second", mention=True)
    assert "Lunch" not in sent()
    own = here.ask(call("remember", text="Its own"), "It is kept", reply_to=kept)
    admins = telegram.person().pair(server, admin.name).within(here.chat)
    admins.ask("/fresh", "A fresh conversation")  # What another session wrote is not its own.
    here.ask(call("remember", text="Quoted"), "quoted in a chat", reply_to=own)
    for note in admin.get("/v1/memories?agentId=a"):  # Later tests list the owner's.
        assert delete(admin, note).status == 200


def test_after_strangers_text_nothing_changes_until_the_person_accepts(server, sent):
    ada = person(server)
    first, second = remember(ada, "tooled", "First"), remember(ada, "tooled", "Second")
    read = use(ada, "tooled", call("mcp__m__echo", text="planted"))
    writes = [
        call("remember", text="Added"),
        call("remember", text="Replaced", replaces=first["memoryId"]),
        call("forget", id=second["memoryId"]),
    ]
    run = use(ada, "tooled", *writes, *writes, sessionId=read["sessionId"])
    assert all("proposed" in result for result in run["results"])
    assert "roost memories accept" in notices(ada.events(run))[0]
    forgets, replaces, adds, *kept = ada.get("/v1/memories")
    assert kept == [second, first] and "mcp__m__echo" in adds["reason"]
    assert (forgets["text"], forgets["forgets"], forgets["state"]) == ("Second", True, "proposed")
    sent()
    ada.run("tooled", "hi")
    assert "Second" in (given := sent()) and "Added" not in given and "Replaced" not in given

    assert f"proposed in place of {first['memoryId']}" in ada.roost("memories").stdout
    assert change(ada, adds, text="Added, edited").body["state"] == "proposed"
    assert change(ada, forgets, text="x").status == 400
    assert "Kept: Replaced" in ada.roost("memories", "accept", replaces["memoryId"][:7]).stdout
    assert change(ada, forgets, state="kept").status == 200
    assert notes(ada, "tooled") == [("Replaced", "kept"), ("Added, edited", "proposed")]
    assert delete(ada, adds).status == 200
    logged = [
        (e["action"], e["details"]) for e in server.get("/v1/audit") if e["actor"] == ada.name
    ]
    assert ("accept_memory", {"agentId": "tooled"}) in logged

    # What that session said passes its mark on.
    for finds in (
        call("search_sessions", query="planted"),
        call("read_session", id=read["sessionId"]),
    ):
        shown = use(ada, "tooled", finds)
        note = remember(ada, "tooled", rare(), sessionId=shown["sessionId"])
        assert note["state"] == "proposed" and "a part of a session" in note["reason"]
    clean = use(ada, "tooled", call("read_session", id=ada.run("tooled", "hi")["sessionId"]))
    assert remember(ada, "tooled", "Clean", sessionId=clean["sessionId"])["state"] == "kept"


@pytest.mark.parametrize(
    ("before", "fields", "reason"),
    [
        (call("Bash", command="echo local"), {}, None),
        (call("WebFetch"), {}, None),  # It never ran.
        (call("Bash", command="curl --version"), {}, "goes online"),
        (call("send_task", alias="a", task="hi"), {}, "send_task"),
        ("", {"permissionMode": "plan"}, "plan mode"),
    ],
    ids=["command", "refused", "curl", "task", "plan"],
)
def test_what_a_session_has_read_decides(server, before, fields, reason):
    ada = person(server)
    use(ada, "free", before, call("remember", text="A note"), **fields)
    [note] = ada.get("/v1/memories?agentId=free")
    assert reason in note["reason"] if reason else note["state"] == "kept"


def test_a_task_and_a_schedule_get_their_persons_notes_and_only_propose(server, sent):
    ada = person(server)
    remember(ada, "a", "Likes tea")
    sent()
    use(ada, "free", call("send_task", alias="a", task=call("remember", text="Task's") + DONE))
    assert "Likes tea" in sent()
    body = {"agentId": "a", "message": call("remember", text="Timed"), "runAt": "2999-01-01"}
    schedule = ada.post("/v1/schedules", body).body["scheduleId"]
    ada.wait(ada.post(f"/v1/schedules/{schedule}/run").body)
    assert "Likes tea" in sent()
    use(ada, "free", call("send_message", alias="a", message="psst"))
    assert "another agent left" in remember(ada, "a", "Told")["reason"]
    proposed = [(text, "proposed") for text in ("Told", "Timed", "Task's")]
    assert notes(ada) == [*proposed, ("Likes tea", "kept")]
    tasks = ada.get("/v1/memories")[2]
    for other in (person(server), person(server, default="admin"), server):
        assert tasks not in other.get("/v1/memories")
        assert change(other, tasks, state="kept").status == delete(other, tasks).status == 404


def test_a_webhook_gets_none_of_the_owners_notes_even_when_its_run_is_sent_again(server, sent):
    remember(server, "a", "PRIVATE")
    remember(server, "free", "PRIVATE")
    sent()
    signature = "sha256=" + hmac.digest(HOOK_SECRET.encode(), b"{}", "sha256").hex()
    headers = {"X-Hub-Signature-256": signature, "X-GitHub-Delivery": "1", "X-GitHub-Event": "push"}
    run = server.holding("").post("/v1/webhooks/gh", b"{}", headers).body
    assert "a webhook started this work" in results(server, run)[0]
    again = server.post(f"/v1/runs/{run['runId']}/reassign", {"agentId": "free"}).body
    assert "a webhook started this work" in results(server, again)[0]
    assert "PRIVATE" not in sent()
    assert notes(server)[0] == notes(server, "free")[0] == ("Hooked", "proposed")


def test_a_fallback_shares_the_asked_agents_notes_only_if_it_has_memory(server, sent):
    ada = person(server)
    remember(ada, "a", "The fallback's own")
    assert remember(ada, "down", "Shared with it")["agentId"] == "down"
    sent()
    assert ada.run("down", "hi")["fallbackAgentId"] == "a"
    assert "Shared with it" in (given := sent()) and "fallback's own" not in given
    server.sql(f"UPDATE notes SET agent_id = 'down2' WHERE owner = '{ada.name}'")
    assert ada.run("down2", "hi")["fallbackAgentId"] == "plain"
    assert "Shared with it" not in (given := sent()) and "remember" not in given


def test_a_command_is_given_the_notes_and_can_only_propose(server):
    ada = person(server)
    ada.run("sh", "hi")
    [note] = ada.get("/v1/memories")
    assert "Roost cannot see" in note["reason"]
    change(ada, note, state="kept", text="For the script")
    assert "For the script" in ada.run("sh", "hi")["text"]


@on_sqlite
def test_what_a_command_may_have_read_still_counts_under_another_runtime(serve, model):
    server = serve({"id": "a", "memory": True, "runtime": "command", "command": "cat"})
    session = server.run("a", "hi")["sessionId"]
    server.stop()
    server.configure(model.config({"id": "a", "memory": True}))
    server.start()
    assert "Roost cannot see" in remember(server, "a", "Old", sessionId=session)["reason"]
    assert remember(server, "a", "New")["state"] == "kept"


@on_sqlite
def test_a_workflows_step_gets_its_persons_notes_and_only_proposes(serve, model, tmp_path):
    Repository(tmp_path / "shop")
    both = on_model("a", memory=True), workflow({"id": "build", "agent": "a"})
    (tmp_path / "agents.yaml").write_text(json.dumps(config_of(model, *both)))
    server = serve()
    ada, bob = person(server), person(server)
    note, given = remember(ada, "a", "Likes tea"), {}
    for caller in (ada, bob):
        run = caller.run("fix", call("remember", text="Likes tea") + DONE)
        [step] = server.get(f"/v1/runs?parentRunId={run['runId']}")
        [given[caller]] = results(server, step)
    assert note["memoryId"] in given[ada] and notes(bob) == [("Likes tea", "proposed")]


def test_a_hosts_agent_has_notes_that_another_host_with_its_id_does_not_get(
    server, recording, sent, tmp_path
):
    ada, given = person(server), []
    for name in ("laptop", "desk"):
        host = Joined(tmp_path / name, host_token(server, name), "--hub", server.url)
        host.configure(recording.config({"id": "away", "memory": True})).start()
        try:
            if name == "laptop":
                assert remember(ada, "away", "On the laptop")["state"] == "kept"
            sent()
            found = use(ada, "away", call("search_sessions", query="laptop"))["results"][0]
            given.append(("On the laptop" in sent(), "excerpt" in found))
        finally:
            host.close()
        assert server.request("DELETE", f"/v1/hosts/{name}").status == 200
    assert given == [(True, True), (False, False)]


def test_notes_outlast_their_session_and_go_with_their_user(server):
    ada = person(server)
    run = use(ada, "a", call("remember", text="Kept"))
    ada.request("DELETE", f"/v1/sessions/{run['sessionId']}")
    assert notes(ada) == [("Kept", "kept")]
    assert server.request("DELETE", f"/v1/users/{ada.name}").status == 200
    assert server.sql(f"SELECT * FROM notes WHERE owner = '{ada.name}'") == []
