"""The server's resident memory over 20,000 short runs. The goal is that it stays flat.

The resident size is read after every 2,000 runs.
"""

import asyncio

from benchmarks.servers import Roost, Workload, play, serving

from support.model import ScriptedModel

STEP = Workload(runs=2000, at_once=8)
STEPS = 10


async def measure(model):
    roost, sizes = Roost(), []
    async with serving(roost, model) as (server, http):
        for step in range(1, STEPS + 1):
            await play(roost, http, STEP)
            sizes.append(server.memory_info().rss)
            print(f"After {step * STEP.runs:>6,} runs: {sizes[-1] / 1e6:.1f} MB", flush=True)
    print(f"The last over the first: {sizes[-1] / sizes[0]:.2f}")


def main():
    model = ScriptedModel()
    try:
        asyncio.run(measure(model))
    finally:
        model.stop()
