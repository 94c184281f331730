"""Making room, a batch at a time. Each job is short, since live runs wait for the same writer."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, insert, select, tuple_

from roost.core.events import Delta, PartialMessage
from roost.store.pages import AnyRow
from roost.store.tables import checkpoints, events, facts, runs, seals, sessions

BATCH_EVENTS = 500
BATCH_RUNS = 5
BATCH_ROWS = 100
_MERGED = "deltas_merged_through"
_ENDS = events.c["id", "at"]


class Position(NamedTuple):
    """Runs are taken in the order of their seals, which is the order in which they ended."""

    seal: int
    """The last one whose run is done."""
    event: int = 0
    """How far the next run is done."""


def merged_through(connection: Connection) -> Position:
    return Position(int(connection.scalar(select(facts.c.value).filter_by(name=_MERGED)) or 0))


def next_to_merge(connection: Connection, after: int, ended_before: float) -> AnyRow | None:
    """The next seal's `number` and `run`, with the `last` event id, if its run is that old."""
    query = select(seals.c.number, seals.c.run).where(seals.c.number > after)
    seal = query.order_by(seals.c.number).limit(1).subquery()
    log = select(events).where(events.c.run == seal.c.run).order_by(events.c.id.desc()).limit(1)
    last, at = (func.coalesce(log.with_only_columns(c).scalar_subquery(), 0) for c in _ENDS)
    return connection.execute(select(seal, last.label("last")).where(at < ended_before)).first()


def merge_deltas(connection: Connection, start: Position, ended_before: float) -> Position:
    """Gives where to go on, which is `start` when nothing is left to do."""
    position, room = start, BATCH_EVENTS
    for _ in range(BATCH_RUNS):
        if not room or not (found := next_to_merge(connection, position.seal, ended_before)):
            break
        upto = min(found.last, position.event + room)
        _merge(connection, found.run, position.event, upto)
        room -= max(0, upto - position.event)
        position = Position(found.number) if upto == found.last else position._replace(event=upto)
    if position.seal != start.seal:
        connection.execute(delete(facts).filter_by(name=_MERGED))
        connection.execute(insert(facts).values(name=_MERGED, value=str(position.seal)))
    return position


def _merge(connection: Connection, run: int, after: int, upto: int) -> None:
    """No seal covers a delta. They are not just dropped: a run that was cut has no other text."""
    query = delete(events).filter_by(run=run, type="partial_message")
    query = query.where(events.c.id > after, events.c.id <= upto)
    rows = sorted(connection.execute(query.returning(events)), key=lambda row: row.id)
    if merged := list(_merged(rows)):
        connection.execute(insert(events), merged)


def _merged(rows: Sequence[AnyRow]) -> Iterator[dict[str, object]]:
    """Neighbours of one type become one delta, which has the id of the first."""
    deltas = [(row, json.loads(row.data)["partial"], row.id - n) for n, row in enumerate(rows)]
    for (kind, _), group in groupby(deltas, lambda each: (each[1]["type"], each[2])):
        stretch = list(group)
        if kind == "tool_use":
            yield from (row._asdict() for row, _, _ in stretch)
        else:
            whole = Delta(type=kind, text="".join(delta["text"] for _, delta, _ in stretch))
            data = PartialMessage(partial=whole).model_dump_json()
            yield stretch[0][0]._asdict() | {"data": data}


def idle_sessions(connection: Connection, since: float, after: AnyRow | None) -> Sequence[AnyRow]:
    """A page of them, the oldest first, and so first of all those that are half deleted."""
    order = sessions.c["updated_at", "id"]
    query = select(*order, sessions.c.namespace, sessions.c.owner).order_by(*order)
    query = query.where(sessions.c.updated_at <= since).limit(BATCH_ROWS)
    if after:
        query = query.where(tuple_(*order) > (after.updated_at, after.id))
    return connection.execute(query).all()


def erase_some(connection: Connection, session_id: str) -> bool:
    """Of a session that is marked as deleted. False once all of it is gone."""
    numbers = select(runs.c.number).filter_by(session_id=session_id).order_by(runs.c.number)
    if found := connection.scalars(numbers.limit(BATCH_RUNS)).all():
        room = BATCH_EVENTS
        for run in found:
            ids = select(events.c.id).filter_by(run=run).order_by(events.c.id).limit(room)
            query = delete(events).where(events.c.run == run, events.c.id.in_(ids))
            room -= connection.execute(query).rowcount
            if not room:
                break
            connection.execute(delete(runs).filter_by(number=run))
        return True
    for table in (checkpoints, seals):
        some = select(table.c.number).filter_by(session_id=session_id).limit(BATCH_ROWS)
        if connection.execute(delete(table).where(table.c.number.in_(some))).rowcount == BATCH_ROWS:
            return True
    connection.execute(delete(sessions).filter_by(id=session_id))
    return False
