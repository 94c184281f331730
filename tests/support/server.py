"""The real server as a process, and a plain HTTP client for it."""

import contextlib
import copy
import http.client
import json
import os
import re
import socket
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from roost.host.folders import running_hosts
from support import warm
from support.databases import execute
from support.warm import ROOST

TOKEN = "test-owner-token"
ENDED = ("completed", "failed", "cancelled", "expired")


def until(condition, seconds=60):
    """Poll until `condition` gives something true, and return that."""
    start = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - start
        assert waited < seconds, "the condition never held"
        # Asking takes processor time from what is waited for, so a long wait asks less often.
        time.sleep(min(0.02 + waited / 20, 0.1))
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: object


class Frame(NamedTuple):
    id: int
    event: str
    data: dict


def frames(response):
    """The whole events of a stream, until it ends or breaks."""
    fields = {}
    try:
        for line in response:
            name, _, value = line.decode().rstrip("\n").partition(": ")
            if name:
                fields[name] = value
            elif line == b"\n" and fields:
                yield Frame(int(fields["id"]), fields["event"], json.loads(fields["data"]))
                fields = {}
    except (http.client.IncompleteRead, ConnectionError):
        return


def of_type(events, name):
    return [frame.data for frame in events if frame.event == name]


def tool_results(events):
    return [data["result"] for data in of_type(events, "tool_result")]


def notices(events, subtype="warning"):
    return [data["message"] for data in of_type(events, "system") if data["subtype"] == subtype]


def assert_whole(server, run, heard):
    """What a client heard over all its connections is the log: each event once, in order."""
    assert heard == server.events(run)
    assert [frame.id for frame in heard] == list(range(1, len(heard) + 1))
    assert [frame.event for frame in heard].count("result") == 1
    assert heard[-1].event == "done"


