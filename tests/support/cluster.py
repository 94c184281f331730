"""Replicas on one PostgreSQL, each a real `roost serve` with a home of its own."""

import os
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from support.model import call
from support.postgres import execute
from support.server import Server, until


class Cluster:
    """They read one agents.yaml in `folder`, and share what the manual says they must."""

    def __init__(self, folder, database, takeover=3, key=None):
        self.folder, self.database = folder, database
        self.env = {"ROOST_TAKEOVER_SECONDS": str(takeover)}
        self.replicas = []
        self._key = key or os.urandom(32).hex()

    def add(self, env=None):
        """A replica that is not started yet."""
        home = self.folder / f"home-{len(self.replicas)}"
        home.mkdir(0o700, parents=True)
        (home / "node.key").write_text(self._key)
        for name in ("workspaces", "clones", "homes"):
            (self.folder / "shared" / name).mkdir(parents=True, exist_ok=True)
            (home / name).symlink_to(self.folder / "shared" / name)
        (self.folder / "config").mkdir(exist_ok=True)
        replica = Server(self.folder / "config", home, database=self.database)
        # It may start before any test's own isolation.
        own = {name: replica.env[name] for name in ("ROOST_HOME", "ROOST_OWNER_TOKEN", "PATH")}
        replica.env = own | {"HOME": str(self.folder)} | self.env | (env or {})
        self.replicas.append(replica)
        return replica

    def start(self, config, count=2):
        replicas = [self.add() for _ in range(count)]
        replicas[0].configure(config)
        with ThreadPoolExecutor() as pool:
            list(pool.map(Server.start, replicas))
        return self.serving()

    def serving(self):
        """The replicas that are in the cluster, the leader first."""
        by_name = {name_of(replica): replica for replica in self.replicas if replica.process}
        rows = self.sql("SELECT name FROM replicas WHERE is_serving ORDER BY worker")
        return [by_name[name] for (name,) in rows]

    def holder(self, run):
        """The replica that has the run, or last had it."""
        query = f"SELECT replica FROM runs WHERE id = '{run['runId']}'"
        name = until(lambda: self.sql(query)[0][0])
        return next(one for one in self.replicas if one.process and name_of(one) == name)

    def sql(self, statement):
        return execute(self.database, statement)

    def close(self):
        for replica in self.replicas:
            if replica.process:
                replica.close()


def name_of(replica):
    return replica.output.rpartition("In the cluster as ")[2].partition("\n")[0]


@contextmanager
def frozen(replica):
    replica.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        replica.process.send_signal(signal.SIGCONT)


class Gate:
    """A tool call that notes each start of its process, and lasts until it is opened."""

    def __init__(self, folder):
        self._path = folder / uuid.uuid4().hex
        self.command = f"echo $$ >> {self._path}; until [ -e {self._path}.go ]; do sleep 0.1; done"
        self.call = call("Bash", command=self.command)

    @property
    def starts(self):
        return self._path.read_text().split() if self._path.exists() else []

    def reached(self):
        """Waits for its process, and gives the id."""
        return until(lambda: self.starts)[0]

    def open(self):
        self._path.with_suffix(".go").touch()
