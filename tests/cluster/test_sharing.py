"""Any replica takes any request, whichever of them holds the run."""

import itertools
import re
from contextlib import closing

from a2a.types import TaskPushNotificationConfig

from support import a2a_client
from support.cluster import name_of
from support.fake_agent import script
from support.hosts import Joined, Relay, host_token, presence
from support.model import call
from support.receiver import Receiver
from support.server import assert_whole, is_alive, notices, of_type, tool_results, until
from support.worker import Worker, use

TOUCH = call("Bash", command="echo touched")


def state(replica, run):
    return replica.get(f"/v1/runs/{run['runId']}")["state"]


def fill(replica, gate):
    """Take both slots of a replica."""
    gates = [gate(), gate()]
    runs = [replica.submit("a", each.call) for each in gates]
    for each in gates:
        each.reached()
    return gates, runs


def send_to(holder, sender, gate, task):
    """Starts a run whose task queues in a session that `holder` has, and so is performed there."""
    holder.submit("shared", (ahead := gate()).call)
    ahead.reached()
    root = sender.submit("a", call("send_task", alias="shared", task=task))
    [child] = until(lambda: sender.get(f"/v1/runs?parentRunId={root['runId']}"))
    ahead.open()
    return root, child


def test_a_run_streams_from_a_replica_that_does_not_hold_it(cluster, pair):
    one, other = pair
    run = one.submit("a", "[[stream 100 5]]")
    assert_whole(one, run, other.events(run))
    assert cluster.holder(run) is one
    assert other.wait(run)["state"] == "completed"


def test_a_decision_a_cancel_a_switch_and_a_delete_reach_the_holder(pair, gate):
    one, other = pair
    run = one.submit("asks", TOUCH)
    assert other.decide(other.approval(run), "allow_once").status == 200
    assert "touched" in tool_results(other.events(run))[0]["output"]

    run = one.submit("a", (held := gate()).call)
    pid, session = held.reached(), f"/v1/sessions/{run['sessionId']}"
    assert other.request("DELETE", session).status == 409
    assert other.cancel(run).body["state"] == "cancelled"
    assert not is_alive(pid)

    run = one.submit("a", (held := gate()).call, sessionId=run["sessionId"])
    held.reached()
    assert other.request("PATCH", session, {"permissionMode": "plan"}).status == 200
    assert state(other, run) == "cancelled"
    assert other.request("DELETE", session).status == 200
    assert one.request("GET", session).status == 404


def test_a_sessions_runs_keep_their_order_whoever_accepts_them(pair, gate):
    one, other = pair
    first = one.submit("a", (held := gate()).call)
    held.reached()
    later = [
        replica.submit("a", "[[count]]", sessionId=first["sessionId"], priority=priority)
        for replica, priority in ((other, "low"), (one, "normal"), (other, "high"), (one, "high"))
    ]
    assert other.cancel(later.pop(1)).body["state"] == "cancelled"
    assert [state(other, run) for run in later] == ["queued"] * 3
    held.open()
    assert [other.wait(run)["text"] for run in later] == ["count=2", "count=3", "count=4"]


def test_a_full_replica_leaves_work_to_others_and_the_queue_is_the_clusters(cluster, pair, gate):
    one, other = pair
    gates, runs = fill(one, gate)
    more, overflow = fill(one, gate)
    assert [cluster.holder(run) for run in runs + overflow] == [one, one, other, other]
    until(lambda: not cluster.sql("SELECT 1 FROM replicas WHERE has_room"))
    assert other.wait(one.submit("a", "late", ttlSeconds=0.1))["state"] == "expired"
    queued = [replica.submit("a", "hi") for replica in pair * 3]
    assert other.post("/v1/agents/a/runs", {"message": "one too many"}).status == 429
    assert other.cancel(queued.pop(0)).body["state"] == "cancelled"
    more[0].open()
    assert {one.wait(run)["state"] for run in queued} == {"completed"}
    assert {name_of(cluster.holder(run)) for run in queued} == {name_of(other)}
    for each in gates + more:
        each.open()


def test_a_childs_approval_reaches_the_roots_stream_and_waiting_holds_no_slot(cluster, pair, gate):
    one, other = pair
    one.submit("a", (held := gate()).call)
    held.reached()
    root, middle = send_to(other, one, gate, call("send_task", alias="asks", task=TOUCH))
    stream = one.follow(root)
    heard = [next(stream)]
    while heard[-1].event != "approval":
        heard.append(next(stream))
    assert [cluster.holder(run) for run in (root, middle)] == [one, other]
    # Three runs wait, and of the four slots three are free.
    gates = [gate() for _ in range(3)]
    for each in gates:
        one.submit("a", each.call)
    for each in gates:
        each.reached()
    for each in (held, *gates):
        each.open()
    assert one.decide(other.approval(root), "allow_once").status == 200
    heard += stream
    assert_whole(other, root, heard)
    kinds = [frame.event for frame in heard if re.match("approval|tool_result", frame.event)]
    assert kinds == ["approval", "approval_resolved", "tool_result"]
    assert "touched" in other.wait(root)["text"]


