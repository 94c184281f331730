"""A real coding agent gives a structured answer."""

import pytest

from support.agents import agent, offline, shell


@pytest.mark.agents
@pytest.mark.parametrize("runtime", ["claude", "codex"])
def test_a_coding_agent_is_asked_again_in_its_conversation(tmp_path, runtime):
    with offline() as network:
        coder = agent(runtime, permissionMode="bypassPermissions", outputSchema={"type": "integer"})
        server = network.serve(tmp_path, network.model.config(coder), runtime)
        script = shell(runtime, "expr 123456 + 111111") + "[[say Done.]] [[again]] [[say 7]]"
        run = server.run(runtime, script)
        assert (run["state"], run["output"]) == ("completed", 7)
        asked = [one["body"] for one in network.model.requests() if one.get("tools")][-1]
        assert "234567" in asked and "<recap>" not in asked and "interrupted" not in asked
        assert server.run(runtime, "[[say 8]]", sessionId=run["sessionId"])["output"] == 8
