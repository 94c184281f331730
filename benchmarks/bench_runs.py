"""Server CPU a run, and its first token's delay, beside Agno. Goals: 0.33 short, 0.25 paced, 1.

Each server is one process with one agent, which has one Python function as a tool. A scripted model
on loopback streams Anthropic's format, one chunk for each delta. Every run starts a new session,
except in the long session, whose turns 91 to 110 are counted.

CPU is the user and system time of the server and its children, divided by the runs. The time added
to the first token is the median through the server, less the median straight from the model. The
servers take turns, and each round starts a fresh one in an empty folder. The client checks every
delta, every tool's result, and that the model is still sent the whole of the long session.
Afterwards it replays each of Roost's runs and compares it with the live stream, and reads each of
Agno's answers back.

Agno is installed into `.cache/bench-agno` from `peers/agno.txt`, and is no dependency of Roost. It
runs as `AgentOS.serve` with `SqliteDb`, the whole history, telemetry off, uvloop and httptools.
`AsyncSqliteDb` was not tried.
"""

import asyncio
import statistics

from benchmarks.harness import compare, cpu_seconds
from benchmarks.servers import (
    WARM_UP,
    Agno,
    Conversation,
    Provider,
    Roost,
    Workload,
    client,
    play,
    serving,
)

from support.model import ScriptedModel

WORKLOADS = {
    "Short": Workload(runs=400, at_once=8),
    "Paced": Workload(runs=100, at_once=100, deltas=100, gap_ms=20),
    "Tools": Workload(runs=100, at_once=8, calls=3),
}
LONG_TURNS, COUNTED_TURNS = 110, 20
# Paced, or the whole answer would come with its first token.
ALONE = Workload(runs=30, at_once=1, deltas=2, gap_ms=30)


async def first_token_ms(contender, http):
    heard = await play(contender, http, ALONE)
    return statistics.median(each.first_token - each.asked for each in heard) * 1000


async def long_session_ms(contender, server, http):
    session = Conversation(contender, http)
    await session.talk(LONG_TURNS - COUNTED_TURNS)
    before = cpu_seconds(server)
    await session.talk(COUNTED_TURNS)
    seconds = cpu_seconds(server) - before
    await session.check_history()
    return seconds * 1000 / COUNTED_TURNS


async def measure(contender, model):
    figures, everything = {}, []
    async with serving(contender, model) as (server, http), client(model.url) as direct:
        await play(contender, http, WARM_UP)
        for name, workload in WORKLOADS.items():
            before = cpu_seconds(server)
            heard = await play(contender, http, workload)
            figures[f"{name}: CPU ms a run"] = (cpu_seconds(server) - before) * 1000 / workload.runs
            seconds = statistics.median(each.ended - each.asked for each in heard)
            figures[f"{name}: wall ms a run"] = seconds * 1000
            everything += heard
        figures["Turn 100: CPU ms"] = await long_session_ms(contender, server, http)
        floor = await first_token_ms(Provider(), direct)
        figures["First token: added ms"] = await first_token_ms(contender, http) - floor
        for heard in everything:
            await contender.check_stored(http, heard.events)
    return figures


def main():
    roost, agno, model = Roost(), Agno(), ScriptedModel()
    try:
        compare(
            {
                "Roost": lambda: asyncio.run(measure(roost, model)),
                "Agno": lambda: asyncio.run(measure(agno, model)),
            }
        )
    finally:
        model.stop()
