"""What is Telegram's own, and the commands in a chat with no topics. See also ../channels."""

import contextlib
from pathlib import Path

import pytest

from support.channels import Person, Place, chat_server
from support.model import call
from support.server import until
from support.telegram import Telegram

pytestmark = pytest.mark.slow

HOLD = call("Bash", command="sleep 600")


@pytest.fixture(scope="module")
def telegram():
    with contextlib.closing(Telegram()) as telegram:
        yield telegram


@pytest.fixture(scope="module")
def server(telegram, scripted_model, tmp_path_factory):
    yield from chat_server(telegram, scripted_model, tmp_path_factory.mktemp("telegram"))


@pytest.fixture
def person(server, telegram):
    """Someone whose chat has no topics."""
    yield Person(telegram, telegram.new_person(topics=False)).pair(server)
    telegram.mend()


def update(person, **content):
    return person.service.message(person.id, Place(person.chat, person.thread), **content)


def push(person, **content):
    person.service.push(update(person, **content))


def texts_sent(server, person):
    return [content[0]["text"] for content in person.said(server)]


def test_rich_messages_and_checklists_are_read(server, person):
    def paragraph(text):
        return {"type": "paragraph", "text": text}

    link = {"type": "url", "text": {"type": "bold", "text": "this"}, "url": "https://example.com"}
    item = {"label": "1.", "has_checkbox": True, "is_checked": True, "blocks": [paragraph("one")]}
    blocks = [
        paragraph(["[[say rich]] Read ", link]),
        {"type": "pre", "text": "x = 1", "language": "py"},
        {"type": "list", "items": [item]},
        {"type": "table", "cells": [[{"text": "a"}, {"text": "b"}]]},
        {"type": "a_kind_of_next_year", "text": "new"},
    ]
    push(person, rich_message={"blocks": blocks})
    person.sees("rich")
    tasks = [{"id": 1, "text": "milk", "completion_date": 5}, {"id": 2, "text": "eggs"}]
    push(person, checklist={"title": "[[say listed]]", "tasks": tasks})
    person.sees("listed")
    assert texts_sent(server, person) == [
        "[[say rich]] Read this (https://example.com)\n\n```py\nx = 1\n```\n\n1. [x] one\n\n"
        "| a | b |\n\nnew",
        "[[say listed]]\n- [x] milk\n- [ ] eggs",
    ]


def test_any_other_kind_gets_an_answer_but_a_notice_or_an_edit_gets_none(telegram, person):
    push(person, forum_topic_created={"name": "a", "icon_color": 0})
    edit = update(person, text="edited")
    telegram.push({"update_id": edit["update_id"], "edited_message": edit["message"]})
    push(person, hologram={"file_id": "h"})
    person.sees("cannot read that kind of message")
    push(person, animation={"file_id": "a"}, document={"file_id": "a"})
    person.sees("cannot read an animation")
    push(person, rich_message={"blocks": [{"type": "gallery", "photo": {"id": 1}}]})
    person.sees("cannot read that kind of message")
    assert len(person.messages) == 5  # With the code and the welcome.


def test_a_long_paste_is_one_message(server, telegram, person):
    parts = ["a" * 4096, "b" * 3000, "[[say whole]]"]
    for part in parts:
        person.say(part)
    person.sees("whole")
    telegram.push(update(person, text="c" * 4096), update(person, text="/queue"))
    person.sees("in the queue")
    person.sees("ok")
    assert texts_sent(server, person) == [f"{parts[0]}{parts[1]}\n{parts[2]}", "c" * 4096]


def test_a_reply_brings_the_message_that_it_quotes(server, person):
    earlier = update(person, text="Delete a.txt\nor b.txt?")["message"]
    topic = update(person, forum_topic_created={"name": "a", "icon_color": 0})["message"]
    replies = {
        "one": {"reply_to_message": earlier},
        "two": {"reply_to_message": earlier, "quote": {"text": "b.txt", "position": 16}},
        "three": {"reply_to_message": topic},
    }
    for word, reply in replies.items():
        push(person, text=f"[[say {word}]]", **reply)
        person.sees(word)
    assert texts_sent(server, person) == [
        "[[say one]]\n\nThis replies to the message:\n> Delete a.txt\n> or b.txt?",
        "[[say two]]\n\nThis replies to the message:\n> b.txt",
        "[[say three]]",
    ]


def test_a_forwarded_message_is_quoted_and_is_no_command(server, person):
    hidden = {"type": "hidden_user", "date": 1, "sender_user_name": "Eve"}
    own = {"type": "user", "date": 1, "sender_user": update(person)["message"]["from"]}
    for text, origin in (("/cancel [[say one]]", hidden), ("[[say two]]", own)):
        push(person, text=text, forward_origin=origin)
        person.sees(text[-5:-2])
    assert texts_sent(server, person) == [
        "See the quoted message.\n\nThis replies to the message:\n> /cancel [[say one]]",
        "[[say two]]",
    ]


def test_a_group_without_topics_is_one_session_also_under_a_new_id(telegram, person):
    member = person.within(telegram.new_group(topics=False))
    answer = member.ask("[[count]]", "count=1", mention=True)
    member.say("[[say between people]]")
    member.say("/status@another_bot")
    member.say("/weather")
    member.ask("[[count]]", "count=2", reply_to=answer)
    assert len([text for text in member.texts if text[0] not in "⏳🕓"]) == 3
    moved = person.within(telegram.new_group(topics=False))
    push(member, migrate_to_chat_id=int(moved.chat))
    moved.ask("[[count]]", "count=3", mention=True)
    question = call("AskUserQuestion", question="Name?")
    asked = moved.ask(question, "Your reply to this is the answer", mention=True)
    assert "Teal" in moved.ask("Teal", "result: ", reply_to=asked)["text"]
    anonymous = {"from": {"id": 1087968824, "is_bot": True, "first_name": "Group"}}
    push(moved, text="@roost_bot hello", sender_chat={"id": int(moved.chat)}, **anonymous)
    moved.sees("only for people who are paired")


