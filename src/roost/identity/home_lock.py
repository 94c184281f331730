"""Records which process has ROOST_HOME, and how the command line reaches it."""

import fcntl
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from roost.core.errors import RoostError


@dataclass(frozen=True)
class ServerInfo:
    url: str
    token: str
    """Acts as the owner for as long as that process lives."""
    is_server: bool
    """Is false for a command that works in-process and will soon be gone."""
    pid: int
    started: float
    """With `pid`, this tells the process from a later one that got the same id."""
    config: str | None = None
    """Names the file that it loaded, if any, with links followed."""

    @classmethod
    def of_this_process(
        cls, url: str, token: str, is_server: bool, config: Path | None
    ) -> "ServerInfo":
        loaded = os.path.realpath(config) if config else None
        return cls(url, token, is_server, os.getpid(), psutil.Process().create_time(), loaded)

    @property
    def is_alive(self) -> bool:
        try:
            process = psutil.Process(self.pid)
            same = abs(process.create_time() - self.started) < 2  # The clock may have been set.
            return same and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False


class HomeLock:
    """Keeps a home to one engine at a time. The kernel frees the lock however its holder ends."""

    def __init__(self, home: Path) -> None:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._home = home
        self._descriptor = os.open(home / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._descriptor)
            raise RoostError(
                f"Another Roost is using {home}. Stop it with `roost stop`, "
                "or set ROOST_HOME to another folder.",
                "home_in_use",
                409,
            ) from None
        (home / "presence.json").unlink(missing_ok=True)

    def announce(self, info: ServerInfo) -> None:
        from roost.identity.key import write_private  # Most commands need no cryptography.

        write_private(self._home / "presence.json", json.dumps(asdict(info)))

    def release(self) -> None:
        (self._home / "presence.json").unlink(missing_ok=True)
        os.close(self._descriptor)


def find_server_info(home: Path) -> ServerInfo | None:
    try:
        info = ServerInfo(**json.loads((home / "presence.json").read_text()))
    except FileNotFoundError:
        return None
    return info if info.is_alive else None
