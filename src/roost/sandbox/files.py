"""Files in folders that a sandboxed program can write.

It can swap any part of a path for a symbolic link at any moment. So a path is walked one name at
a time from a `root` that it cannot replace, and no link below that is followed.
"""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY


@contextmanager
def folder(root: Path, path: Path, create: int | None = None) -> Iterator[int]:
    """A descriptor of `path`. With `create`, a mode, missing folders are made."""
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


def open_regular(root: Path, path: Path) -> BinaryIO:
    """For reading, unless it is something that could block or never end."""
    with folder(root, path.parent) as parent:
        descriptor = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    return open(descriptor, "rb")


def write(root: Path, path: Path, data: bytes) -> None:
    """Whole or not at all, and for its owner alone."""
    with folder(root, path.parent, create=0o700) as parent, draft_of(parent, path.name) as draft:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(draft, flags, 0o600, dir_fd=parent), "wb") as file:
            file.write(data)


def link(root: Path, path: Path, target: Path) -> None:
    with folder(root, path.parent, create=0o700) as parent, draft_of(parent, path.name) as draft:
        os.symlink(target, draft, dir_fd=parent)


def remove_folders(root: Path, path: Path, prefix: str) -> None:
    """Those in `path` whose names start with `prefix`, as far as they can be removed."""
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


@contextmanager
def draft_of(parent: int, name: str) -> Iterator[str]:
    """A free name in the folder `parent`. What is made under it takes the place of `name`."""
    draft = f".roost-{secrets.token_hex(8)}"
    try:
        yield draft
        os.replace(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft, dir_fd=parent)
        raise
