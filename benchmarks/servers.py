"""Roost and Agno AgentOS behind one face, and the load that benchmarks put on them."""

import contextlib
import json
import time
from typing import NamedTuple

import aiohttp
from benchmarks.harness import HERE, fresh_server, load, peer_python

from support.server import ROOST, TOKEN, free_port


class Workload(NamedTuple):
    runs: int
    at_once: int
    deltas: int = 5
    gap_ms: int = 0


class Heard(NamedTuple):
    events: list
    asked: float
    first_token: float
    ended: float


WARM_UP = Workload(runs=100, at_once=8)


async def hear(request):
    asked, first_token, data = time.perf_counter(), None, bytearray()
    async with request as response:
        response.raise_for_status()
        async for chunk in response.content.iter_any():
            data += chunk
            if first_token is None and b'"w0 "' in data:
                first_token = time.perf_counter()
    ended = time.perf_counter()
    events = [json.loads(line[5:]) for line in data.splitlines() if line.startswith(b"data:")]
    return Heard(events, asked, first_token, ended)


class Roost:
    def command(self, port):
        return [ROOST, "serve", "--config", HERE / "agent_config.py", "--port", str(port)]

    def ask(self, http, message):
        return http.post("/v1/agents/bench/runs", json={"message": message})

    def deltas(self, events):
        assert events[-2]["subtype"] == "success", events[-2]
        return [each["partial"]["text"] for each in events if "partial" in each]

    async def check_stored(self, http, events):
        assert (await hear(http.get(f"/v1/runs/{events[0]['run_id']}/events"))).events == events
        async with http.get("/v1/runs", headers={"Authorization": "Bearer wrong"}) as response:
            assert response.status == 401


class Agno:
    def __init__(self):
        self.python = peer_python("agno")

    def command(self, port):
        return [self.python, HERE / "peers/agno_server.py", str(port)]

    def ask(self, http, message):
        return http.post("/agents/bench/runs", data={"message": message, "stream": "true"})

    def deltas(self, events):
        assert events[-1]["event"] == "RunCompleted", events[-1]
        texts = [each.get("content") for each in events if each["event"] == "RunContent"]
        return list(filter(None, texts))

    async def check_stored(self, http, events):
        async with http.get(f"/sessions/{events[0]['session_id']}/runs") as response:
            assert [run["content"] for run in await response.json()] == [events[-1]["content"]]


class Provider:
    """The scripted model with no server in between."""

    def ask(self, http, message):
        messages = [{"role": "user", "content": message}]
        return http.post("/v1/messages", json={"model": "m", "stream": True, "messages": messages})

    def deltas(self, events):
        return [each["delta"]["text"] for each in events if each["type"] == "content_block_delta"]


def client(url, token=TOKEN):
    headers = {"Authorization": f"Bearer {token}"}
    return aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0), headers=headers)


@contextlib.asynccontextmanager
async def serving(contender, model, **env):
    """A fresh server's process, and a client of it."""
    port = free_port()
    env |= {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "k", "ROOST_OWNER_TOKEN": TOKEN}
    with fresh_server(contender.command(port), port, env) as process:
        async with client(f"http://127.0.0.1:{port}") as http:
            yield process, http


async def play(contender, http, workload):
    """Every delta of every answer is checked."""

    async def run():
        message = f"[[stream {workload.deltas} {workload.gap_ms}]]"
        heard = await hear(contender.ask(http, message))
        deltas = contender.deltas(heard.events)
        assert deltas == [f"w{number} " for number in range(workload.deltas)], deltas
        return heard

    return await load(run, workload.runs, workload.at_once)
