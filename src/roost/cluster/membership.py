"""Joins the cluster, leaves it, and gives up a silent replica, each in an exclusive transaction."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, insert, select, update

from roost.cluster.notify import MEMBERS
from roost.cluster.placement import IS_WAITING, Placement
from roost.cluster.replica import Replica
from roost.core.rows import RunRow
from roost.features.remote_hosts.host import JOINED
from roost.store import runs
from roost.store.db.statements import fetch_all
from roost.store.tables.cluster import errands, links, replicas
from roost.store.tables.work import IS_OPEN
from roost.store.tables.work import runs as table


@dataclass
class Membership:
    _replica: Replica
    _placement: Placement

    def join(self, connection: Connection, worker: int, digests: dict[str, str]) -> bool:
        """Says False if a later worker has joined first. This one would take the lead from it.

        An earlier process of this home is dead, so its runs wait for nothing.
        """
        if (connection.scalar(select(func.max(replicas.c.worker))) or 0) > worker:
            return False
        name = self._replica.name
        connection.execute(delete(replicas).filter_by(name=name))
        facts = {"is_serving": True, "has_room": True, "pulled": [], "digests": digests}
        connection.execute(insert(replicas).values(name=name, worker=worker, **facts))
        self._replica.changed(connection, MEMBERS)
        # These came from SQLite through this home, or from an earlier release.
        unplaced = IS_WAITING & table.c.job.is_(None)
        query = update(table).where(unplaced, table.c.replica.is_(None))
        connection.execute(query.values(replica=name))
        self._placement.move(connection, unplaced | (table.c.holder == name))
        return True

    def is_name_taken(self, connection: Connection) -> bool:
        query = select(replicas.c.worker).filter_by(name=self._replica.name)
        return connection.scalar(query) not in (None, self._replica.worker)

    def retire(self, connection: Connection) -> None:
        """Marks this replica as one that is given nothing more, and does not lead."""
        name, worker = self._replica.name, self._replica.worker
        own = update(replicas).filter_by(worker=worker).values(is_serving=False, pulled=[])
        if connection.execute(own).rowcount:
            connection.execute(delete(links).filter_by(replica=name))
            connection.execute(delete(errands).filter_by(leader=name))
            self._replica.changed(connection, MEMBERS)

    def hand_over(self, connection: Connection, session_ids: Collection[str] | None) -> None:
        """Places anew those of these sessions that this replica holds. None stands for all."""
        name = select(replicas.c.name).filter_by(worker=self._replica.worker).scalar_subquery()
        chosen = [] if session_ids is None else [table.c.session_id.in_(session_ids)]
        self._placement.move(connection, table.c.holder == name, *chosen)

    def leave(self, connection: Connection) -> bool:
        """Hands its runs on, and says whether it could. Those on its local host wait for it."""
        self.hand_over(connection, None)
        held = select(table.c.id).where(IS_OPEN, table.c.holder == self._replica.name)
        if connection.scalar(held.limit(1)):
            return False
        connection.execute(delete(replicas).filter_by(worker=self._replica.worker))
        return True

    def give_up(self, connection: Connection, workers: Collection[int]) -> list[str]:
        """Takes the runs from the replicas of these workers, and gives their names."""
        query = delete(replicas).where(replicas.c.worker.in_(workers)).returning(replicas.c.name)
        if not (names := list(connection.scalars(query))):
            return []
        self._replica.changed(connection, MEMBERS)
        theirs = select(table).where(IS_OPEN, table.c.replica.in_(names))
        for run in filter(_is_hosted_locally, fetch_all(connection, RunRow, theirs)):
            # Its host is out of reach too. Should that come back, it says what it spent since.
            given_up = (run.given_up or {}) | {str(run.attempt): run.host_cursor}
            runs.next_attempt(connection, run.id, crashed=False, given_up=given_up)
            runs.change(connection, run.id, working=run.working)
        self._placement.move(connection, table.c.holder.in_(names))
        return names


def _is_hosted_locally(run: RunRow) -> bool:
    return run.host is not None and not run.host.startswith(JOINED)
