"""Slack stops retrying a message after five minutes, so Roost reads what it has missed."""

import pytest

from support.channels import Place, chat_server
from support.server import until
from support.slack_api import BOT

pytestmark = pytest.mark.slow


@pytest.fixture
def server(slack, scripted_model, tmp_path):
    yield from chat_server(slack, scripted_model, tmp_path)


def test_a_recent_message_is_run_and_the_writer_of_an_old_one_is_told(server, slack):
    person = slack.person().pair(server)
    member = person.within(slack.new_group())
    member.thread = member.ask("[[count]]", "count=1", mention=True)["thread"]
    until(lambda: server.sql("SELECT 1 FROM chat_notes WHERE name = 'heard/slack'"))

    old = slack.post_unheard(person.id, Place(person.id), text="deploy it", age=400)
    slack.post_unheard("U9", Place(person.id, old.delivery[0][1]["event"]["ts"]), bot_id="B9")
    slack.post_unheard(person.id, Place(person.id), text="before the outage", age=5000)
    slack.post_unheard(person.id, Place(member.chat), text="between people", age=400)
    slack.post_unheard(person.id, Place(member.chat), text=f"<@{BOT}> look", age=400)
    edited = {"text": "[[count]]", "edited": {"user": person.id}}
    slack.post_unheard(person.id, Place(member.chat, member.thread), **edited)
    slack.disconnect("refresh_requested")

    assert person.sees("away when you sent “deploy it”")["thread"] == ""
    assert member.sees("away when you sent “look”")["thread"] != member.thread
    assert member.sees("count=2")["thread"] == member.thread
    assert len(member.runs(server)) == len(server.get("/v1/runs")) == 2
    assert sum("was away" in text for text in person.texts + member.texts) == 2
