"""Starting and listing runs with 100,000 stored, beside 100. The goal is a ratio of 1.5 or less.

The small store holds 100 real runs, of which the older half are a member's. The large store adds
copies of the owner's runs, with all their rows. Each round starts a server on a copy, lists the
newest 20 runs and sessions 300 times as each person, and makes 300 short runs.
"""

import asyncio
import contextlib
import shutil
import sqlite3
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import compare, cpu_seconds, load
from benchmarks.servers import Roost, Workload, client, play, serving

from support.model import ScriptedModel

SEED = Workload(runs=50, at_once=8)
STARTS = Workload(runs=300, at_once=8)
LISTINGS = 300
PAGE = 20
# The columns that tie a copy of a run together, in the tables that a short run writes.
COPIED = {
    "sessions": ("id",),
    "runs": ("number", "id", "session_id", "root_run_id"),
    "events": ("run",),
    "run_words": ("run",),
    "checkpoints": ("number", "session_id", "run_id"),
    "seals": ("number", "session_id", "run"),
}


async def seed(model, home):
    """100 real runs, of which the older half are a member's. Gives that member's token."""
    roost = Roost()
    async with serving(roost, model, ROOST_HOME=str(home)) as (_, http):
        await http.post("/v1/users", json={"name": "member"})
        await http.put("/v1/namespaces/default/members/member", json={"role": "member"})
        made = await http.post("/v1/tokens", json={"user": "member"})
        token = (await made.json())["token"]
        async with client(made.url.origin(), token) as theirs:
            await play(roost, theirs, SEED)
        await play(roost, http, SEED)
    return token


def grow(home, total):
    """Copies the owner's runs, with all their rows, until `total` are stored."""
    with contextlib.closing(sqlite3.connect(home / "roost.db")) as database, database:
        database.execute("CREATE TEMP TABLE originals AS SELECT * FROM runs WHERE owner = 'owner'")
        database.execute("CREATE TEMP TABLE copies (n INTEGER)")
        numbers = range(1, total // SEED.runs - 1)
        database.executemany("INSERT INTO copies VALUES (?)", zip(numbers))
        for table, keys in COPIED.items():
            values = []
            for _, name, kind, *_ in database.execute(f"PRAGMA table_info({table})"):
                fresh = f"{name} + n * 1000" if "INT" in kind else "printf('%05d', n) || " + name
                values.append(fresh if name in keys else f'"{name}"')
            key = {"sessions": "id", "events": "run", "run_words": "run"}.get(table, "session_id")
            owners = "number" if key == "run" else "session_id"
            database.execute(
                f"INSERT INTO {table} SELECT {', '.join(values)} FROM copies, {table} "
                f"WHERE {key} IN (SELECT {owners} FROM originals)"
            )
        assert database.execute("SELECT count(*) FROM runs").fetchone() == (total,)


async def measure(model, stored, token):
    async def cpu_ms(work, times):
        before = cpu_seconds(server)
        await work
        return (cpu_seconds(server) - before) * 1000 / times

    async def listing(path, headers):
        async with http.get(path, params={"limit": PAGE}, headers=headers) as response:
            assert len(await response.json()) == PAGE

    roost, figures = Roost(), {}
    with tempfile.TemporaryDirectory() as folder:
        home = shutil.copytree(
            stored, Path(folder, "home"), ignore=shutil.ignore_patterns("*.sock")
        )
        async with serving(roost, model, ROOST_HOME=str(home)) as (server, http):
            await play(roost, http, Workload(runs=1, at_once=1))
            for who, headers in {
                "owner": {},
                "member": {"Authorization": f"Bearer {token}"},
            }.items():
                for noun in ("runs", "sessions"):
                    job = partial(listing, f"/v1/{noun}", headers)
                    await load(job, 20, 4)
                    figures[f"{who}'s {noun}: CPU ms"] = await cpu_ms(
                        load(job, LISTINGS, 4), LISTINGS
                    )
            figures["A run: CPU ms"] = await cpu_ms(play(roost, http, STARTS), STARTS.runs)
    return figures


def main():
    model = ScriptedModel()
    with contextlib.ExitStack() as stack:
        stack.callback(model.stop)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        few, many = folder / "few", folder / "many"
        token = asyncio.run(seed(model, few))
        shutil.copytree(few, many, ignore=shutil.ignore_patterns("*.sock"))
        grow(many, 100_000)
        compare(
            {
                "100,000": lambda: asyncio.run(measure(model, many, token)),
                "100": lambda: asyncio.run(measure(model, few, token)),
            }
        )
