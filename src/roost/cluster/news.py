"""Reads all that the database holds for one replica. For an idle one that is a single statement."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, column, exists, func, select
from sqlalchemy import table as named_table

from roost.cluster.jobs import SessionJob
from roost.cluster.placement import IS_WAITING
from roost.cluster.replica import VERSION
from roost.core.rows import RelayRow, ReplicaRow
from roost.store.db.statements import ask
from roost.store.tables.base import facts
from roost.store.tables.cluster import errands, relays, replicas
from roost.store.tables.work import IS_OPEN, approvals, runs

_IS_HELD = IS_OPEN & (runs.c.holder == bindparam("name"))
_IS_LATE = (runs.c.state == "queued") & (runs.c.expires_at < bindparam("now"))
_IS_URGENT = IS_WAITING & runs.c.job.is_not(None) & (runs.c.cancel_requested | _IS_LATE)
_IS_OWN_CALL = (errands.c.asker == bindparam("name")) | (errands.c.leader == bindparam("name"))
_VERSIONS = select(func.json_object_agg(facts.c.name, facts.c.value))
_SUMMARY = select(
    replicas,
    select(named_table("alembic_version", column("version_num"))).scalar_subquery(),
    _VERSIONS.where(facts.c.name.startswith(VERSION)).scalar_subquery(),
    select(func.array_agg(replicas.alias().c.worker)).scalar_subquery(),
    exists().where(IS_WAITING),
    exists().where(_IS_HELD) | exists().where(_IS_URGENT) | exists().where(_IS_OWN_CALL),
).where(replicas.c.worker == bindparam("worker"))
_HELD = select(*runs.c["id", "session_id", "cancel_requested"]).where(_IS_HELD)
_DECIDED = select(*approvals.c["run_id", "id"]).join(runs).where(_IS_HELD, ~approvals.c.logged)
_DETAILS = (
    _HELD.order_by(runs.c.number),
    _DECIDED.where(approvals.c.decision.is_not(None)),
    select(relays).join(runs).where(_IS_HELD).order_by(relays.c.number),
    select(*runs.c["job", "session_id"]).where(_IS_URGENT).distinct(),
    select(*errands.c["id", "asker", "leader"]).where(_IS_OWN_CALL),
)


class HeldRun(NamedTuple):
    id: str
    session_id: str
    cancel_requested: bool


class Decided(NamedTuple):
    run_id: str
    approval_id: str


class LeaderCall(NamedTuple):
    id: str
    asker: str
    leader: str


class News(NamedTuple):
    own: ReplicaRow
    revision: str
    versions: dict[str, str]
    workers: list[int]
    """Those of all replicas, whether they serve or not."""
    has_waiting: bool
    """Some session waits for a replica with room."""
    held: Sequence[HeldRun] = ()
    decided: Sequence[Decided] = ()
    relayed: Sequence[RelayRow] = ()
    urgent: Sequence[SessionJob] = ()
    """These waiting sessions have a run that is to end, even when no replica has room."""
    calls: Sequence[LeaderCall] = ()


def read(connection: Connection, name: str, worker: int, is_busy: bool) -> News | None:
    """Gives None when the others have given the replica up. `is_busy` saves it a round trip."""
    bound = {"name": name, "worker": worker, "now": time.time()}
    asked = [ask(connection, query, bound) for query in _DETAILS] if is_busy else []
    if (row := connection.execute(_SUMMARY, bound).first()) is None:
        return None
    *own, revision, stored, workers, has_waiting, has_more = row
    versions = {cache.removeprefix(VERSION): version for cache, version in stored.items()}
    news = News(ReplicaRow(*own), revision, versions, workers, has_waiting)
    if not asked:  # It reads the versions again, since a run may need what is newer.
        return read(connection, name, worker, is_busy=True) if has_more else news
    held, decided, relayed, urgent, calls = asked
    return news._replace(
        held=[HeldRun(*row) for row in held()],
        decided=[Decided(*row) for row in decided()],
        relayed=[RelayRow(*row) for row in relayed()],
        urgent=[SessionJob(*row) for row in urgent()],
        calls=[LeaderCall(*row) for row in calls()],
    )
