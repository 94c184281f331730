"""Three replicas are asked the same thing at once. Nothing is overspent or doubled."""

import itertools
import threading
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psycopg
import pytest

from roost.identity.verify import verify
from roost.store.db.postgres import WRITE_LOCK
from support.cluster import frozen
from support.model import call
from support.receiver import Receiver
from support.server import until

ASKERS = 6
FAR = "2099-01-01T00:00:00Z"
WAITING = "SELECT 1 FROM pg_locks WHERE NOT granted"


@pytest.fixture
def at_once(trio):
    """Calls a function with each replica twice. Their writes are held back, and begin together."""

    def race(ask):
        start = threading.Barrier(ASKERS)

        def when_all_are_ready(replica):
            start.wait()
            return ask(replica)

        with ThreadPoolExecutor(ASKERS) as pool:
            with locked(trio, "pg_advisory_lock"):
                replies = pool.map(when_all_are_ready, trio.replicas * 2)
                until(lambda: len(trio.sql(WAITING)) >= ASKERS)
            return list(replies)

    return race


@contextmanager
def locked(cluster, function):
    with closing(psycopg.connect(cluster.database, autocommit=True)) as connection:
        connection.execute(f"SELECT {function}({WRITE_LOCK})")
        yield


@contextmanager
def dawdling(cluster, write, condition, seconds=0.5):
    """Makes a transaction with such a write slow to commit, so that others overlap it."""
    cluster.sql(
        f"""CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep({seconds}); RETURN new; END';
        CREATE CONSTRAINT TRIGGER dawdle AFTER {write} INITIALLY DEFERRED FOR EACH ROW
        WHEN ({condition}) EXECUTE FUNCTION dawdle()"""
    )
    try:
        yield
    finally:
        cluster.sql("DROP FUNCTION dawdle CASCADE")


@contextmanager
def counting(cluster, write, condition, seconds=0):
    """Gives a count of such writes, those that are rolled back too. Each takes so many seconds."""
    cluster.sql(
        f"""CREATE SEQUENCE counted;
        CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql
        AS $$BEGIN PERFORM nextval('counted'), pg_sleep({seconds}); RETURN new; END$$;
        CREATE TRIGGER tally AFTER {write} FOR EACH ROW
        WHEN ({condition}) EXECUTE FUNCTION tally()"""
    )
    try:
        yield lambda: cluster.sql("SELECT last_value * is_called::int FROM counted")[0][0]
    finally:
        cluster.sql("DROP FUNCTION tally CASCADE; DROP SEQUENCE counted")


def assert_one_after_another(replica, session_id, count):
    """The session's runs saw each other in order, and its record has them all."""
    runs = replica.get(f"/v1/runs?sessionId={session_id}")[::-1]
    runs = [replica.wait(run) for run in runs]
    assert [run["text"] for run in runs] == [f"count={n + 1}" for n in range(count)]
    record = replica.get(f"/v1/sessions/{session_id}/record").decode().splitlines()
    assert verify(record, None, runs[-1]["receipt"]).runs == count


def test_a_run_and_its_task_and_approval_wait_for_no_exclusive_lock(trio):
    one, other, third = trio.replicas
    task = call("send_task", alias="asks", task=call("Bash", command="echo touched"))
    with locked(trio, "pg_advisory_lock_shared"):
        run = one.submit("a", task)
        assert other.decide(third.approval(run), "allow_once").status == 200
        until(lambda: "touched" in one.wait(run)["text"])
        assert third.cancel(other.submit("a", "[[stream 100 1000]]")).body["state"] == "cancelled"


def test_only_one_run_gets_what_is_left_of_a_budget(trio):
    def states():
        return Counter(run.get("code") or run["state"] for run in one.get("/v1/runs?agentId=payer"))

    one = trio.replicas[0]
    # Each has read what the others hold, and is slow to show what it holds itself.
    holding = dawdling(trio, "UPDATE ON runs", "new.held_usd > old.held_usd")
    with holding, ThreadPoolExecutor(ASKERS) as pool:
        runs = list(pool.map(lambda at: at.submit("payer", "[[stream 9 9000]]"), trio.replicas * 2))
        until(lambda: states()["budget_exceeded"] == ASKERS - 1)
    assert trio.sql("SELECT sum(held_usd) FROM runs") == [(0.5,)]
    assert sorted(one.cancel(run).status for run in runs) == [202] + [409] * (ASKERS - 1)


