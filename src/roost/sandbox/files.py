"""Reads and writes files in folders that a sandboxed program can write.

It can swap any part of a path for a symbolic link at any moment. So a path is walked one name at
a time from a `root` that it cannot replace, and no link below that is followed.
"""

import errno
import os
import secrets
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import psutil

_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY


@contextmanager
def folder(root: Path, path: Path, create: int | None = None) -> Iterator[int]:
    """Gives a descriptor of `path`. With `create`, a mode, missing folders are made."""
    names = path.relative_to(root).parts
    if ".." in names:
        raise ValueError(f"{path} leads out of {root}")
    current = os.open(root, _FOLDER)
    try:
        for name in names:
            if create is not None:
                with suppress(FileExistsError):
                    os.mkdir(name, create, dir_fd=current)
            try:
                below = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=current)
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(path)) from None
            os.close(current)
            current = below
        yield current
    finally:
        os.close(current)


def make_folder(root: Path, path: Path) -> None:
    with folder(root, path, create=0o700):
        pass


def own_folder(state: Path) -> Path:
    """Makes a new folder in `state`, and removes those of processes that have gone."""
    state.mkdir(0o700, parents=True, exist_ok=True)
    for old in state.iterdir():
        owner = old.name.partition("-")[0]
        if owner.isdigit() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(old, ignore_errors=True)
    new = state / f"{os.getpid()}-{secrets.token_hex(8)}"
    new.mkdir(0o700)
    return new


def number_of(path: Path) -> int | None:
    """Tells a folder from an earlier one of that name, while a process is still in that one."""
    with suppress(OSError):
        return path.stat().st_ino
    return None


def open_regular(root: Path, path: Path) -> BinaryIO:
    """Opens a file for reading, unless it is something that could block or never end."""
    with folder(root, path.parent) as parent:
        descriptor = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    return open(descriptor, "rb")


def read_regular(path: Path, limit: int) -> bytes | None:
    """Reads a plain file of up to `limit` bytes, and gives None for anything else."""
    with suppress(OSError), open_regular(Path("/"), path) as file:
        content = file.read(limit + 1)
        return content if len(content) <= limit else None
    return None


def write(root: Path, path: Path, data: bytes, mode: int = 0o600) -> None:
    """Writes a file whole or not at all, and for its owner only."""
    with folder(root, path.parent, create=0o700) as parent, draft_of(parent, path.name) as draft:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(draft, flags, mode, dir_fd=parent), "wb") as file:
            file.write(data)


def link(root: Path, path: Path, target: Path) -> None:
    with folder(root, path.parent, create=0o700) as parent, draft_of(parent, path.name) as draft:
        os.symlink(target, draft, dir_fd=parent)


def remove_folders(root: Path, path: Path, prefix: str) -> None:
    """Removes the folders in `path` whose names start with `prefix`, as far as it can."""
    with suppress(OSError), folder(root, path) as parent:
        listing = os.open(".", os.O_RDONLY, dir_fd=parent)
        try:
            names = os.listdir(listing)
        finally:
            os.close(listing)
        for name in names:
            if name.startswith(prefix):
                with suppress(RecursionError):
                    shutil.rmtree(name, ignore_errors=True, dir_fd=parent)


def remove_tree(path: Path) -> None:
    """Removes a folder, also one so deep or so locked that it would defeat `rmtree`."""
    try:
        path.rmdir()
    except FileNotFoundError:
        pass
    except OSError:
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, path], env={"PATH": os.defpath}, stderr=subprocess.DEVNULL)


@contextmanager
def draft_of(parent: int, name: str) -> Iterator[str]:
    """Gives a free name in the folder `parent`. What is made under it takes the place of `name`."""
    draft = f".roost-{secrets.token_hex(8)}"
    try:
        yield draft
        os.replace(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft, dir_fd=parent)
        raise
