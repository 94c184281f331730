"""A cluster is upgraded. `cluster.json.gz` has the rows that two killed replicas of 0002 left."""

import gzip
import json
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from procrastinate.schema import SchemaManager

from roost import RoostError
from roost.identity.verify import verify
from roost.store.db.opening import open_database
from roost.store.db.postgres import WRITE_LOCK
from support.cluster import Cluster
from support.server import ENDED, assert_whole, tool_results, until

FILES = Path(__file__).parents[1] / "store/revision-0002"
RELEASED = json.loads(gzip.decompress((FILES / "cluster.json.gz").read_bytes()))


@pytest.fixture
def released(tmp_path, postgres_url):
    with closing(Cluster(tmp_path, postgres_url, takeover=3, key=RELEASED["key"])) as cluster:
        schema = (FILES / "postgresql.sql").read_text()
        for script in (schema, SchemaManager.get_schema(), RELEASED["rows"]):
            cluster.sql(script)
        # It is to be the same database a moment later, and not a dump that was loaded.
        cluster.sql("DELETE FROM facts WHERE name = 'postgresql_place'")
        for table in ("approvals", "runs"):
            cluster.sql(f"UPDATE {table} SET expires_at = 1e10 WHERE expires_at IS NOT NULL")
        for name in ("workspaces", "clones", "homes"):
            (tmp_path / "shared" / name).mkdir(parents=True)
            (tmp_path / "shared" / name / ".cluster").write_text(RELEASED["mark"])
        yield cluster


def test_its_queued_and_waiting_runs_are_finished_and_a_newer_release_stops_it(released, model):
    agents = {"id": "a", "permissionMode": "bypassPermissions", "delegates": "*"}, {"id": "asks"}
    one, other = released.start(model.config(*agents, server={"maxRunning": 1}))
    runs = {name: {"runId": run_id} for name, run_id in RELEASED["runs"].items()}
    for name in ("waiting", "parent"):
        assert other.decide(one.approval(runs[name]), "allow_once").status == 200
    until(lambda: all(one.wait(run)["state"] in ENDED for run in runs.values()))
    ended = {name: other.wait(run) for name, run in runs.items()}
    assert {run["state"] for run in ended.values()} == {"completed"}
    texts = {"waiting": "allowed", "parent": "below", "queued": "at last"}
    for name, text in (texts | {"behind waiting": "count=2", "next turn": "count=2"}).items():
        assert text in ended[name]["text"]
    for name, run in ended.items():
        assert_whole(one, run, log := other.events(run))
        assert ("outcome unknown" in str(tool_results(log))) == ("in a tool" in name)
        assert verify(one.get(f"/v1/sessions/{run['sessionId']}/record").decode().splitlines())
    until(lambda: len(released.sql("SELECT 1 FROM replicas")) == 2)

    streaming = one.submit("a", "[[stream 1000 100]]")
    next(frame for frame in one.follow(streaming) if frame.event == "partial_message")
    count = "SELECT count(*) FROM events"
    with psycopg.connect(released.database) as newer:
        newer.execute(f"SELECT pg_advisory_xact_lock({WRITE_LOCK})")
        newer.execute("UPDATE alembic_version SET version_num = '9999'")
        before = newer.execute(count).fetchall()
    for replica in (one, other):
        assert replica.process.wait(60) == 1
        assert "written by a newer Roost" in replica.output
        assert "Traceback" not in replica.output
    assert released.sql(count) == before


def test_it_is_not_upgraded_beside_a_replica_that_would_not_notice(released, tmp_path):
    with psycopg.connect(released.database, autocommit=True) as replica:
        replica.execute("LISTEN roost")
        with pytest.raises(RoostError, match="Replicas of an earlier Roost still run"):
            open_database(tmp_path, released.database, "any")
    assert released.sql("SELECT * FROM alembic_version") == [("0002",)]
