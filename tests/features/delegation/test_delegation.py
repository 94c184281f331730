"""Agents that send each other tasks, and the limits that travel with them."""

import json

import pytest

from support.model import call
from support.server import Server, is_alive, of_type, tool_results, until

OPEN = {"delegates": "*", "permissionMode": "bypass", "cwd": ".", "maxTurns": 30}
# A dollar for 1,000 tokens out, so that a call's estimate of 500 is half a dollar.
PRICED = {"provider": "priced", "model": "m"}
AGENTS = [
    *({"id": name, **OPEN} for name in "abcdefg"),
    {"id": "asks", **OPEN, "permissionMode": "default"},
    {"id": "plans", **OPEN, "permissionMode": "plan"},
    {"id": "picky", "delegates": ["b", "root", "team:far"]},
    {"id": "alone"},
    {"id": "in-folder", "cwd": "removable"},
    {"id": "far", "namespace": "team"},
    {"id": "envoy", **OPEN, "namespace": "team", "delegates": ["default:b"]},
    {"id": "root", "root": True},
    *({"id": name, **OPEN, "sharedSession": True} for name in ("left", "right")),
    {"id": "payer", **OPEN, **PRICED, "budget": {"runUsd": 1.2, "dayUsd": 100}},
    {"id": "spender", **OPEN, **PRICED},
]


def send(alias, task, **more):
    return call("send_task", alias=alias, task=task, **more)


def gate(name):
    """A tool call that notes its process, and lasts until the file `name.go` appears."""
    return call("Bash", command=f"echo $$ >> {name}; until [ -e {name}.go ]; do sleep 0.05; done")


def started(server, name):
    path = server.folder / name
    return until(lambda: path.exists() and path.read_text().split())


def release(server, name):
    (server.folder / f"{name}.go").touch()


def tree(server, run):
    return server.get(f"/v1/runs?rootRunId={run['runId']}")[::-1]


def outputs(server, run):
    return [result["output"] for result in tool_results(server.events(run))]


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_model):
    folder = tmp_path_factory.mktemp("delegation")
    server = Server(folder, folder / "roost", env={"HOME": str(folder)})
    providers = {"priced": scripted_model.provider(prices={"m": {"input": 0, "output": 1000}})}
    (folder / "removable").mkdir()
    server.configure(scripted_model.config(*AGENTS, providers=providers))
    yield server.start()
    server.close()


def test_a_chain_returns_its_answer_and_costs_add_up(server):
    run = server.run("a", send("b", send("c", "[[say forty-two]]")))
    a, b, c = tree(server, run)
    assert "forty-two" in run["text"]
    assert [each["parentRunId"] for each in (a, b, c)] == [None, a["runId"], b["runId"]]
    own = [
        sum(e["usage"]["input_tokens"] * 3 + e["usage"]["output_tokens"] * 15 for e in each) / 1e6
        for each in ([a, b, c], [b, c], [c])
    ]
    assert [each["costUsd"] for each in (a, b, c)] == pytest.approx(own)
    assert of_type(server.events(run), "result")[0]["total_cost_usd"] == run["costUsd"]
    assert of_type(server.events(c), "user")[0]["sender"] == "agent:b"
    shown = server.roost("runs", "show", run["runId"]).stdout
    assert "└─ b" in shown
    assert f"${c['costUsd']:.4f}" in next(line for line in shown.splitlines() if "└─ c" in line)


def test_an_answer_that_was_not_waited_for_wakes_the_sender_once(server):
    run = server.run("a", send("b", gate("late") + "[[say the answer]]", wait=False))
    assert run["state"] == "completed"
    assert server.request("DELETE", f"/v1/sessions/{run['sessionId']}").status == 409
    release(server, "late")
    until(lambda: len(tree(server, run)) == 3)
    woken = server.wait(tree(server, run)[2])
    assert (woken["sessionId"], woken["state"]) == (run["sessionId"], "completed")
    told = of_type(server.events(woken), "user")[0]
    assert told["sender"] == "agent:b"
    assert told["message"]["content"][0]["text"].endswith("completed.\nthe answer")
    task_id = tree(server, run)[1]["runId"]
    asked = server.run("a", call("get_task", task_id=task_id), sessionId=run["sessionId"])
    assert "the answer" in asked["text"]
    assert "Task not found" in server.run("a", call("get_task", task_id=task_id))["text"]
    assert len(tree(server, run)) == 3


