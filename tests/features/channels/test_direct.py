"""What a person does in their direct chat with the bot."""

import re

import pytest

from support.channels import LONG_ID, STATUS_MARKS, Place
from support.channels_all import on_one_service
from support.model import call
from support.server import until

pytestmark = pytest.mark.slow

PNG = b"\x89PNG\r\n\x1a\n"
HOLD = call("Bash", command="sleep 600")


def pick(person, message, start):
    """Presses the button whose label starts so, since a service may cut a label short."""
    person.press(message, next(label for label in message["buttons"] if label.startswith(start)))


def test_a_stranger_gets_a_code_and_nothing_else_until_it_is_approved(server, service):
    stranger, before = service.person(), server.get("/v1/runs")
    code, early = stranger.code(), stranger.say("[[say too early]]")
    until(lambda: not (service.unacknowledged() or server.sql("SELECT 1 FROM chat_events")))
    assert len(stranger.messages) == 1
    assert f"roost pair approve {code} --user NAME" in stranger.texts[0]
    wrong = {"code": "AAAA-AAAA", "user": "owner"}
    assert server.post("/v1/pairings", wrong).body["code"] == "code_not_found"
    assert server.post("/v1/pairings", {"code": code, "user": "nobody"}).status == 404
    assert "as owner" in server.roost("pair", "approve", code.lower(), "--user", "owner").stdout
    assert server.post("/v1/pairings", {"code": code, "user": "owner"}).status == 404
    stranger.sees("You are paired")
    service.repeat(early)
    unknown = stranger.ask("/nonesuch", "There is no command /nonesuch")
    assert unknown["text"].endswith("See !help." if service.name == "slack" else "See /help.")
    assert server.get("/v1/runs") == before
    assert server.request("DELETE", f"/v1/pairings/{stranger.account}").status == 200
    assert stranger.code() != code


def test_a_message_that_comes_twice_gets_one_answer(server, service, person):
    sent = person.say("[[say **bold** <b> & `x`]]")
    assert person.sees("bold")["text"] == "bold <b> & x"
    service.repeat(sent)
    person.ask("[[count]]", "count=2")
    assert len(person.runs(server)) == 2
    until(lambda: not [text for text in person.texts if text.startswith(STATUS_MARKS)])


def test_tables_and_code_lose_nothing(person):
    table = "| fruit | price |\n|---|---|\n| pear | 12 |"
    person.say(f"[[say {table}\n\n```py\nif a < b: c = '*d*'\n```\nthe end]]")
    person.sees("the end")
    shown = "\n".join(person.texts)
    assert all(word in shown for word in ("fruit", "pear", "12", "if a < b: c = '*d*'"))
    assert "```" not in shown


def test_each_thread_is_a_session(person):
    first = person.new_session("a").thread
    assert person.ask("[[count]]", "count=1")["thread"] == first != ""
    assert person.new_session("a").ask("[[count]]", "count=1")["thread"] == person.thread != first
    person.thread = first
    assert person.ask("[[count]]", "count=2")["thread"] == first


@on_one_service
def test_each_session_has_its_own_clone(server, person):
    threads = []
    for _ in range(2):
        person.press(person.ask("/new", "Which agent?"), "boxed")
        person.press(person.sees("Which repository"), "shop")
        threads.append(person.sees("its own clone of shop")["thread"])
    assert person.sees("of its own")["thread"] == ""
    person.thread = threads[0]
    work = "echo 12 > price; git -c user.name=t -c user.email=t@t commit -qam up; echo hi > new"
    assert person.ask(call("Bash", command=work) + "[[say done]]", "done")["thread"] == threads[0]
    person.ask("/fresh", "A fresh conversation")
    person.ask("[[count]]", "count=1")
    diff = person.ask("/diff", "2 files changed")["text"]
    assert "-10\n+12" in diff and "+hi" in diff
    person.thread = threads[1]
    person.ask(call("Bash", command="cat price; seq 9000 > price"), "result: 10")
    assert b"+9000" in person.ask("/diff", "changes.diff")["file"]
    assert (server.folder / "shop/price").read_text() == "10\n"


def test_a_session_from_another_door_is_picked_up_with_its_approval(server, person):
    run = server.submit("a", "elsewhere " + call("Bash", command="echo \u202e<hi>"))
    approval = server.approval(run)
    pick(person, person.ask("/sessions", "Which session?"), "a: elsewhere")
    asked = person.sees("asks to use Bash")
    assert "$ echo \\u202e<hi>" in asked["text"]
    server.decide(approval, "deny")
    decided = person.sees("Refused by owner")
    assert (decided["id"], decided["buttons"]) == (asked["id"], {})
    person.sees("result: The person refused")
    person.press(asked, "Allow")
    person.sees("already decided")


