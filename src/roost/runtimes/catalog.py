"""Where a runtime's program is on this machine."""

from pathlib import Path

from roost.config import programs
from roost.config.faults import Unavailable, printable
from roost.core.agent import Launch
from roost.core.errors import RunFailed


def locate(home: Path, runtime: str, launch: Launch | None) -> Launch:
    """The command line, with a `PATH` in `env` that finds its Node and its sibling programs.

    `launch` wins, then the install under `home`, then PATH and the usual folders.
    """
    try:
        return programs.find(home, runtime, launch)
    except Unavailable as error:
        raise RunFailed(printable(str(error)), "runtime_unavailable") from None


def problem(home: Path, runtime: str, launch: Launch | None) -> str | None:
    """Why `locate` would fail, and how to mend it."""
    try:
        locate(home, runtime, launch)
    except RunFailed as error:
        return str(error)
    return None
