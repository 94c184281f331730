"""Searching 100,000 stored runs beside listing them (goal: 5 or less), and indexing a run (1.1)."""

import asyncio
import contextlib
import itertools
import json
import random
import shutil
import sqlite3
import string
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.bench_growth import PAGE, grow, seed
from benchmarks.harness import HERE, ROUNDS, compare, cpu_seconds, load, report
from benchmarks.servers import WARM_UP, Roost, Workload, hear, play, serving

from support.databases import execute
from support.model import ScriptedModel
from support.server import until

STORED, REQUESTS, RUNS = 100_000, 100, 400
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
}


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


async def fill(model, home):
    def is_whole():
        with contextlib.closing(sqlite3.connect(home / "roost.db")) as database:
            # The oldest run is indexed last, and the deleted words are then compacted away.
            has_oldest = database.execute("SELECT 1 FROM run_words WHERE run = 1").fetchone()
            marks = database.execute("SELECT 1 FROM facts WHERE name LIKE 'search%'").fetchone()
            return has_oldest and not marks

    async with serving(Roost(), model, ROOST_HOME=str(home)) as (server, _):
        before = cpu_seconds(server)
        until(is_whole, 1800)
        print(f"Indexing {STORED:,} older runs took {cpu_seconds(server) - before:.0f} s of CPU.")


async def cpu_ms(server, job, times, at_once):
    before = cpu_seconds(server)
    await load(job, times, at_once)
    return (cpu_seconds(server) - before) * 1000 / times


async def measure_searches(model, home, token):
    """Gives the CPU of each search, and under the same names that of the plain listing."""

    async def fetch(path, headers, **query):
        async with http.get(path, params={"limit": PAGE, **query}, headers=headers) as response:
            assert len(await response.json()) == PAGE

    people = {"owner": {}, "member": {"Authorization": f"Bearer {token}"}}
    searches, listings = {}, {}
    async with serving(Roost(), model, ROOST_HOME=str(home)) as (server, http):
        for (who, headers), noun in itertools.product(people.items(), ("sessions", "runs")):
            listing = partial(fetch, f"/v1/{noun}", headers)
            await load(partial(listing, search=RARE), 20, 4)
            plain = await cpu_ms(server, listing, 3 * REQUESTS, 4)
            for name, words in QUERIES.items():
                figure = f"{who}'s {noun}, {name}"
                searches[figure] = await cpu_ms(server, partial(listing, search=words), REQUESTS, 4)
                listings[figure] = plain
    return searches, listings


async def measure_runs(roost, model, stored):
    async def talk():
        message = f"{text(chance, QUESTION_WORDS)} [[say {text(chance, ANSWER_WORDS)}]]"
        assert len(roost.deltas((await hear(roost.ask(http, message))).events)) == ANSWER_WORDS

    chance = random.Random(3)
    with tempfile.TemporaryDirectory() as folder:
        home = shutil.copytree(
            stored, Path(folder, "home"), ignore=shutil.ignore_patterns("*.sock")
        )
        async with serving(roost, model, ROOST_HOME=str(home)) as (server, http):
            await play(roost, http, WARM_UP)
            short = partial(play, roost, http, Workload(runs=1, at_once=1))
            return {
                "A short run: CPU ms": await cpu_ms(server, short, RUNS, 8),
                "175 words: CPU ms": await cpu_ms(server, talk, RUNS, 8),
            }


def main():
    model = ScriptedModel()
    with contextlib.ExitStack() as stack:
        stack.callback(model.stop)
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()), "home")
        token = asyncio.run(seed(model, home))
        execute(home, None, "DELETE FROM run_words")  # The server fills it, as after an upgrade.
        grow(home, STORED)
        reword(home)
        asyncio.run(fill(model, home))
        rounds = [asyncio.run(measure_searches(model, home, token)) for _ in range(ROUNDS)]
        report(dict(zip(("Search: CPU ms", "Listing"), zip(*rounds, strict=True), strict=True)))
        compare(
            {
                "Indexed": lambda: asyncio.run(measure_runs(Roost(), model, home)),
                "Not indexed": lambda: asyncio.run(measure_runs(Unindexed(), model, home)),
            },
            rounds=5,
        )
