"""The gateway's CPU a call, beside a bare byte relay. The goal: under 3.

The relay uses the same libraries, and checks and reads nothing. The gateway's budget grants at
once, so the link to the server is not counted. Short calls have 5 deltas and go 8 at a time. Paced
calls have 100 deltas, 20 ms apart, and go 50 at a time. Anthropic's format and Chat Completions are
measured, and the other two formats are not.
"""

import asyncio
import json
import re
import sys
from functools import partial
from typing import NamedTuple

import aiohttp
from benchmarks.harness import HERE, compare, cpu_seconds, fresh_server, load

from support.gateway import MODEL, PATHS
from support.model import ScriptedModel
from support.server import free_port


class Workload(NamedTuple):
    calls: int
    at_once: int
    deltas: int
    gap_ms: int
    history_bytes: int = 0


WARM_UP = Workload(calls=100, at_once=8, deltas=5, gap_ms=0)
WORKLOADS = {
    "Short": Workload(calls=1500, at_once=8, deltas=5, gap_ms=0),
    "Paced": Workload(calls=100, at_once=50, deltas=100, gap_ms=20),
    "Long": Workload(calls=300, at_once=8, deltas=5, gap_ms=0, history_bytes=200_000),
}
CODE = 'def greet(name):\n    print(f"Hello, {name}")\n' * 20


def body(api, workload):
    texts = [CODE] * (workload.history_bytes // len(CODE))
    texts.append(f"[[stream {workload.deltas} {workload.gap_ms}]]")
    messages = [{"role": "user", "content": text} for text in texts]
    fields = {"model": MODEL, "stream": True, "messages": messages}
    if api == "openai":
        fields["stream_options"] = {"include_usage": True}
    return json.dumps(fields).encode()


async def drive(side, api, server, port):
    async def describe():
        async with http.get(f"http://127.0.0.1:{port}/health") as response:
            return await response.json()

    async def call(data, deltas):
        headers = {"x-api-key": line["token"]}
        async with http.post(line["url"] + PATHS[api], data=data, headers=headers) as response:
            assert len(re.findall(rb'"w\d+ "', await response.read())) == deltas

    async def play(work):
        await load(partial(call, body(api, work), work.deltas), work.calls, work.at_once)

    figures = {}
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        line = await describe()
        await play(WARM_UP)
        for name, workload in WORKLOADS.items():
            before = cpu_seconds(server)
            await play(workload)
            figures[f"{name}: CPU µs a call"] = (
                (cpu_seconds(server) - before) * 1e6 / workload.calls
            )
        if side == "gateway":
            played, charged = [WARM_UP, *WORKLOADS.values()], await describe()
            assert charged["calls"] == sum(each.calls for each in played)
            assert charged["tokens"] == sum(each.calls * each.deltas for each in played)
    return figures


def measure(side, api, model):
    port = free_port()
    command = [sys.executable, HERE / "gateway_servers.py", side, str(port), api, model.url]
    with fresh_server(command, port, {"PYTHONPATH": str(HERE.parent / "tests")}) as server:
        return asyncio.run(drive(side, api, server, port))


def main():
    model = ScriptedModel()
    try:
        for api in ("anthropic", "openai"):
            print(f"Format: {api}")
            compare({side: partial(measure, side, api, model) for side in ("gateway", "relay")})
    finally:
        model.stop()