def test_markup_that_is_refused_is_sent_as_plain_text(telegram, person):
    assert person.ask("[[say **a** <i>]]", "a <i>")["sent"] == "<b>a</b> &lt;i&gt;"
    telegram.fail(400, person.chat, "<b>")
    assert person.ask("[[say **a** < b]]", "a < b")["sent"] == "a < b"


def test_an_answer_that_is_refused_in_any_form_comes_as_a_file(telegram, person):
    telegram.fail(403, person.chat, "unwelcome")
    assert person.ask("[[say **unwelcome**]]", "answer.md")["file"] == b"**unwelcome**"


def test_the_answer_for_a_deleted_topic_goes_to_the_chat(server, telegram):
    person = telegram.person().pair(server)
    person.thread = "7"
    assert person.ask("[[say homeless]]", "homeless")["thread"] == ""
    pick, person.thread = f"/sessions {person.session_id()}", ""
    threads = [person.ask(pick, "Carrying on")["thread"] for _ in range(2)]
    assert threads == [*telegram.state(person.chat)["topics"]] * 2
    assert "…" not in person.texts


def test_a_second_poller_gives_one_line(server, telegram, person):
    for _ in range(2):
        person.ask("/help", "/steer")
        until(lambda: not telegram.unacknowledged())
        telegram.call("getUpdates")
    person.ask("/help", "/steer")
    assert server.output.count("Another program takes this Telegram bot's messages") == 1


def test_diff_runs_no_command_of_a_sandboxed_agent_outside_the_sandbox(server, person):
    outside = server.folder / "outside"
    person.ask("/new boxed shop", "its own clone")
    setting = f"git config core.fsmonitor 'touch {outside}; true'; seq 2000 > price"
    person.ask(call("Bash", command=setting) + "[[say set]]", "set")
    assert b"+2000" in person.ask("/diff", "changes.diff")["file"]
    assert not outside.exists()


def test_commands_change_the_session_and_status_shows_each_setting(server, person):
    person.new_session("a")
    usable = person.ask("/agent", "Which runtime?")["buttons"]
    assert "✓ builtin" in usable and "command" not in usable
    person.press(person.ask("/effort", "Which effort?"), "high")
    person.sees("Effort: high")
    person.ask("/MODEL@roost_bot claude-haiku-4-5", "Model: claude-haiku-4-5")
    person.ask("/model two words", "not valid")
    person.ask("/mode", "has no modes")
    person.ask("/plan", "Permissions: plan")
    person.ask("/build", "Permissions: default")
    status = person.ask("/status", "Launch: in the server")["text"].split("\n")
    expected = {"Model: claude-haiku-4-5", "Effort: high", "Permissions: default"}
    assert expected | {"Mode: default", "Sandbox: off", "Spend: $0.0000, 0 tokens"} <= set(status)
    person.new_session("a")
    person.ask("/plan " + call("Write", file_path="early", content="x"), "result: ")
    assert not (server.folder / "work/early").exists()
    person.ask("/build [[count]]", "count=2")
    person.ask("/fresh [[count]]", "count=1")
    person.ask(HOLD, "asks to use Bash")
    assert "coding agent" not in person.ask("/model", "Which model?")["text"]
    person.ask("/effort low", "The run was cancelled")


def test_cancel_empties_the_queue_and_the_status_names_the_tool(server, person):
    person.new_session("boxed")
    person.ask("[[say Let me see]]" + HOLD, "⏳ Working\n\nLet me see\n\n▸ Bash sleep 600")
    for _ in range(2):
        person.say("[[say never]]")
    person.ask("/unqueue", "Removed 1")
    person.ask("/cancel all of it", "Cancelled 2 runs")
    assert [run["state"] for run in person.runs(server)] == ["cancelled"] * 3


def test_a_session_that_was_left_still_brings_its_scheduled_result(server, person):
    person.ask("[[say earlier]]", "earlier")
    left = person.session_id()
    person.new_session("a")
    server.run("a", "[[say at the desk]]", sessionId=left)
    body = {"agentId": "a", "message": "[[say due]]", "cron": "0 0 1 1 *", "sessionId": left}
    server.post(f"/v1/schedules/{server.post('/v1/schedules', body).body['scheduleId']}/run")
    due = person.sees("due")
    assert person.texts[-2:] == ["From a, in the session “[[say earlier]]”:", "due"]
    assert "at the desk" not in person.texts
    person.ask("[[say more]]", "Carrying on with a: [[say earlier]]", reply_to=due)


def test_a_picked_skill_goes_with_the_next_message(server, person):
    person.ask("[[say first]]", "first")
    person.press(person.ask("/skills", "Which skill?"), "schedules")
    person.sees("Your next message uses schedules")
    person.ask("[[say second]]", "second")
    person.ask("[[say third]]", "third")
    assert ["create_schedule" in text for text in texts_sent(server, person)] == [
        False,
        True,
        False,
    ]


def test_installing_skills_overwrites_nothing(server):
    mine = Path(server.env["HOME"], ".claude/skills/telegram/SKILL.md")
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    assert server.roost("skills", "install").stdout.count(": installed") == 8
    assert mine.read_text() == "mine"
    assert "send_task" in Path(server.env["HOME"], ".agents/skills/delegation/SKILL.md").read_text()
