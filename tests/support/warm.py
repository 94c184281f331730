"""Starts `roost` by forking a process that has imported it, which saves each start over a second.

The result is a process of its own that runs the real command. Only /proc differs: it shows the
environment and command line of the process that it was forked from. As a script, this is that one.
A server that was started so has its local host started in the same way.
"""

import contextlib
import ctypes
import fcntl
import functools
import gc
import importlib
import json
import os
import pkgutil
import re
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import termios
import threading
import types
from pathlib import Path

ROOST = str(Path(sys.executable).with_name("roost"))
# These take long to import or add much memory, so only the tests that a pattern finds get them,
# from another process. It is searched for in the test's name and in its configuration.
HEAVY = {
    '"telegram": {': ("roost.features.telegram.channel",),
    "mcp|a2a|attach.py": (
        "roost.doors.mcp.server",
        "roost.doors.a2a.bindings",
        "roost.features.mcp_oauth.account",
        "roost.cli.attach.app",
    ),
}
# These read /proc, or are about what a new process imports or a new user's first command does.
COLD_TESTS = ("tests/system/", "test_claim.py", "test_isolation.py", "test_landlock.py")
COLD_TESTS += ("test_it_changes_no_module_that_the_configuration_imports",)
# These are about how a host starts and ends.
COLD_HOSTS = ("tests/host/test_link.py",)
NETWORK_NAMESPACE = 0x40000000
_BASE = {name: value for name, value in os.environ.items() if not name.endswith(("KEY", "TOKEN"))}
_sending = threading.Lock()


def launch(command, cwd, env, log):
    """As `subprocess.Popen`, in a trusted folder, with the output added to the file `log`."""
    _trust(cwd, env)
    with open(os.devnull) as nothing, log.open("a") as output:
        return _start(command, cwd, env, nothing, output, output)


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


def on_terminal(command, env, terminal):
    """As `subprocess.Popen`, in the foreground of the terminal that has this descriptor."""
    with open(terminal, "rb", closefd=False) as file:
        return _start(command, ".", env, file, file, file)


def _trust(cwd, env):
    from support.trust import trust_if_configured  # As a script, this file has no `support`.

    trust_if_configured(cwd, env)


def _start(command, cwd, env, stdin, stdout, stderr):
    # An interpreter reads these once, as it starts.
    early = [name for name in env if name.startswith(("PYTHON", "LANG", "LC_", "TZ", "SSL_"))]
    if not _is_among(COLD_TESTS) and all(env[name] == _BASE.get(name) for name in early):
        streams = [stream.fileno() for stream in (stdin, stdout, stderr)]
        match command:
            case [program, *_] if program == ROOST:
                return Forked(_source_for(cwd), command, cwd, env, streams)
            case ["nsenter", target, "--net", program, *_] if program == ROOST:
                network = f"/proc/{target.removeprefix('--target=')}/ns/net"
                return Forked(_source_for(cwd), command[3:], cwd, env, streams, network)
    first = take_terminal if stdin.isatty() else None
    return subprocess.Popen(
        command, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr, preexec_fn=first
    )


def _is_among(tests):
    return any(name in os.environ.get("PYTEST_CURRENT_TEST", name) for name in tests)


def take_terminal():
    os.setsid()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    # Tests that run in the background inherit SIG_IGN.
    signal.signal(signal.SIGINT, signal.default_int_handler)


class Forked:
    def __init__(self, source, command, cwd, env, descriptors, network=None):
        self.returncode = None
        self._link, theirs = socket.socketpair()
        with theirs, _sending:
            socket.send_fds(source, [b"."], [theirs.fileno(), source.fileno(), *descriptors])
        request = [list(map(str, command)), os.path.abspath(cwd), dict(env), network]
        self._link.sendall(json.dumps([*request, _is_among(COLD_HOSTS)], default=str).encode())
        self._link.shutdown(socket.SHUT_WR)
        self.pid = self._number()

    def poll(self, seconds=0):
        if self.returncode is None:
            waiting = select.poll()  # A busy server has more descriptors than `select` takes.
            waiting.register(self._link, select.POLLIN)
            if waiting.poll(seconds and seconds * 1000):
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


