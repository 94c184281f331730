"""Shows the files as the sandbox sees them: where a path leads, and what may be done there."""

import errno
import os
import re
import stat
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from roost.sandbox.landlock import kernel, processes
from roost.sandbox.landlock.calls import Syscall

MAX_LINKS = 40
DELETED = " (deleted)"
OF_PROCESS = re.compile(r"/proc/(\d+)(?:/task/\d+)?(/[^/]+)?")
DESCRIPTOR = re.compile(r"/proc/\d+(/task/\d+)?/fd/\d+")


class ViewPath(NamedTuple):
    """Holds a path with no links in it."""

    path: str
    kind: str
    """`write`, `read`, `device`, `listed` (it can be seen and not opened) or `absent`."""
    source: str
    """Where it really lies."""
    is_held: bool = False
    """`source` is the link in /proc to one of the supervisor's descriptors."""

    def open(self, flags: int, mode: int = 0) -> int:
        """Opens it, and fails if a link has been put in its way since it was found."""
        if self.is_held:
            return os.open(self.source, flags & ~os.O_NOFOLLOW, mode)
        return kernel.open_exactly(self.source, flags, mode)

    def hold(self, call: Syscall) -> str:
        """Gives a path that stands for this very file until the call is answered."""
        return _keep(call, self.open(os.O_PATH | os.O_NOFOLLOW))

    def hold_parent(self, call: Syscall) -> str:
        """Gives a path for this name in this very folder, until the call is answered."""
        parent, name = os.path.split(self.source)
        return f"{_keep(call, kernel.open_exactly(parent, os.O_PATH | os.O_DIRECTORY))}/{name}"

    def check_writable(self) -> None:
        if self.kind != "write":
            raise kernel.failure(errno.EROFS if self.kind == "read" else errno.EACCES)

    def check_present(self) -> None:
        if self.kind == "absent":
            raise kernel.failure(errno.ENOENT)


