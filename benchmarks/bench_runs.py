"""Server CPU a run, beside Agno AgentOS. The goal is a ratio of 0.5 or less."""

import asyncio
import json
import statistics
import time
from functools import partial
from typing import NamedTuple

import aiohttp
from benchmarks.harness import HERE, compare, cpu_seconds, fresh_server, load, peer_python

from support.model import ScriptedModel
from support.server import ROOST, TOKEN, free_port


class Workload(NamedTuple):
    runs: int
    at_once: int
    deltas: int
    gap_ms: int


WARM_UP = Workload(runs=100, at_once=8, deltas=5, gap_ms=0)
WORKLOADS = {
    "Short": Workload(runs=400, at_once=8, deltas=5, gap_ms=0),
    "Paced": Workload(runs=100, at_once=100, deltas=100, gap_ms=20),
}


async def events(request):
    async with request as response:
        response.raise_for_status()
        lines = (await response.text()).splitlines()
    return [json.loads(line[5:]) for line in lines if line.startswith("data:")]


class Roost:
    def command(self, port):
        return [ROOST, "serve", "--config", HERE / "agent_config.py", "--port", str(port)]

    async def run(self, http, message):
        seen = await events(http.post("/v1/agents/bench/runs", json={"message": message}))
        assert seen[-2]["subtype"] == "success", seen[-2]
        return [each["partial"]["text"] for each in seen if "partial" in each], seen

    async def check_stored(self, http, seen):
        assert await events(http.get(f"/v1/runs/{seen[0]['run_id']}/events")) == seen
        async with http.get("/v1/runs", headers={"Authorization": "Bearer wrong"}) as response:
            assert response.status == 401


class Agno:
    def __init__(self):
        self.python = peer_python("agno")

    def command(self, port):
        return [self.python, HERE / "peers/agno_server.py", str(port)]

    async def run(self, http, message):
        form = {"message": message, "stream": "true"}
        seen = await events(http.post("/agents/bench/runs", data=form))
        assert seen[-1]["event"] == "RunCompleted", seen[-1]
        texts = [each.get("content") for each in seen if each["event"] == "RunContent"]
        return list(filter(None, texts)), seen

    async def check_stored(self, http, seen):
        async with http.get(f"/sessions/{seen[0]['session_id']}/runs") as response:
            assert [run["content"] for run in await response.json()] == [seen[-1]["content"]]


async def play(contender, http, workload):
    async def run():
        started = time.perf_counter()
        message = f"[[stream {workload.deltas} {workload.gap_ms}]]"
        deltas, seen = await contender.run(http, message)
        assert deltas == [f"w{number} " for number in range(workload.deltas)], deltas
        return time.perf_counter() - started, seen

    return await load(run, workload.runs, workload.at_once)


async def drive(contender, server, port):
    figures, logs = {}, []
    async with aiohttp.ClientSession(
        f"http://127.0.0.1:{port}",
        connector=aiohttp.TCPConnector(limit=0),
        headers={"Authorization": f"Bearer {TOKEN}"},
    ) as http:
        await play(contender, http, WARM_UP)
        for name, workload in WORKLOADS.items():
            before = cpu_seconds(server)
            seconds, seen = zip(*await play(contender, http, workload), strict=True)
            figures[f"{name}: CPU ms a run"] = (cpu_seconds(server) - before) * 1000 / workload.runs
            figures[f"{name}: wall ms a run"] = statistics.median(seconds) * 1000
            logs += seen
        for seen in logs:
            await contender.check_stored(http, seen)
    return figures


def measure(contender, model):
    port = free_port()
    env = {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "k", "ROOST_OWNER_TOKEN": TOKEN}
    with fresh_server(contender.command(port), port, env) as server:
        return asyncio.run(drive(contender, server, port))


def main():
    contenders, model = {"Roost": Roost(), "Agno": Agno()}, ScriptedModel()
    try:
        compare({name: partial(measure, each, model) for name, each in contenders.items()})
    finally:
        model.stop()
