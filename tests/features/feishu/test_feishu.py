"""What is Feishu's own, with the real server and the real commands. See also ../channels."""

import contextlib
from pathlib import Path

import pytest

from support.channels import chat_server
from support.command import roost
from support.feishu import Feishu
from support.feishu_api import APP_ID, APP_SECRET, HOUR
from support.feishu_cards import Refusal
from support.model import call

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def service():
    with contextlib.closing(Feishu()) as service:
        yield service


@pytest.fixture(scope="module")
def server(service, scripted_model, tmp_path_factory):
    yield from chat_server(service, scripted_model, tmp_path_factory.mktemp("feishu"))


@pytest.fixture
def person(server, service):
    return service.person().pair(server)


def test_a_reply_brings_the_words_or_the_file_that_it_quotes(server, service, person):
    answer = person.ask("[[say Delete **a_b.txt**?]]", "Delete")
    person.ask("[[say one]]", "one", reply_to=answer)
    # A file can have no words or mention of its own, so this is how one reaches a group's agent.
    member = person.within(service.new_group())
    file = member.say("", files={"notes.txt": b"figures"})
    member.thread = member.ask("[[say two]]", "two", mention=True, reply_to={"id": file.thread})[
        "thread"
    ]
    assert person.said(server)[1][0]["text"].endswith("earlier message:\n> Delete **a_b.txt**?")
    assert member.said(server)[0][1]["text"].endswith("notes.txt:\nfigures")


def test_a_run_outlasts_a_stream_and_a_token(service, person):
    asked = person.ask(call("Bash", command="true") + "[[say at last]]", "asks to use Bash")
    person.sees("❓ Waiting")
    service.tenant.later += 3 * HOUR
    person.press(asked, "Allow")
    person.sees("at last")
    assert not person.sees("✅ Done in 0:")["buttons"]


def test_five_messages_a_second_lose_nothing(service, person, monkeypatch):
    monkeypatch.setattr(service.tenant, "burst", 5)
    tables = "".join(f"| n |\n|---|\n| row{n} |\n\n" for n in range(36))
    person.ask(f"[[say {tables}]]", "row35")
    assert [word for word in " ".join(person.texts).split() if "row" in word] == [
        f"row{n}" for n in range(36)
    ]


def test_an_approval_that_is_refused_is_told_and_has_no_buttons(service, person):
    service.refuse(person.chat, "unwelcome", Refusal(230028, "The messages do NOT pass the audit."))
    told = person.ask(call("AskUserQuestion", question="unwelcome?"), "could not be sent")
    assert "audit" in told["text"] and not told["buttons"]
    person.ask("/cancel", "Cancelled 1 run")


def test_init_leaves_the_subscriptions_for_later_and_doctor_names_them(
    feishu, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("agents.yaml").write_text("agents:\n  - id: a\n")
    feishu.tenant.events, feishu.tenant.callbacks = [], []
    answers = f"{APP_ID}\n{APP_SECRET}\n{feishu.tenant.url}\n"
    printed = roost("init", "feishu", stdin=answers).stdout
    assert "knows the bot as Roost" in printed and "roost pair approve" in printed
    assert '"${secret:FEISHU}"' in Path("agents.yaml").read_text()
    found = roost("doctor", code=1).stdout
    assert "im.message.receive_v1" in found and "card.action.trigger" in found
