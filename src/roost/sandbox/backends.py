"""Whether a back end works on this machine, and which limits it can hold."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import NamedTuple

from roost.core.errors import RunFailed
from roost.core.sandbox import Confinement, Sandbox, unavailable
from roost.sandbox import containers, syscalls, toolchains
from roost.sandbox.box import MARKER, Box

PROBE_SECONDS = 60
NATIVE_ADVICE = (
    "It needs version 0.8 or newer, and user namespaces, which Ubuntu allows only with an "
    "AppArmor profile for bwrap, and most containers do not."
)
CONTAINER_ADVICE = "The image must be on this machine already, and hold python3 and bash."


class _Probe(NamedTuple):
    program: str = ""
    problem: str | None = None


def working(settings: Sandbox) -> str | None:
    """The back end's name if it works. The first call starts a sandbox to find out."""
    return None if problem(settings) else settings.backend


def problem(settings: Sandbox) -> str | None:
    """Why the back end does not work, and how to mend that."""
    return _probe(settings).problem


def program(settings: Sandbox) -> str:
    """Raises `RunFailed`."""
    found = _probe(settings)
    if found.problem:
        raise unavailable(found.problem)
    return found.program


def limits_processes(settings: Sandbox) -> bool:
    if settings.backend == "bubblewrap":
        return os.getuid() != 0  # the kernel exempts root
    return containers.has_cgroups()


def describe_limits(settings: Sandbox) -> str:
    is_whole = settings.backend != "bubblewrap" and containers.has_cgroups()
    memory = "the whole sandbox" if is_whole else "each process, not for their sum"
    why = "for root" if settings.backend == "bubblewrap" else "without cgroup v2"
    processes = "holds" if limits_processes(settings) else f"does not hold {why}"
    return (
        f"`memoryMb` holds for {memory}; `processes` {processes}; `timeoutSeconds` holds. "
        "Nothing limits the disk."
    )


@cache
def _probe(settings: Sandbox) -> _Probe:
    name, is_native = settings.backend, settings.backend == "bubblewrap"
    if sys.platform != "linux" or platform.machine() not in syscalls.MACHINES:
        return _Probe(problem="Sandboxes need Linux on x86-64 or ARM64.")
    found = shutil.which("bwrap" if is_native else name)
    if not found:
        return _Probe(problem=f"{name} is not installed. Install it, and start Roost again.")
    try:
        complaint = _try(os.path.abspath(found), settings)
    except (OSError, RunFailed, subprocess.TimeoutExpired) as error:
        complaint = f"no answer in {PROBE_SECONDS} seconds" if hasattr(error, "cmd") else str(error)
    if complaint is None:
        return _Probe(os.path.abspath(found))
    advice = NATIVE_ADVICE if is_native else CONTAINER_ADVICE
    return _Probe(problem=f"{name} does not work here: {complaint.rstrip('.')}. {advice}")


def _try(program: str, settings: Sandbox) -> str | None:
    readable = toolchains.own() if settings.backend == "bubblewrap" else []
    env = {"PATH": os.defpath, "HOME": "/tmp", MARKER: "probe"}
    with tempfile.TemporaryDirectory() as state:
        empty = Confinement(sandbox=settings, state=Path(state), writable=[], readable=readable)
        with closing(Box(program, empty, ["sh", "-c", ":"], Path("/"), env, None)) as box:
            tried = subprocess.run(
                box.command,
                env=box.env,
                pass_fds=box.descriptors,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=PROBE_SECONDS,
            )
    said = " ".join(tried.stderr.decode(errors="replace").split())[-400:]
    return (said or f"exit code {tried.returncode}") if tried.returncode else None
