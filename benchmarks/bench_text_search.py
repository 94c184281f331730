"""Searching 100,000 stored runs beside listing them (goal: 5 or less), and indexing a run (1.1).

It measures on SQLite, and then on a copy in a PostgreSQL that it starts, whose CPU counts too.
`STORED_RUNS=2000` tries a smaller store.

The store is that of `growth`. Each run gets a message of 25 words and an answer of 150, from 50,000
made-up words that are as unevenly common as real ones. The server indexes them as it would after an
upgrade.

The six queries look for a word that only 25 of the oldest runs have, the most common word, two
common words, the first three letters of a common word, a word that about one run in 130 has, and a
word that no run has. The owner and a member each ask for 20 sessions and 20 runs. A figure is the
CPU of one request, with its excerpts.

For indexing, two servers run on copies of the store, and one leaves its runs out of the index. The
things that are compared take turns in six short blocks.
"""

import asyncio
import contextlib
import itertools
import json
import os
import random
import shutil
import sqlite3
import string
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil
from benchmarks.bench_growth import PAGE, grow, seed
from benchmarks.harness import HERE, ROUNDS, cpu_seconds, load, report
from benchmarks.servers import WARM_UP, Roost, Workload, hear, play, serving

from roost.identity.key import NodeKey
from roost.store.admin import copy_database
from roost.store.db.opening import connect, note_postgres
from support.databases import execute
from support.model import ScriptedModel
from support.postgres import Postgres
from support.server import until

STORED = int(os.environ.get("STORED_RUNS", 100_000))
# The things that are compared take turns in short blocks, so that a change in load meets them all.
BLOCKS, REQUESTS, RUNS = 6, 20, 40
QUESTION_WORDS, ANSWER_WORDS = 25, 150
LETTERS = random.Random(1)
WORDS = [
    "".join(LETTERS.choices(string.ascii_lowercase, k=LETTERS.randint(3, 9))) for _ in range(50_000)
]
# As in real text, the word at rank N comes 1/N as often as the first.
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
RARE = "quokka0"  # In every other run of the member's, which are the oldest.
QUERIES = {
    "rare": RARE,
    "common": WORDS[0],
    "two": f"{WORDS[1]} {WORDS[10]}",
    "start": WORDS[2][:3],
    "middling": WORDS[2000],
    "none": "quokka1",
}


class Store(NamedTuple):
    """Holds a node's home, and its database if that is in PostgreSQL."""

    home: Path
    postgres: Postgres | None = None
    url: str = ""

    def serving(self, roost, model):
        return serving(roost, model, ROOST_HOME=str(self.home), DATABASE=self.url)

    def count(self, rows):
        return execute(self.home, self.url, f"SELECT count(*) FROM {rows}")[0][0]

    @contextlib.contextmanager
    def copied(self):
        with contextlib.ExitStack() as stack:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()), "home")
            unused = ["roost.db*"] if self.postgres else []
            shutil.copytree(self.home, home, ignore=shutil.ignore_patterns("*.sock", *unused))
            url = self.url and self.postgres.create(like=self.url)
            if url:
                stack.callback(self.postgres.drop, url)
                with contextlib.closing(connect(home, url)) as database:
                    note_postgres(home, database.name)
            yield Store(home, self.postgres, url)

    async def cpu_ms(self, server, job, times):
        """Gives the CPU of one job, with that of PostgreSQL."""
        processes = [server, *([psutil.Process(self.postgres.process.pid)] if self.url else [])]
        before = sum(map(cpu_seconds, processes))
        await load(job, times, 4)
        return (sum(map(cpu_seconds, processes)) - before) * 1000 / times


class Unindexed(Roost):
    def command(self, port):
        return [*super().command(port), "--config", HERE / "unindexed_config.py"]


def text(chance, length):
    return " ".join(chance.choices(WORDS, cum_weights=WEIGHTS, k=length))


def reword(home):
    """Gives each run words of its own."""
    chance = random.Random(2)
    with contextlib.closing(sqlite3.connect(home / "roost.db")) as database, database:
        said = "SELECT run, id, type, data FROM events WHERE type IN ('user', 'assistant')"
        for run, event, kind, stored in database.execute(said).fetchall():
            data = json.loads(stored)
            words = text(chance, QUESTION_WORDS if kind == "user" else ANSWER_WORDS)
            is_rare = kind == "assistant" and run <= 50 and run % 2
            data["message"]["content"][0]["text"] = f"{words} {RARE}" if is_rare else words
            change = "UPDATE events SET data = ? WHERE run = ? AND id = ?"
            database.execute(change, (json.dumps(data), run, event))


