"""Starts, stops and hands over the runs of the sessions that this replica holds."""

import asyncio
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select

from roost.cluster.leader_calls import LeaderCalls
from roost.cluster.links import ClusterLinks
from roost.cluster.news import HeldRun, News
from roost.cluster.notify import ENDED, LOGGED, RELEASE, WORK, PgNotify
from roost.cluster.placement import Placement
from roost.cluster.replica import Replica
from roost.core.events import Event, Logged
from roost.core.rows import RelayRow, RunRow
from roost.engine.engine import Engine
from roost.engine.runs.active import ActiveRun
from roost.engine.runs.recovery import Recovered
from roost.features.inbox.operations import InboxOperations
from roost.features.remote_hosts.host import JOINED
from roost.host.protocol import attempt_key
from roost.store import run_tree
from roost.store.db.statements import values_of
from roost.store.tables.cluster import relays
from roost.store.tables.work import IS_OPEN
from roost.store.tables.work import runs as table


@dataclass
class HeldRuns:
    _engine: Engine
    _signals: PgNotify
    _replica: Replica
    _placement: Placement
    _links: ClusterLinks
    _leader_calls: LeaderCalls
    _inbox_operations: InboxOperations

    def __post_init__(self) -> None:
        self._active = self._engine.active
        self._handing_over: set[str] = set()
        """The runs of these sessions are stopping here, to be placed anew. None is claimed."""
        self._awaited: set[str] = set()
        """A round has passed over the sessions of these runs, since they were being stored."""
        self._relayed: dict[str, int] = {}
        """It has, for each run, the number of the last relayed event that its log was given."""

    @property
    def is_busy(self) -> bool:
        return bool(self._active)

    def to_hand_over(self, held: Sequence[HeldRun]) -> set[str]:
        """Gives the sessions that have stopped here, and are to be placed anew."""
        leaving = {run.session_id for run in held} if self._replica.is_leaving else set()
        at_work = {active.run.session_id for active in self._active.values()}
        return (self._handing_over | leaving) - at_work

    def handed_over(self, session_ids: set[str]) -> None:
        self._handing_over -= session_ids
        if not self._replica.is_leaving:
            self._signals.send_here(WORK)  # They may have been placed here again.

    def to_claim(self, held: Sequence[HeldRun]) -> list[HeldRun]:
        """Gives the runs that are to start here, in their order."""
        if self._replica.is_leaving:
            return []
        # It may come back while its first run still stops here, and the next must not overtake.
        actives = self._active.values()
        lost = {active.run.session_id for active in actives if active.log.is_superseded}
        closed, wanted = self._handing_over | lost, []
        for run in held:
            if run.id in self._placement.arriving:  # Whoever stores it may start it.
                closed.add(run.session_id)
                self._awaited.add(run.id)
            elif run.id not in self._active and run.session_id not in closed:
                wanted.append(run)
        return wanted

    def apply(self, found: News, claimed: Sequence[tuple[RunRow, Recovered]]) -> None:
        for run, recovered in [] if self._replica.is_leaving else claimed:
            self._engine.start(run, recovered)
            self._signals.send_here(LOGGED, str(run.number))
        for held in found.held:
            if held.cancel_requested and (active := self._active.get(held.id)):
                active.cancel()
        for run_id, approval_id in found.decided:
            if active := self._active.get(run_id):
                active.notify(approval_id)
        for row in found.relayed:
            self._pass_on(row)
        calls = [] if self._replica.is_leaving else self._leader_calls.owed(found.calls)
        self.perform_calls(calls)
        self._hand_over_misplaced()

    def abandon(self) -> None:
        """Gives up its runs, which are no longer this replica's."""
        for active in self._active.values():
            active.abandon()
        self._links.end_all()
        self.perform_calls([])

    @contextmanager
    def arriving(self, run_id: str) -> Iterator[None]:
        """Keeps a slot for a run while it is stored, if there is one, and keeps rounds from it."""
        self._placement.arriving[run_id] = self._placement.room > 0
        try:
            yield
        finally:
            del self._placement.arriving[run_id]
            if run_id in self._awaited:
                self._awaited.remove(run_id)
                self._signals.send_here(WORK)

    def forget(self, active: ActiveRun) -> None:
        run = active.run
        self._relayed.pop(run.id, None)
        if active.end is None:
            self._inbox_operations.inboxes.forget(run)
            if (
                self._engine.is_stopping
                or run.session_id in self._handing_over
                or active.log.is_superseded
            ):
                self._signals.send_here(WORK)
            return
        self._signals.send_here(ENDED, run.id)
        self._signals.send_here(LOGGED, str(run.number))
        if active.end.cancelled:
            self._signals.send(WORK)
        host, ended = active.end.run.host or "", active.end.run
        if host.startswith(JOINED) and self._links.is_elsewhere(host.removeprefix(JOINED)):
            attempt = [host, attempt_key(ended.id, ended.attempt), ended.host_cursor]
            self._signals.send_to_others(RELEASE, json.dumps(attempt))

    def pass_up(self, run: RunRow, event: Event) -> None:
        def tell(stored: asyncio.Future[None]) -> None:
            if stored.exception() is None:
                self._signals.send(WORK)

        log, above = self._active[run.id].log, run_tree.steps(run.lineage)
        log.commit(lambda c: _relay(c, above, event)).add_done_callback(tell)

    def _pass_on(self, row: RelayRow) -> None:
        active = self._active.get(row.run_id)
        if active and row.number > self._relayed.get(row.run_id, 0):
            self._relayed[row.run_id] = row.number
            if active.log.last_id:
                active.log.append(Logged(0, row.type, row.data).parse())
            active.log.defer(lambda c: c.execute(delete(relays).filter_by(number=row.number)))

    def _hand_over_misplaced(self) -> None:
        """Stops the sessions that belong where their joined host is connected, or at the leader."""
        members, seen = self._replica.members, set()
        for active in self._active.values():
            session_id = active.run.session_id
            if session_id not in seen and not active.log.is_superseded:
                seen.add(session_id)
                needed = self._placement.needed(members, active.run, active.host)
                if needed and needed != self._replica.name:
                    self._handing_over.add(session_id)
            if session_id in self._handing_over:
                active.stop(0)

    def perform_calls(self, calls: Sequence[str]) -> None:
        self._leader_calls.perform(self._engine, self._inbox_operations, calls)


def _relay(connection: Connection, above: Iterable[str], event: Event) -> None:
    query = select(table.c.id).where(table.c.id.in_(above), IS_OPEN)
    for run_id in connection.scalars(query).all():
        row = RelayRow(run_id=run_id, type=event.type, data=event.model_dump_json())
        connection.execute(insert(relays), values_of(row))
