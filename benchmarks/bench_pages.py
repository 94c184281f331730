"""The server's CPU with twenty pages open. The goal: when idle, a tenth of what polling took.

A fresh server stores 200 runs. Chromium then opens twenty pages, all in view and each with a sign-
in of its own: four each of the overview, the runs, the sessions, one run and one chat. CPU is all
that the server takes, including what it would take with no page open.

The idle figure is the mean of three minutes, in which the server reads each page's addresses again
once. The busy figure is from three rounds of ten runs. Each run starts once the last is listed, and
at least two seconds after it. `BESIDE=FOLDER` names the checkout of another release to compare
with.
"""

import contextlib
import os
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import HERE, ROUNDS, cpu_seconds, fresh_server, report
from benchmarks.servers import Roost

from support.browser import Visitor, chromium
from support.model import ScriptedModel
from support.server import TOKEN, Server, free_port

STORED_RUNS = 200
PAGES_OF_A_KIND = 4
SETTLE_SECONDS = 10
IDLE_SECONDS = 180  # The server reads every page's addresses again once in this time.
BUSY_RUNS = 10
BUSY_GAP_SECONDS = 2


@contextlib.contextmanager
def serving(source, model):
    """Gives the process of a fresh server that runs that source, and a client of it."""
    port = free_port()
    env = {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "k", "ROOST_OWNER_TOKEN": TOKEN}
    with fresh_server(Roost().command(port), port, env | {"PYTHONPATH": str(source)}) as process:
        yield process, Server(HERE, HERE, port=port)


def cpu_a_minute(process, work):
    """Gives the milliseconds of CPU that the server takes in a minute, while `work` goes on."""
    before, began = cpu_seconds(process), time.monotonic()
    work()
    return 60_000 * (cpu_seconds(process) - before) / (time.monotonic() - began)


def keep_busy(server, list_of_runs, delays):
    """Starts runs at an even pace, and notes how long each takes to show in a list."""
    for _ in range(BUSY_RUNS):
        began = time.monotonic()
        run = server.submit("bench", "[[say busy]]")
        selector = f'a[href="#/runs/{run["runId"]}"]'
        list_of_runs.wait_for_function("(s) => document.querySelector(s)", arg=selector)
        delays.append(1000 * (time.monotonic() - began))
        time.sleep(max(0, began + BUSY_GAP_SECONDS - time.monotonic()))


def measure(source, model):
    with serving(source, model) as (process, server), chromium() as browser:
        *_, last = (server.run("bench", f"[[say Answer {n}]]") for n in range(STORED_RUNS))
        paths = ["/runs", "/", "/sessions", f"/runs/{last['runId']}", f"/chat/{last['sessionId']}"]
        visit, pages = Visitor(browser), []
        for path in paths * PAGES_OF_A_KIND:
            pages.append(visit(server, path))
            pages[-1].locator(".outlet h1").wait_for()
        time.sleep(SETTLE_SECONDS)
        idle_ms = cpu_a_minute(process, partial(time.sleep, IDLE_SECONDS))
        rounds = []
        for _ in range(ROUNDS):
            delays = []
            busy_ms = cpu_a_minute(process, partial(keep_busy, server, pages[0], delays))
            rounds.append(
                {
                    "Idle, CPU ms a minute": idle_ms,
                    "Busy, CPU ms a minute": busy_ms,
                    "Until a run is listed, ms": sum(delays) / len(delays),
                }
            )
        visit.close()
        return rounds


def main():
    if not (other := os.environ.get("BESIDE")):
        return print("Set BESIDE to a checkout of the release to compare with.")
    model = ScriptedModel()
    try:
        sources = {"This source": HERE.parent / "src", "Beside": Path(other).resolve() / "src"}
        report({name: measure(source, model) for name, source in sources.items()})
    finally:
        model.stop()
