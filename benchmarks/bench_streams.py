"""1,000 paced streams at once on one process. The goal: none fails, in under 500 MB.

The server is that of `runs`, and each run has 80 deltas, 250 ms apart. Memory is the resident size,
read every 100 ms. The default `server.maxRunning` of 256 would queue the rest.
"""

import asyncio
import resource
import statistics

from benchmarks.harness import cpu_seconds
from benchmarks.servers import WARM_UP, Roost, Workload, play, serving

from support.model import ScriptedModel

STREAMS = Workload(runs=1000, at_once=1000, deltas=80, gap_ms=250)


async def measure(model):
    roost = Roost()
    async with serving(roost, model) as (server, http):
        await play(roost, http, WARM_UP)
        before, peak = cpu_seconds(server), 0
        playing = asyncio.create_task(play(roost, http, STREAMS))
        while not playing.done():
            peak = max(peak, server.memory_info().rss)
            await asyncio.wait([playing], timeout=0.1)
        heard, cpu = playing.result(), cpu_seconds(server) - before
    first_end = min(each.ended for each in heard)
    together = sum(each.first_token < first_end for each in heard)
    wall = statistics.median(each.ended - each.asked for each in heard)
    ideal = STREAMS.deltas * STREAMS.gap_ms / 1000
    print(f"{len(heard)} streams came whole, and {together} were under way at once.")
    print(
        f"Peak resident memory: {peak / 1e6:.0f} MB. CPU: {cpu * 1000 / len(heard):.1f} ms a run."
    )
    print(f"The median took {wall:.1f} s, {wall / ideal:.2f} times the model's own {ideal:.0f} s.")


def main():
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    model = ScriptedModel()
    try:
        asyncio.run(measure(model))
    finally:
        model.stop()