async def fill(model, store):
    def is_whole():
        # The oldest run is indexed last, and the deleted words are then compacted away.
        is_compact = not store.count("facts WHERE name LIKE 'search%'")
        return store.count("run_words WHERE run = 1") and is_compact

    async with store.serving(Roost(), model) as (server, _):
        before = cpu_seconds(server)
        until(is_whole, 1800)
        print(f"Indexing {STORED:,} older runs took {cpu_seconds(server) - before:.0f} s of CPU.")
    assert store.count("run_words") == STORED


def move(home, postgres):
    """Does what `roost migrate-db` does, without checking the records of the copied runs."""
    url = postgres.create()
    with (
        contextlib.closing(connect(home, None)) as old,
        contextlib.closing(connect(home, url)) as new,
    ):
        copy_database.copy(old, new, NodeKey.open(home))
    note_postgres(home, new.name)
    execute(home, url, "VACUUM ANALYZE")  # Or autovacuum would do it during the measuring.
    return Store(home, postgres, url)


async def in_turns(measures):
    """Gives the mean of each measure's blocks, by its key."""
    means = dict.fromkeys(measures, 0.0)
    for block in range(BLOCKS):
        for key in reversed(measures) if block % 2 else measures:
            means[key] += await measures[key]() / BLOCKS
    return means


async def measure_searches(model, store, token):
    """Gives the CPU of each search, and under the same names that of the plain listing."""

    async def fetch(path, headers, words):
        query = {"limit": PAGE, "search": words}
        async with http.get(path, params=query, headers=headers, raise_for_status=True) as response:
            found = len(await response.json())
        if words != QUERIES["middling"]:  # How often it occurs depends on the person.
            assert found == (0 if words == QUERIES["none"] else PAGE), (path, words, found)

    people = {"owner": {}, "member": {"Authorization": f"Bearer {token}"}}
    searches, listings = {}, {}
    async with store.serving(Roost(), model) as (server, http):
        for (who, headers), noun in itertools.product(people.items(), ("sessions", "runs")):
            measures = {}
            for name, words in {"plain": "", **QUERIES}.items():
                job = partial(fetch, f"/v1/{noun}", headers, words)
                await load(job, 8, 4)
                measures[name] = partial(store.cpu_ms, server, job, REQUESTS * (1 if words else 3))
            means = await in_turns(measures)
            for name in QUERIES:
                figure = f"{who}'s {noun}, {name}"
                searches[figure], listings[figure] = means[name], means["plain"]
    return searches, listings


async def measure_runs(model, stored):
    """Gives the CPU of runs on a server that indexes them, and on one that does not."""

    async def short(roost, http):
        await play(roost, http, Workload(runs=1, at_once=1))

    async def talk(roost, http):
        message = f"{text(chance, QUESTION_WORDS)} [[say {text(chance, ANSWER_WORDS)}]]"
        assert len(roost.deltas((await hear(roost.ask(http, message))).events)) == ANSWER_WORDS

    chance, jobs = random.Random(3), {"A short run: CPU ms": short, "175 words: CPU ms": talk}
    async with contextlib.AsyncExitStack() as stack:
        measures, stores = {}, {}
        for roost in (Roost(), Unindexed()):
            stores[roost] = store = stack.enter_context(stored.copied())
            server, http = await stack.enter_async_context(store.serving(roost, model))
            await play(roost, http, WARM_UP)
            for figure, job in jobs.items():
                work = partial(job, roost, http)
                measures[roost, figure] = partial(store.cpu_ms, server, work, RUNS)
        means = await in_turns(measures)
        indexed, unindexed = stores.values()
        assert indexed.count("run_words") == indexed.count("runs")
        assert unindexed.count("run_words") == STORED
    return [{figure: means[roost, figure] for figure in jobs} for roost in stores]


def measure(name, model, store, token):
    print(f"\nOn {name}, with {STORED:,} runs")
    for sides, measure_once in {
        ("Indexed", "Not indexed"): partial(measure_runs, model, store),
        ("Search: CPU ms", "Listing"): partial(measure_searches, model, store, token),
    }.items():
        rounds = [asyncio.run(measure_once()) for _ in range(ROUNDS)]
        report(dict(zip(sides, zip(*rounds, strict=True), strict=True)))


def main():
    model = ScriptedModel()
    with contextlib.ExitStack() as stack:
        stack.callback(model.stop)
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()), "home")
        token = asyncio.run(seed(model, home))
        execute(home, None, "DELETE FROM run_words")  # The server fills it, as after an upgrade.
        grow(home, STORED)
        reword(home)
        asyncio.run(fill(model, Store(home)))
        measure("SQLite", model, Store(home), token)
        postgres = stack.enter_context(contextlib.closing(Postgres()))
        measure("PostgreSQL", model, move(home, postgres), token)
