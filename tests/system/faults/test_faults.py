"""Mixed runs under seeded faults. `--long` makes it 2,000 runs and 200 kills."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from support.databases import on_both
from support.server import until
from system.faults.checks import Checks
from system.faults.clients import Clients
from system.faults.stage import Stage
from system.faults.strikes import VICTIMS, Strikes, plan
from system.faults.work import KINDS, Work

# A wave of runs is sent before each fault. It has ended this many faults later.
WAVES_AT_ONCE = 3
SHORT, LONG = {"runs": 40, "kills": 4, "replicas": 2}, {"runs": 2000, "kills": 200, "replicas": 3}


@on_both
@pytest.mark.timeout(3 * 3600)
def test_no_work_is_lost_or_doubled_under_faults(tmp_path, model, database, request, monkeypatch):
    option = request.config.getoption
    if option("long"):  # Or a quarter of its time goes to the imports of each restart.
        monkeypatch.setattr("support.warm.COLD_TESTS", ())
    sizes = {k: option(k) or size for k, size in (LONG if option("long") else SHORT).items()}
    draws, began = random.Random(option("seed")), time.monotonic()
    faults, work = plan(draws, sizes["kills"], bool(database)), Work(draws, tmp_path)
    with closing(Stage(tmp_path, model, database, sizes["replicas"])) as stage:
        stage.start(sizes["runs"] + len(faults))
        clients = Clients(stage.replicas)
        strikes = Strikes(stage, work, database and request.getfixturevalue("postgres"))
        play(faults, sizes["runs"], draws, work, clients, strikes)
        stage.wait_for_restarts()
        checks = Checks(stage.replicas[0], work, stage.shops)
        problems = checks.problems()
        stage.stop()
        with suppress(AssertionError):
            until(lambda: not stage.processes(), 30)
        problems += [f"process left: {process.cmdline()}" for process in stage.processes()]
        traces = (log.partition("Traceback")[2] for log in stage.logs())
        problems += [f"traceback: {trace[:3000]}" for trace in traces if trace]

    states = Counter(run["state"] for run in checks.stored.values())
    kinds = Counter(run.kind for run in work.runs)
    seconds = time.monotonic() - began
    print(f"\nSeed: {option('seed')}. Servers: {len(stage.replicas)}. Seconds: {seconds:.0f}")
    tallies = {"Sent": kinds, "Faults": Counter(faults), "Ended, with tasks": states}
    for title, counts in (tallies | {"Clients": clients.counts}).items():
        print(f"{title}: {', '.join(f'{count} {name}' for name, count in sorted(counts.items()))}")
    print(f"Side effects: {len(work.noted())}. Problems: {len(problems)}")
    sorts = Counter(problem.partition(":")[0] for problem in problems)
    assert not problems, "\n".join([str(sorts), *problems[:30]])
    assert states["completed"] > 0.8 * states.total()
    assert set(kinds) == {kind for listed in KINDS.values() for kind in listed}
    assert clients.counts["reconnections"]


def play(faults, runs, draws, work, clients, strikes):
    waves = []
    with ThreadPoolExecutor(64) as pool:
        try:
            for number, fault in enumerate(faults, 1):
                for future in waves.pop(0) if len(waves) == WAVES_AT_ONCE else ():
                    future.result()
                victim = work.victim(VICTIMS[fault], fault)
                wave = [pool.submit(clients.converse, [victim])]
                pid = until(lambda: dict(work.noted()).get(victim.name))  # noqa: B023
                while (left := runs * number // len(faults) - len(work.runs)) > 0:
                    wave.append(pool.submit(clients.converse, work.conversation(min(left, 3))))
                waves.append(wave)
                time.sleep(draws.uniform(0, 0.5))  # So it finds the others at any point.
                strikes.strike(victim, pid)
                print(f"{number}/{len(faults)}: {fault}, after {len(work.runs)} runs", flush=True)
            for future in (future for wave in waves for future in wave):
                future.result()
        finally:
            clients.is_over = True
