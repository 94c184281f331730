"""A real coding agent, in its sandbox, on a server that people sign in to."""

import pytest

from support.agents import agent, environ, offline
from support.model import call
from support.oauth_server import LONG_NAME, running_tracker
from support.server import notices, tool_results


@pytest.mark.agents
def test_claude_code_acts_for_each_person_of_a_shared_session_and_holds_no_token(tmp_path):
    with offline() as network, running_tracker(network) as tracker:
        settings = {"mcpServers": {"tracker": tracker.entry()}, "allowedTools": ["mcp__tracker"]}
        claude = agent("claude", sandbox="required", sharedSession=True, **settings)
        config = network.model.config(claude, privateAddresses=[tracker.host])
        server = network.serve(tmp_path, config, "claude")
        alice, bob = (server.user(name, default="member") for name in ("alice", "bob"))

        events = alice.stream("claude", call("tracker_sign_in"))
        assert "alice is not signed in" in notices(events)[0]
        assert "/#/mcp" in tool_results(events)[0]["output"]
        session = {"sessionId": events[0].data["session_id"]}

        tracker.sign_in(alice, "Alice")
        tracker.sign_in(bob, "Bob")
        script = [call(f"tracker_{tool}") for tool in ("expire", "whoami", "repeat_token")]
        results = tool_results(alice.stream("claude", "".join(script)))
        assert results[1]["tool_name"] == "mcp__tracker__whoami" and len(results) == 3
        assert results[1]["output"] == "account Alice" and tracker.auth.refreshed == ["Alice"]
        hers = network.processes_of(session)

        assert hers and "account Bob" in bob.run("claude", call("tracker_whoami"))["text"]
        his = network.processes_of(session)
        assert his and not set(hers) & set(his)  # Nothing of her run lives on, to act as him.

        sent = network.model.requests()
        [shortened] = [name for name in sent[-1]["tools"] if LONG_NAME[:20] in name]
        assert "account Bob" in bob.run("claude", call(shortened))["text"]
        assert network.processes_of(session)[0] == his[0]
        files = [path.read_bytes() for path in server.home.glob("h*/**/*") if path.is_file()]
        seen = [(environ(process), process.cmdline()) for process in his]
        assert files and not tracker.leaked(files, seen, sent, server.output)
