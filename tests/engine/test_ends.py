"""What follows when a run's end cannot be stored."""

from support.databases import on_both
from support.server import assert_whole, until

REFUSALS = {
    False: (
        "CREATE TRIGGER refuse BEFORE INSERT ON seals BEGIN SELECT RAISE(ABORT, 'no'); END",
        "DROP TRIGGER refuse",
    ),
    True: (
        "ALTER TABLE seals ADD CONSTRAINT refuse CHECK (false)",
        "ALTER TABLE seals DROP CONSTRAINT refuse",
    ),
}


@on_both
def test_a_sessions_next_run_waits_until_the_last_ones_end_is_stored(serve, database):
    server = serve({"id": "a"})
    refuse, allow = REFUSALS[bool(database)]
    server.sql(refuse)
    first = server.submit("a", "hi")
    second = server.submit("a", "[[count]]", sessionId=first["sessionId"])
    until(lambda: server.output.count(f"The end of run {first['runId']} is not stored yet") > 1)
    assert server.get(f"/v1/runs/{second['runId']}")["state"] == "queued"
    server.sql(allow)
    assert server.wait(second)["text"] == "count=2"
    assert server.wait(first)["code"] == "runtime_crashed"
    assert_whole(server, first, server.events(first))
