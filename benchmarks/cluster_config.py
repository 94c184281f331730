"""The agent of the other benchmarks, on the database and with the slots that the variables say."""

import os
import runpy
from pathlib import Path

from roost import Config

agent = runpy.run_path(str(Path(__file__).with_name("agent_config.py")))["agent"]
config = Config(
    agents=[agent.model_copy(update={"allowed_tools": ["get_weather"]})],
    database=os.environ["DATABASE_URL"] or None,
    server={"max_running": int(os.environ["SLOTS"])},
)
