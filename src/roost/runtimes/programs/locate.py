"""Finds a runtime's program on this machine."""

import os
from pathlib import Path

from roost.config.data import programs
from roost.config.loading.faults import Unavailable, printable
from roost.core.errors import RunFailed
from roost.core.settings.agent import Launch
from roost.core.settings.config import ResolvedAgent

Stamp = tuple[int, int] | None
_found: dict[tuple[Path, str, str | None], dict[str, Stamp]] = {}


def locate(home: Path, runtime: str, launch: Launch | None) -> Launch:
    """Gives the command line, with the `PATH` of the agent's commands in `env`."""
    return files_of(home, runtime, launch).launch


def files_of(home: Path, runtime: str, launch: Launch | None) -> programs.ProgramFiles:
    """Finds the program. `launch` wins, then the install under `home`, then PATH and the rest."""
    try:
        return programs.find(home, runtime, launch)
    except Unavailable as error:
        raise RunFailed(printable(str(error)), "runtime_unavailable") from None


def missing(home: Path, runtime: str) -> str | None:
    """Names the coding agent whose install would make the runtime usable, if there is one."""
    name = programs.program_of(runtime)
    return name if name in programs.PROGRAMS and problem(home, runtime, None) else None


def missing_for(home: Path, found: ResolvedAgent) -> str | None:
    """Does the same for an agent. No install mends a command that the configuration gives."""
    is_roosts = found.agent.kind.is_program and not found.launch
    return missing(home, found.agent.runtime) if is_roosts else None


def problem(home: Path, runtime: str, launch: Launch | None) -> str | None:
    """Says why `locate` would fail, and how to mend it.

    Every run asks several times, so there is no new search while what was found is unchanged.
    """
    key = home, runtime, launch.model_dump_json() if launch else None
    if key in _found and all(_stamp(file) == stamp for file, stamp in _found[key].items()):
        return None
    try:
        files = programs.find(home, runtime, launch).files
    except Unavailable as error:
        return printable(str(error))
    _found[key] = {file: _stamp(file) for file in files}
    return None


def _stamp(file: str) -> Stamp:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns
