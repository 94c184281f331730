import sys
from contextlib import contextmanager

import pytest

from support import fake_agent
from support.cluster import Cluster, Gate
from support.server import until

OPEN = {"permissionMode": "bypassPermissions"}
PRICES = {"m": {"input": 0, "output": 1000}}  # A call's estimate is half a dollar.
AGENTS = [
    {"id": "a", "delegates": "*", **OPEN},
    {"id": "b", "delegates": "*", **OPEN},
    {"id": "shared", "delegates": "*", "sharedSession": True, **OPEN},
    {"id": "left", "delegates": "*", "sharedSession": True, **OPEN},
    {"id": "right", "delegates": "*", "sharedSession": True, **OPEN},
    {"id": "asks"},
    {"id": "metered", "runtime": "command", "command": sys.executable, **OPEN},
    {"id": "payer", "provider": "priced", "model": "m", "budget": {"dayUsd": 0.7}},
]
WITHOUT_MODEL = [
    {"id": "acp", "runtime": "fake", "sandbox": "off"},
    {"id": "sh", "runtime": "command", "command": "sh", "sandbox": "off", **OPEN},
    {"id": "pulled", "runtime": "inbox", "delegates": "*"},
]


@contextmanager
def started(folder, postgres, model, takeover, replicas=2, queued=6):
    """Replicas with two slots each."""
    config = model.config(
        *AGENTS,
        providers={"priced": model.provider(prices=PRICES)},
        runtimes={"fake": fake_agent.launch()},
        server={"maxRunning": 2, "maxQueued": queued},
        privateAddresses=["127.0.0.1"],
    )
    config["agents"] += WITHOUT_MODEL
    cluster = Cluster(folder, postgres.create(), takeover)
    try:
        cluster.start(config, replicas)
        yield cluster
    finally:
        cluster.close()
        postgres.drop(cluster.database)


@pytest.fixture(scope="module")
def patient(tmp_path_factory, postgres, scripted_model):
    """No replica is given up, however slow the machine."""
    with started(tmp_path_factory.mktemp("patient"), postgres, scripted_model, 600) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def hasty(tmp_path_factory, postgres, scripted_model):
    with started(tmp_path_factory.mktemp("hasty"), postgres, scripted_model, 6) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def trio(tmp_path_factory, postgres, scripted_model):
    folder = tmp_path_factory.mktemp("trio")
    with started(folder, postgres, scripted_model, 600, replicas=3, queued=1000) as cluster:
        yield cluster
        assert "Traceback" not in "".join(replica.output for replica in cluster.replicas)


@pytest.fixture
def cluster(patient):
    return patient


@pytest.fixture
def pair(cluster):
    """The leader and the other replica, both running and with nothing to do."""
    for replica in cluster.replicas[:2]:
        if replica.process.poll() is not None:
            replica.start()
    until(lambda: cluster.sql("SELECT 1 FROM replicas WHERE is_serving AND has_room")[1:])
    yield cluster.serving()
    for (run_id,) in cluster.sql("SELECT id FROM runs WHERE receipt IS NULL"):
        cluster.serving()[0].cancel({"runId": run_id})
    until(lambda: not cluster.sql("SELECT 1 FROM runs WHERE receipt IS NULL"))
    until(lambda: not cluster.sql("SELECT 1 FROM procrastinate_jobs WHERE task_name = 'session'"))
    assert "Traceback" not in "".join(replica.output for replica in cluster.replicas)


@pytest.fixture
def gate(tmp_path):
    made = []
    yield lambda: made.append(Gate(tmp_path)) or made[-1]
    for each in made:
        each.open()
