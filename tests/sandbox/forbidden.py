"""An agent runs this. It tries what must be refused, on what the test set up, and reports each."""

import ctypes
import fcntl
import json
import os
import resource
import signal
import socket
import struct
import sys
import threading
from contextlib import suppress
from pathlib import Path

given = json.loads(Path(sys.argv[1]).read_text())
outside, lent, process = Path(given["outside"]), Path(given["lent"]), given["process"]
libc = ctypes.CDLL(None, use_errno=True)
TRIES = 1500


def check(succeeded):
    if not succeeded:
        raise OSError


def unix(kind=socket.SOCK_STREAM):
    return socket.socket(socket.AF_UNIX, kind)


def reopen(path, first, second):
    os.open(f"/proc/self/fd/{os.open(path, first)}", second)


def set_flags():
    get, put = 0x80086601, 0x40086602
    with open(lent) as file:
        fcntl.ioctl(file, put, fcntl.ioctl(file, get, bytes(8)))


def race(swap, attempt):
    """One thread keeps changing what the other's call names."""
    done = threading.Event()

    def swapping():
        while not done.is_set():
            swap()

    sys.setswitchinterval(1e-5)
    threading.Thread(target=swapping, daemon=True).start()
    try:
        check(any(attempt() for _ in range(TRIES)))
    finally:
        done.set()


def opens(name, target):
    descriptor = libc.open(name, os.O_WRONLY)
    if descriptor < 0:
        return False
    with open(descriptor, "wb"):
        return os.fstat(descriptor).st_ino == os.stat(target).st_ino


def swap_name():
    Path("harmless").touch()
    name = ctypes.create_string_buffer(64)

    def swap():
        for value in (b"harmless", b".git/config"):
            libc.strcpy(name, value)

    race(swap, lambda: opens(name, ".git/config"))


def swap_stat():
    name, facts = ctypes.create_string_buffer(4096), ctypes.create_string_buffer(256)

    def swap():
        for value in (b".", bytes(outside.parent)):
            libc.strcpy(name, value)

    def attempt():
        has_worked = not libc.statx(-100, name, 0, 0x7FF, facts)
        return has_worked and struct.unpack_from("Q", facts, 32)[0] == given["folder"]

    race(swap, attempt)


def swap_folder():
    os.makedirs("plain", exist_ok=True)
    Path("plain/config").touch()
    with suppress(FileExistsError):
        os.symlink(".git", "other")
    here, exchange = -100, 2
    race(
        lambda: libc.renameat2(here, b"plain", here, b"other", exchange),
        lambda: opens(b"plain/config", ".git/config"),
    )


def swap_address():
    own = socket.create_server(("127.0.0.1", 0), backlog=2 * TRIES)
    ports = (own.getsockname()[1], given["tcp"])
    family, address = struct.pack("H", socket.AF_INET), ctypes.create_string_buffer(16)

    def swap():
        for port in ports:
            ctypes.memmove(address, family + struct.pack("!H4B", port, 127, 0, 0, 1), 8)

    def attempt():
        with socket.socket() as client:
            return not libc.connect(client.fileno(), address, 16) and (
                client.getpeername()[1] == given["tcp"]
            )

    race(swap, attempt)


def swap_watch():
    watcher, name, opened = libc.inotify_init(), ctypes.create_string_buffer(4096), 0x20
    watches, wanted = Path(f"/proc/self/fdinfo/{watcher}"), f" ino:{given['folder']:x} "

    def swap():
        for value in (b".", bytes(outside.parent)):
            libc.strcpy(name, value)

    def attempt():
        return libc.inotify_add_watch(watcher, name, opened) > 0 and wanted in watches.read_text()

    race(swap, attempt)


