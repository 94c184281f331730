"""Several people in one group: each has their own rights, and nothing private shows."""

import itertools

import pytest

from support.channels import LONG_ID
from support.channels_all import on_one_service
from support.model import call
from support.server import until

pytestmark = pytest.mark.slow
NUMBERS = itertools.count()


@pytest.fixture
def group(service):
    return service.new_group()


@pytest.fixture
def member(server, service, group):
    """Gives a function that adds a new user to the group."""

    def add(**roles):
        name = f"user{next(NUMBERS)}"
        api = server.user(name, **(roles or {"default": "member"}))
        added = service.person().pair(server, name).within(group)
        added.name, added.api = name, api
        return added

    return add


def meet(agent, first, *others):
    """Has the first person start a session, and all of them move to its thread."""
    thread = first.ask(f"/new {agent} -", "What should it do?", mention=True)["thread"]
    assert thread
    for each in (first, *others):
        each.thread = thread


def settle(server, service):
    until(lambda: not (service.unacknowledged() or server.sql("SELECT 1 FROM chat_events")))


def test_it_answers_a_mention_and_in_a_thread_that_it_has_joined(server, service, member):
    ann, bob = member(), member()
    before = len(server.get("/v1/runs"))
    ann.say("[[say not for the bot]]")
    sent = ann.say("[[say mentioned]]", mention=True)
    assert ann.sees("mentioned")["thread"] == sent.thread
    service.repeat(sent)
    ann.say("[[say still not for it]]")
    meet("a", ann, bob)
    ann.ask("[[count]]", "count=1")
    assert bob.ask("[[count]]", "count=2")["thread"] == ann.thread
    settle(server, service)
    runs = server.get("/v1/runs")
    assert len(runs) == before + 3
    assert [run["sender"] for run in runs[:3]] == [bob.name, ann.name, ann.name]
    assert runs[2]["summary"] == "[[say mentioned]]"


def test_a_stranger_starts_nothing_and_gets_no_code(server, service, group, member):
    ann, stranger = member(), service.person().within(group)
    meet("a", ann, stranger)
    asked = ann.ask(call("AskUserQuestion", question="Go?", options=["yes"]), "Go?")
    before = server.get("/v1/runs"), server.get("/v1/pairings")
    stranger.say("yes")
    stranger.ask("[[say hello]]", "Send me a direct message", mention=True)
    stranger.press(asked, "yes")
    settle(server, service)
    after = server.get("/v1/runs"), server.get("/v1/pairings")
    assert [run["state"] for run in after[0]] == [run["state"] for run in before[0]]
    assert after[1] == before[1]
    ann.ask("/cancel", "Cancelled 1 run")
    assert sum("direct message" in text for text in ann.texts) == 1
    assert not stranger.within(None).messages


def test_a_button_checks_who_pressed_it(person, group, member):
    ann, bob, owner = member(), member(), person.within(group)
    meet("a", ann, bob, owner)
    asked = ann.ask(call("Bash", command="echo ran"), f"asks {ann.name} to use Bash")
    assert list(asked["buttons"]) == ["Allow", "Refuse"]
    bob.press(asked, "Refuse")
    bob.sees(f"{bob.name}: Only whoever started the run")
    ann.press(asked, "Allow")
    ann.sees("is not sandboxed")
    owner.press(asked, "Allow")
    ann.sees("Allowed by owner")
    ann.sees("result: ran")


def test_only_the_person_who_was_asked_answers_with_a_message(person, group, member):
    ann, owner = member(), person.within(group)
    meet("a", ann, owner)
    ann.ask(call("AskUserQuestion", question="Name?"), "Name?")
    owner.say("[[say an aside]]")
    assert "Teal" in ann.ask("Teal", "result: ")["text"]
    owner.sees("an aside")


def test_each_message_has_its_writers_rights_and_budget(server, person, group, member):
    ann, poor, viewer, outsider = (
        member(),
        member(),
        member(default="viewer"),
        member(other="admin"),
    )
    budget = {"budget": {"dayUsd": 0}}
    assert server.request("PATCH", f"/v1/users/{poor.name}", budget).status == 200
    meet("a", ann, poor, viewer, outsider, owner := person.within(group))
    poor.ask("[[say too dear]]", "budget")
    viewer.ask("hello", "needs the role member")
    outsider.ask("hello", "You have no role")
    owner.ask("/permissions bypass", "would hold for everyone")
    ann.ask("[[say mine]]", "mine")
    assert "too dear" not in ann.texts


