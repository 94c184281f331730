"""Writes ROOST_HOME to an archive, while it is in use."""

import io
import os
import sqlite3
import stat
import tarfile
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from roost.core.errors import RoostError
from roost.identity.key import NodeKey
from roost.store.admin import copy_database
from roost.store.admin.backup_places import AGENT_FOLDERS, BACKUPS, agent_folder_around, note_backup
from roost.store.db import reserve
from roost.store.db.opening import ELSEWHERE, connect
from roost.store.db.sqlite import FILE, SQLite

KEY, DATABASE = "node.key", FILE
# What a restore leaves where it is: the lock that it holds, what is true of this machine, and what
# can be fetched again.
STAYS = ("lock", "presence.json", reserve.FILE, BACKUPS, AGENT_FOLDERS, "models", "runtimes")
SET_ASIDE, STAGING = "before-restore-", ".restoring-"
# These mean something only to the processes that wrote them.
TRANSIENT = ("hosts", "sandbox", f"{DATABASE}-wal", f"{DATABASE}-shm")
MAX_DEPTH = 100


def stays(name: str) -> bool:
    return name in STAYS or name.startswith((SET_ASIDE, STAGING))


def back_up(home: Path, target: Path, url: str | None) -> list[str]:
    """Writes `target`, whole or not at all, and lists what could not be copied whole.

    The archive always holds a SQLite database, also of a node whose state is at `url`.
    """
    if not (home / KEY).is_file() or not any((home / n).is_file() for n in (DATABASE, ELSEWHERE)):
        raise RoostError(f"{home} holds no Roost to back up. Is ROOST_HOME right?")
    if not target.parent.is_dir():
        raise RoostError(f"The folder {target.parent} does not exist.")
    if target.parent.resolve().is_relative_to(home.resolve()):
        raise RoostError(f"A backup cannot be kept inside {home}. Name a file elsewhere.")
    if folder := agent_folder_around(home, target):
        raise RoostError(
            f"Agents can read {folder}, and a backup holds the node's key and every secret. "
            "Name a file outside that folder.",
            "backup_exposed",
        )
    with tempfile.TemporaryDirectory(prefix=".roost-backup-", dir=target.parent) as scratch:
        snapshot, draft = Path(scratch, DATABASE), Path(scratch, "archive")
        if (home / ELSEWHERE).exists():
            with closing(connect(home, url)) as source, closing(SQLite(snapshot)) as copy:
                copy_database.copy(source, copy, NodeKey.open(home))
        else:
            _snapshot(home / DATABASE, snapshot)
        draft.touch(mode=0o600)
        with draft.open("wb") as file:
            with tarfile.open("", "w:gz", file, compresslevel=1) as archive:
                packer = _Packer(archive, _made_again(home))
                packer.add(str(snapshot), DATABASE)
                for name in sorted(os.listdir(home)):
                    if not (stays(name) or name in (DATABASE, ELSEWHERE, *TRANSIENT)):
                        # A link at this level is the owner's, as to another disk.
                        packer.add(os.path.realpath(home / name), name)
            file.flush()
            os.fsync(file.fileno())
        if {KEY, DATABASE} & packer.faults.keys():
            raise RoostError(f"{KEY} and {DATABASE} in {home} must be readable.")
        note_backup(home, target)
        draft.replace(target)
    return [f"{name}: {fault}" for name, fault in packer.faults.items()]


def _made_again(home: Path) -> set[str]:
    """Names what git ignored in each clone as its last run ended. `setup` then runs again."""
    names = set()
    for listing in home.glob("clones/kept/*/ignored"):
        clone = listing.parent.name
        with suppress(FileNotFoundError):
            paths = os.fsdecode(listing.read_bytes()).split("\0")[:-1]
            names |= {f"clones/{clone}/{path.rstrip('/')}" for path in paths}
            if paths:
                names.add(f"clones/kept/{clone}/ready")
    return names


def _snapshot(database: Path, copy: Path) -> None:
    """Copies a database in one read transaction, which holds up no writer and never restarts."""
    copy.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(copy)) as out:
            source.backup(out)
    except sqlite3.Error as error:
        raise RoostError(f"{database} cannot be copied: {error}", "bad_database") from None


class _Packer:
    """Opens each entry relative to its open folder, so a link swapped in leads nowhere."""

    def __init__(self, archive: tarfile.TarFile, left_out: set[str]) -> None:
        self.faults: dict[str, str] = {}
        self._archive = archive
        self._left_out = left_out

    def add(self, entry: str, name: str, folder: int | None = None) -> None:
        if name in self._left_out:
            return
        info = tarfile.TarInfo(name)
        try:
            descriptor = _open_entry(info, entry, folder)
        except FileNotFoundError:
            return
        except OSError as error:
            self.faults[name] = f"left out ({error.strerror})"
            return
        if descriptor is None:
            if info.issym():
                self._archive.addfile(info)
            return
        try:
            if info.isdir():
                self._add_folder(info, descriptor)
            else:
                self._add_file(info, descriptor)
        finally:
            os.close(descriptor)

    def _add_folder(self, info: tarfile.TarInfo, descriptor: int) -> None:
        if info.name.count("/") >= MAX_DEPTH:
            self.faults[info.name] = f"left out (more than {MAX_DEPTH} folders deep)"
            return
        self._archive.addfile(info)
        for entry in sorted(os.listdir(descriptor)):
            self.add(entry, f"{info.name}/{entry}", descriptor)

    def _add_file(self, info: tarfile.TarInfo, descriptor: int) -> None:
        before = os.fstat(descriptor)
        with _Padded(descriptor, closefd=False) as file:
            self._archive.addfile(info, file)
        after = os.fstat(descriptor)
        if (after.st_size, after.st_mtime_ns) != (info.size, before.st_mtime_ns):
            self.faults[info.name] = "changed while it was copied"


class _Padded(io.FileIO):
    """Pads a file that shrinks, since its header in the archive has promised a size."""

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size).ljust(size or 0, b"\0")


def _open_entry(info: tarfile.TarInfo, entry: str, folder: int | None) -> int | None:
    """Fills in `info`, and opens a file or folder. Sockets, pipes and devices are passed over."""
    mode = os.lstat(entry, dir_fd=folder).st_mode
    if stat.S_ISLNK(mode):
        info.type, info.linkname = tarfile.SYMTYPE, os.readlink(entry, dir_fd=folder)
    if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
        return None
    descriptor = os.open(entry, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    found = os.fstat(descriptor)
    info.mode, info.mtime = found.st_mode & 0o777, int(found.st_mtime)
    if stat.S_ISDIR(found.st_mode):
        info.type = tarfile.DIRTYPE
    else:
        info.size = found.st_size
    return descriptor
