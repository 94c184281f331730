"""Pausing and editing schedules, their history, and the reasons that it gives."""

import pytest

from roost.core.errors import RoostError
from roost.engine.operations.sessions import SessionOperations
from roost.features.schedules import history
from roost.features.schedules.editing import ScheduleEdit, ScheduleEditing
from support.model import call

START = "2027-01-01T08:00:30Z"
HOUR = 3600
HOURLY = {"id": "s", "agent": "a", "message": "hi", "cron": "0 * * * *"}


async def change(node, schedule_id, caller=None, **fields):
    return await node.node.feature(ScheduleEditing).change_schedule(
        caller or node.owner, schedule_id=schedule_id, asked=ScheduleEdit(**fields)
    )


async def firings(node, schedule_id):
    """The oldest first."""
    return (await node.operations.list_firings(node.owner, schedule_id=schedule_id)).items[::-1]


async def person(node, name, role):
    await node.people.create_user(node.owner, name=name)
    await node.people.set_member(node.owner, namespace="default", user=name, role=role)
    return await node.caller(name)


async def test_a_pause_outlasts_a_restart_and_an_edit_of_the_file(clocked):
    node = await clocked.start(START, schedules=[HOURLY])
    paused = await change(node, "s", paused=True)
    assert (paused.paused_by, paused.next_run_at) == ("owner", None)
    with pytest.raises(RoostError, match="Edit it there"):
        await change(node, "s", message="other")
    await node.start(START, schedules=[HOURLY | {"cron": "30 * * * *"}])
    await node.advance(3 * HOUR)
    assert await node.runs() == []

    by_hand = await node.scheduler.run_schedule(node.owner, schedule_id="s")
    assert by_hand.origin == "schedule:s" and (await node.show("s")).paused
    await node.advance(0)
    assert (await change(node, "s", paused=False)).next_run_at.strftime("%H:%M") == "11:30"
    await node.advance(HOUR)
    past = [
        (one.at.strftime("%H:%M"), one.started_by, one.run.text) for one in await firings(node, "s")
    ]
    assert past == [("11:00", "owner", "ok"), ("11:30", None, "ok")]


async def test_an_edit_changes_what_it_names_and_a_refused_one_nothing(clocked):
    node = await clocked.start(START, {"id": "a"}, {"id": "b"})
    alice, admin = await person(node, "alice", "member"), await person(node, "admin", "admin")
    own = await node.create(alice, cron="0 9 * * *", timezone="Asia/Tokyo")
    before = await node.show(own)
    for caller, fields, words in [
        (admin, {"message": "Use her sign-ins"}, "only they may edit it"),
        (alice, {"message": "new", "run_at": "2020-01-01"}, "in the future"),
        (alice, {"cron": None}, "either `cron` or `runAt`"),
        (alice, {"cron": "0 9 * * *", "run_at": "2999-01-01"}, "either `cron` or `runAt`"),
        (alice, {"timezone": None}, "cannot be null"),
        (alice, {"agent_id": "nonesuch"}, "Agent not found"),
        (alice, {"session_id": "nonesuch"}, "Session not found"),
        (alice, {"notify": "http://127.0.0.1:9"}, "privateAddresses"),
        (alice, {"message": "use hunt…(redacted) now"}, "in place of a secret"),
    ]:
        with pytest.raises(RoostError, match=words):
            await change(node, own, caller, **fields)
    assert await node.show(own) == before

    edited = await change(node, own, alice, message="[[say new]]", agent_id="b")
    assert (edited.next_run_at, edited.words) == (before.next_run_at, "At 09:00 every day")
    assert (await change(node, own, admin, paused=True)).paused_by == "admin"
    once = await change(node, own, alice, run_at="2027-01-01T18:00", paused=False)
    assert (once.cron, once.words) == (None, "Once, at 18:00 on January 1, 2027")
    await node.advance(HOUR)
    assert [(run.agent_id, run.text, run.sender) for run in await node.runs()] == [
        ("b", "new", "alice")
    ]
    acts = [act.action for act in (await node.people.list_audit(node.owner, limit=4)).items]
    assert acts == ["resume_schedule", "change_schedule", "pause_schedule", "change_schedule"]


async def test_paused_and_revived_schedules_count_and_a_paused_one_is_kept(clocked, monkeypatch):
    monkeypatch.setattr("roost.features.schedules.definitions.MAX_OF_USER", 2)
    node = await clocked.start(START)
    over, paused = await node.create(run_at="2027-01-01T09:00"), await node.create(cron="0 * * * *")
    await node.advance(HOUR)
    await change(node, paused, paused=True)
    await node.create(run_at="2027-01-09T09:00")
    with pytest.raises(RoostError, match="2 schedules at most"):
        await change(node, over, run_at="2999-01-01")
    await node.advance(9 * 24 * HOUR)
    assert [one.schedule_id for one in await node.schedules()][1:] == [paused]


async def test_the_history_gives_the_true_reason_of_each_firing(clocked, monkeypatch):
    monkeypatch.setattr(history, "MAX_KEPT", 5)
    node = await clocked.start(START)
    alice = await person(node, "alice", "member")
    own = await node.create(alice, cron="0 * * * *")
    await node.advance(HOUR)  # It is one more than are kept.
    await change(node, own, message=call("Bash", command="true"))
    await node.advance(HOUR, settle=False)
    waiting = await node.engine.get((await node.runs())[-1].run_id, wait=60)
    await node.advance(HOUR, settle=False)
    await node.engine.cancel(alice.principal, waiting.run_id)
    assert (await firings(node, own))[1].error == "The run was cancelled."

    await change(node, own, session_id=waiting.session_id)
    await node.advance(0)
    await node.node.feature(SessionOperations).delete_session(alice, session_id=waiting.session_id)
    await node.advance(HOUR)
    await node.start("2027-01-01T12:00:30Z", {"id": "renamed"})
    await node.advance(HOUR)
    await node.people.remove_member(node.owner, namespace="default", user="alice")
    await node.advance(HOUR)
    assert [(one.outcome, one.code, one.error, one.run) for one in await firings(node, own)] == [
        ("failed", "cancelled", None, None),
        (
            "skipped",
            "still_running",
            "The run of the last firing has not ended: it waits for a person's approval.",
            None,
        ),
        (
            "failed",
            "session_not_found",
            "The session that it sends to was deleted, or is out of its reach.",
            None,
        ),
        ("failed", "agent_not_found", "Its agent, a, no longer exists.", None),
        (
            "failed",
            "forbidden",
            "It runs as alice, who no longer has the role member in the namespace default.",
            None,
        ),
    ]
    await node.operations.delete_schedule(node.owner, schedule_id=own)
    assert node.sql("SELECT count(*) FROM firings") == [(0,)]


async def test_a_preview_has_the_words_and_the_times_through_a_change_of_the_clocks(clocked):
    node = await clocked.start("2027-03-25T12:00Z")
    rule = {"cron": "30 9 * * MON-FRI", "timezone": "Europe/Berlin"}
    found = await node.operations.preview_schedule(node.owner, **rule)
    assert found.words == "At 09:30 on Monday through Friday"
    times = [f"{one:%d %H:%M}" for one in found.times]
    assert times == ["26 08:30", "29 07:30", "30 07:30", "31 07:30", "01 07:30"]
    past = await node.operations.preview_schedule(node.owner, run_at="2020-01-01T23:00-02:00")
    assert (past.words, past.times) == ("Once, at 01:00 on January 2, 2020", [])