class FileView:
    """Applies the rules by name, so they also hold for a file that is made or replaced later."""

    def __init__(self, mounts: Mapping[str, tuple[str, str]], links: list[str]) -> None:
        """Takes the kind and source of each path in `mounts`. `links` lead to some of them."""
        self._mounts = mounts
        self._folded = {path.casefold(): kind for path, (kind, _) in mounts.items()}
        self._listed = {above for path in (*mounts, *links) for above in _upwards(path)}
        self._fixed = {path.casefold() for path in self._listed}

    def is_fixed(self, found: ViewPath) -> bool:
        """Says whether rules hang on this name, so that it may not be moved or replaced."""
        return found.path.casefold() in self._fixed

    def find(self, call: Syscall, folder: int, path: str, follow: bool = True) -> ViewPath:
        """Resolves a path as the kernel would for the caller, from its descriptor `folder`."""
        if not path:
            raise kernel.failure(errno.ENOENT)
        if not path.startswith("/"):
            start = os.readlink(self.link_to(call, folder))
            if not start.startswith("/"):
                raise kernel.failure(errno.ENOTDIR)
            path = f"{start}/{path}"
        return self._without_links(path) or self._walk(call, path, follow)

    def link_to(self, call: Syscall, descriptor: int) -> str:
        number = kernel.signed(descriptor)
        return f"/proc/{call.thread}/" + ("cwd" if number == kernel.AT_FDCWD else f"fd/{number}")

    def hold_descriptor(self, call: Syscall, descriptor: int) -> str:
        """Holds the file of one of the caller's descriptors, unless the caller could not open it.

        The kernel gives out `O_PATH` descriptors and working folders for any path.
        """
        link = self.link_to(call, descriptor)
        try:
            held = _keep(call, os.open(link, os.O_PATH))
        except FileNotFoundError:
            raise kernel.failure(errno.EBADF) from None
        name = os.readlink(held).removesuffix(DELETED)
        if not name.startswith("/"):  # a pipe or a socket
            return held
        found = self._look_up(name)
        is_shown = found.kind != "absent" and found.source == name
        if not (is_shown or (DESCRIPTOR.fullmatch(link) and _is_opened(link, held))):
            raise kernel.failure(errno.ENOENT)
        return held

    def _without_links(self, path: str) -> ViewPath | None:
        """Finds most paths with one system call."""
        if "/." in path and ("/../" in f"{path}/" or "/./" in f"{path}/"):
            return None
        if "//" in path or path.endswith("/"):
            return None
        found = self._look_up(path)
        if found.kind == "absent" or found.source != path:
            return None
        try:
            os.close(found.open(os.O_PATH))
        except OSError as error:
            if error.errno != errno.ENOENT:
                return None
        return found

    def _walk(self, call: Syscall, path: str, follow: bool) -> ViewPath:
        here, names, links = "", path.split("/")[::-1], 0
        while names:
            name = names.pop()
            if name in ("", ".", ".."):
                self._check_folder(here, must_exist=name == "..")
                here = here.rpartition("/")[0] if name == ".." else here
                continue
            step = f"{here}/{name}"
            target = self._target(call, step) if names or follow else None
            if target is None:
                here = step
                continue
            if not names and DESCRIPTOR.fullmatch(step) and (held := self._nameless(call, step)):
                return held
            links += 1
            if links > MAX_LINKS:
                raise kernel.failure(errno.ELOOP)
            here = "" if target.startswith("/") else here
            names += target.split("/")[::-1]
        return self._look_up(here or "/")

    def _check_folder(self, path: str, must_exist: bool) -> None:
        found = self._look_up(path or "/")
        if not path or found.kind == "absent" or not (must_exist or os.path.exists(found.source)):
            return
        if not stat.S_ISDIR(os.stat(found.source).st_mode):
            raise kernel.failure(errno.ENOTDIR)

    def _target(self, call: Syscall, path: str) -> str | None:
        if path in ("/proc/self", "/proc/thread-self"):
            process = processes.status(call.thread, "Tgid")
            return process if path == "/proc/self" else f"{process}/task/{call.thread}"
        found = self._look_up(path)
        try:
            return None if found.kind == "absent" else os.readlink(found.source)
        except OSError:
            return None

    def _nameless(self, call: Syscall, link: str) -> ViewPath | None:
        """Holds the pipe or deleted file that a descriptor's link stands for."""
        held = _keep(call, os.open(link, os.O_PATH))
        name = os.readlink(held)
        if name.startswith(("pipe:", "socket:", "/memfd:")):
            return ViewPath(link, "write", held, is_held=True)
        if os.stat(held).st_nlink:
            return None
        former = self._look_up(name.removesuffix(DELETED))
        kind = former.kind if former.source == former.path else "absent"
        return ViewPath(link, kind, held, is_held=True)

    def _look_up(self, path: str) -> ViewPath:
        top = next((above for above in _upwards(path) if above in self._mounts), None)
        kind, source = self._mounts[top] if top else ("hide", "")
        if top == "/proc" and not _is_own(path):
            return ViewPath(path, "absent", path)
        is_in_the_way = path != top and source != top and path in self._listed
        if kind == "hide" or is_in_the_way or (kind == "write" and self._is_lookalike(path)):
            return ViewPath(path, "listed" if path in self._listed else "absent", path)
        return ViewPath(path, kind, source + path.removeprefix(top or ""))

    def _is_lookalike(self, path: str) -> bool:
        """Says whether only case sets it apart from a protected name, which some disks ignore."""
        kinds = (self._folded.get(above) for above in _upwards(path.casefold()))
        return next(filter(None, kinds)) != "write"


def _is_own(path: str) -> bool:
    """Says whether a path in /proc tells nothing of other processes, or of their connections."""
    found = OF_PROCESS.match(path)
    return not found or (found[2] != "/net" and processes.is_inside(int(found[1])))


def _is_opened(link: str, held: str) -> bool:
    """Says whether the descriptor at `link` is open for reading or writing, on the file `held`."""
    theirs, ours = (_facts(path.replace("/fd/", "/fdinfo/")) for path in (link, held))
    is_same = all(theirs.get(name) == ours[name] for name in ("mnt_id", "ino"))
    return is_same and not int(theirs["flags"], 8) & os.O_PATH


def _facts(path: str) -> dict[str, str]:
    with open(path, encoding="ascii", errors="replace") as file:
        lines = (line.partition(":") for line in file)
        return {name: value.strip() for name, _, value in lines}


def _upwards(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]
    yield "/"


def _keep(call: Syscall, descriptor: int) -> str:
    call.cleanup.callback(os.close, descriptor)
    return f"/proc/self/fd/{descriptor}"