def test_nothing_of_a_persons_own_reaches_the_group(server, person, group):
    private = server.run(LONG_ID, "private words")
    folder = server.get(f"/v1/sessions/{private['sessionId']}")["metadata"]["cwd"]
    open(f"{folder}/diary", "w").close()
    when = {"runAt": "2099-01-01T00:00:00Z"}
    server.run(
        "a", call("create_schedule", message="private plan", **when), permissionMode="bypass"
    )
    owner = person.within(group)
    meet("a", owner)
    assert list(owner.ask("/sessions", "Which session?")["buttons"]) == ["a: nothing said yet"]
    owner.ask(f"/sessions {private['sessionId']}", "Session not found")
    owner.ask(f"/cancel {private['runId']}", "Run not found")
    owner.ask("/new team", "one lasting session")
    owner.ask("/notify all", "not for a group")
    assert "private" not in owner.ask(call("list_schedules"), "result: ")["text"]
    task = call("send_task", alias=LONG_ID, task=call("Glob", pattern="*"))
    assert "diary" not in owner.ask(task, "result: ")["text"]
    assert "diary" in server.run("a", task)["text"]


def test_a_groups_sessions_are_not_another_groups_or_any_members(server, service, member):
    ann, bob = member(), member()
    meet("a", ann)
    session = ann.session_id()
    assert bob.api.request("GET", f"/v1/sessions/{session}").status == 404
    ann.within(service.new_group()).ask(f"/sessions {session}", "Session not found", mention=True)


def test_a_members_schedule_and_files_come_to_the_thread(server, service, member):
    ann = member()
    meet("a", ann)
    (server.folder / "work/report.txt").write_text("figures")
    sent = ann.ask(call(f"{service.name}_send_file", path="report.txt"), "report.txt")
    assert (sent["file"], sent["thread"]) == (b"figures", ann.thread)
    later = {"message": "[[say rung]]", "runAt": "2099-01-01T00:00:00Z", "thisSession": True}
    ann.ask(call("create_schedule", **later), "asks")
    server.decide(server.get("/v1/approvals")[0], "allow_once")
    [schedule] = until(lambda: ann.api.get("/v1/schedules"))
    assert ann.api.post(f"/v1/schedules/{schedule['scheduleId']}/run").status == 202
    assert (
        until(lambda: [m for m in ann.messages if m["text"] == "rung"])[0]["thread"] == ann.thread
    )


@on_one_service
def test_a_workflow_brings_its_steps_question_and_its_change_to_approve(member):
    ann = member()
    meet("fix", ann)
    ann.say(call("AskUserQuestion", question="How much?") + call("Bash", command="echo 12 > price"))
    ann.sees("How much?")
    assert "-10\n+12" in ann.ask("twelve", "The change:")["text"]
    asked = ann.sees("to approve a change")
    assert "Merge this?" in asked["text"] and asked["thread"] == ann.thread
    ann.press(asked, "Allow")
    ann.sees(f"Allowed by {ann.name}")


def test_a_models_text_pings_nobody(server, member):
    pings = '@everyone <!channel> <!here> <@U0123> <at id=all></at> <at user_id="all"></at>'
    ann = member()
    meet("a", ann)
    session = ann.session_id()
    server.submit("a", f"[[say {pings} [you](tg://user?id=5) end]]", sessionId=session)
    ann.sees(" end")
    for asking in (call("AskUserQuestion", question=pings), call("Bash", command=f"``` {pings}")):
        server.submit("a", asking, sessionId=session)
        asked = ann.sees("❓ a asks")
        server.decide(server.get("/v1/approvals")[0], "deny")
        assert not asked["pings"]
    until(lambda: sum(text.startswith("result: ") for text in ann.texts) == 2)
    assert not [message for message in ann.messages if message["pings"]]
