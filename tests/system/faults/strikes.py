"""The faults. Each is given a victim that is at work."""

import signal

import psutil

from support.server import until

KILLS = ["server", "host", "agent", "joined host", "agent", "server", "agent"]
# The agent whose run each fault hits.
VICTIMS = {
    "server": "fix",  # A workflow, and with it the built-in loop of its step.
    "host": "acp",
    "agent": "acp",
    "joined host": "far",
    "link": "far",
    "provider": "open",
    "freeze": "open",
    "postgresql": "open",
}


def plan(random, kills, is_cluster):
    """The kills, and each other fault once for every 20 of them."""
    others = ["link", "provider", *(["freeze", "postgresql"] if is_cluster else [])]
    faults = [KILLS[n % len(KILLS)] for n in range(kills)] + others * max(1, kills // 20)
    return random.sample(faults, len(faults))


class Strikes:
    """After a kill or a freeze the victim's gate stays shut, so only Roost can end its process."""

    def __init__(self, stage, work, postgres):
        self._stage, self._work, self._postgres = stage, work, postgres

    def strike(self, run, pid):
        getattr(self, f"_{run.victim_of.replace(' ', '_')}")(run, pid)

    def _server(self, run, pid):
        self._stage.kill_and_restart(self._stage.replica_above(pid))

    def _host(self, run, pid):
        host = psutil.Process(pid).parent()
        assert host.pid in [pid for replica in self._stage.replicas for pid in replica.hosts()]
        host.kill()

    def _agent(self, run, pid):
        psutil.Process(pid).kill()

    def _joined_host(self, run, pid):
        self._stage.kill_and_restart(self._stage.joined)

    def _link(self, run, pid):
        self._cut(self._stage.link, run)

    def _provider(self, run, pid):
        self._cut(self._stage.provider, run)

    def _cut(self, relay, run):
        before = relay.refused
        relay.cut()
        self._work.gate(run).touch()
        until(lambda: relay.refused > before)
        relay.mend()

    def _freeze(self, run, pid):
        self._stage.wait_for_restarts()
        replica = self._stage.replica_above(pid)
        attempt = f"SELECT attempt FROM runs WHERE idempotency_key = '{run.name}'"
        before = replica.sql(attempt)
        replica.process.send_signal(signal.SIGSTOP)
        try:
            until(lambda: replica.sql(attempt) != before)
        finally:
            replica.process.send_signal(signal.SIGCONT)

    def _postgresql(self, run, pid):
        self._stage.wait_for_restarts()
        self._postgres.stop(crash=True)
        self._work.gate(run).touch()
        for replica in self._stage.replicas:
            assert replica.request("GET", "/v1/runs").body["code"] == "storage_unavailable"
        self._postgres.start()
