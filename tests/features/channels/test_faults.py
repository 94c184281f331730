"""Limits, outages, dead connections and crashes lose nothing, and repeat nothing.

One server is on all the services, so that each restart and each long wait happens once.
"""

import asyncio
import contextlib
import fcntl
import json
from pathlib import Path

import pytest

from roost.core.settings.channels import Channels
from roost.features.channels.kind import kind_of
from support.channels import chat_server, settings_of
from support.channels_all import every_service
from support.channels_threaded import listening
from support.cluster import Cluster
from support.model import call
from support.server import until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def services():
    with every_service() as services:
        yield services


@pytest.fixture(scope="module")
def server(services, scripted_model, tmp_path_factory):
    first, *others = services
    yield from chat_server(first, scripted_model, tmp_path_factory.mktemp("faults"), also=others)


@pytest.fixture
def people(server, services):
    """One on each service."""
    yield paired(server, services)
    for service in services:
        service.mend()


def paired(server, services):
    return [service.person().pair(server) for service in services]


def states(server):
    return {status["state"] for status in server.get("/v1/channels")}


def all_ask(people, text, answer):
    for person in people:
        person.say(text)
    return [person.sees(answer) for person in people]


async def test_a_message_is_acknowledged_only_once_it_is_stored():
    with every_service() as services:
        settings = Channels(**settings_of(services)).named()
        for service in services:
            channel = kind_of(service.name).channel(settings[service.name])
            async with listening(channel) as listener:
                listener.may_store.clear()
                service.person().say("hello")
                await listener.heard.get()
                await channel.check()  # An early acknowledgement would have arrived by its end.
                assert service.unacknowledged() == 1
                listener.may_store.set()
                await asyncio.to_thread(until, lambda one=service: not one.unacknowledged())
            await channel.close()


def test_a_rate_limit_is_waited_out_for_that_chat_alone(server, services, people):
    for person, other in zip(people, paired(server, services), strict=True):
        person.service.rate_limit(person.chat, "w2500 ")
        person.say("[[stream 5000 0]]")
        until(lambda one=person: one.refusals)
        other.ask("/help", "steer: ")
    for person in people:
        person.sees("w4999")
        words = " ".join(text for text in person.texts if text[0] == "w").split()
        assert words == [f"w{n}" for n in range(5000)]
        assert len(person.refusals) == 1


def test_a_rate_limit_on_posting_a_status_holds_other_messages_back_too(people):
    for person in people:
        person.ask("[[say ready]]", "ready")  # So the next new message is the status.
        person.service.rate_limit(person.chat, "")
        person.say("[[stream 600 100]]")
        until(lambda one=person: one.refusals)
        person.say("/help")
    for person in people:
        person.sees("steer: ")
        person.ask("/cancel", "The run was cancelled.")
        assert len(person.refusals) == 1


def test_a_crash_loses_nothing_and_the_old_button_works_once(server, services, people):
    # A message that is acknowledged, and waits behind a slow command.
    others, locks = paired(server, services), []
    for other in others:
        other.thread = other.ask("/new boxed shop", "its own clone")["thread"]
        clone = Path(other.ask(call("Bash", command="pwd"), "result: ")["text"].split()[1])
        locks.append((clone.parent / "kept" / clone.name / "lock").open())
        fcntl.flock(locks[-1], fcntl.LOCK_EX)
        other.say("/diff")
        other.say("[[say private and kept]]")
    # An approval that waits, and a reply that the service could not take.
    for person in people:
        person.say(call("Bash", command=f"echo {person.account} >> starts") + "[[say done]]")
    asked = {person: person.sees("asks to use") for person in people}
    shown = "SELECT 1 FROM chat_prompts WHERE message IS NOT NULL"
    until(lambda: len(server.sql(shown)) == len(people))
    for person in people:
        person.service.break_chat(person.chat)
        person.say("/help")
    until(lambda: len(server.sql("SELECT DISTINCT chat FROM chat_messages")) == len(people))
    until(lambda: not any(service.unacknowledged() for service in services))
    assert b"private and kept" not in server.stored()

    server.kill()
    for lock in locks:
        lock.close()
    pressed = {person: person.press(asked[person], "Allow") for person in people}
    for service in services:
        service.mend()
    server.start()

    for person, other in zip(people, others, strict=True):
        other.sees("private and kept")
        person.sees("done")
        assert person.sees("Allowed by owner")["id"] == asked[person]["id"]
        person.service.repeat(pressed[person])
        person.press(asked[person], "Allow")
        person.sees("already decided")
        person.ask("/queue", "in the queue")
        for once in ("done", "unqueue: ", "already decided"):
            assert sum(once in text for text in person.texts) == 1
    starts = (server.folder / "work/starts").read_text().split()
    assert sorted(starts) == sorted(person.account for person in people)


def test_a_connection_that_is_open_but_deaf_is_replaced(services, people):
    all_ask(people, "/help", "steer: ")
    until(lambda: not any(service.unacknowledged() for service in services))
    for service in services:
        service.go_deaf()
    all_ask(people, "[[say heard]]", "heard")


def test_wrong_credentials_are_shown_and_right_ones_need_no_restart(server, services, people):
    until(lambda: states(server) == {"connected"})
    config = json.loads((server.folder / "agents.yaml").read_text())
    server.configure(config | {"channels": {one.name: one.wrong_settings for one in services}})
    try:
        until(lambda: states(server) == {"off"})
        listed = json.loads(server.roost("channels", "list", "--json").stdout)
        for service, status in zip(services, listed, strict=True):
            assert f"channels.{service.name}" in status["problem"]
            assert server.output.count(status["problem"]) == 1
    finally:
        server.configure(config)
    all_ask(people, "/help", "steer: ")
    until(lambda: states(server) == {"connected"})


def test_two_replicas_answer_each_message_once(postgres_url, scripted_model, tmp_path):
    answers = [f"answer {n}" for n in range(3)]
    texts = [*(f"[[say {answer}]]" for answer in answers), "/help"]
    with (
        every_service() as services,
        contextlib.closing(Cluster(tmp_path, postgres_url, takeover=600)) as cluster,
    ):
        config = scripted_model.config({"id": "a"}, channels=settings_of(services))
        leader, other = cluster.start(config)
        people = paired(other, services)
        sent = [(person.service, person.say(text)) for person in people for text in texts]
        for service, each in sent:
            service.repeat(each)
        for person in people:
            person.sees(answers[-1])
        assert states(other) == {"connected"}
        owed = "SELECT chat FROM chat_messages UNION SELECT chat FROM chat_turns"
        until(lambda: not cluster.sql(owed))
        assert leader.stop() == 0
        for service, each in sent:
            service.repeat(each)
        all_ask(people, "[[count]]", "count=4")
        for person in people:
            assert [text for text in person.texts if text.startswith("answer")] == answers
            assert sum("steer: " in text for text in person.texts) == 1
            assert person.service.violations() == []
