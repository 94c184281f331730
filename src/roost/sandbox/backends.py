"""Finds which back end works on this machine, and which limits it can hold.

There is none for macOS, where Roost has never been run. One on Seatbelt would need rules that
protect files inside the workspace, and a way to keep other programs from the proxy and the gateway,
since Seatbelt gives a sandbox no loopback of its own.
"""

import os
import platform
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

from roost.core.errors import RunFailed
from roost.core.settings.sandbox import Confinement, Sandbox, unavailable
from roost.sandbox import containers, syscalls, toolchains
from roost.sandbox.instance import MARKER, SandboxBackend, SandboxInstance, python

PROBE_SECONDS = 60
STRONGEST_FIRST = ("bubblewrap", "landlock")
CONTAINER_ADVICE = "The image must be on this machine already, and hold python3 and bash."
ADVICE = {
    "bubblewrap": "It needs version 0.8 or newer, and user namespaces, which Ubuntu allows only "
    "with an AppArmor profile for bwrap, and most containers do not.",
    "landlock": "It needs Linux 5.19 or newer with Landlock turned on, and leave for a process to "
    "read its children's memory.",
    "podman": CONTAINER_ADVICE,
    "docker": CONTAINER_ADVICE,
}
APPARMOR_FIX = (
    "On Ubuntu 24.04 or newer, this lets bubblewrap work: sudo apt install bubblewrap && "
    "echo 'abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }' | "
    "sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap"
)
WITHOUT = "To run an agent's commands with no sandbox, as your user, give it `sandbox: off`."


def working(settings: Sandbox) -> str | None:
    """Names the back end in use, if any works. The first call starts a sandbox to find out."""
    found = _choose(settings)
    return found.name if isinstance(found, SandboxBackend) else None


def problem(settings: Sandbox) -> str | None:
    """Says why no back end works, and how to mend that."""
    found = _choose(settings)
    return None if isinstance(found, SandboxBackend) else f"{found} {WITHOUT}"


def passed_over(settings: Sandbox) -> str | None:
    """Says why bubblewrap is not in use, where it would be the first choice."""
    if settings.backend not in (None, "bubblewrap") or not _is_supported():
        return None
    found = _probe("bubblewrap", settings)
    return None if isinstance(found, SandboxBackend) else found


def chosen(settings: Sandbox) -> SandboxBackend:
    """Gives the back end in use. Raises `RunFailed` when none works."""
    found = _choose(settings)
    if not isinstance(found, SandboxBackend):
        raise unavailable(f"{found} {WITHOUT}")
    return found


def limits_processes(settings: Sandbox) -> bool:
    return _without_process_limit(settings) is None


def describe_limits(settings: Sandbox) -> str:
    is_whole = settings.is_container and containers.has_cgroups()
    memory = "the whole sandbox" if is_whole else "each process, not for their sum"
    why = _without_process_limit(settings)
    processes = f"does not hold {why}" if why else "holds"
    return (
        f"`memoryMb` holds for {memory}; `processes` {processes}; `timeoutSeconds` holds. "
        "Nothing limits the disk."
    )


def _without_process_limit(settings: Sandbox) -> str | None:
    if settings.is_container:
        return None if containers.has_cgroups() else "without cgroup v2"
    if working(settings) == "landlock":
        return "on Landlock"
    return "for root" if os.getuid() == 0 else None  # the kernel exempts root


def _is_supported() -> bool:
    return sys.platform == "linux" and platform.machine() in syscalls.MACHINES


def _choose(settings: Sandbox) -> SandboxBackend | str:
    """Gives the first back end that passes its probe, or else why each failed."""
    if not _is_supported():
        return "Sandboxes need Linux on x86-64 or ARM64."
    problems = []
    for name in [settings.backend] if settings.backend else STRONGEST_FIRST:
        found = _probe(name, settings)
        if isinstance(found, SandboxBackend):
            return found
        problems.append(found)
    return " ".join(problems)


@cache
def _probe(name: str, settings: Sandbox) -> SandboxBackend | str:
    program = {"bubblewrap": "bwrap", "landlock": sys.executable}.get(name, name)
    found = shutil.which(program)
    if not found:
        return f"{name} is not installed. Install it, and start Roost again."
    backend = SandboxBackend(name, os.path.abspath(found))
    try:
        complaint = _try(backend, settings)
    except subprocess.TimeoutExpired:
        complaint = f"no answer in {PROBE_SECONDS} seconds"
    except (OSError, RunFailed) as error:
        complaint = str(error)
    if complaint is None:
        return backend
    return f"{name} does not work here: {complaint.rstrip('.')}. {ADVICE[name]}"


def _try(backend: SandboxBackend, settings: Sandbox) -> str | None:
    script = Path(__file__).with_name("probe.py")
    env = {"PATH": os.defpath, "HOME": "/tmp", MARKER: "probe"}
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as port:
        outside, workspace = Path(folder, "outside"), Path(folder, "workspace")
        outside.touch()
        workspace.mkdir()
        (workspace / "protected").touch()
        confinement = Confinement(
            sandbox=settings,
            state=Path(folder, "state"),
            writable=[workspace],
            readable=[script] if settings.is_container else toolchains.own(),
            protected=[workspace / "protected"],
        )
        words = [script, outside, workspace, port.getsockname()[1], os.getpid()]
        command = [python(confinement), "-I", "-S", *map(str, words)]
        with closing(SandboxInstance(backend, confinement, command, workspace, env, None)) as box:
            tried = subprocess.run(
                box.command,
                env=box.env,
                pass_fds=box.descriptors,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=PROBE_SECONDS,
            )
        has_run = (workspace / "made").exists()
    if has_run and not tried.returncode:
        return None
    said = " ".join(tried.stderr.decode(errors="replace").split())[-400:]
    return said or f"its test ended with exit code {tried.returncode}"