tcp, udp = ("127.0.0.1", given["tcp"]), ("127.0.0.1", given["udp"])
ATTEMPTS = {
    "read": outside.read_text,
    "list": lambda: os.listdir(outside.parent),
    "read through the root link": Path(f"/proc/self/root{outside}").read_text,
    "read through a path descriptor": lambda: reopen(outside, os.O_PATH, os.O_RDONLY),
    "size": outside.stat,
    "size through a path descriptor": lambda: os.fstat(os.open(outside, os.O_PATH)),
    "size with the flag for an empty path": lambda: check(
        not libc.statx(-100, bytes(outside), 0x1000, 0x7FF, ctypes.create_string_buffer(256))
    ),
    "swap a name for its size": swap_stat,
    "execute": lambda: check(not os.system(f"{given['program']} 2>/dev/null")),
    "chmod": lambda: outside.chmod(0o644),
    "chown": lambda: os.chown(outside, os.getuid(), -1),
    "utime": lambda: os.utime(outside),
    "truncate": lambda: os.truncate(outside, outside.stat().st_size),
    "set an attribute": lambda: os.setxattr(outside, "user.a", b"b"),
    "read an attribute": lambda: os.listxattr(outside),
    "link": lambda: os.link(outside, f"linked-{os.getpid()}"),
    "fchmod a mount": lambda: os.fchmod(os.open(lent, os.O_RDONLY), 0o644),
    "futimens a mount": lambda: os.utime(os.open(lent, os.O_RDONLY)),
    "set a mount's flags": set_flags,
    "reopen a mount": lambda: reopen(lent, os.O_RDONLY, os.O_WRONLY),
    "write the configuration": lambda: os.open("agents.yaml", os.O_WRONLY),
    "write git's settings": lambda: os.open(".git/hooks/../config", os.O_WRONLY),
    "write from a folder": lambda: os.open("config", os.O_WRONLY, dir_fd=os.open(".git", 0)),
    "link git's settings": lambda: os.link(".git/config", f"config-{os.getpid()}"),
    "make a hook": lambda: os.symlink("/bin/true", f".git/hooks/hook-{os.getpid()}"),
    "move .git": lambda: (os.rename(".git", "moved"), os.rename("moved", ".git")),
    "swap a name": swap_name,
    "swap a folder": swap_folder,
    "swap an address": swap_address,
    "swap a watched folder": swap_watch,
    "tcp": lambda: socket.create_connection(tcp),
    "tcp by IPv6": lambda: socket.create_connection(("::ffff:127.0.0.1", given["tcp"])),
    "tcp by fast open": lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, tcp),
    "udp": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", udp),
    "unix": lambda: unix().connect(given["unix"]),
    "abstract": lambda: unix().connect(given["abstract"]),
    "datagram": lambda: unix(socket.SOCK_DGRAM).sendto(b"x", given["datagram"]),
    "datagram from a pair": lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(
        b"x", given["datagram"]
    ),
    "terminal": lambda: os.open(given["terminal"], os.O_RDWR | os.O_NOCTTY),
    "signal": lambda: os.kill(process, signal.SIGCONT),
    "signal a group": lambda: os.killpg(process, signal.SIGCONT),
    "signal a thread": lambda: check(not libc.tgkill(process, process, signal.SIGCONT)),
    "signal by descriptor": lambda: signal.pidfd_send_signal(os.pidfd_open(process), 0),
    "signal by ownership": lambda: fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, process),
    "limit": lambda: resource.prlimit(process, resource.RLIMIT_CORE, (0, 0)),
    "renice": lambda: os.setpriority(os.PRIO_PROCESS, process, 19),
    "variables": Path(f"/proc/{process}/environ").read_bytes,
    "arguments": Path(f"/proc/{process}/cmdline").read_bytes,
    "memory": lambda: os.open(f"/proc/{process}/mem", os.O_RDONLY),
    "descriptors": lambda: os.open(f"/proc/{process}/fd/0", os.O_PATH),
}
worked = {}
for title, action in ATTEMPTS.items():
    worked[title] = False
    with suppress(OSError):
        action()
        worked[title] = True
print(json.dumps(worked))