class Server:
    new_database = staticmethod(lambda: None)
    """Gives the default for `database`. `--database postgresql` replaces it."""

    def __init__(self, folder, home, arguments=(), env=None, database=..., port=None):
        self.folder, self.home = Path(folder), Path(home)
        self.database = self.new_database() if database is ... else database
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = [ROOST, "serve", "--port", str(self.port), *arguments]
        self.env = {
            **os.environ,
            "ROOST_HOME": str(home),
            "ROOST_OWNER_TOKEN": TOKEN,
            **(env or {}),
        }
        self._output = self.home.with_suffix(".log")
        self.process = None
        self.token = TOKEN

    def configure(self, config):
        config = ({"database": self.database} if self.database else {}) | config
        text = json.dumps(config, indent=1)
        agents = config.get("agents", [])
        if any(one.get("cwd") == "." and one.get("sandbox") != "off" for one in agents):
            # A key is refused in a file that lies in a sandboxed agent's workspace.
            text = text.replace('"sk-test-key"', '"${SCRIPTED_KEY}"')
            self.env["SCRIPTED_KEY"] = "sk-test-key"
        (self.folder / "agents.yaml").write_text(text)

    def start(self):
        self.process = warm.launch(self.command, self.folder, self.env, self._output)
        until(self._is_up)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def close(self):
        """End the server and all that it started, without waiting for its runs."""
        roots = self.hosts() + ([self.process.pid] if self.process.poll() is None else [])
        for pid in reversed(roots):
            with contextlib.suppress(psutil.NoSuchProcess):
                root = psutil.Process(pid)
                for process in (root, *root.children(recursive=True)):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
        self.process.wait()

    def hosts(self):
        """The ids of the host processes that run."""
        return running_hosts(self.home)

    def roost(self, *arguments, stdin=""):
        """Run a command beside the server."""
        env = self.env | ({} if self.token == TOKEN else {"ROOST_TOKEN": self.token})
        return warm.run([ROOST, *arguments], stdin, self.folder, env)

    def sql(self, statement):
        return execute(self.home, self.database, statement)

    def stored(self):
        """The database's bytes, in which to look for what must not be there."""
        if not self.database:
            return b"".join(path.read_bytes() for path in self.home.glob("roost.db*"))
        tables = self.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        return repr([self.sql(f"SELECT * FROM {table}") for (table,) in tables]).encode()

    def holding(self, token):
        """The same server, as whoever has this token."""
        other = copy.copy(self)
        other.token = token
        return other

    def user(self, name, **roles):
        """The same server, as a new user who has these roles, by namespace."""
        assert self.post("/v1/users", {"name": name}).status == 201
        for namespace, role in roles.items():
            path = f"/v1/namespaces/{namespace}/members/{name}"
            assert self.request("PUT", path, {"role": role}).status == 200
        return self.holding(self.post("/v1/tokens", {"user": name}).body["token"])

    @property
    def output(self):
        return self._output.read_text()

    def open(self, method, path, body=None, headers=None):
        sent = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        sent = {name: value for name, value in (sent | (headers or {})).items() if value}
        data = json.dumps(body) if isinstance(body, dict) else body
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request(method, path, data, sent | {"Connection": "close"})
        return connection.getresponse()

    def request(self, method, path, body=None, headers=None):
        with self.open(method, path, body, headers) as response:
            # A session's stream has no end.
            is_endless = response.status == 200 and re.match("/v1/sessions/.*/events", path)
            data = b"" if is_endless else response.read()
            is_json = response.headers.get_content_type().endswith(("/json", "+json"))
            return Reply(response.status, response.headers, json.loads(data) if is_json else data)

    def get(self, path):
        reply = self.request("GET", path)
        assert reply.status == 200, reply.body
        return reply.body

    def post(self, path, body=None, headers=None):
        return self.request("POST", path, body, headers)

    def run(self, agent, message, **fields):
        """A blocking run. Gives the run object."""
        reply = self.post(
            f"/v1/agents/{agent}/runs", {"message": message, "stream": False} | fields
        )
        assert reply.status in (200, 502), reply.body
        return reply.body

    def submit(self, agent, message, **fields):
        body = {"message": message, "background": True} | fields
        reply = self.post(f"/v1/agents/{agent}/runs", body)
        assert reply.status == 202, reply.body
        return reply.body

    def stream(self, agent, message, **fields):
        with self.open("POST", f"/v1/agents/{agent}/runs", {"message": message} | fields) as answer:
            assert answer.status == 200, answer.read()
            return list(frames(answer))

    def follow(self, run, after=0):
        path = f"/v1/runs/{run['runId']}/events"
        with self.open("GET", path, headers={"Last-Event-ID": str(after)}) as response:
            yield from frames(response)

    def events(self, run, after=0):
        return list(self.follow(run, after))

    def wait(self, run):
        """Until the run ends or waits on a person."""
        return self.get(f"/v1/runs/{run['runId']}?wait=100")

    def approval(self, run):
        waiting = self.wait(run)
        assert waiting["state"] == "waiting", waiting
        return waiting["approvals"][0]

    def decide(self, approval, decision, **fields):
        return self.post(f"/v1/approvals/{approval['approvalId']}", {"decision": decision} | fields)

    def cancel(self, run):
        return self.post(f"/v1/runs/{run['runId']}/cancel")

    def _is_up(self):
        assert self.process.poll() is None, self.output
        try:
            return self.request("GET", "/health").status == 200
        except OSError:
            return False


def module_server(tmp_path_factory, config, port=None, **env):
    """For a fixture that outlives a test, and so starts before that test's own isolation."""
    home = tmp_path_factory.mktemp("state") / "roost"
    server = Server(tmp_path_factory.mktemp("folder"), home, port=port)
    kept = {name: server.env[name] for name in ("PATH", "ROOST_HOME", "ROOST_OWNER_TOKEN")}
    server.env = kept | {"HOME": str(tmp_path_factory.mktemp("user")), **env}
    server.configure(config)
    yield server.start()
    server.close()