def test_an_approval_shows_all_of_a_change_and_its_button_allows_it(server, person):
    content = "".join(f"line {n} 😀\n" for n in range(1200))
    run = server.submit("a", call("Write", file_path="long.txt", content=content))
    person.say(f"/sessions {run['sessionId']}")
    assert b"+line 1199" in person.sees("request.txt")["file"]
    asked = person.sees("asks to use Write")
    assert "only the start" in asked["text"] and "+line 0" in asked["text"]
    person.press(asked, "Allow")
    person.sees("result: ")
    assert (server.folder / "work/long.txt").read_text() == content


@on_one_service
def test_always_grants_the_rule_that_the_prompt_shows(person):
    person.say("".join(call("Bash", command=each) for each in ("ls", "ls -a", "ls; rm x")))
    person.press(person.sees("allows Bash(ls:*) in this session"), "Always allow")
    person.press(person.sees("allows Bash(rm x) in this session"), "Refuse")
    person.sees("result: The person refused")


def test_questions_are_answered_by_buttons_or_by_text(person):
    options = {"question": "Which?", "options": ["red", "green", "blue"]}
    person.press(person.ask(call("AskUserQuestion", **options), "Which?"), "green")
    assert "green" in person.sees("result: ")["text"]
    asked = person.ask(call("AskUserQuestion", **options, allow_multiselect=True), "the answer.")

    def offering(label):
        return until(lambda: [m for m in person.messages if label in m["buttons"]])[0]

    person.press(asked, "red")
    person.press(offering("✓ red"), "blue")
    person.press(offering("✓ blue"), "Done")
    assert "red, blue" in person.sees("result: ")["text"]
    person.ask(call("AskUserQuestion", question="Name?"), "Name?")
    assert "Teal" in person.ask("Teal", "result: ")["text"]


@on_one_service
def test_the_users_reach_holds_for_each_message_and_button(server, service):
    server.user("alice", default="member")
    alice, theirs = service.person().pair(server, "alice"), server.run("a", "private")
    assert "other:hidden" not in alice.ask("/new", "Which agent?")["buttons"]
    alice.ask("/new other:hidden", "Agent not found")
    alice.ask(f"/sessions {theirs['sessionId']}", "Session not found")
    asked = alice.ask(call("Bash", command="true"), "asks to use Bash")
    alice.press(asked, "Allow")
    alice.sees("is not sandboxed")
    alice.ask("/permissions bypass", "Only an admin")
    server.request("DELETE", "/v1/namespaces/default/members/alice")
    alice.press(asked, "Refuse")
    alice.sees("Approval not found")
    alice.ask("hello", "needs the role member")


def test_pickers_change_the_session_that_showed_them(person):
    person.ask("/model", "no session here yet")
    pick(person, person.ask("/new", "Which agent?"), LONG_ID[:15])
    person.press(person.sees("Which repository"), "None")
    person.thread = person.sees(f"A new session with {LONG_ID}")["thread"]
    person.press(picker := person.ask("/permissions", "Which permission mode?"), "acceptEdits")
    assert person.sees("Permissions: acceptEdits")["thread"] == person.thread
    assert "Permissions: acceptEdits" in person.ask("/status", "Launch: in the server")["text"]
    person.ask("/fresh", "A fresh conversation")
    person.press(picker, "bypassPermissions")
    person.sees("for an earlier session")


def test_a_double_tap_on_a_button_acts_once(server, person):
    picker, before = person.ask("/new boxed", "Which repository"), len(server.get("/v1/sessions"))
    person.press(picker, "None")
    person.press(picker, "None")
    person.ask("/help", "notify: ")
    assert len(server.get("/v1/sessions")) == before + 1


@on_one_service
def test_steering_goes_ahead_of_the_queue(person):
    person.ask(HOLD, "asks to use Bash")
    for word in ("one", "two"):
        person.say(f"[[say said {word}]]")
    person.press(person.ask("/queue", "2 messages in the queue"), "Remove 1")
    person.sees("Removed 1")
    person.ask("/steer [[say said first]]", "said two")
    assert [text for text in person.texts if text[:4] == "said"] == ["said first", "said two"]
    person.sees("Withdrawn")


