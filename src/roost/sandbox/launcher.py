"""Starts and ends every child process of an agent."""

import asyncio
import hashlib
import logging
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import IO, Any

import psutil

from roost.core.settings.sandbox import Confinement
from roost.sandbox import backends
from roost.sandbox.instance import MARKER, SandboxInstance

logger = logging.getLogger(__name__)
GRACE_SECONDS = 1.0
WATCH_SECONDS = 0.05

Stream = int | IO[Any] | None


class Launcher:
    """Starts processes under tags. A tag `a/b` is also ended with `a`."""

    def __init__(self, scope: str) -> None:
        self._scope = hashlib.sha256(os.fsencode(scope)).hexdigest()[:16]
        self._started: dict[str, list[asyncio.subprocess.Process]] = {}
        self._sandboxes: dict[asyncio.subprocess.Process, SandboxInstance] = {}
        self._watching: dict[asyncio.Task[None], str] = {}

    async def start(
        self,
        command: Sequence[str],
        *,
        tag: str,
        cwd: Path,
        home: Path,
        env: Mapping[str, str],
        stdin: Stream = DEVNULL,
        stdout: Stream = PIPE,
        stderr: Stream = PIPE,
        confinement: Confinement | None = None,
        socket: Path | None = None,
    ) -> asyncio.subprocess.Process:
        """Starts a command. With `confinement` it runs in a sandbox, or not at all.

        There `home` is writable too, `socket` is its one way out, and all it starts ends with it.
        """
        home.mkdir(0o700, parents=True, exist_ok=True)
        environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(home),
            "LANG": "en_US.UTF-8" if psutil.MACOS else "C.UTF-8",
            "TERM": "dumb",
            **env,
            MARKER: f"{self._scope}/{tag}/",
        }
        # The tag comes first, so that a start that is cancelled half way is still ended.
        started = self._started.setdefault(tag, [])
        sandbox = None
        if confinement:
            granted = confinement.granting(readable=[], writable=[home])
            sandbox = await _make_sandbox(granted, command, cwd, environment, socket)
        try:
            process = await asyncio.create_subprocess_exec(
                *(sandbox.command if sandbox else command),
                cwd="/" if sandbox else cwd,
                env=sandbox.env if sandbox else environment,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=sandbox.descriptors if sandbox else (),
                start_new_session=True,
            )
        except BaseException:
            if sandbox:
                asyncio.get_running_loop().run_in_executor(None, sandbox.close)
            raise
        started.append(process)
        if sandbox:
            watching = asyncio.create_task(_watch(sandbox, process))
            self._watching[watching] = tag
            watching.add_done_callback(self._watching.pop)
            self._sandboxes[process] = sandbox
            watching.add_done_callback(lambda _: self._sandboxes.pop(process))
        return process

    def is_current(self, process: asyncio.subprocess.Process) -> bool:
        """Says whether it runs, in a sandbox that shows and hides what a new one would."""
        sandbox = self._sandboxes.get(process)
        return process.returncode is None and (sandbox is None or sandbox.is_current())

    async def settle(self, tag: str) -> None:
        """Checks what a sandbox has left in the user's folders, when it lives on after its run."""
        for process in list(self._started.get(tag, [])):
            if (sandbox := self._sandboxes.get(process)) and sandbox.guard.is_needed:
                await asyncio.to_thread(sandbox.guard.settle, process.pid)

    async def end(self, tag: str) -> None:
        """Ends everything that was started under `tag`, and all that it started in turn."""
        tags = [known for known in self._started if f"{known}/".startswith(f"{tag}/")]
        if not tags:
            return
        children = [child for known in tags for child in self._started[known]]
        # Once a child has exited, a process with its id is a stranger.
        sessions = {
            child.pid
            for child in children
            if child.returncode is None or not psutil.pid_exists(child.pid)
        }
        await asyncio.to_thread(_end, f"{self._scope}/{tag}/", sessions)
        for known in tags:
            self._started.pop(known, None)
        # `wait` also waits for the child's pipes, which their owner may have stopped reading.
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                for child in children:
                    await child.wait()
        if watching := [task for task, known in self._watching.items() if known in tags]:
            await asyncio.wait(watching, timeout=10 * GRACE_SECONDS)

    async def end_survivors(self) -> None:
        """Ends whatever an earlier process with this scope left. Call it before any `start`."""
        await asyncio.to_thread(_end, f"{self._scope}/", set())


