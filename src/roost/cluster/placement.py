"""Chooses the replica that gets a session, always inside a write transaction.

One replica holds a session, and queues its runs as a single node does. Each unfinished run names
that holder and its lease. A session that moves gets a new lease, which fences out its former
holder. One with no holder waits in Procrastinate's queue, and its runs name that job.
"""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, Connection, bindparam, delete, exists, func, select, update

from roost.cluster import jobs
from roost.cluster.notify import ENDED, WORK, PgNotify
from roost.cluster.replica import Members, Replica
from roost.core.rows import RunColumns, RunRow, SessionRow
from roost.core.settings.kinds import kind_of
from roost.engine.agents.catalog import Catalog
from roost.engine.runs import recovery
from roost.engine.runs.queue import Queue
from roost.engine.runs.submit import Submission
from roost.engine.signals import SESSION
from roost.features.remote_hosts.host import JOINED
from roost.store import locks, runs, sessions
from roost.store.db.statements import ask, fetch_all, lock, write
from roost.store.tables.cluster import relays, replicas
from roost.store.tables.work import IS_OPEN
from roost.store.tables.work import runs as table

IS_WAITING = IS_OPEN & table.c.holder.is_(None)
_OF_SESSION = IS_OPEN & (table.c.session_id == bindparam("session"))
_AHEAD = select(*table.c["holder", "lease", "job"]).where(_OF_SESSION)
_AHEAD = _AHEAD.where(table.c.id != bindparam("run")).limit(1)
_IS_SERVING = exists().where(replicas.c.worker == bindparam("worker"), replicas.c.is_serving)
_IS_NEXT = select(_IS_SERVING & ~exists().where(IS_WAITING, table.c.job.is_not(None)))
_PLACE = update(table).where(_OF_SESSION)
_TAKE = _PLACE.where(table.c.job == bindparam("fetched"))
_OWN_ROW = exists().where(replicas.c.worker == bindparam("worker"))
_TAKE = _TAKE.where(_OWN_ROW)
_CLAIM = update(table).where(table.c.id.in_(bindparam("runs", expanding=True)), IS_OPEN, _OWN_ROW)
_CLAIM = _CLAIM.where(table.c.holder == bindparam("name")).values(replica=table.c.holder)
_DROP_RELAYS = delete(relays).where(relays.c.run_id == bindparam("run"))