def test_cancel_and_failure_travel_down(server):
    run = server.submit("a", send("b", send("c", gate("deep"))))
    (pid,) = started(server, "deep")
    status = {agent["id"]: agent["presence"] for agent in server.get("/v1/agents")}
    assert [status[name] for name in "abcd"] == ["waiting", "waiting", "working", "idle"]
    server.cancel(run)
    assert not is_alive(pid)
    assert [each["state"] for each in tree(server, run)] == ["cancelled"] * 3

    failing = server.run("a", send("b", gate("orphan"), wait=False) + "[[fail 400]]")
    assert [server.wait(each)["state"] for each in tree(server, failing)] == ["failed", "cancelled"]
    done = server.run("a", send("b", gate("left-behind"), wait=False))
    assert server.cancel(done).status == 202
    assert [each["state"] for each in tree(server, done)] == ["completed", "cancelled"]


@pytest.mark.slow
def test_cycles_depth_fan_out_and_repeats_are_refused(server):
    ring = server.run("a", send("b", send("c", send("a", "hi"))))
    assert "a -> b -> c -> a" in outputs(server, tree(server, ring)[2])[0]
    message = "hi"
    for name in "gfedcb":
        message = send(name, message)
    deep = tree(server, server.run("a", message))
    assert len(deep) == 6
    assert "5 times at most" in outputs(server, deep[-1])[0]
    again = server.run("a", send("b", "the same") * 4)
    assert ["very task" in output for output in outputs(server, again)] == [False] * 3 + [True]
    wide = server.run(
        "a", "".join(send("left", gate("wide") + str(n), wait=False) for n in range(11))
    )
    assert ["open tasks" in output for output in outputs(server, wide)] == [False] * 10 + [True]
    server.cancel(wide)


def test_two_shared_sessions_cannot_wait_for_each_other(server):
    left = server.submit("left", gate("l") + send("right", "from left"))
    right = server.submit("right", gate("r") + send("left", "from right"))
    started(server, "r")
    release(server, "l")
    until(lambda: len(tree(server, left)) == 2)
    release(server, "r")
    assert "is waiting for you" in server.wait(right)["text"]
    assert json.loads(outputs(server, left)[1])["state"] == "completed"


def test_a_task_is_never_looser_than_its_sender_and_its_approval_comes_up(server):
    touch = call("Bash", command="touch approved")
    for sender in ("plans", "asks"):
        assert len(tree(server, server.run(sender, send("b", touch)))[1]["denied"]) == 1
    run = server.submit("asks", send("b", touch))
    approval = server.approval(run)
    assert approval["runId"] == tree(server, run)[1]["runId"]
    assert not (server.folder / "approved").exists()
    server.decide(approval, "allow_once")
    events = server.events(run)
    assert of_type(events, "approval")[0]["approval_id"] == approval["approvalId"]
    assert of_type(events, "approval_resolved")[0]["decision"] == "allow_once"
    assert (server.folder / "approved").exists()


def test_a_tree_cannot_spend_past_the_budget_of_its_root(server):
    run = server.run("payer", "".join(send("spender", f"[[stream 400]] {n}") for n in range(3)))
    assert run["code"] == "budget_exceeded"
    assert [each["state"] for each in tree(server, run)[1:]] == ["completed"] * 2
    assert 0.8 < run["costUsd"] < 1.2
    (day,) = server.get("/v1/usage")["budgets"]
    assert day["spentUsd"] == pytest.approx(run["costUsd"])
    asked = server.run("spender", send("a", "hi"), budget={"runTokens": 3000})
    assert tree(server, asked)[1]["code"] == "budget_exceeded"


def test_only_listed_agents_that_the_person_reaches_can_be_sent_to(server):
    alice = server.user("alice", default="member")
    assert "The aliases are: b, team:far, root." in server.run("picky", send("c", "hi"))["text"]
    for alias in ("root", "team:far"):
        assert "completed" in server.run("picky", send(alias, "hi"))["text"]
        assert "The aliases are: b." in alice.run("picky", send(alias, "hi"))["text"]
    assert "no agent root" in server.run("a", send("root", "hi"))["text"]
    assert "no tool named" in server.run("alone", send("a", "hi"))["text"]
    assert len(tree(alice, alice.run("picky", send("b", "hi")))) == 2


