"""The benchmarks' configuration, on a server that leaves its runs out of the search index."""

import runpy
from pathlib import Path

from roost.features.search.feature import Search

del Search.run_ended
config = runpy.run_path(str(Path(__file__).with_name("agent_config.py")))["config"]
