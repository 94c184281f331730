"""The server's hold on one local host: starting it, and its connection."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from roost.core.errors import RunFailed
from roost.host.connection import Connection
from roost.host.folders import lease_seconds, signal_host, vacancy
from roost.sandbox.launcher import Launcher

POLL_SECONDS = 0.1
# Keys reach the host with each turn, so its environment needs none.
INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|TMPDIR|TZ|LANG|(LC|XDG|PYTHON|SSL_CERT)\w+|\w+_(PROXY|proxy|CA_BUNDLE)"
    r"|NODE_EXTRA_CA_CERTS|CODEX_HOME|CLAUDE_CONFIG_DIR|HF_(HOME|ENDPOINT|HUB_\w+)|ROOST_\w+_SECONDS"
    r"|(CONTAINERS|DOCKER)_\w+|DBUS_SESSION_BUS_ADDRESS"
)


class LocalHost:
    def __init__(self, folder: Path, lease: float | None) -> None:
        self._env = {"ROOST_LEASE_SECONDS": str(lease)} if lease else {}
        self.folder = folder
        self.name = folder.name
        self.connection: Connection | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._arrived = asyncio.Event()

    def arrive(self, connection: Connection) -> None:
        self.connection = connection
        self._arrived.set()

    async def connect(self) -> Connection:
        """Start the host unless it runs. One that stays silent for the lease is replaced."""
        since, started = time.monotonic(), None
        while not (self.connection and self.connection.is_open):
            if started and (started.poll() or 0) > 0:
                said = (self.folder / "log").read_text(errors="replace")[-1000:]
                raise RunFailed(f"The host could not start: {said}", "runtime_crashed")
            if time.monotonic() - since > lease_seconds():
                signal_host(self.folder, signal.SIGKILL)
                since = time.monotonic()
            started = self._start() or started
            self._arrived.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._arrived.wait(), POLL_SECONDS)
        return self.connection

    async def tidy(self) -> bool:
        """End what a dead host left running. False while it lives."""
        with vacancy(self.folder) as lock:
            if lock:
                await Launcher(str(self.folder)).end_survivors()
        if self._process:
            self._process.poll()
        return lock is not None

    def _start(self) -> subprocess.Popen[bytes] | None:
        with vacancy(self.folder) as lock:
            if lock is None:
                return None
            # In a session of its own, so that it outlives the server and its terminal.
            with (self.folder / "log").open("wb") as log:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "roost.host", self.folder, str(lock)],
                    cwd=self.folder,
                    env={k: v for k, v in os.environ.items() if INHERITED.fullmatch(k)} | self._env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock],
                    start_new_session=True,
                )
            (self.folder / "lock").write_text(str(self._process.pid))
        return self._process