def test_an_answer_does_not_wake_a_session_for_someone_who_lost_their_role_there(server):
    eve = server.user("eve", team="member", default="member")
    run = eve.run("team:envoy", send("default:b", gate("outlasts"), wait=False))
    server.request("PUT", "/v1/namespaces/team/members/eve", {"role": "viewer"})
    release(server, "outlasts")
    assert server.wait(tree(server, run)[1])["state"] == "completed"
    assert len(tree(server, run)) == 2


def test_a_secret_does_not_leave_its_namespace_in_a_task_or_a_message(server):
    secret = "only-for-the-team"
    server.request("PUT", "/v1/namespaces/team/secrets/KEY", {"value": secret})
    note = call("send_message", alias="default:b", message=f"note {secret}")
    run = server.run("team:envoy", note + send("default:b", f"task {secret}"))
    logged = json.dumps(server.events(tree(server, run)[1]))
    assert "note only" in logged
    assert "task only" in logged
    assert secret not in logged
    moved = server.post(f"/v1/runs/{run['runId']}/reassign", {"agentId": "alone"}).body
    assert secret not in json.dumps(server.events(moved))


def test_a_message_is_shown_at_the_next_turn_and_starts_none(server):
    bob = server.user("bob", default="member")
    assert (
        len(
            tree(
                server,
                server.run("a", call("send_message", alias="alone", message="[[say got it]]")),
            )
        )
        == 1
    )
    assert bob.run("alone", "hello")["text"] == "ok"
    assert [server.run("alone", "hello")["text"] for _ in range(2)] == ["got it", "ok"]


def test_a_message_outlasts_a_run_that_ends_before_its_turn_begins(server):
    server.run("a", call("send_message", alias="in-folder", message="[[say got it]]"))
    (server.folder / "removable").rmdir()
    assert server.run("in-folder", "hello")["code"] == "workspace_error"
    (server.folder / "removable").mkdir()
    assert [server.run("in-folder", "hello")["text"] for _ in range(2)] == ["got it", "ok"]


def test_a_reported_status_is_shown_to_other_agents(server):
    run = server.submit("d", call("report_status", status="working", task="Sorting") + gate("busy"))
    started(server, "busy")
    peers = json.loads(outputs(server, server.run("a", call("get_all_status")))[0])
    assert {"alias": "d", "description": "", "status": "working", "task": "Sorting"} in peers
    shared = json.loads(outputs(server, server.run("right", call("get_all_status")))[0])
    assert {"alias": "d", "description": "", "status": "working", "task": None} in shared
    server.cancel(run)


@pytest.mark.parametrize("form", ["send task to b: {}", "给 b 发任务\uff1a{}"])
def test_an_explicit_task_is_routed_with_no_model_call(server, model, form):
    run = server.run("a", form.format("[[say routed]]"))
    assert (run["text"], run["usage"]["input_tokens"], len(model.requests())) == ("routed", 0, 1)
    assert server.run("a", form.format("hi").replace("b", "nobody"))["code"] == "unknown_alias"


def test_with_one_slot_a_chain_finishes_and_the_queue_has_priorities_and_expiry(serve):
    server = serve(*AGENTS[:3], server={"maxRunning": 1})
    assert "deep" in server.run("a", send("b", send("c", "[[say deep]]")))["text"]
    server.submit("a", gate("slot"))
    started(server, "slot")
    queued = [
        server.submit("a", call("Bash", command=f"echo {priority} >> order"), priority=priority)
        for priority in ("low", "normal", "high")
    ]
    assert server.wait(server.submit("a", "too late", ttlSeconds=0.1))["state"] == "expired"
    release(server, "slot")
    server.wait(queued[0])
    assert started(server, "order") == ["high", "normal", "low"]


