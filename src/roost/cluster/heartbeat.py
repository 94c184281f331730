"""Keeps this replica in the cluster, and takes out those that have fallen silent."""

import logging
import math
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from roost.cluster import jobs, join_checks
from roost.cluster.jobs import Jobs, Survey
from roost.cluster.membership import Membership
from roost.cluster.replica import Replica
from roost.core.errors import RoostError
from roost.core.settings.config import ResolvedConfig
from roost.engine.agents.catalog import Catalog
from roost.identity.credentials import owner_token
from roost.identity.key import NodeKey
from roost.store.db.backend import StorageUnavailable
from roost.store.db.database import Database

logger = logging.getLogger(__name__)
BEAT_SECONDS = 3


@dataclass
class Heartbeat:
    _database: Database
    _catalog: Catalog
    _key: NodeKey
    _replica: Replica
    _membership: Membership
    _jobs: Jobs

    def __post_init__(self) -> None:
        self._steady_since = math.inf
        self._differences: list[str] = []
        self._reported: list[str] = []
        self._digests: tuple[ResolvedConfig, dict[str, str]] | None = None

    @property
    def is_due(self) -> bool:
        replica = self._replica
        seconds = min(BEAT_SECONDS, replica.takeover / 6)
        return time.monotonic() - replica.beat_at > seconds - replica.tick / 2

    @property
    def digests(self) -> dict[str, str]:
        home, loaded = self._catalog.home, self._catalog.loaded
        if not (self._digests and self._digests[0] is loaded):
            self._digests = loaded, join_checks.digests(loaded, owner_token(home), self._key)
        return self._digests[1]

    async def join(self) -> None:
        """Raises `RoostError` if this replica does not share what it must."""
        await self._database.write(jobs.install)
        await self._enter(await self._jobs.silent(self._replica.takeover))
        logger.info("In the cluster as %s", self._replica.name)

    async def rejoin(self) -> None:
        logger.warning("This replica was silent for too long, and its runs were taken over")
        if await self._database.read(self._membership.is_name_taken):
            # A clone of this machine has joined under the same name.
            self._replica.name = join_checks.name_of(self._catalog.home, is_taken=True)
        await self._enter(None)

    async def beat(self, workers: Collection[int]) -> Survey | None:
        """Gives None when this replica has been found silent.

        `workers` are those of the replicas, read before this call, so each was alive once.
        """
        replica, began = self._replica, time.monotonic()
        await self._jobs.beat(replica.worker)
        # After an outage every heartbeat is old. Only one who has been watching may judge.
        is_steady = time.monotonic() - replica.beat_at < replica.takeover / 2
        may_judge = is_steady and began - self._steady_since >= replica.takeover
        if may_judge:
            await self._jobs.remove_silent(replica.takeover)
        survey = await self._jobs.survey(replica.worker)
        if replica.worker not in survey.alive:
            return None
        self.note_beat(began)
        self._report_differences()
        if may_judge and (silent := set(workers) - survey.alive):
            for name in await self._database.write(lambda c: self._membership.give_up(c, silent)):
                logger.warning("The replica %s is silent, so the others take over its runs", name)
        return survey

    def note_beat(self, began: float) -> None:
        replica, now = self._replica, time.monotonic()
        if now - replica.beat_at > replica.takeover / 2:
            self._steady_since = now
        replica.note_beat(began)

    async def leave(self) -> None:
        if await self._database.write(self._membership.leave):
            await self._jobs.unregister(self._replica.worker)

    def _report_differences(self) -> None:
        """Logs what has differed for two heartbeats. An edit reaches the replicas one by one."""
        earlier, self._differences = self._differences, self._replica.differences()
        if earlier == self._differences != self._reported:
            self._reported = earlier
            for sentence in earlier:
                logger.error("%s Give all replicas the same.", sentence)
            if not earlier:
                logger.info("The replicas have the same configuration again")

    async def _enter(self, silent: list[int] | None) -> None:
        """Joins as a new worker. A first join gives the `silent` workers, and checks the rest."""
        replica, digests = self._replica, self.digests

        def join(connection: Connection, worker: int) -> bool:
            if silent is not None:
                join_checks.check_digests(connection, replica.name, digests, silent)
                join_checks.check_folders(connection, self._catalog.home)
            return self._membership.join(connection, worker, digests)

        while True:
            began, worker = time.monotonic(), await self._jobs.register()
            try:
                if await self._database.write(partial(join, worker=worker)):
                    break
            except RoostError:
                with suppress(StorageUnavailable):
                    await self._jobs.unregister(worker)
                raise
            await self._jobs.unregister(worker)
        replica.worker = worker
        await replica.catch_up()  # Until then it may take itself for the leader.
        self.note_beat(began)
