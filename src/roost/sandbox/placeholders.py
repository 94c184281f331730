"""Empty folders that keep a name taken for as long as some sandbox must not create it.

A mount needs something to stand on. Git does not show an empty folder, and the last sandbox that
uses one removes it. Each holds a shared lock, since sandboxes belong to several processes.
"""

import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from roost.config.files import PLACEHOLDER_MODE, is_placeholder
from roost.core.errors import RunFailed
from roost.core.sandbox import unavailable
from roost.sandbox import files
from roost.sandbox.layout import real

ATTEMPTS = 200


@contextmanager
def held(path: Path) -> Iterator[None]:
    """`path` exists inside this, as whatever it is or else as a placeholder."""
    with files.folder(Path("/"), path.parent) as parent:
        lock = _take(parent, path)
        try:
            yield
        finally:
            if lock is not None:
                _release(parent, path, lock)


def clear(paths: Iterable[Path]) -> None:
    """Remove those that a crash left. One that a sandbox still uses stays."""
    for path in filter(is_placeholder, paths):
        with suppress(OSError, RunFailed), held(real(path)):
            pass


def _release(parent: int, path: Path, lock: int) -> None:
    with suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _is_at(lock, path):
            os.rmdir(path.name, dir_fd=parent)
    os.close(lock)


def _take(parent: int, path: Path) -> int | None:
    for _ in range(ATTEMPTS):
        with suppress(FileExistsError):
            os.mkdir(path.name, PLACEHOLDER_MODE, dir_fd=parent)
        if os.path.lexists(path) and not is_placeholder(path) and os.path.lexists(path):
            return None
        with suppress(FileNotFoundError):
            lock = os.open(path.name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if _is_at(lock, path):
                    return lock
            os.close(lock)
        time.sleep(0.005)  # another sandbox is just removing it
    raise unavailable(f"Another program has locked {path}. End it, or remove that folder.")


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.lstat(path))
    except FileNotFoundError:
        return False
