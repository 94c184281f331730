"""Starts a sandbox's command, answers its calls, and ends all that it started."""

import json
import os
import resource
import signal
import socket
import sys
import threading
from typing import Any, NoReturn

from roost.sandbox import inside, syscalls
from roost.sandbox.landlock import calls, filter, kernel, processes
from roost.sandbox.landlock.files import Files, Watchers
from roost.sandbox.landlock.network import LoopbackNetwork
from roost.sandbox.landlock.view import FileView

ENDING = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
READING = {"open", "openat", "stat", "lstat", "fstat", "newfstatat", "statx"}


def main() -> NoReturn:
    """Supervises the job that it reads from the descriptor in its argument."""
    with open(int(sys.argv[1]), encoding="ascii") as file:
        job = json.load(file)
    signal.pthread_sigmask(signal.SIG_BLOCK, {*ENDING, signal.SIGCHLD})
    view = FileView(job["mounts"], job["links"])
    files = Files(view)
    way_out = f"/proc/self/fd/{os.open(job['socket'], os.O_PATH)}" if job["socket"] else ""
    network = LoopbackNetwork(view, files, dict(job["ports"]), way_out)
    handlers = files.handlers() | network.handlers() | processes.handlers()
    handlers |= Watchers(view).handlers()
    if not job["is_reading_supervised"]:
        handlers = {name: one for name, one in handlers.items() if name not in READING}
    try:
        kernel.drop_privileges()
        kernel.set_option(kernel.SET_PDEATHSIG, signal.SIGTERM)
        kernel.set_option(kernel.SET_CHILD_SUBREAPER, 1)
        # A mistake in the supervisor then reaches no file beyond those that were granted.
        kernel.restrict(job["granted"])
    except OSError as error:
        sys.exit(f"Landlock cannot be turned on: {error.strerror}")
    ours, theirs = socket.socketpair()
    command = os.fork()
    if not command:
        _start(job, filter.program(handlers), theirs)
    theirs.close()
    for listener in socket.recv_fds(ours, 1, 1)[1]:
        _prepare()
        threading.Thread(target=_serve, args=(listener, handlers), daemon=True).start()
    try:
        code = _wait(command)
    finally:
        processes.end_all()
    os._exit(code)


def _start(job: dict[str, Any], program: bytes, supervisor: socket.socket) -> NoReturn:
    try:
        os.setsid()
        kernel.set_option(kernel.SET_PDEATHSIG, signal.SIGKILL)
        # This second layer also keeps it from tracing the supervisor.
        kernel.restrict(job["direct"])
        kernel.add_filter(syscalls.program())
        listener = kernel.add_filter(program, filter.NEW_LISTENER | filter.WAIT_KILLABLE)
        socket.send_fds(supervisor, [b"!"], [listener])
        os.close(listener)
    except OSError as error:
        sys.exit(f"The seccomp filter cannot be set: {error.strerror}")
    signal.pthread_sigmask(signal.SIG_SETMASK, set())
    inside.set_limits(job["limits"])
    inside.become(job["command"], job["cwd"], job["env"])


def _prepare() -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1):
        os.dup2(nothing, stream)
    os.umask(0)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    threading.stack_size(2**18)


def _serve(listener: int, handlers: dict[str, calls.Handler]) -> None:
    try:
        calls.serve(listener, handlers)
    finally:
        # Or the command would wait for ever.
        os.kill(os.getpid(), signal.SIGTERM)


def _wait(command: int) -> int:
    """Reaps orphans until the command ends or a signal comes, and gives the exit code."""
    while (number := signal.sigwait({*ENDING, signal.SIGCHLD})) == signal.SIGCHLD:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
    return 128 + number
