"""How often a run has to wait for the database. The benchmark `cluster` has the exact figures."""

from contextlib import closing

from support.cluster import Cluster
from support.delay_proxy import DelayProxy
from support.model import call

TOOL_CALLS = 5


def test_a_short_run_and_a_tool_call_take_few_round_trips(tmp_path, postgres, postgres_url, model):
    def round_trips(message):
        """Gives the fewest of several tries, since heartbeats and new connections count too."""
        counts = []
        for _ in range(8):
            before = proxy.counts()
            assert replica.stream("a", message)[-2].data["state"] == "completed"
            counts.append(proxy.counts().since(before).round_trips)
        return min(counts)

    with (
        closing(DelayProxy(postgres, 0)) as proxy,
        closing(Cluster(tmp_path, proxy.url(postgres_url), takeover=600)) as cluster,
    ):
        [replica] = cluster.start(model.config({"id": "a", "budget": {"dayUsd": 9}}), count=1)
        short = round_trips("hi")
        assert short <= 18
        assert round_trips(call("Glob", pattern="*") * TOOL_CALLS) - short <= 6 * TOOL_CALLS
