"""The check before a package's run, on 10,000 files of 20 KiB, beside hashing them all.

The files are unchanged. A figure is the median wall time of five rounds.
"""

import os
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import compare

from roost.packages import integrity


def measure(work):
    started = time.perf_counter()
    work()
    return {"Wall ms": (time.perf_counter() - started) * 1000}


def main():
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "content").mkdir()
        for number in range(10_000):
            (parent := root / "env" / str(number // 20)).mkdir(parents=True, exist_ok=True)
            (parent / f"{number}.py").write_bytes(os.urandom(20 * 1024))
        time.sleep(integrity.SETTLED_NS / 1e9)
        _, pinned = integrity.write(root)

        def check():
            assert integrity.first_change(root, pinned) is None

        hash_all = partial(integrity.write, root)
        compare(
            {"check": partial(measure, check), "hash all": partial(measure, hash_all)}, rounds=5
        )
