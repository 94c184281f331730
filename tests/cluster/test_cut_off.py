"""A replica in a network namespace of its own loses its route to the database, and gets it back."""

import itertools
import socket
import subprocess
from contextlib import closing

import pytest

from support.agents import InsideServer, offline
from support.cluster import Cluster
from support.hosts import Relay
from support.server import assert_whole, is_alive, notices, tool_results, until
from support.system import need

# It exists only on the namespace's own loopback device.
DATABASE_ADDRESS = "192.0.2.1"


@pytest.mark.programs("ip")
def test_nothing_is_lost_or_doubled(tmp_path, postgres, postgres_url, model, gate):
    def address(verb):
        command = [need("ip"), "address", verb, f"{DATABASE_ADDRESS}/32", "dev", "lo"]
        subprocess.run([*network.enter, *command], check=True)

    with offline() as network, closing(Cluster(tmp_path, postgres_url, takeover=5)) as cluster:
        address("add")
        listener = network.listen(DATABASE_ADDRESS)
        relay = Relay(listener, lambda: socket.create_connection(("127.0.0.1", postgres.port)))
        far = postgres_url.replace(f"127.0.0.1:{postgres.port}", f"{DATABASE_ADDRESS}:{relay.port}")
        template = cluster.add({"DATABASE": far, "MODEL": network.model.url})
        inside = cluster.replicas[0] = InsideServer(network, template.folder, template.home)
        inside.env = template.env
        outside = cluster.add({"DATABASE": postgres_url, "MODEL": model.url})
        providers = {"scripted": model.provider(baseUrl="${MODEL}")}
        agent = {"id": "a", "permissionMode": "bypassPermissions"}
        outside.configure(model.config(agent, providers=providers, database="${DATABASE}"))
        with closing(relay):
            inside.start()
            outside.start()
            first, second, stuck = gate(), gate(), gate()
            second.open()
            working = inside.submit("a", first.call + second.call + "[[say over]]")
            in_tool = inside.submit("a", stuck.call)
            behind = inside.submit("a", "[[count]]", sessionId=in_tool["sessionId"])
            first.reached()
            pid = stuck.reached()
            streaming = inside.submit("a", "[[stream 200 10]]")
            stream = outside.follow(streaming)
            heard = list(itertools.islice(stream, 10))
            runs = [working, in_tool, behind, streaming]
            assert {cluster.holder(run) for run in runs} == {inside}

            address("delete")
            first.open()  # Its result cannot be stored, so the next call must not start there.
            assert inside.request("GET", "/ready").status == 503
            assert [outside.wait(run)["text"] for run in (working, behind)] == ["over", "count=2"]
            assert_whole(outside, streaming, [*heard, *stream])
            logs = [outside.events(run) for run in runs]
            assert cluster.serving() == [outside]

            address("add")
            until(lambda: cluster.serving() == [outside, inside] and not is_alive(pid))
            until(lambda: inside.request("GET", "/ready").status == 200)
            assert cluster.holder(inside.run("a", "hi")) is inside
            assert [inside.events(run) for run in runs] == logs
            assert [len(each.starts) for each in (first, second, stuck)] == [1, 1, 1]
            assert "outcome unknown" in tool_results(logs[1])[0]["output"]
            assert len(notices(logs[3], "resumed")) <= 1
            assert "Traceback" not in inside.output + outside.output
