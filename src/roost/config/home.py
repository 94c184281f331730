"""Where Roost keeps its state."""

import os
from pathlib import Path

import platformdirs


def roost_home() -> Path:
    """`ROOST_HOME`, or the platform's user data folder. It may not exist yet."""
    if named := os.environ.get("ROOST_HOME"):
        return Path(named).expanduser().absolute()
    return platformdirs.user_data_path("roost")
