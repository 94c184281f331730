"""Agents whose work an outside program pulls. Each test has an agent of its own."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from roost.config.loading.load import load
from roost.core.errors import ConfigError
from support.model import call
from support.server import Server, notices, of_type, until
from support.worker import Worker, use

PLAIN = "loop order ttl twice cancel failing notes presence swap talk race picky typed 海报"
WORKERS = [
    *({"id": name} for name in PLAIN.split()),
    {"id": "slow", "timeoutSeconds": 0.2},
    {"id": "boss", "delegates": ["helper", "under"]},
    {"id": "under"},
    {"id": "hired"},
    {"id": "w", "namespace": "team"},
    {"id": "other", "namespace": "team"},
    {"id": "bot", "namespace": "team", "delegates": ["other"]},
]


def start(folder, model, workers, env=None, **config):
    server = Server(folder, folder / "roost", env={"HOME": str(folder), **(env or {})})
    config = model.config({"id": "helper"}, {"id": "lead", "delegates": "*"}, **config)
    config["agents"] += [{"runtime": "inbox", **each} for each in workers]
    server.configure(config)
    return server.start()


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_model):
    server = start(tmp_path_factory.mktemp("inbox"), scripted_model, WORKERS)
    yield server
    server.close()


def state(server, run):
    return server.get(f"/v1/runs/{run['runId']}")["state"]


def presence(server, alias):
    [peer] = [each for each in use(server, "get_all_status") if each["alias"] == alias]
    return peer["status"], peer["task"]


@pytest.mark.slow
@pytest.mark.parametrize("alias", ["loop", "海报"])
def test_a_worker_pulls_a_task_and_its_reply_is_the_runs_answer(server, alias):
    worker, task = Worker(server, alias), "Sum this data: 1, 2\u2028and 3"
    told = worker.report("idle", hostname="box", network_id="net_1", host={"cpus": 2})
    assert told == {"ok": True, "resume_id": worker.resume_id, "alias": alias, "inbox_count": 0}
    with worker.listen() as hints:
        assert hints.next("connected")["session"] == alias
        sent = use(server, "send_task", alias=alias, task=task, wait=False)
        news = {"type": "new_task", "inbox_count": 1, "priority": "normal", "from": "owner"}
        assert hints.next("new_task") == news
        [entry] = worker.inbox(limit=20)
        assert (entry["id"], entry["type"], entry["content"]) == (sent["task_id"], "task", task)
        run = {"runId": entry["id"]}
        assert state(server, run) == "queued"
        assert worker.ack(entry["id"]) == {"ok": True}
        assert (state(server, run), worker.inbox()) == ("running", [])
        worker.report("working", task=task)
        worker.report("idle")
        assert worker.reply(run, "6")["ok"]
    ended = server.get(f"/v1/runs/{run['runId']}")
    assert (ended["state"], ended["text"]) == ("completed", "6")
    assert [f.event for f in server.events(run)] == [
        "system",
        "user",
        "assistant",
        "result",
        "done",
    ]


def test_tasks_wait_for_an_offline_worker_in_order_of_priority(server):
    for text in ("low", "normal 1", "high", "normal 2"):
        server.submit("order", text, priority=text.split()[0])
    worker = Worker(server, "order")
    until(lambda: len(worker.inbox()) == 4)
    with worker.listen() as hints:
        assert hints.next("new_task")["inbox_count"] == 4
    assert [each["content"] for each in worker.inbox()] == ["high", "normal 1", "normal 2", "low"]
    assert [each["content"] for each in worker.inbox(limit=1)] == ["high"]


def test_a_task_that_nobody_acknowledges_expires_though_the_worker_is_there(server):
    worker = Worker(server, "ttl")
    worker.report("idle")
    run = server.submit("ttl", "soon", ttlSeconds=0.2)
    assert server.wait(run)["state"] == "expired"
    assert worker.inbox() == []
    assert "has ended: expired" in worker.ack(run["runId"])["message"]
    assert worker.reply(run, "late")["error"] == "reply_task_terminal"


def test_a_repeated_acknowledgement_or_reply_is_refused(server):
    worker, run = Worker(server, "twice"), server.submit("twice", "go")
    worker.take(run)
    assert "acknowledged before" in worker.ack(run["runId"])["message"]
    assert worker.reply(run, "first")["ok"]
    again = worker.reply(run, "second")
    assert (again["ok"], again["error"]) == (False, "reply_task_terminal")
    assert server.wait(run)["text"] == "first"
    assert worker.reply({"runId": "nonesuch"}, "x")["error"] == "reply_task_not_found"
    assert worker.reply(server.run("helper", "hi"), "x")["error"] == "reply_task_not_found"
    assert "in_reply_to" in use(server, "send_reply", alias="hub", text="x")["message"]


def test_of_calls_at_the_same_moment_one_wins(server):
    worker, run = Worker(server, "race"), server.submit("race", "go")
    until(worker.inbox)
    with ThreadPoolExecutor(4) as pool:
        acks = list(pool.map(worker.ack, [run["runId"]] * 4))
        replies = dict(zip("abcd", pool.map(worker.reply, [run] * 4, "abcd"), strict=True))
    assert [each["ok"] for each in acks].count(True) == 1
    assert [text for text, each in replies.items() if each["ok"]] == [server.wait(run)["text"]]


def test_a_cancel_reaches_the_worker_on_its_stream_and_in_its_inbox(server):
    worker, run = Worker(server, "cancel"), server.submit("cancel", "go")
    with worker.listen() as hints:
        worker.take(run)
        assert server.cancel(run).body["state"] == "cancelled"
        hint = hints.next("task_ended")
    assert (hint["task_id"], hint["status"]) == (run["runId"], "cancelled")
    [note] = worker.inbox()
    assert note["type"] == "message" and f"{run['runId']} has ended: cancelled" in note["content"]
    assert "(cancelled)" in worker.reply(run, "done")["message"]


def test_a_worker_can_fail_or_cancel_a_task(server):
    worker = Worker(server, "failing")
    failed, dropped = server.submit("failing", "a"), server.submit("failing", "b")
    worker.take(failed)
    worker.take(dropped)
    assert worker.reply(failed, "no disk", status="failed")["ok"]
    assert worker.reply(dropped, "not mine", status="cancelled")["ok"]
    ended = server.wait(failed)
    assert ended["code"] == "worker_failed" and "no disk" in ended["error"]
    assert (state(server, dropped), worker.inbox()) == ("cancelled", [])


def test_a_task_that_is_never_answered_times_out(server):
    worker, run = Worker(server, "slow"), server.submit("slow", "go")
    until(worker.inbox)
    worker.ack(run["runId"])
    assert server.wait(run)["code"] == "timeout"


def test_messages_reach_the_inbox_and_stay_until_acknowledged(server):
    worker = Worker(server, "notes")
    with worker.listen() as hints:
        hints.next("connected")
        assert use(server, "send_message", alias="notes", message="lunch")["ok"]
        assert hints.next("new_message")["from"] == "owner"
    run = server.submit("notes", "go")
    assert worker.take(run)["content"] == "go"
    [note] = worker.inbox()
    assert (note["type"], note["content"], note["from_session"]) == ("message", "lunch", "owner")
    assert worker.ack(note["id"])["ok"]
    use(server, "send_message", alias="notes", message="dinner")
    assert worker.ack(note["id"])["error"] == "not_in_inbox"
    assert [each["content"] for each in worker.inbox()] == ["dinner"]


def test_presence_follows_the_worker(server):
    worker = Worker(server, "presence")
    assert presence(server, "presence") == ("offline", None)
    with worker.listen() as hints:
        hints.next("connected")
        assert presence(server, "presence") == ("idle", None)
        worker.take(run := server.submit("presence", "draw"))
        worker.report("working", task="sketching")
        worker.report("idle")
        assert presence(server, "presence") == ("working", "sketching")
        worker.reply(run, "drawn")
        assert presence(server, "presence") == ("idle", None)
    until(lambda: presence(server, "presence") == ("offline", None))
    worker.take(run := server.submit("presence", "again"))
    worker.report("offline")
    assert "went offline" in server.wait(run)["error"]
    assert presence(server, "presence") == ("offline", None)


def test_the_newer_of_two_workers_wins_and_the_older_is_told(server):
    older, newer = Worker(server, "swap"), Worker(server, "swap")
    older.report("idle")
    held, waiting = server.submit("swap", "a"), server.submit("swap", "b")
    with older.listen() as old_hints:
        older.take(held)
        newer.report("idle")
        with newer.listen() as hints:
            assert list(old_hints)[-1]["type"] == "node_connection_superseded"
            assert server.wait(held)["code"] == "worker_lost"
            assert older.report("offline")["error"] == "worker_replaced"
            assert presence(server, "swap")[0] == "idle"
            hints.next("new_task")
            newer.take(waiting)


def test_a_sessions_tasks_come_one_at_a_time_with_what_was_said(server):
    worker, first = Worker(server, "talk"), server.submit("talk", "pick a bird")
    second = server.submit("talk", "why?", sessionId=first["sessionId"])
    assert worker.take(first)["context"] is None
    assert worker.inbox() == []
    assert not worker.ack(second["runId"])["ok"] and not worker.reply(second, "x")["ok"]
    worker.reply(first, "wren")
    entry = worker.take(second)
    assert "wren" in entry["context"] and entry["meta"] == {"session_id": first["sessionId"]}


def test_an_agent_delegates_to_a_worker(server):
    worker = Worker(server, "hired")
    run = server.submit("lead", call("send_task", alias="hired", task="count"))
    [entry] = until(worker.inbox)
    assert entry["from_session"] == "agent:lead"
    assert worker.reply({"runId": entry["id"]}, "forty-two")["ok"]
    assert "forty-two" in server.wait(run)["text"]


def test_a_worker_delegates_within_its_task_and_its_delegates(server):
    worker, run = Worker(server, "boss"), server.submit("boss", "go")
    within = {"parent_task_id": run["runId"], "from_session": "boss"}
    until(worker.inbox)
    assert use(server, "send_task", alias="helper", task="x", **within)["error"] == "forbidden"
    worker.take(run)
    task = use(server, "send_task", alias="helper", task="[[say seven]]", **within)
    assert task["text"] == "seven"
    assert server.get(f"/v1/runs/{task['task_id']}")["parentRunId"] == run["runId"]
    assert use(server, "send_task", alias="lead", task="x", **within)["error"] == "unknown_alias"
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(use, server, "send_task", alias="under", task="x", **within)
        [entry] = until(Worker(server, "under").inbox)
        server.cancel(run)
        assert waiting.result().get("state", "cancelled") == "cancelled"
    assert state(server, {"runId": entry["id"]}) == "cancelled"
    assert of_type(server.events(run), "tool_started")[0]["tool_name"] == "send_task"


def test_only_admins_work_as_an_agent_and_a_member_reads_and_answers_nothing(server):
    member, outsider = server.user("member", team="member"), server.user("out", default="admin")
    run = server.user("alice", team="member").submit("team:w", "private")
    admin = Worker(server.user("admin", team="admin"), "team:w")
    until(admin.inbox)
    for person, error, status in ((member, "forbidden", 403), (outsider, "agent_not_found", 404)):
        worker = Worker(person, "team:w")
        assert use(person, "get_inbox", alias="team:w")["error"] == error
        assert worker.ack(run["runId"])["error"] == worker.report("offline")["error"] == error
        assert worker.reply(run, "mine")["error"] == "reply_task_not_found"
        assert person.request("GET", "/events/team:w").status == status
    assert Worker(server, "team:other").ack(run["runId"])["error"] == "not_in_inbox"
    assert use(server, "get_inbox", alias="helper")["error"] == "not_inbox"
    admin.take(run)
    assert admin.reply(run, "done")["ok"]


def test_a_hosts_token_works_as_the_agent_of_its_name_and_as_nothing_else(server):
    made = server.post("/v1/tokens", {"host": "bot", "namespace": "team"}).body
    host, stranger = server.holding(made["token"]), server.post("/v1/tokens", {"host": "w"}).body
    worker, run = Worker(host, "bot"), server.submit("team:bot", "go")
    assert use(host, "get_all_status")["error"] == "forbidden"
    with worker.listen() as hints:
        hints.next("new_task")
        worker.take(run)
        assert use(host, "report_status", status="blocked", task="no key")["ok"]
        assert presence(server, "team:bot") == ("working", "blocked: no key")
        assert [peer["alias"] for peer in use(host, "get_all_status")] == ["team:other"]
        assert use(host, "get_task", task_id=run["runId"])["error"] == "task_not_found"
        assert use(host, "get_inbox", alias="other")["error"] == "forbidden"
        others = server.submit("team:other", "private")
        assert worker.reply(others, "x")["error"] == "reply_task_not_found"
        assert worker.reply(run, "done")["ok"]
        assert host.request("GET", "/v1/runs").status == 401
        server.request("DELETE", f"/v1/tokens/{made['tokenId']}")
        list(hints)
    assert host.request("GET", "/events/bot").status == 401
    assert (
        use(server.holding(stranger["token"]), "get_inbox", alias="team:w")["error"] == "forbidden"
    )


def test_what_cannot_hold_for_a_worker_is_refused_and_said(server):
    agent = server.get("/v1/agents/picky")
    assert (agent["status"], agent["sandboxed"], agent["model"]) == ("ready", False, None)
    assert "no budget, tool list or permission mode" in agent["caveats"][0]
    for extra, refusal in (
        ({"permissionMode": "plan"}, (400, "unenforceable")),
        ({"budget": {"runUsd": 1}}, (400, "unenforceable")),
        ({"attachments": [{"name": "a.png", "data": "AAAA"}]}, (415, "unsupported_attachment")),
    ):
        asked = server.post("/v1/agents/picky/runs", {"message": "x", **extra})
        assert (asked.status, asked.body["code"]) == refusal
    assert server.get("/v1/runs?agentId=picky") == []
    run = server.submit("picky", "x", budget={})
    server.cancel(run)
    switched = server.request("PATCH", f"/v1/sessions/{run['sessionId']}", {"model": "m"})
    assert switched.status == 400 and "only the worker" in switched.body["error"]


def test_settings_that_cannot_hold_are_refused_at_load(tmp_path):
    refused = {
        "budget": {"runUsd": 1},
        "tools": [],
        "allowedTools": ["Read"],
        "permissionMode": "plan",
        "sandbox": "required",
        "model": "m",
    }
    agents = [{"id": "w", "runtime": "inbox", **refused}, {"id": "a", "fallback": "w"}]
    (tmp_path / "agents.yaml").write_text(json.dumps({"agents": agents}, indent=1))
    with pytest.raises(ConfigError) as caught:
        load(tmp_path)
    for key in [*(f"[0].{key}" for key in refused), "[1].fallback"]:
        assert f"agents{key}" in str(caught.value)


@pytest.mark.slow
def test_work_outlives_a_kill_and_a_silent_worker_strands_nothing(tmp_path, model):
    server = start(tmp_path, model, [{"id": "w"}, {"id": "gone"}], server={"maxQueued": 3})
    try:
        worker, gone = Worker(server, "w"), Worker(server, "gone")
        worker.report("idle")
        gone.report("idle")
        worker.take(held := server.submit("w", "held"))
        gone.take(lost := server.submit("gone", "lost"))
        unread, later = server.submit("gone", "unread"), server.submit("w", "later")
        until(gone.inbox)
        use(server, "send_message", alias="w", message="note")
        server.submit("w", "last")
        too_many = {"message": "too many", "stream": False}
        assert server.post("/v1/agents/w/runs", too_many).body["code"] == "queue_full"

        server.kill()
        server.start()
        assert presence(server, "w")[0] == "offline"
        assert worker.reply(held, "kept")["ok"]
        assert server.wait(held)["text"] == "kept"
        assert len(notices(server.events(held), "resumed")) == 1
        until(lambda: [each["content"] for each in worker.inbox()] == ["later", "note", "last"])
        assert "acknowledged before" in gone.ack(lost["runId"])["message"]

        with worker.listen() as hints:
            hints.next("connected")
            assert server.stop() == 0
        server.env["ROOST_WORKER_SILENCE_SECONDS"] = "0.5"
        server.start()
        ended = server.wait(lost)
        assert ended["code"] == "worker_lost" and "silent for 0.5 s" in ended["error"]
        assert presence(server, "gone")[0] == "offline"
        assert "silent" in gone.reply(lost, "late")["message"]
        assert state(server, later) == "queued"
        next_worker = Worker(server, "gone")
        next_worker.report("idle")
        assert [each["id"] for each in until(next_worker.inbox)][:1] == [unread["runId"]]
        assert "ERROR" not in server.output
    finally:
        server.close()


def test_a_worker_is_told_the_output_schema_and_its_reply_is_checked(server):
    worker = Worker(server, "typed")
    for reply, ending in (("6", (6, None)), ("six", (None, "output_invalid"))):
        run = server.submit("typed", "Add them", outputSchema={"type": "integer"})
        assert '{"type": "integer"}' in str(until(worker.inbox))
        worker.take(run)
        worker.reply(run, reply)
        ended = server.wait(run)
        assert (ended["output"], ended["code"]) == ending
