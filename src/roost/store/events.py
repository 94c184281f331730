"""Stores and reads the logs of runs."""

import time
from collections.abc import Iterable, Iterator, Mapping

from sqlalchemy import ARRAY, JSON, BigInteger, Connection, any_, bindparam, func, select

from roost.core.events import Logged
from roost.store.db.backend import Later
from roost.store.db.statements import ask, insert_rows, require
from roost.store.tables.work import events, runs

PAGE_CHARACTERS = 2**18
PAGE_EVENTS = 200  # PostgreSQL sends all that a query finds, read or not.
_FENCES = select(runs.c.number, runs.c.attempt, runs.c.lease)
# With the numbers in one value, the query is the same for any count of them.
_LISTED = func.json_each(bindparam("numbers", type_=JSON)).table_valued("value")
_ATTEMPTS = {
    "sqlite": _FENCES.where(runs.c.number.in_(select(_LISTED.c.value))),
    "postgresql": _FENCES.where(
        runs.c.number == any_(bindparam("numbers", type_=ARRAY(BigInteger)))
    ),
}
_CURRENT = select(runs.c.number).where(
    runs.c.number == bindparam("number"),
    runs.c.attempt == bindparam("attempt"),
    runs.c.lease.is_not_distinct_from(bindparam("lease", type_=BigInteger)),
)
_LOGGED = select(events.c.id, events.c.type, events.c.data)
_LAST_ID = select(func.max(events.c.id)).where(events.c.run == bindparam("run"))
_AFTER = _LOGGED.where(events.c.run == bindparam("run"), events.c.id > bindparam("after"))
_AFTER = _AFTER.order_by(events.c.id).limit(PAGE_EVENTS)


def attempts(connection: Connection, numbers: list[int]) -> dict[int, tuple[int, int | None]]:
    """Gives each run's attempt and lease. Only an exclusive write takes a run from its holder."""
    rows = ask(connection, _ATTEMPTS[connection.dialect.name], {"numbers": numbers})()
    return {number: (attempt, lease) for number, attempt, lease in rows}


def require_attempt(connection: Connection, run: int, attempt: int, lease: int | None) -> None:
    """Fails the transaction with `Unmet`, unless the run still has that attempt and lease."""
    bound = {"number": run, "attempt": attempt, "lease": lease}
    require(connection, "the same attempt", _CURRENT, bound)


def append(connection: Connection, logs: Mapping[int, list[Logged]]) -> None:
    now = time.time()
    if rows := [(run, *event, now) for run, log in logs.items() for event in log]:
        insert_rows(connection, events, rows)


def last_id(connection: Connection, run: int) -> int:
    return ask_last_id(connection, run)()


def ask_last_id(connection: Connection, run: int) -> Later[int]:
    rows = ask(connection, _LAST_ID, {"run": run})
    return lambda: rows()[0][0] or 0


def after(connection: Connection, run: int, event_id: int) -> list[Logged]:
    """Gives the next page, which is bounded by size so that a slow reader holds little memory."""
    found, size = [], 0
    with connection.execute(_AFTER, {"run": run, "after": event_id}) as rows:
        for row in rows:
            found.append(Logged(*row))
            size += len(row.data)
            if size > PAGE_CHARACTERS:
                break
    return found


def timed(connection: Connection, run: int, types: Iterable[str]) -> list[tuple[float, Logged]]:
    """Gives a run's events of these types, each with the time when it was stored."""
    query = _LOGGED.add_columns(events.c.at).where(events.c.run == run, events.c.type.in_(types))
    return [(at, Logged(*row)) for *row, at in connection.execute(query.order_by(events.c.id))]


def newest_first(
    connection: Connection, session_id: str, types: Iterable[str]
) -> Iterator[tuple[int, Logged]]:
    """Yields a session's events of these types, each with its run's number."""
    numbers = select(runs.c.number).filter_by(session_id=session_id).order_by(runs.c.number.desc())
    for run in connection.scalars(numbers).all():
        query = _LOGGED.where(events.c.run == run, events.c.type.in_(types))
        for row in connection.execute(query.order_by(events.c.id.desc())).all():
            yield run, Logged(*row)


def of_session(connection: Connection, session_id: str, types: Iterable[str]) -> list[Logged]:
    query = _LOGGED.join(runs).where(runs.c.session_id == session_id, events.c.type.in_(types))
    return [Logged(*row) for row in connection.execute(query.order_by(runs.c.number, events.c.id))]
