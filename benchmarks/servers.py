"""Roost and Agno AgentOS behind one face, and the load that benchmarks put on them."""

import contextlib
import json
import time
from typing import NamedTuple

import aiohttp
from benchmarks.harness import HERE, fresh_server, load, peer_python

from support.model import call
from support.server import ROOST, TOKEN, free_port


class Workload(NamedTuple):
    runs: int
    at_once: int
    deltas: int = 5
    gap_ms: int = 0
    calls: int = 0


class Heard(NamedTuple):
    events: list
    asked: float
    first_token: float
    ended: float


WARM_UP = Workload(runs=100, at_once=8)
WORDS = " ".join(f"word{number}" for number in range(60))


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

    def ask(self, http, message, session=None, **fields):
        fields |= {"sessionId": session} if session else {}
        return http.post("/v1/agents/bench/runs", json={"message": message, **fields})

    def results(self, events):
        return [each["result"]["output"] for each in events if "result" in each]

    def deltas(self, events):
        assert events[-2]["subtype"] == "success", events[-2]
        return [each["partial"]["text"] for each in events if "text" in each.get("partial", ())]

    async def check_stored(self, http, events):
        assert (await hear(http.get(f"/v1/runs/{events[0]['run_id']}/events"))).events == events
        async with http.get("/v1/runs", headers={"Authorization": "Bearer wrong"}) as response:
            assert response.status == 401


class Agno:
    def __init__(self):
        self.python = peer_python("agno")

    def command(self, port):
        return [self.python, HERE / "peers/agno_server.py", str(port)]

    def ask(self, http, message, session=None):
        fields = {"session_id": session} if session else {}
        return http.post("/agents/bench/runs", data={"message": message, "stream": "true"} | fields)

    def results(self, events):
        return [each["tool"]["result"] for each in events if each["event"] == "ToolCallCompleted"]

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


class Conversation:
    """One session, in which the model says each message back."""

    def __init__(self, contender, http):
        self.contender, self.http = contender, http
        self.id, self.turns = None, 0

    async def talk(self, turns, text=WORDS, **fields):
        for _ in range(turns):
            numbered = f"{self.turns} {text}"
            assert await self.answer(f"[[say {numbered}]]", **fields) == numbered

    async def check_history(self):
        """The model is still sent every message, so nothing was compacted or left out."""
        assert await self.answer("[[count]]") == f"count={self.turns}"

    async def answer(self, message, **fields):
        heard = await hear(self.contender.ask(self.http, message, self.id, **fields))
        self.id, self.turns = heard.events[0]["session_id"], self.turns + 1
        return "".join(self.contender.deltas(heard.events))


def client(url, token=TOKEN):
    headers = {"Authorization": f"Bearer {token}"}
    # Both servers close an idle connection after 5 s, and a request sent just then would fail.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    return aiohttp.ClientSession(url, connector=connector, headers=headers)


@contextlib.asynccontextmanager
async def serving(contender, model, **env):
    """A fresh server's process, and a client of it."""
    port = free_port()
    env |= {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "k", "ROOST_OWNER_TOKEN": TOKEN}
    with fresh_server(contender.command(port), port, env) as process:
        async with client(f"http://127.0.0.1:{port}") as http:
            yield process, http


async def play(contender, http, workload):
    """Every delta of every answer is checked, and every tool's result."""
    cities = [f"City {number}" for number in range(workload.calls)]
    calls = "".join(call("get_weather", city=city) for city in cities)

    async def run():
        message = f"{calls}[[stream {workload.deltas} {workload.gap_ms}]]"
        heard = await hear(contender.ask(http, message))
        deltas = contender.deltas(heard.events)
        assert deltas == [f"w{number} " for number in range(workload.deltas)], deltas
        if calls:
            results = contender.results(heard.events)
            assert results == [f"It is mild in {city}." for city in cities], results
        return heard

    return await load(run, workload.runs, workload.at_once)
