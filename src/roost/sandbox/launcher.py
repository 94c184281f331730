"""Where every child process of an agent starts and ends."""

import asyncio
import hashlib
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import IO, Any

import psutil

MARKER = "ROOST_PROCESS"
GRACE_SECONDS = 1.0

Stream = int | IO[Any] | None


class Launcher:
    """Starts processes under tags. A tag `a/b` is also ended with `a`."""

    def __init__(self, scope: str) -> None:
        self._scope = hashlib.sha256(os.fsencode(scope)).hexdigest()[:16]
        self._started: dict[str, list[asyncio.subprocess.Process]] = {}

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
    ) -> asyncio.subprocess.Process:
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
        process = await asyncio.create_subprocess_exec(
            *command,
            cwd=cwd,
            env=environment,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
        started.append(process)
        return process

    async def end(self, tag: str) -> None:
        """End everything that was started under `tag`, and all that it started in turn."""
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

    async def end_survivors(self) -> None:
        """End whatever an earlier process with this scope left. Call it before any `start`."""
        await asyncio.to_thread(_end, f"{self._scope}/", set())


def _end(mark: str, sessions: set[int]) -> None:
    found = _find(mark, sessions)
    # Looking again after each round catches what was forked meanwhile.
    for number in (signal.SIGTERM, *[signal.SIGKILL] * 5):
        if not found:
            return
        for process in found:
            with suppress(psutil.Error):
                process.send_signal(number)
        deadline = time.monotonic() + GRACE_SECONDS
        while (found := _living(found)) and time.monotonic() < deadline:
            time.sleep(0.01)
        found |= _find(mark, sessions)


def _find(mark: str, sessions: set[int]) -> set[psutil.Process]:
    """Those with the mark, those that share a session with one, and their descendants."""
    this = psutil.Process()
    spared = {this.pid, *(parent.pid for parent in this.parents())}
    children: dict[int, list[psutil.Process]] = defaultdict(list)
    members: dict[int, list[psutil.Process]] = defaultdict(list)
    sessions = set(sessions)
    for pid in set(psutil.pids()) - spared:
        with suppress(psutil.Error, OSError):
            process, session = psutil.Process(pid), os.getsid(pid)
            children[process.ppid()].append(process)
            members[session].append(process)
            if process.environ().get(MARKER, "").startswith(mark):
                sessions.add(session)
    # A server that an agent's command started shares a session with its own pipeline.
    sessions.discard(os.getsid(0))
    found: set[psutil.Process] = set()
    waiting = [process for session in sessions for process in members[session]]
    while waiting:
        process = waiting.pop()
        found.add(process)
        waiting += children.pop(process.pid, [])
    return _living(found)


def _living(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    living = set()
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.add(process)
    return living
