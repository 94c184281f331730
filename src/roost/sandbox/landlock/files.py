"""Makes the sandbox's calls on files, where its view allows them."""

import ctypes
import errno
import fcntl
import os
import stat
import struct
from contextlib import suppress

from roost.sandbox.landlock import kernel, processes
from roost.sandbox.landlock.calls import PROCEED, Answer, Descriptor, Handler, Syscall
from roost.sandbox.landlock.kernel import AT_FDCWD, signed
from roost.sandbox.landlock.kernel import AT_FDCWD as CWD
from roost.sandbox.landlock.view import FileView, ViewPath

NOFOLLOW, REMOVE_FOLDER, FOLLOW, AT_EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
TERMINAL_NUMBER = 0x80045430
STAT_SIZE = 128 if os.uname().machine == "aarch64" else 144
STATX_SIZE = 256
# `openat` ignores flags that it does not know, and `openat2` refuses them.
OPEN_FLAGS = 0o37777703
DONT_FOLLOW = 0x2000000


class Files:
    """Handles calls on files. Its methods take the arguments of those that end in `at`."""

    def __init__(self, view: FileView) -> None:
        self._view = view
        self._terminals: dict[str, int] = {}

    def handlers(self) -> dict[str, Handler]:
        create = os.O_CREAT | os.O_WRONLY | os.O_TRUNC
        return {
            "openat": self.open,
            "open": lambda call, path, flags, mode: self.open(call, CWD, path, flags, mode),
            "creat": lambda call, path, mode: self.open(call, CWD, path, create, mode),
            "newfstatat": self.stat,
            "stat": lambda call, path, out: self.stat(call, CWD, path, out, 0),
            "lstat": lambda call, path, out: self.stat(call, CWD, path, out, NOFOLLOW),
            "fstat": lambda call, file, out: self.stat(call, file, 0, out, AT_EMPTY_PATH),
            "statx": self.statx,
            "faccessat2": self.access,
            "faccessat": lambda call, at, path, mode: self.access(call, at, path, mode, 0),
            "access": lambda call, path, mode: self.access(call, CWD, path, mode, 0),
            "readlinkat": self.readlink,
            "readlink": lambda call, path, out, size: self.readlink(call, CWD, path, out, size),
            "chdir": self.chdir,
            "mkdirat": self.mkdir,
            "mkdir": lambda call, path, mode: self.mkdir(call, CWD, path, mode),
            "mknodat": self.mknod,
            "mknod": lambda call, path, mode: self.mknod(call, CWD, path, mode),
            "symlinkat": self.symlink,
            "symlink": lambda call, target, path: self.symlink(call, target, CWD, path),
            "linkat": self.link,
            "link": lambda call, old, new: self.link(call, CWD, old, CWD, new, 0),
            "unlinkat": self.unlink,
            "unlink": lambda call, path: self.unlink(call, CWD, path, 0),
            "rmdir": lambda call, path: self.unlink(call, CWD, path, REMOVE_FOLDER),
            "renameat2": self.rename,
            "renameat": lambda call, at, old, to, new: self.rename(call, at, old, to, new, 0),
            "rename": lambda call, old, new: self.rename(call, CWD, old, CWD, new, 0),
            "fchmodat2": self.chmod,
            "fchmodat": lambda call, at, path, mode: self.chmod(call, at, path, mode, 0),
            "fchmod": lambda call, file, mode: self.chmod(call, file, 0, mode, 0),
            "chmod": lambda call, path, mode: self.chmod(call, CWD, path, mode, 0),
            "fchownat": self.chown,
            "fchown": lambda call, file, user, group: self.chown(call, file, 0, user, group, 0),
            "chown": lambda call, path, user, group: self.chown(call, CWD, path, user, group, 0),
            "lchown": lambda call, path, u, g: self.chown(call, CWD, path, u, g, NOFOLLOW),
            "utimensat": self.utimensat,
            "futimesat": self.futimesat,
            "utimes": lambda call, path, times: self.futimesat(call, CWD, path, times),
            "utime": self.utime,
            "truncate": self.truncate,
        }

    def open(self, call: Syscall, at: int, path: int, flags: int, mode: int) -> Answer:
        is_new = flags & os.O_CREAT and flags & os.O_EXCL
        name = call.text(path)
        found = self._view.find(call, at, name, not (is_new or flags & os.O_NOFOLLOW))
        creates = flags & os.O_CREAT or flags & os.O_TMPFILE == os.O_TMPFILE
        if not creates:
            found.check_present()
        if found.kind == "listed" and not creates:
            os.lstat(found.source)
            raise kernel.failure(errno.EACCES)
        if found.kind != "device" and (creates or flags & (os.O_ACCMODE | os.O_TRUNC)):
            found.check_writable()
        if flags & os.O_CREAT and name.endswith("/"):
            raise kernel.failure(errno.EISDIR)
        if found.kind == "device" and found.path.removeprefix("/dev/pts/").isdigit():
            found = self._own_terminal(found)
        mode = masked(call, mode) if creates else 0

        def opened() -> Descriptor:
            descriptor = found.open(flags & OPEN_FLAGS | os.O_NOCTTY, mode)
            if found.kind == "device" and found.path.endswith("/ptmx"):
                self._note_terminal(descriptor)
            return Descriptor(descriptor, bool(flags & os.O_CLOEXEC))

        return opened if _is_pipe(found) else opened()

    def stat(self, call: Syscall, at: int, path: int, out: int, flags: int) -> int:
        buffer = ctypes.create_string_buffer(STAT_SIZE)
        kernel.call("newfstatat", CWD, self._visible(call, at, path, flags), buffer, 0)
        call.write(out, buffer.raw)
        return 0

    def statx(self, call: Syscall, at: int, path: int, flags: int, mask: int, out: int) -> int:
        buffer = ctypes.create_string_buffer(STATX_SIZE)
        kernel.call("statx", CWD, self._visible(call, at, path, flags), 0, mask, buffer)
        call.write(out, buffer.raw)
        return 0

    # The next three keep the view consistent, and keep nothing secret: a caller can get past them.

    def access(self, call: Syscall, at: int, path: int, mode: int, flags: int) -> Answer:
        found = self._find(call, at, path, flags)
        found.check_present()
        held = found.hold(call)
        if mode & os.W_OK and found.kind != "device":
            found.check_writable()
        return kernel.call("faccessat", CWD, os.fsencode(held), mode)

    def readlink(self, call: Syscall, at: int, path: int, out: int, size: int) -> Answer:
        found = self._find(call, at, path, NOFOLLOW | AT_EMPTY_PATH)
        found.check_present()
        if found.source == found.path or not call.text(path):
            return PROCEED
        target = os.fsencode(os.readlink(found.hold_parent(call)))[: signed(size)]
        call.write(out, target)
        return len(target)

    def chdir(self, call: Syscall, path: int) -> Answer:
        """Checks a call that only the caller can make, so it enters no folder lying elsewhere."""
        found = self._find(call, CWD, path, 0)
        found.check_present()
        if found.source != found.path and not self._view.is_fixed(found):
            os.stat(found.source)
            raise kernel.failure(errno.EACCES)
        return PROCEED

    def mkdir(self, call: Syscall, at: int, path: int, mode: int) -> int:
        found = self._new(call, at, call.text(path))
        os.mkdir(found.hold_parent(call), masked(call, mode))
        return 0

    def mknod(self, call: Syscall, at: int, path: int, mode: int) -> int:
        os.mknod(self.new_name(call, at, call.text(path)), mode & 0o170000 | masked(call, mode))
        return 0

    def symlink(self, call: Syscall, target: int, at: int, path: int) -> int:
        os.symlink(call.text(target), self.new_name(call, at, call.text(path)))
        return 0

    def link(self, call: Syscall, at: int, old: int, to: int, new: int, flags: int) -> int:
        following = 0 if flags & FOLLOW else NOFOLLOW
        found = self._find(call, at, old, flags & AT_EMPTY_PATH | following)
        found.check_present()
        if found.kind != "write" or self._view.is_fixed(found):
            raise kernel.failure(errno.EXDEV)
        source, name = found.hold(call), self.new_name(call, to, call.text(new))
        return kernel.call("linkat", CWD, os.fsencode(source), CWD, os.fsencode(name), FOLLOW)

    def unlink(self, call: Syscall, at: int, path: int, flags: int) -> int:
        return kernel.call("unlinkat", CWD, self._movable(call, at, path), flags)

    def rename(self, call: Syscall, at: int, old: int, to: int, new: int, flags: int) -> int:
        source, name = self._movable(call, at, old), self._movable(call, to, new, must_exist=False)
        return kernel.call("renameat2", CWD, source, CWD, name, flags)

    def chmod(self, call: Syscall, at: int, path: int, mode: int, flags: int) -> int:
        os.chmod(self._changeable(call, at, path, flags), mode & 0o7777)
        return 0

    def chown(self, call: Syscall, at: int, path: int, user: int, group: int, flags: int) -> int:
        os.chown(self._changeable(call, at, path, flags), signed(user), signed(group))
        return 0

    def truncate(self, call: Syscall, path: int, size: int) -> int:
        os.truncate(self._changeable(call, CWD, path, 0), size)
        return 0

    def utimensat(self, call: Syscall, at: int, path: int, times: int, flags: int) -> int:
        held = os.fsencode(self._changeable(call, at, path, flags))
        return kernel.call("utimensat", CWD, held, call.read(times, 32) if times else None, 0)

    def futimesat(self, call: Syscall, at: int, path: int, times: int) -> int:
        held = os.fsencode(self._changeable(call, at, path, 0))
        return kernel.call("utimes", held, call.read(times, 32) if times else None)

    def utime(self, call: Syscall, path: int, times: int) -> int:
        held = os.fsencode(self._changeable(call, CWD, path, 0))
        return kernel.call("utime", held, call.read(times, 16) if times else None)

    def new_name(self, call: Syscall, at: int, path: str) -> str:
        """Gives the path at which to make something other than a file or folder."""
        found = self._new(call, at, path)
        if self._view.is_fixed(found):
            raise kernel.failure(errno.EACCES)
        return found.hold_parent(call)

    def _new(self, call: Syscall, at: int, path: str) -> ViewPath:
        found = self._view.find(call, at, path.rstrip("/") or path, follow=False)
        if found.kind != "absent" and os.path.lexists(found.source):
            raise kernel.failure(errno.EEXIST)
        found.check_writable()
        return found

    def _movable(self, call: Syscall, at: int, path: int, must_exist: bool = True) -> bytes:
        written = call.text(path)
        name = written.rstrip("/")
        if os.path.basename(name) in (".", ".."):
            raise kernel.failure(errno.EINVAL)
        found = self._view.find(call, at, name, follow=False)
        if must_exist:
            found.check_present()
            os.lstat(found.source)
        found.check_writable()
        if self._view.is_fixed(found):
            raise kernel.failure(errno.EBUSY)
        return os.fsencode(found.hold_parent(call) + written.removeprefix(name))

    def _changeable(self, call: Syscall, at: int, path: int, flags: int) -> str:
        found = self._find(call, at, path, flags if path else AT_EMPTY_PATH)
        found.check_present()
        found.check_writable()
        return found.hold(call)

    def _visible(self, call: Syscall, at: int, path: int, flags: int) -> bytes:
        """Holds a file whose size and times the caller may know."""
        name = call.text(path) if path else ""
        if not name and flags & AT_EMPTY_PATH:
            return os.fsencode(self._view.hold_descriptor(call, at))
        found = self._view.find(call, at, name, follow=not flags & NOFOLLOW)
        found.check_present()
        return os.fsencode(found.hold(call))

    def _find(self, call: Syscall, at: int, path: int, flags: int) -> ViewPath:
        name = call.text(path) if path else ""
        if not name and flags & AT_EMPTY_PATH:
            return self._view.find(call, CWD, self._view.link_to(call, at))
        return self._view.find(call, at, name, follow=not flags & NOFOLLOW)

    def _note_terminal(self, master: int) -> None:
        """Holds a new terminal's other end, whose number may later go to one of the user's."""
        (number,) = struct.unpack("I", fcntl.ioctl(master, TERMINAL_NUMBER, bytes(4)))
        path = f"/dev/pts/{number}"
        if path in self._terminals:
            os.close(self._terminals.pop(path))
        self._terminals[path] = os.open(path, os.O_PATH)

    def _own_terminal(self, found: ViewPath) -> ViewPath:
        if found.path not in self._terminals:
            raise kernel.failure(errno.ENOENT)
        return found._replace(source=f"/proc/self/fd/{self._terminals[found.path]}", is_held=True)