def test_a_key_makes_one_run(trio, at_once):
    body, key = {"message": "[[count]]", "background": True}, {"Idempotency-Key": "once"}
    replies = at_once(lambda replica: replica.post("/v1/agents/b/runs", body, key))
    assert [reply.status for reply in replies] == [202] * ASKERS
    assert len({reply.body["runId"] for reply in replies}) == 1
    assert_one_after_another(trio.replicas[0], replies[0].body["sessionId"], 1)
    assert trio.sql("SELECT sum(runs) FROM spend WHERE agent_id = 'b'") == [(1,)]


def test_a_name_opens_one_session(trio, at_once):
    def send(replica):
        message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "contextId": "ours"}
        params = {"message": message | {"parts": [{"text": "[[count]]"}]}}
        asked = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
        return replica.post("/a2a/a", asked, {"A2A-Version": "1.0"}).body["result"]

    at_once(send)
    [(session_id,)] = trio.sql("SELECT DISTINCT session_id FROM runs WHERE session_name = 'ours'")
    assert_one_after_another(trio.replicas[0], session_id, ASKERS)


def test_a_shared_agent_opens_one_session(trio, at_once):
    [session_id] = {run["sessionId"] for run in at_once(lambda r: r.submit("shared", "[[count]]"))}
    assert_one_after_another(trio.replicas[0], session_id, ASKERS)


def test_an_empty_session_begins_with_the_first_of_its_runs(trio, at_once):
    """A run that seems to begin its session is told nothing of the runs before it."""
    one, numbers = trio.replicas[0], itertools.count()
    session_id = one.post("/v1/sessions", {"agentId": "a"}).body["id"]
    with dawdling(trio, "UPDATE ON sessions", "old.summary = ''"):
        at_once(lambda at: at.run("a", f"[[count]] {next(numbers)}", sessionId=session_id))
    assert_one_after_another(one, session_id, ASKERS)
    first = one.get(f"/v1/runs?sessionId={session_id}")[-1]
    [session] = [each for each in one.get("/v1/sessions?agentId=a") if each["id"] == session_id]
    assert (session["summary"], session["createdAt"]) == (first["summary"], first["createdAt"])


def test_a_sessions_time_never_goes_back(trio, at_once):
    one = trio.replicas[0]
    session_id = one.run("a", "[[count]]")["sessionId"]
    with counting(trio, "UPDATE ON sessions", "new.updated_at < old.updated_at") as steps_back:
        at_once(lambda at: at.run("a", "[[count]]", sessionId=session_id))
        assert steps_back() == 0
    query = f"SELECT created_at FROM runs WHERE session_id = '{session_id}' ORDER BY "
    assert trio.sql(query + "number") == trio.sql(query + "created_at")


def test_a_run_that_joins_a_waiting_session_as_it_is_taken_is_taken_too(trio, gate):
    one, gates = trio.replicas[0], [gate() for _ in range(6)]
    for each in gates:
        one.submit("a", each.call)
        each.reached()
    # With the same agent, the runs that free the slots would wait for its row of spend.
    session_id = one.submit("b", "[[count]]")["sessionId"]
    is_dawdling = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    with dawdling(trio, "INSERT ON runs", "true", 0.8), ThreadPoolExecutor() as pool:
        second = pool.submit(one.submit, "b", "[[count]]", sessionId=session_id)
        until(lambda: second.done() or trio.sql(f"{is_dawdling} AND datname = current_database()"))
        for each in gates:
            each.open()
    until(lambda: not trio.sql("SELECT 1 FROM procrastinate_jobs WHERE task_name = 'session'"))
    assert not trio.sql("SELECT id FROM runs WHERE holder IS NULL AND receipt IS NULL")
    assert_one_after_another(one, session_id, 2)