async def _make_sandbox(
    confinement: Confinement,
    command: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    socket: Path | None,
) -> SandboxInstance:
    def make() -> SandboxInstance:
        backend = backends.chosen(confinement.sandbox)
        return SandboxInstance(backend, confinement, command, cwd, env, socket)

    making = asyncio.get_running_loop().run_in_executor(None, make)
    try:
        return await asyncio.shield(making)
    except asyncio.CancelledError:
        making.add_done_callback(lambda made: None if made.exception() else made.result().close())
        raise


async def _watch(sandbox: SandboxInstance, process: asyncio.subprocess.Process) -> None:
    """Ends a sandbox that no longer hides what it should, and closes one that has ended."""
    exited = asyncio.ensure_future(process.wait())
    try:
        # `wait` alone would also wait for the pipes to be read.
        while process.returncode is None:
            seconds = WATCH_SECONDS if sandbox.is_watched else GRACE_SECONDS
            await asyncio.wait([exited], timeout=seconds)
            if process.returncode is None and (path := sandbox.exposed()):
                logger.warning("%s was replaced, so a sandbox that had to hide it was ended.", path)
                break
            if process.returncode is None and sandbox.guard.is_due():
                await asyncio.to_thread(sandbox.guard.check, process.pid)
    finally:
        exited.cancel()
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.send_signal(sandbox.last_signal)
        await asyncio.to_thread(sandbox.close)


def _end(mark: str, sessions: set[int]) -> None:
    found = _find(mark, sessions)
    # Looking again after each round catches what was forked meanwhile.
    for number in (signal.SIGTERM, *[signal.SIGKILL] * 5):
        if not found:
            return
        # Parents first, or a shell would go on to its next command.
        for process in sorted(found, key=lambda one: one.pid):
            with suppress(psutil.Error):
                process.send_signal(number)
        deadline = time.monotonic() + GRACE_SECONDS
        while (found := _living(found)) and time.monotonic() < deadline:
            time.sleep(0.01)
        found |= _find(mark, sessions)


def _find(mark: str, sessions: set[int]) -> set[psutil.Process]:
    """Finds the processes with the mark, those that share a session with one, and descendants."""
    this = psutil.Process()
    spared = {this.pid, *(parent.pid for parent in this.parents())}
    members: dict[int, list[int]] = defaultdict(list)
    for pid in set(psutil.pids()) - spared:
        with suppress(OSError):
            members[os.getsid(pid)].append(pid)
    # A server that an agent's command started shares a session with its own pipeline.
    waiting = [
        pid
        for session, pids in members.items()
        if session != os.getsid(0)
        and (session in sessions or any(_has_mark(pid, mark) for pid in pids))
        for pid in pids
    ]
    if not waiting:  # Most commands leave nothing, and asking each process for its parent is slow.
        return set()
    children: dict[int, list[int]] = defaultdict(list)
    processes: dict[int, psutil.Process] = {}
    for pid in chain.from_iterable(members.values()):
        with suppress(psutil.Error, OSError):
            processes[pid] = psutil.Process(pid)
            children[processes[pid].ppid()].append(pid)
    found = set()
    while waiting:
        pid = waiting.pop()
        found.add(pid)
        waiting += children.pop(pid, [])
    return _living(processes[pid] for pid in found if pid in processes)


def _has_mark(pid: int, mark: str) -> bool:
    try:
        if not psutil.LINUX:
            return psutil.Process(pid).environ().get(MARKER, "").startswith(mark)
        # Every command ends with this search of every process, and psutil takes five times as long.
        with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
            return os.fsencode(f"\0{MARKER}={mark}") in b"\0" + file.read()
    except (psutil.Error, OSError):
        return False


def _living(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    living = set()
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.add(process)
    return living