def masked(call: Syscall, mode: int) -> int:
    """Applies the caller's umask."""
    return mode & 0o7777 & ~int(processes.status(call.thread, "Umask"), 8)


def _is_pipe(found: ViewPath) -> bool:
    try:
        return stat.S_ISFIFO(os.stat(found.source).st_mode)
    except OSError:
        return False


class Watchers:
    """Lets the sandbox watch its own files with inotify, and no others.

    Landlock has no rule for inotify, whose events name files. So the supervisor makes each watcher,
    and keeps a copy on which it adds the watches. It knows a watcher by its process and
    descriptor, as all share one inode.
    """

    def __init__(self, view: FileView) -> None:
        self._view = view
        self._copies: dict[tuple[str, int], int] = {}

    def handlers(self) -> dict[str, Handler]:
        return {
            "inotify_init1": self.make,
            "inotify_init": lambda call: self.make(call, 0),
            "inotify_add_watch": self.watch,
        }

    def make(self, call: Syscall, flags: int) -> Descriptor:
        for key in [key for key in self._copies if not _is_open(*key)]:
            os.close(self._copies.pop(key))
        process = processes.status(call.thread, "Tgid")
        watcher = kernel.call("inotify_init1", signed(flags))

        def keep(number: int) -> None:
            self._copies[process, number] = os.dup(watcher)

        return Descriptor(watcher, bool(flags & os.O_CLOEXEC), keep)

    def watch(self, call: Syscall, watcher: int, path: int, events: int) -> int:
        copy = self._copies.get((processes.status(call.thread, "Tgid"), signed(watcher)))
        if copy is None:
            raise kernel.failure(errno.EBADF)
        found = self._view.find(call, AT_FDCWD, call.text(path), not events & DONT_FOLLOW)
        found.check_present()
        if found.kind not in ("read", "write"):
            raise kernel.failure(errno.EACCES)
        held = os.fsencode(found.hold(call))
        return kernel.call("inotify_add_watch", copy, held, events & ~DONT_FOLLOW)


def _is_open(process: str, descriptor: int) -> bool:
    with suppress(OSError):
        return os.readlink(f"/proc/{process}/fd/{descriptor}") == "anon_inode:inotify"
    return False
