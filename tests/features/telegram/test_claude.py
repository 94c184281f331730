"""The whole way with real Claude Code, through a crash and an outage."""

import contextlib
import subprocess

import pytest

from support.agents import agent, offline, shell
from support.server import until
from support.telegram import Telegram


@pytest.mark.agents
def test_an_old_button_works_after_a_crash_and_the_answer_comes_once(tmp_path):
    commit = "git -c user.name=t -c user.email=t@t commit -qm first --allow-empty"
    subprocess.run(f"git init -q shop && cd shop && {commit}", shell=True, cwd=tmp_path, check=True)
    with offline() as network, contextlib.closing(Telegram(network)) as telegram:
        settings = {"channels": {"telegram": telegram.settings}, "repos": {"shop": "shop"}}
        server = network.serve(
            tmp_path, network.model.config(agent("claude"), **settings), "claude"
        )
        person = telegram.person().pair(server)
        person.press(person.ask("/new", "Which repository"), "shop")
        person.thread = person.sees("its own clone")["thread"]
        asked = person.ask(shell("claude", "echo x >> starts") + "[[say all done]]", "asks to use")
        assert "$ echo x >> starts" in asked["text"]

        # A reply that Telegram could not take is still owed after the crash.
        telegram.break_chat(person.chat)
        person.say("/help")
        until(lambda: person.refusals and not telegram.unacknowledged())
        server.kill()
        person.press(asked, "Allow")
        server.start()
        until(lambda: server.get("/v1/runs")[0]["state"] == "completed")
        telegram.mend()

        assert person.sees("all done")["thread"] == person.thread
        assert person.sees("Allowed by owner")["id"] == asked["id"]
        assert person.ask("/diff", "1 file changed")["text"].count("+x") == 1
        person.ask("/plan", ": plan")
        texts = person.texts
        for once in ("all done", "echo x >> starts", "/unqueue: "):
            assert sum(once in text for text in texts) == 1, texts
