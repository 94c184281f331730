"""What the others do when a replica dies or freezes, and when PostgreSQL goes away."""

import itertools
import json
from contextlib import ExitStack, closing, contextmanager

import psutil
import pytest

from support.cluster import frozen, name_of
from support.fake_agent import script
from support.model import call
from support.receiver import Receiver
from support.server import assert_whole, is_alive, notices, tool_results, until
from support.slack import Slack

FAR = "2099-01-01T00:00:00Z"
SPEND = """
import json, os, urllib.request
os.system({gate!r})
messages = [dict(role="user", content="hi")]
asked = dict(model=os.environ["ANTHROPIC_MODEL"], max_tokens=9, messages=messages)
headers = {{"x-api-key": os.environ["ANTHROPIC_API_KEY"], "content-type": "application/json"}}
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
urllib.request.urlopen(urllib.request.Request(url, json.dumps(asked).encode(), headers)).read()
"""


@pytest.fixture
def cluster(hasty):
    return hasty


def test_a_dead_replicas_runs_are_taken_over_and_no_call_runs_again(cluster, pair, gate):
    one, other = pair
    waiting = one.submit("asks", call("Bash", command="echo allowed"))
    approval = one.approval(waiting)
    in_tool, command = gate(), gate()
    working, hosted = one.submit("a", in_tool.call), one.submit("sh", command.command)
    behind = other.submit("a", "[[count]]", sessionId=working["sessionId"])
    pids = [in_tool.reached(), command.reached()]
    stream = other.follow(working)
    one.kill()
    assert other.decide(approval, "allow_once").status == 200
    assert_whole(other, working, heard := list(stream))
    assert "outcome unknown" in tool_results(heard)[0]["output"]
    assert other.wait(behind)["text"] == "count=2"
    assert "allowed" in other.wait(waiting)["text"]
    assert "outcome unknown" in other.wait(hosted)["error"]
    until(lambda: not is_alive(pids[1]) and not one.hosts())
    one.start()
    assert not is_alive(pids[0])
    assert in_tool.starts + command.starts == pids


def test_a_frozen_replica_that_thaws_writes_nothing_and_starts_no_tool(cluster, pair, gate):
    one, other = pair
    first, second = gate(), gate()
    second.open()
    working = one.submit("a", first.call + second.call + "[[say over]]")
    streaming = one.submit("a", "[[stream 200 10]]")
    first.reached()
    stream = other.follow(streaming)
    heard = list(itertools.islice(stream, 10))
    runs = [working, streaming]
    with frozen(one):
        first.open()  # So all that it lacks for the next call is to run again.
        assert other.wait(working)["text"] == "over"
        assert_whole(other, streaming, [*heard, *stream])
        logs = [other.events(run) for run in runs]
    until(lambda: cluster.serving() == [other, one])
    assert cluster.holder(one.run("a", "hi")) is one
    assert [one.events(run) for run in runs] == logs
    assert (len(first.starts), len(second.starts)) == (1, 1)
    assert len(notices(logs[1], "resumed")) == 1


def test_a_leader_that_thaws_repeats_no_notification_and_can_send_again(cluster, pair):
    def fire(replica):
        return [replica.post(f"/v1/schedules/{one}/run", {}).body["runId"] for one in schedules]

    def connections():
        found = psutil.Process(leader.process.pid).net_connections()
        return [one for one in found if one.raddr and receiver.place.endswith(f":{one.raddr.port}")]

    def told():
        until(lambda: not cluster.sql("SELECT 1 FROM schedules WHERE open_run_id IS NOT NULL"))
        until(lambda: not cluster.sql("SELECT 1 FROM outbox"))
        return sorted(body["runId"] for body in receiver.taken)

    leader, other = pair
    with closing(Receiver()) as receiver, ExitStack() as freeze:
        asked = {"agentId": "b", "message": "hi", "runAt": FAR, "notify": receiver.url}
        schedules = [other.post("/v1/schedules", asked).body["scheduleId"] for _ in range(3)]
        with receiver.stalled():
            runs = fire(other)
            until(lambda: len(connections()) == len(runs))
            freeze.enter_context(frozen(leader))
        assert told() == sorted(runs)
        freeze.close()
        until(lambda: cluster.serving() == [other, leader] and not connections())
        other.stop()
        runs += fire(leader)
        assert told() == sorted(runs)