@dataclass
class Placement:
    _catalog: Catalog
    _queue: Queue
    _signals: PgNotify
    _replica: Replica
    arriving: dict[str, bool] = field(default_factory=dict)
    """It has the runs that this replica is storing, and says for each whether a slot is kept."""

    @property
    def room(self) -> int:
        return self._queue.room - sum(list(self.arriving.values()))

    def place(self, connection: Connection, run: RunRow, session: SessionRow) -> RunRow:
        """Gives a run whose `replica` is this one if it may start here with no claim."""
        name = self._replica.name
        asked = ask(connection, _AHEAD, {"session": session.id, "run": run.id})
        is_next = ask(connection, _IS_NEXT, {"worker": self._replica.worker})
        place: RunColumns
        if ahead := asked():
            place = {"holder": ahead[0][0], "lease": ahead[0][1], "job": ahead[0][2]}
        else:
            holder = self._chosen(connection, run, session)
            has_room = self.arriving.get(run.id, self.room > 0) and not self._replica.is_leaving
            if holder is None and has_room and is_next()[0][0]:
                holder = name
            place = self._new_place(connection, session.id, holder, 2 * run.priority)
            if holder == name and run.id in self.arriving:
                place["replica"] = name
        runs.change(connection, run.id, **place)
        self._tell(connection, session.id, place["holder"])
        return run._replace(**place)

    def release(self, connection: Connection, run: RunRow) -> None:
        if run.has_children:
            write(connection, _DROP_RELAYS, {"run": run.id})
        self._signals.send_on_commit(connection, (ENDED, run.id), (SESSION, run.session_id))

    def take(self, connection: Connection, fetched: Sequence[jobs.SessionJob]) -> None:
        """Makes this replica the holder of those sessions that still wait under these jobs."""
        lock(connection, *(locks.of_session(job.session_id) for job in fetched))
        for job in fetched:
            where = {"session": job.session_id, "fetched": job.id, "worker": self._replica.worker}
            write(connection, _TAKE, where | _held_by(self._replica.name))

    def claim(
        self, connection: Connection, sessions_by_run: dict[str, str]
    ) -> list[tuple[RunRow, recovery.Recovered]]:
        """Takes up those of the runs that are still this replica's to start, in their order."""
        replica, session_ids = self._replica, set(sessions_by_run.values())
        lock(connection, *map(locks.of_session, session_ids))
        bound = {"runs": list(sessions_by_run), "name": replica.name, "worker": replica.worker}
        found = fetch_all(connection, RunRow, _CLAIM.returning(table), bound)
        self._signals.send_on_commit(connection, *((SESSION, one) for one in session_ids))
        return recovery.take_up(connection, sorted(found, key=lambda run: run.number))

    def move(self, connection: Connection, *where: ColumnElement[bool]) -> None:
        """Places anew the sessions in which an unfinished run matches. It must be exclusive.

        Each goes ahead of the new sessions of its priority.
        """
        for run in _first_runs(connection, *where):
            holder = self._chosen(connection, run, sessions.find(connection, run.session_id))
            place = self._new_place(connection, run.session_id, holder, 2 * run.priority + 1)
            write(connection, _PLACE, {"session": run.session_id, **place})
            self._tell(connection, run.session_id, holder)

    def needed(self, members: Members, run: RunRow, host: str | None) -> str | None:
        """Gives the only replica that can perform it: the one with its host, or the inboxes."""
        if host and not host.startswith(JOINED):
            return str(run.replica or self._replica.name)
        found = self._catalog.get(run.performer)
        if not host and found:
            host = found.agent.host_name
        if host:
            link = members.links.get(host.removeprefix(JOINED))
            return str(link.replica) if link else None
        return members.leader if found and found.agent.kind.pulls_tasks else None

    def must_queue(self, connection: Connection, run_id: str, asked: Submission) -> bool:
        session = asked.session(connection)
        if session and runs.unfinished(connection, session_id=session.id):
            return True
        if self.arriving[run_id]:
            return False
        members = Members.read(connection)
        others = (name for name in members.serving if name != self._replica.name)
        return not any(map(members.has_room, others))

    def _chosen(self, connection: Connection, run: RunRow, session: SessionRow) -> str | None:
        """Gives the replica that the session needs or prefers, if there is one."""
        found, keeps_process = (
            self._catalog.get(run.performer),
            kind_of(session.runtime).keeps_process,
        )
        is_bound = run.host or (found and (found.agent.host_name or found.agent.kind.pulls_tasks))
        if not (is_bound or keeps_process):
            return None
        members = Members.read(connection)
        if (needed := self.needed(members, run, run.host)) or not keeps_process:
            return needed
        # The replica of its last run may have kept the agent's process.
        query = select(table.c.replica).where(table.c.session_id == session.id, ~IS_OPEN)
        last: str | None = connection.scalar(query.order_by(table.c.number.desc()).limit(1))
        return last if members.has_room(last) else None

    def _new_place(
        self, connection: Connection, session_id: str, holder: str | None, priority: int
    ) -> RunColumns:
        if holder:
            return _held_by(holder)
        return {"holder": None, "lease": None, "job": jobs.defer(connection, session_id, priority)}

    def _tell(self, connection: Connection, session_id: str, holder: str | None) -> None:
        work = [] if holder == self._replica.name else [(WORK, holder or jobs.ANYONE)]
        self._signals.send_on_commit(connection, (SESSION, session_id), *work)


def _held_by(name: str) -> RunColumns:
    return {"holder": name, "lease": secrets.randbits(63), "job": None}


def _first_runs(connection: Connection, *where: ColumnElement[bool]) -> Iterable[RunRow]:
    matching = select(table.c.session_id).where(IS_OPEN, *where)
    first = select(func.min(table.c.number)).where(IS_OPEN, table.c.session_id.in_(matching))
    query = select(table).where(table.c.number.in_(first.group_by(table.c.session_id)))
    return fetch_all(connection, RunRow, query.order_by(table.c.number))