def test_a_schedule_has_one_run_at_a_time(trio, gate):
    one, work = trio.replicas[0], gate()
    asked = {"agentId": "a", "message": work.call, "runAt": FAR}
    path = f"/v1/schedules/{one.post('/v1/schedules', asked).body['scheduleId']}/run"
    with dawdling(trio, "INSERT ON runs", "true", 0.3), ThreadPoolExecutor() as pool:
        with locked(trio, "pg_advisory_lock"):
            asking = pool.map(lambda at: at.post(path, {}), trio.replicas)
            until(lambda: trio.sql(f"{WAITING} AND mode = 'ExclusiveLock'")[2:])
        replies = list(asking)
    assert sorted(reply.status for reply in replies) == [202, 409, 409]
    work.open()
    assert one.wait(min(replies, key=lambda reply: reply.status).body)["state"] == "completed"


def test_no_firing_takes_the_place_of_one_that_is_not_yet_reported(trio):
    leader, slow, quick = trio.serving()
    is_held_up = f"{WAITING} AND relation = 'sessions'::regclass"
    with closing(Receiver()) as receiver, ThreadPoolExecutor() as pool:
        asked = {"agentId": "a", "message": "hi", "runAt": FAR, "notify": receiver.url}
        path = f"/v1/schedules/{leader.post('/v1/schedules', asked).body['scheduleId']}/run"
        # The leader would report the first run. The slow replica has seen that none is open.
        with frozen(leader), closing(psycopg.connect(trio.database)) as blocker:
            blocker.execute("LOCK TABLE sessions IN SHARE MODE")
            late = pool.submit(slow.post, path, {})
            until(lambda: trio.sql(is_held_up))
            with frozen(slow):
                until(lambda: not trio.sql(is_held_up))
                blocker.rollback()
                first = quick.wait(quick.post(path, {}).body)
            refused = late.result()
        until(lambda: receiver.taken)
        assert receiver.taken[0]["runId"] == first["runId"]
    assert (refused.status, refused.body["code"]) == (409, "schedule_changed")


def test_tasks_that_answer_into_each_others_sessions_do_not_deadlock(trio, gate):
    def send(agent, alias):
        return one.submit(agent, sending.call + call("send_task", alias=alias, **task))

    one, sending, ending = trio.replicas[0], gate(), gate()
    task = {"task": ending.call, "wait": False}
    senders = [send("left", "right"), send("right", "left")]
    until(lambda: len(sending.starts) == 2)
    sending.open()
    until(lambda: len(ending.starts) == 2)
    ends = "new.owes_answer AND new.receipt IS NOT NULL AND old.receipt IS NULL"
    with counting(trio, "UPDATE ON runs", ends, 0.4) as tries:
        ending.open()
        until(lambda: not trio.sql("SELECT 1 FROM runs WHERE receipt IS NULL"))
        assert tries() == 2
    for run in senders:
        assert "has ended" in one.get(f"/v1/runs?sessionId={run['sessionId']}")[0]["summary"]


def test_a_task_that_ends_with_its_sender_wakes_it_once(trio, gate):
    def states():
        return trio.sql(f"SELECT state FROM runs WHERE root_run_id = '{root['runId']}'")

    one, both = trio.replicas[0], gate()
    root = one.submit("a", call("send_task", alias="b", task=both.call, wait=False) + both.call)
    until(lambda: len(both.starts) == 2)
    with dawdling(trio, "INSERT ON run_words", "true"):
        both.open()
        until(lambda: states() == [("completed",)] * 3)
    assert len(one.get(f"/v1/runs?sessionId={root['sessionId']}")) == 2


def test_each_waiting_session_is_taken_once_and_all_replicas_take_some(trio, gate):
    gates, one = [gate() for _ in range(6)], trio.replicas[0]
    for each in gates:
        one.submit("a", each.call)
        each.reached()
    # No slot is free now. Each of the next six keeps the one that it gets.
    later = [gate() for _ in range(6)]
    messages = [each.call for each in later] + ["[[count]]"] * 12
    askers = itertools.cycle(trio.replicas)
    runs = [next(askers).submit("a", message) for message in messages]
    for each in gates:
        each.open()
    for each in later:
        each.reached()
    assert Counter(trio.holder(run) for run in runs[:6]) == dict.fromkeys(trio.replicas, 2)
    for each in later:
        each.open()
    assert {one.wait(run)["state"] for run in runs} == {"completed"}
    assert [len(each.starts) for each in later] == [1] * 6
    assert trio.sql("SELECT max(attempt) FROM runs") == [(1,)]
    until(lambda: not trio.sql("SELECT 1 FROM procrastinate_jobs WHERE task_name = 'session'"))