@contextmanager
def without_heartbeats(cluster, replica):
    """Refuses its heartbeats, and waits until they are missed as they are after a freeze."""
    [(worker,)] = cluster.sql(f"SELECT worker FROM replicas WHERE name = '{name_of(replica)}'")
    cluster.sql(
        f"""CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
        AS $$BEGIN RAISE 'no heartbeat'; END$$;
        CREATE TRIGGER refuse BEFORE UPDATE ON procrastinate_workers FOR EACH ROW
        WHEN (old.id = {worker}) EXECUTE FUNCTION refuse()"""
    )
    is_fresh = f"id = {worker} AND last_heartbeat > now() - interval '3 s'"
    try:
        until(lambda: not cluster.sql(f"SELECT 1 FROM procrastinate_workers WHERE {is_fresh}"))
        yield
    finally:
        cluster.sql("DROP FUNCTION refuse CASCADE")


@pytest.fixture
def slack(pair):
    leader, other = pair
    config, reloads = json.loads((leader.folder / "agents.yaml").read_text()), "Reloaded"
    before = other.output.count(reloads)
    with closing(Slack()) as service:
        leader.configure(config | {"channels": {"slack": service.settings}})
        until(lambda: other.output.count(reloads) > before)
        yield service
        leader.configure(config)


def test_a_leader_that_may_have_been_given_up_leaves_all_sending_to_its_successor(
    cluster, pair, slack, gate
):
    leader, other = pair
    answered, waiting = people = [slack.person().pair(other) for _ in range(2)]
    for person in people:
        person.new_session("a")
    sessions, work = [person.session_id() for person in people], gate()
    until(lambda: not cluster.sql("SELECT 1 FROM chat_messages"))
    earlier = [len(person.messages) for person in people]

    def sent():
        news = [person.texts[count:] for person, count in zip(people, earlier, strict=True)]
        return [receiver.posts, *news]

    with closing(Receiver()) as receiver, without_heartbeats(cluster, leader):
        asked = {"agentId": "b", "message": "hi", "runAt": FAR, "notify": receiver.url}
        schedule = other.post("/v1/schedules", asked).body
        assert other.post(f"/v1/schedules/{schedule['scheduleId']}/run", {}).status == 202
        other.run("a", "[[say once]]", sessionId=sessions[0])
        other.submit("a", work.call, sessionId=sessions[1])
        first = until(lambda: any(found := sent()) and found)
        assert cluster.serving()[0] is other, first
        until(lambda: all(sent()) and cluster.serving() == [other, leader])
        until(lambda: not cluster.sql("SELECT 1 FROM outbox UNION SELECT 1 FROM chat_messages"))
        answered.sees("once")
        waiting.sees("⏳")
        assert (len(receiver.posts), answered.texts.count("once")) == (1, 1)


def test_a_coding_agent_goes_on_elsewhere_and_its_stale_process_is_ended(cluster, pair):
    one, other = pair
    asked = {"toolCallId": "t", "title": "Deploy", "kind": "execute", "rawInput": {"command": "x"}}
    run = one.submit("acp", script(["ask", [asked], ["allow_once", "reject_once"], True]))
    one.decide(one.approval(run), "allow_once")
    workspace = cluster.folder / "shared/workspaces/default/owner/acp"
    until(lambda: "id-allow_once" in (workspace / "heard.jsonl").read_text())
    [host] = one.hosts()
    with frozen(one):
        told = json.loads(other.wait(run)["text"])
        until(lambda: not is_alive(host))
    assert "had started. Its outcome is unknown" in told[-1]
    until(lambda: cluster.serving() == [other, one])


def test_what_a_lost_replicas_host_spent_counts_once_it_is_back(cluster, pair, gate):
    one, other = pair
    held = gate()
    run = one.submit("metered", SPEND.format(gate=held.command))
    held.reached()
    [host] = one.hosts()
    with frozen(one):
        held.open()
        assert "outcome unknown" in other.wait(run)["error"]
        until(lambda: not is_alive(host))
        calls = "SELECT sum(calls) FROM spend WHERE agent_id = 'metered'"
        assert cluster.sql(calls) == [(0,)]
    until(lambda: cluster.serving() == [other, one])
    assert one.run("sh", "true")["state"] == "completed"
    until(lambda: cluster.sql(calls) == [(1,)])


def test_a_crash_of_postgresql_delays_and_loses_nothing(cluster, pair, postgres, gate):
    one, other = pair
    held = gate()
    root = one.submit("a", call("send_task", alias="b", task=held.call + "[[say below]]"))
    held.reached()
    run = one.submit("a", "[[stream 200 10]]")
    stream = other.follow(run)
    heard = list(itertools.islice(stream, 10))
    complaints = other.output.count("has to wait")
    postgres.stop(crash=True)
    assert other.post("/v1/agents/a/runs", {"message": "hi"}).status == 503
    until(lambda: other.output.count("has to wait") > complaints)
    held.open()
    postgres.start()
    assert_whole(one, run, [*heard, *stream])
    assert "below" in other.wait(root)["text"]
    assert notices(other.events(run), "resumed") == []
    assert cluster.serving() == pair
