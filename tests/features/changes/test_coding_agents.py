"""Each coding agent, whose process lives on between turns, goes on in a new clone after a merge."""

import pytest

from support.agents import RUNTIMES, agent, offline, shell
from support.repositories import CODER, shop


@pytest.mark.agents
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_coding_agent_goes_on_after_its_work_is_merged(tmp_path, runtime):
    repo = shop(tmp_path)
    with offline() as network:
        config = network.model.config(agent(runtime) | CODER)
        server, session = network.serve(tmp_path, config, runtime), {}
        for name in ("first", "second"):
            script = f"git fetch -q origin && git log -1 --format=%an origin/main > {name}"
            run = server.run("coder", shell(runtime, script), **session)
            session = {"sessionId": run["sessionId"]}
            taken = server.post(f"/v1/sessions/{run['sessionId']}/take", {"merge": True})
            assert taken.status == 200, (taken.body, run)
    assert repo("cat first second") == "Ann\ncoder"
