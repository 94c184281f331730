"""What PostgreSQL costs beside SQLite, and what replicas add. Each figure has its goal.

PostgreSQL runs on the same machine with `fsync` off, behind a proxy that adds the delay and counts
what passes. The agent is that of `runs`, with its day's budget, and every run opens a session.

Runs are sent to the replicas in turn, 24 at once: 300 short ones, or 120 that take a second where
slots limit. Round trips are the median of 15 runs that go one at a time, with all that the replica
sends until 100 ms after each. A tool call is a tenth of what ten calls add, with their model calls.
`/ready` is asked ten times a second, for as long as 100 runs that were sent at once last. Idle
statements include `BEGIN` and `COMMIT`.
"""

import asyncio
import contextlib
import itertools
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.harness import HERE, compare, fresh_server, load
from benchmarks.servers import Roost, client, hear

from support.cluster import Cluster
from support.delay_proxy import DelayProxy
from support.model import ScriptedModel, call
from support.postgres import Postgres
from support.server import ROOST, TOKEN, free_port

SHORT = "[[stream 5 0]]"
# It keeps its slot for a second, so that slots run out before the cores do.
SLOW = "[[stream 2 500]]"
TOOL_CALLS = 10
IDLE_SECONDS = 60


@contextlib.contextmanager
def started(model, database=None, replicas=1, slots=1000):
    """Gives the URLs of fresh servers, which have the agent of the other benchmarks."""
    env = {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "k", "ROOST_OWNER_TOKEN": TOKEN}
    env |= {"DATABASE_URL": database or "", "SLOTS": str(slots)}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        homes, urls = Cluster(Path(folder), database), []
        for _ in range(replicas):
            port, home = free_port(), {"ROOST_HOME": str(homes.add().home)}
            command = [ROOST, "serve", "--config", HERE / "cluster_config.py", "--port", str(port)]
            stack.enter_context(fresh_server(command, port, env | home))
            urls.append(f"http://127.0.0.1:{port}")
        yield urls


@contextlib.contextmanager
def on_postgres(model, postgres, milliseconds, replicas=1, slots=1000):
    database = postgres.create()
    with (
        contextlib.closing(DelayProxy(postgres, milliseconds)) as proxy,
        started(model, proxy.url(database), replicas, slots) as urls,
    ):
        yield urls, proxy
    postgres.drop(database)


async def play(urls, message, runs, at_once):
    """Streams runs from the servers in turn, and gives how many ended in a second."""
    async with contextlib.AsyncExitStack() as stack:
        clients = itertools.cycle([await stack.enter_async_context(client(url)) for url in urls])

        async def run():
            heard = await hear(Roost().ask(next(clients), message))
            assert heard.events[-2]["subtype"] == "success", heard.events[-2]

        began = time.perf_counter()
        await load(run, runs, at_once)
        return runs / (time.perf_counter() - began)


def speed(urls, message, runs, at_once):
    asyncio.run(play(urls, SHORT, 30 * len(urls), 8))
    return {"Runs a second": asyncio.run(play(urls, message, runs, at_once))}


def compare_speeds(model, postgres):
    def sqlite():
        with started(model) as urls:
            return speed(urls, SHORT, 300, 24)

    def near(replicas):
        with on_postgres(model, postgres, 2, replicas) as (urls, _):
            return speed(urls, SHORT, 300, 24)

    def limited(replicas):
        with on_postgres(model, postgres, 10, replicas, slots=4) as (urls, _):
            return speed(urls, SLOW, 120, 24)

    print("\nShort runs, 24 at once, the database 2 ms away. Goals: 0.33, and 1.")
    compare({"PostgreSQL": lambda: near(1), "SQLite": sqlite})
    compare({"Three replicas": lambda: near(3), "One": lambda: near(1)})
    print("\nRuns of a second, four slots a replica, the database 10 ms away. Goal: 2.5.")
    compare({"Three replicas": lambda: limited(3), "One": lambda: limited(1)})


def round_trips(urls, proxy, message):
    """Gives the median of runs that go one at a time, so that none shares a round trip."""
    counts = [proxy.counts()]
    for _ in range(15):
        asyncio.run(play(urls[:1], message, 1, 1))
        time.sleep(0.1)  # What follows a run's end counts too.
        counts.append(proxy.counts())
    return statistics.median(b.since(a).round_trips for a, b in itertools.pairwise(counts))


async def ready_in_burst(url):
    """Asks /ready ten times a second while 100 runs that were sent at once last."""
    burst, statuses = asyncio.create_task(play([url], SHORT, 100, 100)), Counter()
    async with client(url) as http:
        while not burst.done():
            async with http.get("/ready") as response:
                statuses[response.status] += 1
            await asyncio.sleep(0.1)
    await burst
    return dict(statuses)


def count(model, postgres):
    with on_postgres(model, postgres, 2) as (urls, proxy):
        asyncio.run(play(urls, SHORT, 60, 8))
        short = round_trips(urls, proxy, SHORT)
        calls = call("get_weather", city="Oslo") * TOOL_CALLS
        each = (round_trips(urls, proxy, calls + SHORT) - short) / TOOL_CALLS
        print(f"\nRound trips for a short run: {short}. Goal: 15.")
        print(f"For each tool call, with the model call that it adds: {each:.1f}. Goal: 4.")
        print(f"/ready in a burst of 100 runs: {asyncio.run(ready_in_burst(urls[0]))}. Goal: 200.")
        before = proxy.counts()
        time.sleep(IDLE_SECONDS)
        idle = proxy.counts().since(before).statements * 60 / IDLE_SECONDS
        print(f"Statements a minute from an idle replica: {idle:.0f}. Goal: under 200.", flush=True)


def main():
    model = ScriptedModel()
    try:
        with contextlib.closing(Postgres()) as postgres:
            count(model, postgres)
            compare_speeds(model, postgres)
    finally:
        model.stop()
