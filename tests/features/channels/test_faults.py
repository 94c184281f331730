"""Limits, outages, dead connections and crashes lose nothing, and repeat nothing."""

import contextlib
import fcntl
import json
from pathlib import Path

import pytest

from support.cluster import Cluster
from support.model import call
from support.server import until

pytestmark = pytest.mark.slow


def state_of(server):
    [status] = server.get("/v1/channels")
    return status["state"]


def test_a_rate_limit_is_waited_out_for_that_chat_alone(server, service, person):
    other = service.person().pair(server)
    service.rate_limit(person.chat, "w2500 ")
    person.say("[[stream 5000 0]]")
    until(lambda: person.refusals)
    other.ask("/help", "/steer")
    person.sees("w4999")
    words = " ".join(text for text in person.texts if text[0] == "w").split()
    assert words == [f"w{n}" for n in range(5000)]
    assert len(person.refusals) == 1


def test_a_crash_loses_nothing_and_the_old_button_works_once(server, service, person):
    # A message that is acknowledged, and waits behind a slow command.
    other = service.person().pair(server)
    other.thread = other.ask("/new boxed shop", "its own clone")["thread"]
    clone = Path(other.ask(call("Bash", command="pwd"), "result: ")["text"].split()[1])
    lock = (clone.parent / "kept" / clone.name / "lock").open()
    fcntl.flock(lock, fcntl.LOCK_EX)
    other.say("/diff")
    other.say("[[say private and kept]]")
    # An approval that waits, and a reply that the service could not take.
    asked = person.ask(call("Bash", command="echo x >> starts") + "[[say done]]", "asks to use")
    until(lambda: server.sql("SELECT 1 FROM chat_prompts WHERE message IS NOT NULL"))
    service.break_chat(person.chat)
    person.say("/help")
    until(lambda: server.sql("SELECT 1 FROM chat_messages") and not service.unacknowledged())
    assert b"private and kept" not in server.stored()

    server.kill()
    lock.close()
    pressed = person.press(asked, "Allow")
    service.mend()
    server.start()

    other.sees("private and kept")
    person.sees("done")
    assert person.sees("Allowed by owner")["id"] == asked["id"]
    service.repeat(pressed)
    person.press(asked, "Allow")
    person.sees("already decided")
    person.ask("/queue", "in the queue")
    assert (server.folder / "work/starts").read_text() == "x\n"
    for once in ("done", "/unqueue: ", "already decided"):
        assert sum(once in text for text in person.texts) == 1


def test_a_connection_that_is_open_but_deaf_is_replaced(service, person):
    person.ask("/help", "/steer")
    until(lambda: not service.unacknowledged())
    service.go_deaf()
    person.ask("[[say heard]]", "heard")


def test_wrong_credentials_are_shown_and_right_ones_need_no_restart(server, service, person):
    until(lambda: state_of(server) == "connected")
    config = json.loads((server.folder / "agents.yaml").read_text())
    server.configure(config | {"channels": {service.name: service.wrong_settings}})
    try:
        until(lambda: state_of(server) == "off")
        [status] = json.loads(server.roost("channels", "list", "--json").stdout)
        assert f"channels.{service.name}" in status["problem"]
        assert server.output.count(status["problem"]) == 1
    finally:
        server.configure(config)
    person.ask("/help", "/steer")
    until(lambda: state_of(server) == "connected")


def test_two_replicas_answer_each_message_once(service, postgres_url, scripted_model, tmp_path):
    with (
        contextlib.closing(type(service)()) as own,
        contextlib.closing(Cluster(tmp_path, postgres_url, takeover=600)) as cluster,
    ):
        config = scripted_model.config({"id": "a"}, channels={own.name: own.settings})
        leader, other = cluster.start(config)
        person = own.person().pair(other)
        sent = [person.say(f"[[say answer {n}]]") for n in range(3)] + [person.say("/help")]
        for each in sent:
            own.repeat(each)
        person.sees("answer 2")
        assert state_of(other) == "connected"
        until(
            lambda: (
                not cluster.sql("SELECT chat FROM chat_messages UNION SELECT chat FROM chat_turns")
            )
        )
        assert leader.stop() == 0
        for each in sent:
            own.repeat(each)
        person.ask("[[count]]", "count=4")
        assert [t for t in person.texts if t.startswith("answer")] == [
            f"answer {n}" for n in range(3)
        ]
        assert sum("/steer" in text for text in person.texts) == 1
        assert own.violations() == []
