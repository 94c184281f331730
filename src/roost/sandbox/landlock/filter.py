"""Builds the seccomp filter that refuses some calls, and hands others to the supervisor."""

import errno
import os
import socket
import struct
from collections.abc import Iterable

from roost.sandbox import syscalls
from roost.sandbox.landlock.kernel import FIRST_UNKNOWN, NUMBERS
from roost.sandbox.syscalls import ALLOW, FAIL, IF_AT_LEAST, IF_BITS, IF_EQUAL, LOAD, NUMBER, RETURN

AND, NOTIFY = 0x54, 0x7FC00000
NEW_LISTENER, WAIT_KILLABLE = 8, 32
MSG_FASTOPEN = 0x20000000
REFUSE = FAIL | errno.EPERM
# They reach what the user's other processes share, or name files and processes in ways that the
# supervisor cannot follow. A Landlock sandbox within this one would not hold for supervised calls.
ABSENT = """
    bpf fanotify_init landlock_add_rule landlock_create_ruleset landlock_restrict_self mq_open
    mq_unlink msgctl msgget msgrcv msgsnd name_to_handle_at open_by_handle_at open_tree openat2
    perf_event_open pidfd_getfd pidfd_send_signal process_mrelease quotactl quotactl_fd semctl
    semget semop semtimedop setns shmat shmctl shmget syslog uselib userfaultfd
"""
ATTRIBUTES = """
    fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr lremovexattr lsetxattr
    removexattr setxattr
"""

Step = tuple[int, int, int, int]


def program(supervised: Iterable[str]) -> bytes:
    """Builds the filter. It goes on top of `syscalls.program`, which checks the architecture."""
    rules = {name: [_give(NOTIFY)] for name in supervised}
    rules |= {name: [_give(FAIL | errno.ENOSYS)] for name in ABSENT.split()}
    rules |= {name: [_give(FAIL | errno.ENOTSUP)] for name in ATTRIBUTES.split()}
    for name, exceptions in _exceptions().items():
        rules[name] = exceptions + rules.get(name, [_give(ALLOW)])
    steps = [(LOAD, 0, 0, NUMBER), *_when(IF_AT_LEAST, FIRST_UNKNOWN, FAIL | errno.ENOSYS)]
    for name, rule in rules.items():
        if name in NUMBERS:
            steps += [(IF_EQUAL, 0, len(rule), NUMBERS[name]), *rule]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, _give(ALLOW)])


def _exceptions() -> dict[str, list[Step]]:
    """Gives the steps that decide a call by its arguments, before its general rule does."""
    set_owner, set_owner_ex, set_dumpable, bind_to_device, bind_to_index = 8, 15, 4, 25, 62
    type_into_terminal, console, socket_owner, socket_group = 0x5412, 0x541C, 0x8901, 0x8902
    terminals, sockets = 0x5400, 0x8900
    fast_open = _when(IF_BITS, MSG_FASTOPEN, FAIL | errno.ENOTSUP)  # it connects as it sends
    return {
        # Such a descriptor opens nothing, and the supervisor could not pass one.
        "open": [_load(1), *_when(IF_BITS, os.O_PATH, ALLOW)],
        "openat": [_load(2), *_when(IF_BITS, os.O_PATH, ALLOW)],
        "sendto": [_load(3), *fast_open],
        "sendmsg": [_load(2), *fast_open],
        "sendmmsg": [_load(3), *fast_open],
        "setsockopt": [
            _load(1),
            (IF_EQUAL, 1, 0, socket.SOL_SOCKET),
            _give(ALLOW),
            _load(2),
            *_among([bind_to_device, bind_to_index], REFUSE),
        ],
        # A datagram socket can send to any address, even when it is one of a pair.
        "socketpair": [
            _load(0),
            (IF_EQUAL, 1, 0, socket.AF_UNIX),
            _give(REFUSE),
            _load(1),
            (AND, 0, 0, 0xF),
            *_among([socket.SOCK_STREAM, socket.SOCK_SEQPACKET], ALLOW),
            _give(REFUSE),
        ],
        # The owner of a descriptor is sent signals.
        "fcntl": [_load(1), *_among([set_owner, set_owner_ex], REFUSE)],
        # Those of file systems can change a file that is open only for reading.
        "ioctl": [
            _load(1),
            *_among([type_into_terminal, console, socket_owner, socket_group], REFUSE),
            (AND, 0, 0, 0xFF00),
            *_among([terminals, sockets], ALLOW),
            _give(FAIL | errno.ENOTTY),
        ],
        # It succeeds and does nothing, since the supervisor has to read the caller's memory.
        "prctl": [_load(0), *_when(IF_EQUAL, set_dumpable, FAIL | 0)],
        # If the supervisor died, another could take its place.
        "seccomp": [_load(1), *_when(IF_BITS, NEW_LISTENER, REFUSE)],
        "prlimit64": [_load(0), *_when(IF_EQUAL, 0, ALLOW)],
    }


def _load(argument: int) -> Step:
    return (LOAD, 0, 0, syscalls.FIRST_ARGUMENT + 8 * argument)


def _give(verdict: int) -> Step:
    return (RETURN, 0, 0, verdict)


def _when(test: int, operand: int, verdict: int) -> list[Step]:
    return [(test, 0, 1, operand), _give(verdict)]


def _among(values: list[int], verdict: int) -> list[Step]:
    return [step for value in values for step in _when(IF_EQUAL, value, verdict)]
