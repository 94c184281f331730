"""Runs the `main` of each bench_NAME.py. Start it with scripts/bench."""

import importlib
import os
import platform
import sys
from pathlib import Path

known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*"))
names = sys.argv[1:] or known
if not set(names) <= set(known):
    sys.exit(f"Usage: scripts/bench [NAME...], where a name is one of: {', '.join(known)}")

print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores", end=", ")
print(f"Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}")
for name in names:
    benchmark = importlib.import_module(f"benchmarks.bench_{name}")
    print(f"\n{benchmark.__doc__.splitlines()[0]}")
    benchmark.main()
