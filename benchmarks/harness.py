"""What benchmarks share: fresh servers, CPU time, load, interleaved rounds and the report."""

import asyncio
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import psutil

from support.server import until

HERE = Path(__file__).parent
CACHE = HERE.parent / ".cache"
ROUNDS = 3


def peer_python(name):
    """The Python of an environment that holds peers/NAME.txt, apart from Roost's own."""
    folder, uv = CACHE / f"bench-{name}", [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "-p", sys.executable, folder], check=True)
    install = ["pip", "install", "--compile-bytecode", "-r", HERE / f"peers/{name}.txt"]
    subprocess.run([*uv, *install, "-p", folder], check=True)
    return folder / "bin/python"


@contextlib.contextmanager
def fresh_server(command, port, env):
    """A server in an empty folder that is also its home, with none of the caller's keys."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        env = {"PATH": os.environ["PATH"], "HOME": folder, **env}
        process = psutil.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
        try:
            until(lambda: _is_healthy(process, port))
            yield process
        except Exception as error:
            log.seek(0)
            error.add_note(f"The server said:\n{log.read()[-4000:]}")
            raise
        finally:
            if process.poll() is None:
                for each in [*process.children(recursive=True), process]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        each.kill()
                process.wait()


def _is_healthy(process, port):
    assert process.poll() is None, "the server ended"
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
            return True
    except OSError:
        return False


def cpu_seconds(process):
    """User and system time of a process and its children, whether they still live or not."""
    while True:
        # A child that ends meanwhile moves its time to its parent, which was already read.
        with contextlib.suppress(psutil.NoSuchProcess):
            times = [each.cpu_times() for each in [process, *process.children(recursive=True)]]
            return sum(t.user + t.system + t.children_user + t.children_system for t in times)
        assert process.is_running(), "the process ended"


async def load(job, total, at_once):
    """Await `job()` `total` times, `at_once` at a time. Gives the results."""
    slots = asyncio.Semaphore(at_once)

    async def one():
        async with slots:
            return await job()

    return await asyncio.gather(*(one() for _ in range(total)))


def compare(contenders, rounds=ROUNDS):
    """Print the medians of interleaved rounds, and the first contender's over the second's.

    `contenders` maps two names to functions that each measure once and give {figure: value}.
    """
    taken = {name: [] for name in contenders}
    for number in range(rounds):
        # Taking turns to go first, so that a drift in the machine's load favours neither.
        for name in reversed(contenders) if number % 2 else contenders:
            taken[name].append(contenders[name]())
    report(taken)


def report(taken):
    """`taken` maps two names to a {figure: value} for each round."""
    first, second = taken
    rounds = len(taken[first])
    print(f"{f'Median (range) of {rounds}':<26}{first:>26}{second:>26}{'Ratio':>8}")
    for figure in taken[first][0]:
        ours, theirs = ([each[figure] for each in taken[name]] for name in taken)
        ratio = statistics.median(ours) / statistics.median(theirs)
        print(f"{figure:<26}{_cell(ours):>26}{_cell(theirs):>26}{ratio:>8.2f}", flush=True)


def _cell(values):
    return f"{statistics.median(values):.1f} ({min(values):.1f} to {max(values):.1f})"