def test_after_a_crash_a_waiting_sender_gets_its_answer_and_no_task_is_sent_twice(serve):
    server = serve(
        {"id": "a", **OPEN}, {"id": "b", "cwd": "."}, env={"ROOST_TASK_WAIT_SECONDS": "600"}
    )
    work = call("Bash", command="echo x >> done; echo finished")
    waits, leaves = (
        server.submit("a", send("b", work)),
        server.submit("a", send("b", work, wait=False)),
    )
    until(lambda: len(server.get("/v1/approvals")) == 2)
    server.wait(leaves)
    for _ in range(3):
        server.kill()
        server.start()
    for approval in server.get("/v1/approvals"):
        server.decide(approval, "allow_once")
    assert "finished" in outputs(server, waits)[0]
    until(lambda: len(tree(server, leaves)) == 3)
    assert server.wait(tree(server, leaves)[2])["state"] == "completed"
    assert [len(tree(server, each)) for each in (waits, leaves)] == [2, 3]
    assert started(server, "done") == ["x", "x"]


def test_a_wait_that_is_too_long_becomes_a_wake(serve):
    server = serve(*AGENTS[:2], env={"ROOST_TASK_WAIT_SECONDS": "0.1"})
    run = server.run("a", send("b", gate("slow")))
    assert "will come as a new message" in run["text"]
    release(server, "slow")
    assert until(lambda: tree(server, run)[2:])[0]["sessionId"] == run["sessionId"]


def reassign(server, run, agent):
    reply = server.post(f"/v1/runs/{run['runId']}/reassign", {"agentId": agent})
    assert reply.status == 202, reply.body
    return reply.body


def test_a_reassigned_task_stays_in_its_tree_and_answers_the_lead_that_waits(server):
    task = call("Bash", command="test -e moved || { echo $$ > moved; sleep 600; }") + "[[say done]]"
    lead = server.submit("a", send("b", task))
    [process] = started(server, "moved")
    old = tree(server, lead)[1]
    new = reassign(server, old, "c")
    answer = json.loads(server.wait(lead)["text"].removeprefix("result: "))
    assert (answer["task_id"], answer["alias"], answer["text"]) == (new["runId"], "c", "done")
    _, old, new = tree(server, lead)
    assert (old["state"], old["retries"], new["retryOf"]) == (
        "cancelled",
        [new["runId"]],
        old["runId"],
    )
    assert (new["parentRunId"], new["origin"]) == (lead["runId"], "task")
    assert not is_alive(process)


def test_a_task_that_is_repeated_after_its_lead_has_ended_wakes_it_and_gains_no_rights(server):
    lead = server.run("a", send("b", call("Write", file_path="repeated", content="x")))
    (server.folder / "repeated").unlink()
    new = reassign(server, tree(server, lead)[1], "plans")
    until(lambda: [run["state"] for run in tree(server, lead)] == ["completed"] * 4)
    assert not (server.folder / "repeated").exists()
    woken = tree(server, lead)[3]
    assert woken["sessionId"] == lead["sessionId"] and new["runId"] in woken["summary"]


def test_someone_who_cannot_steer_the_lead_repeats_its_task_outside_the_tree(server):
    lead = server.run("picky", send("team:far", "hi"))
    task = tree(server, lead)[1]
    new = reassign(server.user("far-admin", team="admin"), task, "team:far")
    assert (new["parentRunId"], new["retryOf"]) == (None, task["runId"])
    assert tree(server, lead)[1]["retries"] == [new["runId"]]


def test_one_action_stops_the_tasks_of_a_lead_that_has_ended(server):
    lead = server.run("a", send("b", send("c", gate("below-lead")), wait=False))
    [process] = started(server, "below-lead")
    assert server.get(f"/v1/runs/{lead['runId']}")["openTasks"] == 2
    reply = server.post(f"/v1/sessions/{lead['sessionId']}/commands", {"text": "/cancel"})
    assert reply.body["text"] == "Cancelled 1 run."
    assert [run["state"] for run in tree(server, lead)] == ["completed", "cancelled", "cancelled"]
    assert not is_alive(process) and tree(server, lead)[0]["openTasks"] == 0


def test_an_agent_is_said_to_do_its_present_turn(server):
    first = server.run("g", "The first turn")
    second = server.submit("g", f"The second turn {gate('second')}", sessionId=first["sessionId"])
    started(server, "second")
    assert server.get("/v1/agents/g")["task"].startswith("The second turn")
    server.cancel(second)