def test_the_answer_streams_into_a_status_message_whose_button_cancels(person):
    person.say("[[stream 6000 10]]")
    status = until(lambda: [m for m in person.messages if re.search(r"w\d+ w\d+", m["text"])])[0]
    assert status["text"].startswith("⏳ Working")
    person.press(status, "Cancel")
    person.sees("The run was cancelled")
    until(lambda: not [text for text in person.texts if text.startswith(STATUS_MARKS)])


def test_files_reach_the_agent_and_what_cannot_be_read_is_said(server, service, person):
    person.ask("[[say seen]]", "seen", files={"one.png": PNG + b"1", "two.png": PNG + b"2"})
    person.ask("[[count]]", "count=2", files={"notes.txt": "\ufeffcafé".encode()})
    pictures, notes = person.said(server)
    assert [block["media_type"] for block in pictures[1:]] == ["image/png"] * 2
    assert notes[1]["text"].endswith("notes.txt:\ncafé")
    person.ask("", "is over 10 MiB", files={"large.txt": b"a" * (10 * 2**20 + 1)})
    person.ask("", "is not UTF-8 text", files={"data.zip": b"\xff"})
    service.say_unreadable(person.id, Place(person.chat))
    person.sees("so nothing was sent")


def test_an_agent_sends_what_is_in_its_workspace_and_never_a_token(server, service, person):
    work, send = server.folder / "work", f"{service.name}_send"
    (work / "chart.png").write_bytes(PNG)
    (work / "log.txt").write_text(" ".join(service.secrets))
    (work / "link").symlink_to(server.folder / "agents.yaml")
    person.say(
        call(send, text="*early* news")
        + call(f"{send}_photo", path="chart.png", caption="The chart")
        + call(f"{send}_photo", path="log.txt")
        + call(f"{send}_file", path="link")
    )
    person.sees("early news")
    person.sees("link is outside the workspace")
    picture, log = [message for message in person.messages if "file" in message]
    assert (picture["file"], picture["is_photo"], log["text"]) == (PNG, True, "log.txt")
    assert not [secret for secret in service.secrets if secret.encode() in log["file"]]


@on_one_service
def test_a_tasks_approval_and_its_late_answer_come_to_the_thread(person):
    person.new_session("a")
    task = call("Bash", command="true") + "[[say finished]]"
    person.ask(call("send_task", alias=LONG_ID, task=task, wait=False) + "[[say sent]]", "sent")
    person.press(person.sees(f"{LONG_ID} asks to use Bash"), "Allow")
    assert until(lambda: [m for m in person.messages if m["text"] == "ok"])[0]["thread"]


def fire(server, message, **fields):
    body = {"agentId": "a", "message": message, "cron": "0 0 1 1 *"} | fields
    server.post(f"/v1/schedules/{server.post('/v1/schedules', body).body['scheduleId']}/run")


def test_a_schedule_brings_its_approval_and_its_result_which_a_reply_carries_on(server, service):
    sam = server.user("sam", default="member")
    person = service.person().pair(server, "sam")
    fire(sam, call("Bash", command="date") + "[[say the report]]", notify=service.name)
    person.press(person.sees("asks to use Bash"), "Refuse")
    person.ask("[[count]]", "count=2", reply_to=person.sees("the report"))
    person.new_session("a")
    fire(sam, "[[say in the thread]]", notify=service.name, sessionId=person.session_id())
    assert person.sees("in the thread")["thread"] == person.thread
    person.ask("/help", "steer: ")
    assert person.texts.count("in the thread") == 1


def test_notify_brings_work_that_began_at_another_door(server, service):
    kim = server.user("kim", default="member")
    person = service.person().pair(server, "kim")
    kim.run("a", "[[say unheard]]")
    person.press(person.ask("/notify", "what should come here?"), "all")
    person.sees("approvals and results")
    server.run("a", "[[say the owner's]]")
    kim.submit("a", call("AskUserQuestion", question="Which colour?"))
    person.sees("Which colour?")
    result = person.ask("Teal", "result: ")
    person.press(result, "Reply")
    person.thread = person.sees("Carrying on")["thread"]
    person.ask("[[count]]", "count=2")
    person.ask("/notify off", "Only this chat's")
    kim.run("a", "[[say unheard]]")
    person.ask("/help", "steer: ")
    assert not {"unheard", "the owner's"} & set(person.texts)
    assert person.texts.count("count=2") == 1
