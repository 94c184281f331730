"""Start-up: `roost --help` beside a bare `import typer`. The goal is a ratio under 3.

A figure is the median wall time of 21 launches, in which the commands take turns, with bytecode
compiled.
"""

import subprocess
import sys
import time
from functools import partial

from benchmarks.harness import compare

from support.server import ROOST


def measure(*command):
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return {"Wall ms": (time.perf_counter() - started) * 1000}


def main():
    contenders = {
        "roost --help": partial(measure, ROOST, "--help"),
        "import typer": partial(measure, sys.executable, "-c", "import typer"),
    }
    compare(contenders, rounds=21)
