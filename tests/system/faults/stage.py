"""All the processes of the fault test: replicas, a joined host, and relays that can be cut."""

import os
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil

from support.agents import kill
from support.cluster import Cluster
from support.fake_agent import launch
from support.hosts import Joined, Relay, host_token
from support.server import Server, is_alive
from support.workflows import Repository
from system.faults import work


class Stage:
    """One server on SQLite, or with a `database` a cluster."""

    def __init__(self, folder, model, database, count):
        self.folder, self._model = folder, model
        self.joined = None
        self._starter, self._restarts = ThreadPoolExecutor(8), {}
        self.link = _relay(self._dial_a_replica)
        self.provider = _relay(lambda: _dial(int(model.url.rpartition(":")[2])))
        if database:
            cluster = Cluster(folder, database, takeover=4)
            self.replicas = [cluster.add() for _ in range(count)]
        else:
            (folder / "config").mkdir()
            self.replicas = [Server(folder / "config", folder / "home", database=None)]

    def start(self, runs):
        runtimes = {"fake": launch()}
        providers = {"scripted": self._model.provider(baseUrl=self.provider.url)}
        config = self._model.config(*work.BUILTIN_AGENTS, providers=providers, runtimes=runtimes)
        names = dict.fromkeys(map(work.repository_of, range(runs)))
        self.shops = {name: Repository(self.replicas[0].folder / name) for name in names}
        config["agents"] += [work.LOCAL_ACP, *map(work.workflow_in, names)]
        self.replicas[0].configure(config | {"budget": {"dayUsd": 1_000_000}})
        list(self._starter.map(Server.start, self.replicas))
        token = host_token(self.replicas[0], "laptop")
        self.joined = Joined(self.folder / "laptop", token, "--hub", self.link.url)
        self.joined.configure({"runtimes": runtimes, "agents": [work.JOINED_ACP]}).start()

    def kill_and_restart(self, which):
        """The test goes on meanwhile, so faults overlap."""
        if which in self._restarts:
            self._restarts[which].result()
        which.process.kill()
        which.process.wait()
        self._restarts[which] = self._starter.submit(which.start)

    def wait_for_restarts(self):
        for restart in self._restarts.values():
            restart.result()

    def replica_above(self, pid):
        above = {process.pid for process in psutil.Process(pid).parents()}
        return next(replica for replica in self.replicas if replica.process.pid in above)

    def stop(self):
        """As an operator would."""
        self.joined.process.terminate()
        self.joined.process.wait(60)

        for replica in self.replicas:
            assert replica.stop() == 0, replica.output

    def processes(self):
        """Those that run in the test's own folder, as all that it causes to start do."""
        found = []
        for process in psutil.process_iter(["cwd"]):
            is_inside = f"{process.info['cwd']}/".startswith(f"{self.folder}/")
            if is_inside and process.pid != os.getpid() and is_alive(process.pid):
                found.append(process)
        return found

    def logs(self):
        hosts = (log.read_text() for log in self.folder.glob("home*/hosts/*/log"))
        return [*(each.output for each in (*self.replicas, self.joined)), *hosts]

    def close(self):
        self._starter.shutdown()
        kill(self.processes())
        for each in (*self.replicas, self.joined):
            if getattr(each, "process", None):
                each.process.wait()
        self.link.close()
        self.provider.close()

    def _dial_a_replica(self):
        return _dial(random.choice(self.replicas).port)


def _relay(dial):
    return Relay(socket.create_server(("127.0.0.1", 0)), dial)


def _dial(port):
    return socket.create_connection(("127.0.0.1", port))
