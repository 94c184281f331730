"""A network with nothing but loopback, for the real coding agents, and a server inside it.

Use it so:

    @pytest.fixture
    def server(tmp_path):
        with offline() as network:
            yield network.serve(tmp_path, network.model.config(agent("claude"), ...), "claude")
"""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from support.model import ScriptedModel, call
from support.namespace import MODEL_PORT
from support.runtimes import share_runtimes
from support.server import Server, until

KEY = "sk-test-key"
# For each runtime: the format, a model, and its tools for a command and for reading a file.
RUNTIMES = {
    "claude": ("anthropic", "claude-sonnet-4-6", "Bash", ("Read", "file_path")),
    "codex": ("openai-responses", "scripted", "exec_command", None),
    "grok": ("openai", "scripted", "run_terminal_command", ("read_file", "target_file")),
    "pi": ("openai", "scripted", "bash", ("read", "path")),
    "opencode": ("openai", "scripted", "bash", ("read", "filePath")),
    "gemini": ("gemini", "gemini-2.5-pro", "run_shell_command", ("read_file", "file_path")),
}


def agent(runtime, **settings):
    """An entry for `agents`, on the scripted model. Its id is the runtime's name by default."""
    api, model, *_ = RUNTIMES[runtime]
    return {"id": runtime, "runtime": runtime, "provider": api, "model": model, **settings}


def shell(runtime, command):
    """The directive that has the agent run a command, for which it asks."""
    tool = RUNTIMES[runtime][2]
    if runtime == "codex":
        return call(tool, cmd=command, sandbox_permissions="require_escalated", justification="x")
    return call(tool, command=command, **({} if runtime == "pi" else {"description": "x"}))


def read(runtime, path):
    if runtime == "codex":
        return shell(runtime, f"cat {path}")
    tool, key = RUNTIMES[runtime][3]
    return call(tool, **{key: str(path)})


@contextlib.contextmanager
def offline():
    """A `Network`. Skips the test where this machine cannot make one."""
    flags = ["--net"] if os.geteuid() == 0 else ["--net", "--map-root-user"]
    try:
        subprocess.run(["unshare", *flags, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        why = getattr(error, "stderr", None) or error
        pytest.skip(f"Real agents run only in a network namespace, and none can be made: {why}")
    network = Network(flags)
    try:
        yield network
    finally:
        network.close()


class Network:
    def __init__(self, flags):
        self._channel, theirs = socket.socketpair()
        self._lock = threading.Lock()
        with theirs:
            self._holder = subprocess.Popen(
                ["unshare", *flags, sys.executable, "-m", "support.namespace"],
                cwd=Path(__file__).parents[1],
                stdin=theirs,
                stdout=subprocess.PIPE,
            )
        assert int(self._holder.stdout.readline()) == MODEL_PORT
        self._name = os.readlink(f"/proc/{self._holder.pid}/ns/net")
        assert self._name != os.readlink("/proc/self/ns/net")
        user = ["--user", "--preserve-credentials"] if "--map-root-user" in flags else []
        self.enter = ["nsenter", f"--target={self._holder.pid}", "--net", *user]
        """Put before a command, runs it inside as the same process."""
        self.model = InsideModel(self)
        self._servers = []

    def _socket(self):
        with self._lock:
            self._channel.send(b"?")
            return socket.socket(fileno=socket.recv_fds(self._channel, 1, 1)[1][0])

    def listen(self, address="127.0.0.1"):
        """A listening socket on a free port inside."""
        inside = self._socket()
        inside.bind((address, 0))
        inside.listen()
        return inside

    def connect(self, port):
        """An HTTP connection to a port inside."""
        inside = self._socket()
        inside.settimeout(170)
        try:
            inside.connect(("127.0.0.1", port))
        except OSError:
            inside.close()
            raise
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.sock = inside
        return connection

    def serve(self, folder, config, *runtimes, env=None):
        """The real server, with its configuration in `folder` and its state in `folder/roost`."""
        share_runtimes(folder / "roost", *runtimes)
        (folder / "user").mkdir(exist_ok=True)
        server = InsideServer(self, folder, folder / "roost")
        # A fixture that outlives a test starts before that test's own isolation.
        kept = ("PATH", "ROOST_HOME", "ROOST_OWNER_TOKEN")
        server.env = {name: server.env[name] for name in kept} | {"HOME": str(folder / "user")}
        server.env |= env or {}
        server.configure(config)
        self._servers.append(server)
        return server.start()

    def processes(self):
        """All that run inside, but for the scripted model."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{process.pid}/ns/net") == self._name:
                    found.append(process)
        return [process for process in found if process.pid != self._holder.pid]

    def processes_of(self, run):
        """The agent that serves the run's session, and after it all that it started."""
        inside, session = self.processes(), run["sessionId"]
        marked = [p for p in inside if session in environ(p).get("ROOST_PROCESS", "")]
        found = []
        for process in marked:
            with contextlib.suppress(psutil.Error):
                if process.parent() not in marked:
                    found += [process, *process.children(recursive=True)]
        return found

    def close(self):
        until(lambda: not kill(self.processes()))
        for server in self._servers:
            server.process.wait()
        self._holder.kill()
        self._holder.communicate()
        self._channel.close()


def environ(process):
    """Empty for a process that has ended."""
    try:
        return process.environ()
    except psutil.Error:
        return {}


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    return processes


class InsideServer(Server):
    def __init__(self, network, folder, home):
        super().__init__(folder, home)
        self.network = network
        self.command = [*network.enter, *self.command]

    def open(self, method, path, body=None, headers=None):
        sent = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        connection = self.network.connect(self.port)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, data, sent | (headers or {}) | {"Connection": "close"})
        return connection.getresponse()


class InsideModel(ScriptedModel):
    """Its `requests` also have each `body`, and its `config` has a provider for every format."""

    def __init__(self, network):
        self.url = f"http://127.0.0.1:{MODEL_PORT}"
        self._network = network

    def config(self, *agents, **config):
        prices = {"scripted": {"input": 1, "output": 1}}
        providers = {api: self.provider(api, prices=prices) for api, *_ in RUNTIMES.values()}
        agents = [{"sandbox": "off"} | entry for entry in agents]
        return {"providers": providers, "agents": agents, **config}

    def requests(self, method="GET"):
        with contextlib.closing(self._network.connect(MODEL_PORT)) as connection:
            connection.request(method, "/requests")
            return json.load(connection.getresponse())
