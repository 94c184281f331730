"""Starts `roost` by forking a process that has imported it, which saves each start over a second.

The result is a process of its own that runs the real command. Only /proc differs: it shows the
environment and command line of the process that it was forked from. As a script, this is that one.
"""

import contextlib
import ctypes
import functools
import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

ROOST = str(Path(sys.executable).with_name("roost"))
IMPORTED = ("roost.app", "roost.run_once", "roost.api", "roost.transport")
IMPORTED += ("genai_prices.data", "rich.table", "typer", "uvicorn", "uvloop")
# It takes seconds more, so only a configuration that names Telegram gets it, from a second process.
TELEGRAM = "roost.features.telegram.channel"
# These read /proc, or are about what a new process imports or a new user's first command does.
COLD_TESTS = ("tests/system/", "test_claim.py", "test_isolation.py", "test_landlock.py")
COLD_TESTS += ("test_it_changes_no_module_that_the_configuration_imports",)
NETWORK_NAMESPACE = 0x40000000
_BASE = {name: value for name, value in os.environ.items() if not name.endswith(("KEY", "TOKEN"))}
_sending = threading.Lock()


def launch(command, cwd, env, log):
    """As `subprocess.Popen`, in a trusted folder, with the output added to the file `log`."""
    _trust(cwd, env)
    with open(os.devnull) as nothing, log.open("a") as output:
        return _start(command, cwd, env, nothing, output, output)


def _trust(cwd, env):
    from support.trust import trust_if_configured  # As a script, this file has no `support`.

    trust_if_configured(cwd, env)


def _start(command, cwd, env, stdin, stdout, stderr):
    is_cold = any(folder in os.environ.get("PYTEST_CURRENT_TEST", folder) for folder in COLD_TESTS)
    # An interpreter reads these once, as it starts.
    early = [name for name in env if name.startswith(("PYTHON", "LANG", "LC_", "TZ", "SSL_"))]
    if not is_cold and all(env[name] == _BASE.get(name) for name in early):
        match command:
            case [program, *_] if program == ROOST:
                return Forked(command, cwd, env, [stdin, stdout, stderr])
            case ["nsenter", target, "--net", program, *_] if program == ROOST:
                network = f"/proc/{target.removeprefix('--target=')}/ns/net"
                return Forked(command[3:], cwd, env, [stdin, stdout, stderr], network)
    return subprocess.Popen(command, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr)


def run(command, stdin="", cwd=".", env=os.environ, trusting=True):
    """As `subprocess.run`, with the output captured as text."""
    if trusting:
        _trust(cwd, env)
    file = functools.partial(tempfile.TemporaryFile, "w+")
    with file() as given, file() as out, file() as errors:
        given.write(stdin)
        given.seek(0)
        code = _start(command, cwd, env, given, out, errors).wait()
        out.seek(0)
        errors.seek(0)
        return subprocess.CompletedProcess(command, code, out.read(), errors.read())


class Forked:
    def __init__(self, command, cwd, env, streams, network=None):
        self.returncode = None
        self._link, theirs = socket.socketpair()
        with theirs, _sending:
            source = _source(TELEGRAM) if _uses_telegram(Path(cwd, "agents.yaml")) else _source()
            socket.send_fds(source, [b"."], [each.fileno() for each in (theirs, *streams)])
        request = [list(map(str, command)), os.path.abspath(cwd), dict(env), network]
        self._link.sendall(json.dumps(request, default=str).encode())
        self._link.shutdown(socket.SHUT_WR)
        self.pid = self._number()

    def poll(self, seconds=0):
        if self.returncode is None and select.select([self._link], [], [], seconds)[0]:
            self.returncode = self._number()
            self._link.close()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(ROOST, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def _number(self):
        return int(self._link.recv(10, socket.MSG_WAITALL))


def _uses_telegram(config):
    with contextlib.suppress(OSError):  # Some tests give it none, or one that cannot be read.
        return config.is_file() and b'"telegram": {' in config.read_bytes()


@functools.cache
def _source(*modules):
    """It ends when this process does, since its socket closes."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", __file__, *modules]
        subprocess.Popen(command, env=_BASE, cwd="/", stdin=theirs, stdout=subprocess.DEVNULL)
    return ours


def _fork_on_request():
    """Returns only in a new process, which is to run the command."""
    requests = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        if not (descriptors := socket.recv_fds(requests, 1, 4)[1]):
            sys.exit()
        if os.fork() == 0:
            break
        for descriptor in descriptors:
            os.close(descriptor)
    requests.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with socket.socket(fileno=descriptors[0]) as link, link.makefile() as request:
        sys.argv, cwd, env, network = json.load(request)
        if pid := os.fork():  # Only a parent learns how a process ended.
            try:
                link.sendall(b"%10d" % pid)
                link.sendall(b"%10d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            finally:
                os._exit(0)
    for number, descriptor in enumerate(descriptors[1:]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    if network:
        with open(network) as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), NETWORK_NAMESPACE) == 0
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)


if __name__ == "__main__":
    gc.disable()
    for name in (*IMPORTED, *sys.argv[1:]):
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    _fork_on_request()
    importlib.import_module("roost.cli.main").main()
