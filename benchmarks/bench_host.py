"""A warm turn of Claude Code through Roost, beside driving it directly. The goal: under 1.2.

A figure is the wall time of a turn of real Claude Code. The paced model gives 50 deltas 10 ms
apart, and the instant model gives 5 at once.

"Host" runs from the order to start until the news of the end. It includes the link, the host's
process, its spool, redaction, the ACP client and the gateway. The benchmark takes the engine's
place, and commits nothing. "Server and host" runs from the HTTP request to the end of its stream,
so it adds authentication, every commit and the signed record. The last way adds bubblewrap and a
day's budget.

The bare ACP client takes its settings from Roost's own profile, and starts the agent in a session
of its own as the host does, so the agent does the same work on both sides. That includes
`authenticate`, without which the adapter starts a second Claude Code for each prompt.

Each of seven rounds starts two fresh agents, which take turns at six blocks of ten instant turns
and at six paced turns. A figure is the median of the rounds' medians. With the instant model, one
round's ratio can be 0.1 off either way. The other five agents are not measured.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import uvloop
from benchmarks.claude_drivers import directly, through_host, through_server
from benchmarks.harness import report

from support.agents import offline
from support.runtimes import install_all

WAYS = {
    "Host": through_host,
    "Server and host": through_server,
    "With sandbox and budget": partial(through_server, sandbox="required", budget={"dayUsd": 1000}),
}
# Deltas, the milliseconds between them, and turns in a row.
WORKLOADS = {"Instant": (5, 0, 10), "Paced": (50, 10, 1)}
ROUNDS, BLOCKS = 7, 6


async def block(turn, deltas, gap, turns):
    times = []
    for _ in range(turns):
        began = time.perf_counter()
        said = await turn(f"[[stream {deltas} {gap}]]")
        times.append((time.perf_counter() - began) * 1000)
        assert said == "".join(f"w{n} " for n in range(deltas)), said
    return times


async def one_round(way, folder):
    """Two fresh agents take turns, so that a drift in the machine's speed favours neither."""
    for name in ("ours", "direct"):
        (folder / name).mkdir()
    async with way(folder / "ours") as ours, directly(folder / "direct") as direct:
        figures = {ours: {}, direct: {}}
        for turn in figures:
            await block(turn, *WORKLOADS["Instant"])
        for name, workload in WORKLOADS.items():
            times = {ours: [], direct: []}
            for number in range(BLOCKS):
                for turn in reversed(times) if number % 2 else times:
                    times[turn] += await block(turn, *workload)
            for turn, taken in times.items():
                figures[turn][f"{name}, wall ms"] = statistics.median(taken)
    return figures[ours], figures[direct]


def main():
    install_all()
    with offline() as network:
        subprocess.run([*network.enter, sys.executable, "-m", __name__], check=True)


if __name__ == "__main__":
    for name, way in WAYS.items():
        rounds = []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                rounds.append(uvloop.run(one_round(way, Path(folder))))
        report({name: [ours for ours, _ in rounds], "Direct": [direct for _, direct in rounds]})
