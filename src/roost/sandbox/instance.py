"""Makes the command line of one sandbox, and holds what it needs for as long as it runs."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from roost.config.loading.files import mark_doubtful
from roost.core.base import Json
from roost.core.settings.sandbox import INSIDE_PORT, INSIDE_URL, Confinement, unavailable
from roost.sandbox import addresses, bubblewrap, containers, files, placeholders, syscalls
from roost.sandbox.guard import ProtectedFiles
from roost.sandbox.landlock import job as landlock
from roost.sandbox.layout import INSIDE, Mount, is_under

MARKER = "ROOST_PROCESS"
SCRATCH_MB = 2048
REMOVAL_SECONDS = 30
# What is inside dies a moment after the sandbox is killed.
DYING_SECONDS = 0.2


class SandboxBackend(NamedTuple):
    name: str
    program: str


def python(confinement: Confinement | None) -> str:
    """Gives an interpreter for scripts that need only the standard library."""
    is_container = confinement and confinement.sandbox.is_container
    return "python3" if is_container else sys.executable


class SandboxInstance:
    """Holds one sandbox. Making and closing one both block."""

    def __init__(
        self,
        backend: SandboxBackend,
        confinement: Confinement,
        command: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        socket: Path | None,
    ) -> None:
        if any("\0" in word for word in (*command, *env, *env.values())):
            raise ValueError("embedded null byte")
        self.descriptors: list[int] = []
        """To be inherited."""
        # The command's variables go by file: the back end would obey them, or show them in /proc.
        self.env = {MARKER: env[MARKER]}
        self._hidden: dict[Path, os.stat_result] = {}
        self._only_reads = confinement.only_reads
        self._listings: dict[Path, set[tuple[str, int]]] = {}
        """The folders whose entries were granted one by one."""
        # Landlock's supervisor has to live to kill what is inside.
        self.last_signal = signal.SIGTERM if backend.name == "landlock" else signal.SIGKILL
        system = [] if confinement.sandbox.is_container else bubblewrap.system()
        with ExitStack() as self._stack:
            self.guard = ProtectedFiles(confinement, backend.name)
            self._stack.callback(self.guard.close)
            mounts = self.guard.mounts(system)
            job = _job(backend, confinement, command, cwd, env, mounts, bool(socket))
            if backend.name == "landlock":
                self.command = self._supervised(confinement, mounts, job, socket)
            else:
                self.command = self._mounted(backend, confinement, mounts, job, socket)
            self._inodes = {one: _inode(one) for one in confinement.hidden + confinement.writable}
            self._held = self._stack.pop_all()

    @property
    def is_watched(self) -> bool:
        return bool(self._hidden) or self.guard.is_needed

    def exposed(self) -> Path | None:
        """Gives a hidden file that lost its mount by being replaced from outside, as by editors."""
        return next(self._uncovered(), None)

    def is_current(self) -> bool:
        """Says whether the files that it was laid out by are still the same."""
        is_same = all(_inode(path) == inode for path, inode in self._inodes.items())
        return is_same and all(_listing(path) == names for path, names in self._listings.items())

    def close(self) -> None:
        uncovered = () if self._only_reads else self._uncovered()
        touchable = [path for path in uncovered if is_under(path, self._writable)]
        self._held.close()
        if touchable:
            time.sleep(DYING_SECONDS)
        for path in touchable:
            mark_doubtful(path)

    def _supervised(
        self, confinement: Confinement, mounts: list[Mount], job: Json, socket: Path | None
    ) -> list[str]:
        folder = self._own_folder(confinement)
        if self._only_reads:
            self._listings = {path: _listing(path) for path in landlock.divided(mounts)}
        job = self._stack.enter_context(landlock.completed(job, mounts, folder, self._only_reads))
        job["socket"] = socket and str(socket)
        return landlock.command(self._pass(json.dumps(job).encode()))

    def _mounted(
        self,
        backend: SandboxBackend,
        confinement: Confinement,
        mounts: list[Mount],
        job: Json,
        socket: Path | None,
    ) -> list[str]:
        mounts = self._hold(mounts)
        job["mounted"] = self.guard.inodes(mounts)
        mounts.append(Mount(INSIDE / "inside.py", "read", Path(__file__).with_name("inside.py")))
        mounts += [Mount(INSIDE / "socket", "read", socket)] if socket else []
        program, text = backend.program, json.dumps(job).encode()
        scratch = min(confinement.memory_mb or SCRATCH_MB, SCRATCH_MB) * 2**20
        if backend.name == "bubblewrap":
            texts = bubblewrap.accounts(Path(job["env"]["HOME"]), *bubblewrap.ids())
            texts[str(INSIDE / "job")] = text
            data = {name: self._pass(text) for name, text in texts.items()}
            calls = self._pass(syscalls.program())
            info = self._pass(b"")
            self._stack.callback(bubblewrap.await_end, info)
            start = bubblewrap.command(program, mounts, data, calls, info, scratch)
        else:
            folder = self._own_folder(confinement)
            self._stack.callback(_remove, containers.removal(program, folder))
            (folder / "job").write_bytes(text)
            mounts.append(Mount(INSIDE / "job", "read", folder / "job"))
            mark = f"{MARKER}={self.env[MARKER]}"
            start = containers.command(program, confinement, mounts, folder, mark, scratch)
            self.env |= containers.client_environment()
        return [*start, "-I", "-S", str(INSIDE / "inside.py")]

    def _own_folder(self, confinement: Confinement) -> Path:
        folder = files.own_folder(confinement.state)
        self._stack.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    def _uncovered(self) -> Iterator[Path]:
        for path, before in self._hidden.items():
            with suppress(OSError):
                if os.path.samestat(before, os.lstat(path)):
                    continue
            yield path

    def _hold(self, mounts: list[Mount]) -> list[Mount]:
        hidden = [mount.source for mount in mounts if mount.kind == "hide"]
        writable = self._writable = [mount.source for mount in mounts if mount.kind == "write"]
        for _, kind, source in mounts:
            is_needed = any(is_under(path, [source]) for path in hidden)
            if kind != "read" and is_needed and is_under(source.parent, writable):
                try:
                    self._stack.enter_context(placeholders.held(source))
                except OSError as error:
                    # What Roost cannot create there, the same user inside cannot either.
                    if os.path.lexists(source) or source.parent.stat().st_uid == os.getuid():
                        raise unavailable(f"{source} cannot be hidden: {error.strerror}.") from None
                    return self._hold([one for one in mounts if not is_under(one.source, [source])])
        for path in set(hidden) - set(self.guard.followed):
            # Kept open, or its number could be given to the file that replaces it.
            descriptor = os.open(path, os.O_PATH)
            self._stack.callback(os.close, descriptor)
            self._hidden[path] = os.fstat(descriptor)
        return mounts

    def _pass(self, data: bytes) -> int:
        file = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        file.write(data)
        file.seek(0)
        self.descriptors.append(file.fileno())
        return file.fileno()


def _job(
    backend: SandboxBackend,
    confinement: Confinement,
    command: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    mounts: list[Mount],
    has_socket: bool,
) -> Json:
    variables, ports = dict(env), []
    if has_socket:
        listed = confinement.private_addresses
        local = addresses.loopback_ports(listed) - {INSIDE_PORT}
        ports = [(INSIDE_PORT, ""), *((port, f"127.0.0.1:{port}") for port in sorted(local))]
        is_all_listed = addresses.is_listed("127.0.0.1", 0, listed)
        own = "localhost,::1" if is_all_listed else "localhost,::1,127.0.0.1"
        proxy = {"http_proxy": INSIDE_URL, "https_proxy": INSIDE_URL, "no_proxy": own}
        variables |= proxy | {name.upper(): value for name, value in proxy.items()}
        variables["NODE_USE_ENV_PROXY"] = "1"
    inside = [mount.path for mount in mounts if mount.kind in ("read", "write")]
    if is_under(rustup := Path.home() / ".rustup", inside):
        variables.setdefault("RUSTUP_HOME", str(rustup))
    is_native = not confinement.sandbox.is_container
    if not is_native:
        folders = variables["PATH"].split(os.pathsep)
        variables["PATH"] = os.pathsep.join(one for one in folders if is_under(Path(one), inside))
    limits = {
        "RLIMIT_DATA": confinement.memory_mb and confinement.memory_mb * 2**20,
        # With no user namespace it would count the user's processes outside too.
        "RLIMIT_NPROC": confinement.processes if backend.name == "bubblewrap" else None,
        "RLIMIT_CPU": confinement.cpu_seconds,
        "RLIMIT_CORE": 0,
    }
    return {
        "command": list(command),
        "cwd": str(cwd),
        "env": variables,
        "ports": ports,
        "limits": {name: limit for name, limit in limits.items() if limit is not None},
        "filter": "" if is_native else syscalls.program().hex(),
    }


def _inode(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_ino
    return None


def _listing(folder: Path) -> set[tuple[str, int]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return {(entry.name, entry.inode()) for entry in entries}
    return set()


def _remove(command: list[str]) -> None:
    with suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(
            command,
            env=containers.client_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=REMOVAL_SECONDS,
        )
