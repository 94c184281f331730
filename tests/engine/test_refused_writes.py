"""A write that fails through a bug, for which a trigger stands in."""

import pytest

from support.databases import on_sqlite
from support.server import assert_whole, of_type

pytestmark = on_sqlite

HOSTED = {
    "id": "hosted",
    "runtime": "command",
    "command": "/bin/sh",
    "args": ["-c", "echo hello; sleep 0.1"],
    "sandbox": "off",
    "permissionMode": "bypassPermissions",
}


@pytest.mark.parametrize("part", ['"role":"assistant"', '"subtype":"success"'])
def test_the_run_fails_with_a_whole_log_and_its_calls_are_charged(serve, tmp_path, part):
    server = serve({"id": "own"}, HOSTED)
    refuse = f"WHEN instr(new.data, '{part}') BEGIN SELECT RAISE(ABORT, 'refused'); END"
    for agent in ("own", "hosted"):
        server.sql(f"CREATE TRIGGER bug BEFORE INSERT ON events {refuse}")
        heard = server.stream(agent, "hello")
        (result,) = of_type(heard, "result")
        assert (result["state"], result["code"]) == ("failed", "runtime_crashed")
        assert_whole(server, {"runId": result["run_id"]}, heard)
        server.sql("DROP TRIGGER bug")
        session = result["session_id"]
        assert server.run(agent, "hello", sessionId=session)["state"] == "completed"
        (tmp_path / "record").write_bytes(server.get(f"/v1/sessions/{session}/record"))
        assert server.roost("verify", "record").returncode == 0
    costs = [run["costUsd"] for run in server.get("/v1/runs?agentId=own")]
    assert len(costs) == 2 and all(costs)
    assert server.sql("SELECT sum(usd) FROM spend") == [(pytest.approx(sum(costs)),)]
