"""Gives the node's metrics, which include only what the caller may see."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

import psutil
from sqlalchemy import Connection

from roost.core.access import Principal
from roost.core.budget import Usage
from roost.core.run import UNFINISHED, State
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller
from roost.engine.feature import Feature, RunEnd
from roost.engine.operation import operation
from roost.engine.runs.queue import Queue
from roost.features.remote_hosts.operations import HostOperations
from roost.store import approvals, runs, spend
from roost.store.db.database import Database

ENDED = [state for state in get_args(State) if state not in UNFINISHED]
BOUNDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
BUCKETS = {str(float(bound)): bound for bound in BOUNDS} | {"+Inf": math.inf}
Counts = Counter[tuple[str, str]]
"""It counts by "state" and a state, or by a histogram's name and a bucket or "milliseconds"."""


class Sample(NamedTuple):
    labels: dict[str, str]
    value: float
    suffix: str = ""


class Metric(NamedTuple):
    name: str
    type: Literal["counter", "gauge", "histogram"]
    help: str
    samples: Sequence[Sample]


@dataclass(frozen=True)
class Metrics(Feature):
    database: Database
    catalog: Catalog
    queue: Queue
    hosts: HostOperations
    _counts: dict[tuple[str, str], Counts] = field(default_factory=lambda: defaultdict(Counter))
    """It counts ended runs by agent and user, in memory, so that a run pays no write."""

    def run_ended(self, connection: Connection, end: RunEnd) -> None:
        end.after_commit.append(lambda: self._count(end))

    def _count(self, end: RunEnd) -> None:
        counts = self._counts[end.run.agent_id, end.run.owner]
        counts["state", end.run.state] += 1
        _observe(counts, "run_duration", end.progress.duration_ms)
        if end.progress.first_token_ms is not None:
            _observe(counts, "time_to_first_token", end.progress.first_token_ms)

    @operation("anyone", reads_only=True)
    async def measure(self, caller: Caller) -> list[Metric]:
        """Give the metrics for a monitoring system."""
        principal, agents = caller.principal, self.catalog.resolved.agents
        # Only the agents of today are labels, and each has all its series from the start.
        seen = [name for name in agents if principal.has("viewer", agents[name].agent.namespace)]
        ended: dict[str, Counts] = {name: Counter() for name in seen}
        for (name, user), counts in self._counts.items():
            if name in ended and principal.sees(agents[name].agent.namespace, user):
                ended[name] += counts
        stored = await self.database.read(lambda c: list(_stored(c, principal, seen)))
        hosts = await self.hosts.list_hosts(caller)
        online = [Sample({"host": host.name}, int(host.online)) for host in hosts]
        return [
            *stored,
            *_ended(ended),
            Metric("roost_host_online", "gauge", "1 while a joined host has a link.", online),
            *(self._process() if principal.is_owner else ()),
        ]

    def _process(self) -> Iterator[Metric]:
        process = psutil.Process()
        cpu = Sample({}, sum(process.cpu_times()[:2]))
        yield Metric("process_cpu_seconds_total", "counter", "User and system time.", [cpu])
        for name, text, value in (
            ("process_resident_memory_bytes", "Resident memory.", process.memory_info().rss),
            ("process_open_fds", "Open file descriptors.", process.num_fds()),
            ("process_start_time_seconds", "When the process started.", process.create_time()),
            ("roost_queue_depth", "Runs in this process that have not started.", self.queue.queued),
            ("roost_slots_used", "Runs that work in this process now.", self.queue.working),
            ("roost_slots", "server.maxRunning.", self.catalog.config.server.max_running),
        ):
            yield Metric(name, "gauge", text, [Sample({}, value)])


def _stored(connection: Connection, principal: Principal, agents: list[str]) -> Iterator[Metric]:
    counts: dict[tuple[str, str], int] = {(a, state): 0 for a in agents for state in UNFINISHED}
    counts |= runs.count_unfinished(connection, principal)
    samples = [Sample({"agent": a, "state": state}, n) for (a, state), n in counts.items()]
    yield Metric("roost_runs", "gauge", "Runs that have not ended.", samples)

    pending = dict.fromkeys(agents, 0) | approvals.count_pending(connection, principal)
    samples = [Sample({"agent": agent}, count) for agent, count in pending.items()]
    yield Metric("roost_approvals_pending", "gauge", "Approvals that wait on a person.", samples)

    totals = {row.agent_id: row for row in spend.totals(connection, principal, ["agent_id"])}

    def total(column: str, **labels: str) -> list[Sample]:
        # Rounded, since the last digits of a sum depend on its order, and a fall reads as a reset.
        return [
            Sample({"agent": agent, **labels}, round(getattr(totals.get(agent), column, 0), 8))
            for agent in agents
        ]

    for name, column, text in (
        ("runs_accepted", "runs", "Runs that were accepted."),
        ("model_calls", "calls", "Model calls that were charged."),
        ("unpriced_model_calls", "unpriced_calls", "Model calls with no known price."),
        ("spend_usd", "usd", "What the model calls with a known price cost."),
    ):
        yield Metric(f"roost_{name}_total", "counter", text, total(column))
    kinds = [total(column, type=column.removesuffix("_tokens")) for column in Usage.model_fields]
    samples = [sample for kind in kinds for sample in kind]
    yield Metric("roost_tokens_total", "counter", "Tokens. The types do not overlap.", samples)


def _observe(counts: Counts, histogram: str, milliseconds: int) -> None:
    """Counts a time in the lowest bucket that holds it. A scrape adds the buckets up."""
    lowest = next(le for le, bound in BUCKETS.items() if milliseconds / 1000 <= bound)
    counts[histogram, lowest] += 1
    counts[histogram, "milliseconds"] += milliseconds


def _ended(ended: dict[str, Counts]) -> Iterator[Metric]:
    samples = [
        Sample({"agent": agent, "state": state}, counts["state", state])
        for agent, counts in ended.items()
        for state in ENDED
    ]
    yield Metric("roost_runs_ended_total", "counter", "Runs that this process ended.", samples)
    for name, text in (
        ("run_duration", "Working time of the runs that this process ended."),
        ("time_to_first_token", "From a run's acceptance to its first output."),
    ):
        samples = []
        for agent, counts in ended.items():
            total = 0
            for le in BUCKETS:
                total += counts[name, le]
                samples.append(Sample({"agent": agent, "le": le}, total, "_bucket"))
            samples.append(Sample({"agent": agent}, counts[name, "milliseconds"] / 1000, "_sum"))
            samples.append(Sample({"agent": agent}, total, "_count"))
        yield Metric(f"roost_{name}_seconds", "histogram", text, samples)
