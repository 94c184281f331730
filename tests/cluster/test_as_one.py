"""What a cluster does once, what its other doors see, and whom it lets in."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from support.cluster import name_of
from support.receiver import Receiver
from support.server import until
from support.telegram import Telegram


@pytest.fixture
def receiver():
    receiver = Receiver()
    yield receiver
    receiver.close()


def test_a_schedule_made_at_any_replica_fires_and_notifies_once(cluster, pair, receiver):
    now = datetime.now(UTC).isoformat()
    for replica in pair:
        asked = {"agentId": "b", "message": "[[say rung]]", "runAt": now, "notify": receiver.url}
        assert replica.post("/v1/schedules", asked).status == 201
    until(lambda: len(receiver.posts) > 1 and not cluster.sql("SELECT 1 FROM outbox"))
    assert [body["run"]["text"] for body in receiver.taken] == ["rung"] * 2
    assert len({body["scheduleId"] for body in receiver.taken}) == 2
    assert len(pair[0].get("/v1/runs?agentId=b")) == 2


def test_an_openai_chat_goes_on_at_another_replica(pair):
    messages, sessions = [], set()
    for count, replica in enumerate(pair, 1):
        messages.append({"role": "user", "content": "[[count]]"})
        reply = replica.post("/v1/chat/completions", {"model": "a", "messages": messages})
        assert reply.body["choices"][0]["message"]["content"] == f"count={count}"
        messages.append({"role": "assistant", "content": f"count={count}"})
        sessions.add(reply.headers["X-Session-ID"])
    assert len(sessions) == 1


def test_a_sessions_stream_has_the_runs_of_another_replica(pair):
    one, other = pair
    session = one.run("a", "hi")["sessionId"]
    with other.open("GET", f"/v1/sessions/{session}/events") as stream:
        ends = (line for line in stream if re.search(rb'"type": ?"done"', line))
        next(ends)
        run = one.submit("a", "[[say anew]]", sessionId=session)
        assert any(b"anew" in line for line in stream)
        next(ends)
    assert other.wait(run)["state"] == "completed"


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ("token", "ROOST_OWNER_TOKEN"),
        ("folder", "not the cluster's folders: clones"),
        ("configuration", "another configuration, in `budget`"),
    ],
)
def test_a_replica_that_does_not_share_what_it_must_is_refused(
    cluster, pair, tmp_path, fault, advice
):
    stranger = cluster.add({"ROOST_OWNER_TOKEN": "another"} if fault == "token" else {})
    cluster.replicas.remove(stranger)
    stranger.home = stranger.home.rename(tmp_path / "home")
    stranger.env["ROOST_HOME"] = str(stranger.home)
    if fault == "folder":
        (stranger.home / "clones").unlink()
    elif fault == "configuration":
        config = json.loads((stranger.folder / "agents.yaml").read_text())
        stranger.folder = tmp_path
        stranger.configure(config | {"budget": {"dayUsd": 1}})
    refused = stranger.roost("serve", "--port", "0")
    assert refused.returncode
    assert advice in " ".join(refused.stderr.split())
    assert cluster.serving() == pair


def test_replicas_notice_an_edit_that_has_reached_only_one_of_them(cluster, pair, tmp_path):
    one, other = pair
    config, shared = json.loads((one.folder / "agents.yaml").read_text()), other.folder
    assert other.stop() == 0
    other.folder = tmp_path
    other.configure(config)
    try:
        other.start().configure(config | {"budget": {"dayUsd": 1}})
        for replica, stranger in ((one, other), (other, one)):
            said = f"The replica {name_of(stranger)} has another configuration, in `budget`."
            until(lambda: said in replica.output)  # noqa: B023
            assert replica.get("/v1/config")["differences"] == [said]
            assert said in " ".join(replica.roost("status").stdout.split())
        other.configure(config)
        until(lambda: all("the same configuration again" in each.output for each in pair))
    finally:
        other.stop()
        other.folder = shared


def test_an_edit_turns_telegram_on_at_the_leader_alone_and_then_at_its_successor(cluster, pair):
    leader, other = pair
    telegram = Telegram()
    config = json.loads((leader.folder / "agents.yaml").read_text())
    try:
        leader.configure(config | {"channels": {"telegram": telegram.settings}})
        person = telegram.person().pair(other)
        person.ask("[[say first]]", "first")
        until(lambda: "Reloaded" in other.output)
        assert ["On Telegram" in replica.output for replica in pair] == [True, False]
        assert leader.stop() == 0
        person.ask("[[count]]", "count=2")
    finally:
        leader.configure(config)
        telegram.close()


@pytest.mark.slow
def test_a_node_on_sqlite_loads_nothing_of_the_cluster(model):
    program = f"""
import asyncio, sys, roost

async def main():
    async with roost.Roost(roost.Config.model_validate({model.config({"id": "a"})})):
        print(*sys.modules)

asyncio.run(main())
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "roost.engine.engine" in loaded
    assert not {"procrastinate", "psycopg", "roost.cluster"}.intersection(loaded)
