"""Hashes an installed package's files, and checks them against those hashes."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from roost.config.loading.faults import printable
from roost.core.errors import RoostError

FILE = "seal.json"
PARTS = ("content", "env")
# A file can be written twice within one tick of its clock, so a young stamp proves nothing.
SETTLED_NS = 2 * 10**9


def write(root: Path) -> tuple[str, str]:
    """Stores the hashes, and gives that of the content (alike on any machine) and of the list."""
    hashes, stamps = {}, {}
    for name, status in _files(root):
        hashes[name] = _hash(root / name, status)
        if not hashes[name] or (stat.S_ISLNK(status.st_mode) and not _stays_in(root, name)):
            why = f"{name} is a device, a pipe or a link out of the package. Nothing was installed."
            raise RoostError(printable(why), "bad_package")
        stamps[name] = _stamp(status)
    listing = json.dumps({"hashes": hashes, "stamps": stamps}).encode()
    (root / FILE).write_bytes(listing)
    content = sorted(item for item in hashes.items() if item[0].startswith("content/"))
    return digest(json.dumps(content).encode()), digest(listing)


def first_change(root: Path, pinned: str) -> str | None:
    """Looks at every file, but reads only those whose inode, size or change time has moved.

    No program can set a change time back.
    """
    try:
        hashes, stamps = _read(root / FILE, pinned)
        unseen = set(hashes)
        for name, status in _files(root):
            if name not in hashes:
                if Path(name).parent.name != "__pycache__":
                    return f"{root / name} was added"
                (root / name).unlink(missing_ok=True)  # Python would run it in place of the source.
                continue
            unseen.remove(name)
            stamp = _stamp(status)
            if not stamp or stamp != stamps[name]:
                if _hash(root / name, status) != hashes[name]:
                    return f"{root / name} was changed"
                stamps[name] = stamp
    except OSError as error:
        return f"{error.filename} cannot be read ({error.strerror})"
    except ValueError:
        return f"{root / FILE} was changed"
    return f"{root / min(unseen)} was removed" if unseen else None


def folder_digest(folder: Path) -> str:
    """Hashes the names and the content of all that a folder holds."""
    paths = sorted(folder.rglob("*"))
    hashes = [(str(one.relative_to(folder)), _hash(one, one.lstat())) for one in paths]
    return digest(json.dumps(hashes).encode())


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


@lru_cache(maxsize=256)
def _read(path: Path, pinned: str) -> tuple[dict[str, str], dict[str, str]]:
    listing = path.read_bytes()
    if digest(listing) != pinned:
        raise ValueError(path)
    data = json.loads(listing)
    return data["hashes"], data["stamps"]


def _files(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    folders = list(PARTS)
    while folders:
        folder = folders.pop()
        with os.scandir(f"{root}/{folder}") as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{folder}/{entry.name}")
                else:
                    yield f"{folder}/{entry.name}", entry.stat(follow_symlinks=False)


def _hash(path: Path, status: os.stat_result) -> str:
    """Hashes a file or a link, and gives an empty text for anything else."""
    if stat.S_ISLNK(status.st_mode):
        return f"link:{os.readlink(path)}"
    if not stat.S_ISREG(status.st_mode):
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _stamp(status: os.stat_result) -> str:
    if time.time_ns() - status.st_ctime_ns < SETTLED_NS:
        return ""
    return f"{status.st_ino}/{status.st_size}/{status.st_ctime_ns}"


def _stays_in(root: Path, name: str) -> bool:
    return Path(os.path.realpath(root / name)).is_relative_to(root.resolve() / "env")
