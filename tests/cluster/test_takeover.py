"""What the others do when a replica dies or freezes, and when PostgreSQL goes away."""

import itertools
import json
from contextlib import ExitStack, closing
from datetime import UTC, datetime

import psutil
import pytest

from support.cluster import frozen
from support.fake_agent import script
from support.model import call
from support.receiver import Receiver
from support.server import assert_whole, is_alive, notices, tool_results, until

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


def test_a_leader_that_thaws_does_not_send_what_its_successor_has_sent(cluster, pair):
    leader, other = pair

    def is_connecting():
        sockets = psutil.Process(leader.process.pid).net_connections()
        return any(one.status == psutil.CONN_SYN_SENT for one in sockets)

    with closing(Receiver()) as receiver:
        now = datetime.now(UTC).isoformat()
        asked = {"agentId": "b", "message": "hi", "runAt": now, "notify": receiver.url}
        with ExitStack() as freeze:
            with receiver.stalled():
                assert other.post("/v1/schedules", asked).status == 201
                until(is_connecting)
                freeze.enter_context(frozen(leader))
            until(lambda: receiver.posts and not cluster.sql("SELECT 1 FROM outbox"))
            until(lambda: not is_connecting())
        until(lambda: cluster.serving() == [other, leader])
        assert len(receiver.posts) == 1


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