def test_a_cancel_and_a_late_answer_cross_replicas(cluster, pair, gate):
    one, other = pair
    root, child = send_to(other, one, gate, (held := gate()).call)
    pid = held.reached()
    assert cluster.holder(child) is other
    assert one.cancel(root).body["state"] == "cancelled"
    assert state(one, child) == "cancelled"
    assert not is_alive(pid)

    root = one.run("a", call("send_task", alias="b", task=(held := gate()).call, wait=False))
    held.open()
    woken = until(lambda: one.get(f"/v1/runs?sessionId={root['sessionId']}")[:-1])
    assert [other.wait(run)["state"] for run in woken] == ["completed"]


def test_a_session_returns_to_its_warm_process_but_not_to_a_stale_one(cluster, pair, gate):
    one, other = pair
    first = one.run("acp", script(["pid"]))
    again = {"sessionId": first["sessionId"]}
    assert other.run("acp", script(["pid"]), **again)["text"] == first["text"]
    gates, runs = fill(one, gate)
    until(lambda: cluster.sql("SELECT 1 FROM replicas WHERE NOT has_room"))
    moved = one.run("acp", script(["pid"]), **again)
    assert cluster.holder(moved) is other
    for each, run in zip(gates, runs, strict=True):
        each.open()
        one.wait(run)
    gates, _ = fill(other, gate)
    until(lambda: cluster.sql("SELECT has_room FROM replicas ORDER BY worker") == [(1,), (0,)])
    back = one.run("acp", script(["pid"]), **again)
    assert cluster.holder(back) is one
    assert back["text"] not in (first["text"], moved["text"])
    for each in gates:
        each.open()


def test_a_budget_is_one_for_the_cluster(pair):
    one, other = pair
    run = one.submit("payer", "[[stream 100 1000]]")
    next(frame for frame in other.follow(run) if frame.event == "partial_message")
    assert other.run("payer", "hi")["code"] == "budget_exceeded"
    other.cancel(run)


def test_tokens_members_secrets_and_budgets_change_everywhere_at_once(pair, gate, model):
    one, other = pair
    token = one.user("ann", default="member").token
    ann = other.holding(token)
    run = ann.submit("a", (held := gate()).call)
    stream = ann.follow(run)
    next(stream)
    assert (
        one.request("PUT", "/v1/namespaces/default/members/ann", {"role": "viewer"}).status == 200
    )
    assert ann.post("/v1/agents/a/runs", {"message": "hi"}).status == 403
    assert "done" not in [frame.event for frame in stream]
    held.open()
    [listed] = [each for each in one.get("/v1/tokens") if each["user"] == "ann"]
    assert one.request("DELETE", f"/v1/tokens/{listed['tokenId']}").status == 200
    assert ann.request("GET", "/v1/agents").status == 401

    secret = {"value": "a-brand-new-secret"}
    assert one.request("PUT", "/v1/namespaces/default/secrets/NEW", secret).status == 200
    assert secret["value"] not in other.run("a", "[[say a-brand-new-secret]]")["text"]

    path = "/v1/namespaces/default/agents/made"
    provider = model.provider(apiKey="${secret:NEW}")
    made = one.request("PUT", path, {"provider": provider, "model": "claude-sonnet-4-6"})
    assert made.status == 200, made.body
    assert other.get("/v1/agents/made")["id"] == "made"
    assert other.request("DELETE", path).status == 200
    assert one.request("GET", "/v1/agents/made").status == 404


def test_a_joined_host_moves_to_another_replica_in_mid_run(cluster, pair, model, tmp_path):
    one, other = pair
    target = [other]
    relay = Relay.to(type("Balancer", (), {"port": property(lambda _: target[0].port)})())
    host = Joined(tmp_path, host_token(one, "laptop"), "--hub", relay.url)
    host.configure(model.config({"id": "w"})).start()
    try:
        assert presence(one, "w") == "idle"
        run = one.submit("w", "[[stream 300 10]]")
        stream = one.follow(run)
        heard = list(itertools.islice(stream, 20))
        assert cluster.holder(run) is other
        relay.cut()
        until(lambda: presence(one, "w") == "offline")
        target[0] = one
        relay.mend()
        heard += stream
        assert_whole(other, run, heard)
        assert cluster.holder(run) is one
        said = "".join(data["partial"]["text"] for data in of_type(heard, "partial_message"))
        assert said == "".join(f"w{n} " for n in range(300))
        assert notices(heard, "resumed") == []
        # The host is asked about its clone through the replica that it is connected to.
        assert other.request("DELETE", f"/v1/sessions/{run['sessionId']}").status == 200
        assert other.request("DELETE", "/v1/hosts/laptop").status == 200
        assert one.request("GET", "/v1/agents/w").status == 404
        assert host.process.wait() == 3
    finally:
        host.close()
        relay.close()


