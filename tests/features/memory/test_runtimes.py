"""Notes pass between real coding agents and the built-in loop."""

import pytest

from support.agents import agent, offline
from support.model import call

pytestmark = pytest.mark.agents


def test_a_note_made_through_claude_code_reaches_other_runtimes_after_a_restart(tmp_path):
    with offline() as network:

        def config(like, **settings):
            own = agent(like, id="a", memory=True, permissionMode="bypass") | settings
            return network.model.config(own)

        def restart_with(settings):
            server.stop()
            server.configure(settings)
            server.start()

        def sent():
            return network.model.requests()[-1]["body"]

        server = network.serve(tmp_path, config("claude"), "claude", "codex")
        run = server.run("a", call("remember", text="The colour is teal") + "[[say done]]")
        # Claude Code's own web tool. Nothing but loopback exists where it runs.
        fetch = call("WebFetch", url=f"{network.model.url}/v1/models", prompt="Read it")
        server.run("a", fetch + call("remember", text="Planted") + "[[say done]]")
        proposed, kept = server.get("/v1/memories")
        assert (kept["state"], proposed["state"]) == ("kept", "proposed")
        assert "WebFetch" in proposed["reason"]

        restart_with(config("codex"))
        fresh = server.run("a", "Which colour?")
        assert "The colour is teal" in sent() and "Planted" not in sent()
        # Its conversation began with the note, and is told of a change.
        server.request("DELETE", f"/v1/memories/{kept['memoryId']}")
        server.run("a", "And now?", sessionId=fresh["sessionId"])
        assert sent().rindex("(none)") > sent().rfind("The colour is teal")
        server.run("a", call("remember", text="The shape is round") + "[[say done]]")

        restart_with(config("claude", runtime="builtin"))
        server.run("a", "Which shape?", sessionId=run["sessionId"])
        assert "The shape is round" in sent()
