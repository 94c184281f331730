"""The CPU of `roost runs`, which calls a server, beside that of `roost --help`. Goal: 2.

A figure is the median of 21 launches, in which the commands take turns. `roost runs` lists 30 runs
from a server on the same machine. A command that follows a stream, or whose server is not on
loopback, also imports aiohttp, which takes about as long as `roost --help`.
"""

import asyncio
import os
import resource
import subprocess
from functools import partial

from benchmarks.harness import compare
from benchmarks.servers import Roost, Workload, play, serving

from support.model import ScriptedModel
from support.server import ROOST

STORED = Workload(runs=30, at_once=8)


def cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(home, argument, expected):
    env, before = {"PATH": os.environ["PATH"], "HOME": home}, cpu_of_children()
    printed = subprocess.check_output([ROOST, argument], cwd=home, env=env, text=True)
    assert expected in printed, printed
    return {"CPU ms": (cpu_of_children() - before) * 1000}


async def with_server(model):
    async with serving(Roost(), model) as (server, http):
        await play(Roost(), http, STORED)
        contenders = {
            "roost runs": partial(measure, server.cwd(), "runs", "completed"),
            "roost --help": partial(measure, server.cwd(), "--help", "Usage"),
        }
        compare(contenders, rounds=21)


def main():
    model = ScriptedModel()
    try:
        asyncio.run(with_server(model))
    finally:
        model.stop()