def _source_for(cwd):
    text, config = os.environ["PYTEST_CURRENT_TEST"], Path(cwd, "agents.yaml")
    with contextlib.suppress(OSError):  # Some tests give it none, or one that cannot be read.
        text += config.read_text(errors="replace") if config.is_file() else ""
    with _sending:
        return _source(*next((HEAVY[one] for one in HEAVY if re.search(one, text)), ()))


@functools.cache
def _source(*modules):
    """It ends when this process and those that it started have, since its socket closes."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", __file__, *modules]
        subprocess.Popen(command, env=_BASE, cwd="/", stdin=theirs, stdout=subprocess.DEVNULL)
    return ours


def _import_what_a_start_does():
    from genai_prices.data_snapshot import get_snapshot

    from roost.app import FEATURES
    from roost.cli import nouns
    from roost.core.settings.kinds import MODULES

    names = [*FEATURES, *MODULES, "roost.api", "roost.run_once", "roost.transport"]
    names += [f"{nouns.__name__}.{noun.name}" for noun in pkgutil.iter_modules(nouns.__path__)]
    names += ["roost.cli.main", "roost.cli.commands.serve", "roost.cli.commands.run"]
    names += [f"roost.runtimes.{name}" for name in ("builtin.loop", "acp.runtime")]
    names += ["roost.runtimes.command.runtime", "roost.host.worker.host"]
    names += ["roost.cluster.coordinator", "roost.store.db.postgres"]
    names += ["sqlalchemy.dialects.sqlite", "rich.table", "uvloop", "tree_sitter_bash"]
    names += [f"uvicorn.protocols.{name}.auto" for name in ("http", "websockets")]
    names += ["tree_sitter", "pathspec", "tzlocal", "pydantic.v1"]
    for name in (*names, *sys.argv[1:]):
        pkgutil.resolve_name(name)
    get_snapshot().find_provider_model("claude-sonnet-4-6", None, "anthropic", None)


def _fork_on_request():
    """Returns only in a new process, and gives the request with its descriptors."""
    requests = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        if not (descriptors := socket.recv_fds(requests, 1, 6)[1]):
            sys.exit()
        if os.fork() == 0:
            break
        for descriptor in descriptors:
            os.close(descriptor)
    requests.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with socket.socket(fileno=descriptors.pop(0)) as link, link.makefile() as text:
        request = json.load(text)
        if pid := os.fork():  # Only a parent learns how a process ended.
            try:
                for descriptor in descriptors:
                    os.close(descriptor)
                link.sendall(b"%10d" % pid)
                link.sendall(b"%10d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            finally:
                os._exit(0)
    return request, descriptors


def _run_request(request, descriptors):
    command, cwd, env, network, has_cold_host = request
    source = socket.socket(fileno=descriptors.pop(0))
    source.set_inheritable(False)
    for number in range(3):
        os.dup2(descriptors[0], number)
        os.close(descriptors.pop(0))
    if network:
        with open(network) as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), NETWORK_NAMESPACE) == 0
    if os.isatty(0):
        take_terminal()
        sys.stdout = sys.__stdout__ = open(1, "w", closefd=False)  # noqa: SIM115
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    if command[0] == ROOST:
        if not has_cold_host:
            _fork_hosts(source, network)
        sys.argv = command
        importlib.import_module("roost.cli.main").main()
    else:
        source.close()
        os.setsid()
        *_, module, folder, _ = command
        sys.argv = [module, folder, str(descriptors[0])]  # The lock has another number here.
        runpy.run_module(module, run_name="__main__")


def _fork_hosts(source, network):
    def start(command, cwd, env, stdin, stdout, stderr, pass_fds, start_new_session):
        assert stdin == subprocess.DEVNULL and start_new_session
        with open(os.devnull) as nothing:
            streams = [stream.fileno() for stream in (nothing, stdout, stderr)]
            return Forked(source, command, cwd, env, [*streams, *pass_fds], network)

    starter = importlib.import_module("roost.host.server.local_hosts")
    starter.subprocess = types.SimpleNamespace(**vars(subprocess) | {"Popen": start})


if __name__ == "__main__":
    gc.disable()
    _import_what_a_start_does()
    gc.freeze()
    gc.enable()
    _run_request(*_fork_on_request())
