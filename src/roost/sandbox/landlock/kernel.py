"""Numbers the system calls that this back end knows, and makes those that Python lacks."""

import ctypes
import os
import stat
import struct
from collections.abc import Mapping

AT_FDCWD = -100
NO_SYMLINKS = 4
SET_PDEATHSIG, SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVS = 1, 36, 38
# Landlock's rights as of its second version, Linux 5.19. Later ones are not needed.
EXECUTE, WRITE_FILE, READ_FILE, READ_FOLDER = 1, 2, 4, 8
ALL_RIGHTS = 2**14 - 1

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

Argument = int | bytes | ctypes.Array[ctypes.c_char] | None
# On x86-64, and on ARM64, which lacks the oldest calls.
_BOTH = {
    "access": (21, None),
    "bind": (49, 200),
    "bpf": (321, 280),
    "capset": (126, 91),
    "chdir": (80, 49),
    "chmod": (90, None),
    "chown": (92, None),
    "connect": (42, 203),
    "creat": (85, None),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "fanotify_init": (300, 262),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "fcntl": (72, 25),
    "fremovexattr": (199, 16),
    "fsetxattr": (190, 7),
    "fstat": (5, 80),
    "futimesat": (261, None),
    "getsockname": (51, 204),
    "getxattr": (191, 8),
    "inotify_add_watch": (254, 27),
    "inotify_init": (253, None),
    "inotify_init1": (294, 26),
    "ioctl": (16, 29),
    "ioprio_set": (251, 30),
    "kill": (62, 129),
    "landlock_add_rule": (445, 445),
    "landlock_create_ruleset": (444, 444),
    "landlock_restrict_self": (446, 446),
    "lchown": (94, None),
    "lgetxattr": (192, 9),
    "link": (86, None),
    "linkat": (265, 37),
    "listen": (50, 201),
    "listxattr": (194, 11),
    "llistxattr": (195, 12),
    "lremovexattr": (198, 15),
    "lsetxattr": (189, 6),
    "lstat": (6, None),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "mq_open": (240, 180),
    "mq_unlink": (241, 181),
    "msgctl": (71, 187),
    "msgget": (68, 186),
    "msgrcv": (70, 188),
    "msgsnd": (69, 189),
    "name_to_handle_at": (303, 264),
    "newfstatat": (262, 79),
    "open": (2, None),
    "open_by_handle_at": (304, 265),
    "open_tree": (428, 428),
    "openat": (257, 56),
    "openat2": (437, 437),
    "perf_event_open": (298, 241),
    "pidfd_getfd": (438, 438),
    "pidfd_send_signal": (424, 424),
    "prctl": (157, 167),
    "prlimit64": (302, 261),
    "process_mrelease": (448, 448),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "quotactl": (179, 60),
    "quotactl_fd": (443, 443),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "removexattr": (197, 14),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "rmdir": (84, None),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "sched_setaffinity": (203, 122),
    "sched_setattr": (314, 274),
    "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119),
    "seccomp": (317, 277),
    "semctl": (66, 191),
    "semget": (64, 190),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "setns": (308, 268),
    "setpriority": (141, 140),
    "setsockopt": (54, 208),
    "setxattr": (188, 5),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "shmget": (29, 194),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "stat": (4, None),
    "statx": (332, 291),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "syslog": (103, 116),
    "tgkill": (234, 131),
    "tkill": (200, 130),
    "truncate": (76, 45),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "uselib": (134, None),
    "userfaultfd": (323, 282),
    "utime": (132, None),
    "utimensat": (280, 88),
    "utimes": (235, None),
}
_COLUMN = 1 if os.uname().machine == "aarch64" else 0
NUMBERS = {name: number for name, row in _BOTH.items() if (number := row[_COLUMN]) is not None}
# What came after Linux 6.10 is refused unseen.
FIRST_UNKNOWN = 463


def call(name: str, *arguments: Argument) -> int:
    """Makes the system call of that name. Raises `OSError`."""
    words = [ctypes.c_long(one) if isinstance(one, int) else one for one in arguments]
    result: int = _libc.syscall(NUMBERS[name], *words)
    if result < 0:
        raise failure(ctypes.get_errno())
    return result


def failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def signed(argument: int) -> int:
    """Gives the `int` that the kernel takes from a register."""
    return ctypes.c_int(argument).value


def set_option(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def open_exactly(path: str, flags: int, mode: int = 0) -> int:
    """Opens a path, and fails if it passes a symbolic link."""
    how = struct.pack("QQQ", flags | os.O_CLOEXEC, mode, NO_SYMLINKS)
    return call("openat2", AT_FDCWD, os.fsencode(path), how, len(how))


def drop_privileges() -> None:
    """Gives up all capabilities, and every way of gaining one."""
    version = 0x20080522
    set_option(SET_NO_NEW_PRIVS, 1)
    call("capset", struct.pack("Ii", version, 0), bytes(24))


def restrict(rights: Mapping[str, int]) -> None:
    """Leaves this process, and all that it starts, only these rights below these paths."""
    rules = call("landlock_create_ruleset", struct.pack("Q", ALL_RIGHTS), 8, 0)
    for path, allowed in rights.items():
        try:
            opened = open_exactly(path, os.O_PATH)
        except (FileNotFoundError, PermissionError):
            continue
        if not stat.S_ISDIR(os.fstat(opened).st_mode):
            allowed &= EXECUTE | WRITE_FILE | READ_FILE
        call("landlock_add_rule", rules, 1, struct.pack("=Qi", allowed, opened), 0)
        os.close(opened)
    call("landlock_restrict_self", rules, 0)
    os.close(rules)


def add_filter(program: bytes, flags: int = 0) -> int:
    steps = ctypes.create_string_buffer(program)
    return call("seccomp", 1, flags, struct.pack("HP", len(program) // 8, ctypes.addressof(steps)))
