"""The coding agents that the test of a real library leaves out, each with default settings."""

import pytest

from support.agents import agent, offline, shell
from support.model import call
from support.workflows import MERGE, Repository, ends, verdict, workflow

RUNTIMES = "codex", "grok", "opencode", "gemini"
# Grok Build reaches the tools of every MCP server through one of its own.
APPROVES = dict.fromkeys(RUNTIMES, verdict(True)) | {
    "grok": call(
        "use_tool", tool_name="roost__give_verdict", tool_input={"approved": True, "reason": "Yes"}
    )
}


@pytest.mark.agents
@pytest.mark.timeout(600)
def test_each_works_in_the_one_clone_and_gives_a_verdict_with_nobody_asked(tmp_path):
    shop = Repository(tmp_path / "shop")
    steps = [
        {"id": name, "agent": name, "message": shell(name, f"echo {name} >> notes.txt")}
        for name in RUNTIMES
    ]
    steps += [
        {"id": f"{name}-review", "review": name, "message": APPROVES[name]} for name in RUNTIMES
    ]
    with offline() as network:
        agents = *map(agent, RUNTIMES), workflow(*steps, MERGE)
        server = network.serve(tmp_path, network.model.config() | {"agents": agents}, *RUNTIMES)
        run = server.submit("fix", "Sign the notes", approvals="deny")
        passed = [f"{step['id']} passed" for step in (*steps, MERGE)]
        assert ends(server, run) == passed, server.wait(run)["error"]
    assert shop.read("notes.txt").split()[3:] == list(RUNTIMES)
    assert shop.git("diff", "--name-only", shop.first) == "notes.txt"