def test_an_inbox_worker_may_call_any_replica_and_outlasts_the_leader(cluster, pair):
    leader, other = pair
    near, far = Worker(leader, "pulled"), Worker(other, "pulled")
    near.resume_id = far.resume_id
    with far.listen() as hints:
        hints.next("connected")
        assert far.report("idle")["ok"]
        until(lambda: presence(other, "pulled") == "idle")
        run = other.submit("pulled", "Sweep.")
        hints.next("new_task")
        assert far.take(run)["content"] == "Sweep."
        assert near.ack(run["runId"])["error"] == "not_in_inbox"
        asked = {"alias": "b", "task": "[[say swept]]", "parent_task_id": run["runId"]}
        assert use(other, "send_task", **asked)["text"] == "swept"
        assert use(other, "send_message", alias="pulled", message="Hurry.")["ok"]
        hints.next("new_message")
        assert leader.stop() == 0
        hints.next("connected")
        assert far.reply(run, "Done.")["ok"]
    assert other.wait(run)["text"] == "Done."
    until(lambda: presence(other, "pulled") == "offline")


def test_a_stop_hands_work_over_without_waiting_for_the_takeover(cluster, pair):
    one, other = pair
    waiting = one.submit("asks", TOUCH)
    approval = one.approval(waiting)
    behind = one.submit("asks", "[[say next]]", sessionId=waiting["sessionId"])
    stream = other.follow(waiting)
    assert one.stop() == 0
    assert other.decide(approval, "allow_once").status == 200
    assert_whole(other, waiting, list(stream))
    assert "touched" in other.wait(waiting)["text"]
    assert other.wait(behind)["text"] == "next"


def test_a_session_that_returns_while_its_lost_run_still_stops_keeps_its_order(cluster, pair, gate):
    one, other = pair
    gates, _ = fill(other, gate)
    held = gate()
    first = one.submit("a", call("Bash", command=f"trap '' TERM; {held.command}"))
    held.reached()
    behind = one.submit("a", "[[count]]", sessionId=first["sessionId"])
    assert cluster.holder(behind) is one
    given_up = f"DELETE FROM replicas WHERE name = '{name_of(one)}' RETURNING worker"
    cluster.sql(
        f"WITH gone AS ({given_up}) DELETE FROM procrastinate_workers USING gone WHERE id = worker"
    )
    assert one.wait(behind)["text"] == "count=2"
    assert "outcome unknown" in tool_results(one.events(first))[0]["output"]
    assert len(held.starts) == 1
    for each in gates:
        each.open()


def test_a_restarted_replica_picks_up_what_its_host_still_has(cluster, pair, gate):
    one, other = pair
    run = one.submit("sh", (held := gate()).command + "; echo finished")
    pid = held.reached()
    stream = other.follow(run)
    one.kill()
    one.start()
    held.open()
    assert_whole(one, run, heard := list(stream))
    assert other.wait(run)["text"].strip() == "finished"
    assert (held.starts, notices(heard, "resumed")) == ([pid], [])


async def test_an_a2a_task_is_followed_answered_and_pushed_once_from_any_replica(pair):
    one, other = pair
    run = one.submit("asks", call("AskUserQuestion", question="Go on?") + "[[say done]]")
    one.approval(run)
    task_id = run["runId"]
    with closing(Receiver()) as receiver:

        def pushed():
            return [body["task"]["status"]["state"] for body in receiver.taken]

        async with a2a_client.connect(other, "asks") as client:
            config = TaskPushNotificationConfig(task_id=task_id, url=receiver.url)
            await client.create_task_push_notification_config(config)
            until(pushed)
            events = await a2a_client.stream(client, "yes", taskId=task_id)
        assert (a2a_client.states(events)[-1], a2a_client.answer(events)) == ("COMPLETED", "done")
        until(lambda: "TASK_STATE_COMPLETED" in pushed())
        settled = [name for name in pushed() if name != "TASK_STATE_WORKING"]
    assert settled == ["TASK_STATE_INPUT_REQUIRED", "TASK_STATE_COMPLETED"]
