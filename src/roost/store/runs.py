"""Stores and lists runs."""

from collections.abc import Sequence
from typing import NamedTuple, Unpack

from sqlalchemy import ColumnElement, Connection, bindparam, func, insert, select, update

from roost.core.access import Principal
from roost.core.errors import NotFound
from roost.core.progress import Progress
from roost.core.rows import Page, RunColumns, RunFilter, RunRow, page
from roost.core.run import UNFINISHED, Run, State
from roost.store import approvals, locks, run_tree
from roost.store.db.backend import Later
from roost.store.db.statements import ask, fetch_all, fetch_first, lock, values_of, write
from roost.store.tables.work import LISTED_RUN, runs
from roost.store.visibility import seen_runs, shares

_INSERT = insert(runs).returning(runs.c.number)
_FIND = select(runs).where(runs.c.id == bindparam("run"))
_UPDATE = update(runs).where(runs.c.id == bindparam("run"))


class UnderWay(NamedTuple):
    performer: str
    namespace: str
    state: State
    working: bool
    reported: str | None
    owner: str
    summary: str


def add(connection: Connection, run: RunRow) -> Later[int]:
    """Stores a run, and gives its number."""
    rows = ask(connection, _INSERT, values_of(run))
    return lambda: int(rows()[0][0])


def find(connection: Connection, run_id: str) -> RunRow:
    return ask_for(connection, run_id)()


def ask_for(connection: Connection, run_id: str) -> Later[RunRow]:
    rows = ask(connection, _FIND, {"run": run_id})

    def found() -> RunRow:
        for row in rows():
            return RunRow(*row)
        raise NotFound("run")

    return found


def lock_for(connection: Connection, run_id: str) -> None:
    """Takes the locks of a run's tree and session."""
    lock(connection, *locks.of_run(find(connection, run_id)))


def with_key(connection: Connection, owner: str, key: str) -> RunRow | None:
    query = select(runs).where(runs.c.owner == owner, runs.c.idempotency_key == key)
    return fetch_first(connection, RunRow, query)


def named_session(connection: Connection, owner: str, agent_id: str, name: str) -> str | None:
    query = select(runs.c.session_id).filter_by(owner=owner, agent_id=agent_id, session_name=name)
    found: str | None = connection.scalar(query.order_by(runs.c.number).limit(1))
    return found


def began_on_own_key(connection: Connection, session_id: str) -> bool | None:
    """Says whether its first run was for an agent set up through the API. None if it has no run."""
    query = select(runs.c.own_key).filter_by(session_id=session_id)
    found: bool | None = connection.scalar(query.order_by(runs.c.number).limit(1))
    return found


def change(connection: Connection, run_id: str, **values: Unpack[RunColumns]) -> None:
    write(connection, _UPDATE, {"run": run_id, **values})


def progress_columns(progress: Progress) -> RunColumns:
    return {
        "progress": progress.model_dump_json(),
        "spent_usd": progress.priced_usd,
        "spent_tokens": progress.usage.total,
        "unpriced": progress.unpriced,
        "message_count": progress.messages,
    }


def next_attempt(
    connection: Connection, run_id: str, crashed: bool, **values: Unpack[RunColumns]
) -> RunRow:
    run = find(connection, run_id)
    values |= {"host": None, "host_cursor": 0, "held_usd": 0, "held_tokens": 0, "working": False}
    values |= {"attempt": run.attempt + 1, "crashes": run.crashes + 1 if crashed else run.crashes}
    change(connection, run_id, **values)
    return find(connection, run_id)


def unfinished(connection: Connection, **equal: Unpack[RunFilter]) -> Sequence[RunRow]:
    query = select(runs).filter_by(**equal).where(runs.c.state.in_(UNFINISHED))
    return fetch_all(connection, RunRow, query.order_by(runs.c.number))


def count_unfinished(connection: Connection, principal: Principal) -> dict[tuple[str, str], int]:
    """Counts the unfinished runs that the principal sees, by agent and state."""
    keys = runs.c["agent_id", "state"]
    query = select(*keys, func.count()).where(runs.c.state.in_(UNFINISHED), seen_runs(principal))
    return {(row[0], row[1]): row[2] for row in connection.execute(query.group_by(*keys))}


def request_cancel(connection: Connection, **equal: Unpack[RunFilter]) -> Sequence[RunRow]:
    found = unfinished(connection, **equal)
    for run in found:
        change(connection, run.id, cancel_requested=True, owes_answer=False)
    return found


def under_way(connection: Connection) -> Sequence[UnderWay]:
    """Gives the runs that have started and not ended, the oldest first."""
    columns = runs.c["performer", "namespace", "state", "working", "reported"]
    query = select(*columns, runs.c.session_owner, runs.c.summary)
    query = query.where(runs.c.state.in_(("running", "waiting")))
    return fetch_all(connection, UnderWay, query.order_by(runs.c.number))


def with_open_tasks(connection: Connection, session_id: str) -> Sequence[RunRow]:
    """Gives the session's runs that have ended while tasks below them have not."""
    query = select(runs).filter_by(session_id=session_id, has_children=True)
    ended = fetch_all(connection, RunRow, query.where(runs.c.state.not_in(UNFINISHED)))
    return [run for run in ended if run_tree.open_tasks(connection, run)]


def add_retry(connection: Connection, run_id: str, retry_id: str) -> None:
    lock(connection, locks.of_retries(run_id))
    change(connection, run_id, retries=[*(find(connection, run_id).retries or []), retry_id])


def conditions(equal: RunFilter) -> list[ColumnElement[bool]]:
    """Gives a filter's conditions. An origin such as `schedule` stands for each `schedule:ID`."""
    found = {name: runs.c[name] == value for name, value in equal.items()}
    if "origin" in equal:
        found["origin"] |= runs.c.origin.startswith(f"{equal['origin']}:", autoescape=True)
    return list(found.values())


def newest(
    connection: Connection,
    principal: Principal,
    equal: RunFilter,
    limit: int,
    cursor: int | None,
) -> Page[Run]:
    query = select(runs).where(*conditions(equal)).order_by(runs.c.number.desc()).limit(limit + 1)
    if equal.keys() <= {"agent_id", "origin"}:  # Any other filter has a narrower index.
        query = query.where(LISTED_RUN)
    if cursor:
        query = query.where(runs.c.number < cursor)
    queries = [query.where(one) for one in shares(runs, principal)]
    rows = [row for one in queries for row in fetch_all(connection, RunRow, one)]
    rows.sort(key=lambda row: row.number, reverse=True)
    return page(rows, limit, lambda row: view(connection, row), lambda row: row.number)


def with_numbers(connection: Connection, numbers: Sequence[int]) -> Sequence[RunRow]:
    """Gives those runs, the newest first."""
    query = select(runs).where(runs.c.number.in_(numbers)).order_by(runs.c.number.desc())
    return fetch_all(connection, RunRow, query)


def last_receipt(connection: Connection, session_id: str) -> str | None:
    query = select(runs.c.receipt).filter_by(session_id=session_id)
    query = query.where(runs.c.receipt.is_not(None)).order_by(runs.c.number.desc())
    return connection.scalars(query.limit(1)).first()


def view(connection: Connection, row: RunRow) -> Run:
    progress = Progress.model_validate_json(row.progress)
    pending = approvals.pending(connection, row.id) if row.state == "waiting" else []
    state = row.state
    if row.has_children and state in UNFINISHED:
        pending += approvals.pending_where(connection, run_tree.below(row))
        state = "waiting" if pending and not row.working else state
    return Run(
        run_id=row.id,
        session_id=row.session_id,
        agent_id=row.agent_id,
        fallback_agent_id=None if row.performer == row.agent_id else row.performer,
        sender=row.sender,
        origin=row.origin,
        summary=row.summary,
        state=state,
        text=progress.text,
        output=progress.output if row.state == "completed" else None,
        usage=progress.usage,
        cost_usd=run_tree.cost_usd(connection, row) if row.has_children else progress.cost_usd,
        num_turns=progress.turns,
        duration_ms=progress.duration_ms,
        parent_run_id=row.parent_run_id,
        root_run_id=row.root_run_id,
        retry_of=row.retry_of,
        retries=row.retries or [],
        open_tasks=run_tree.open_tasks(connection, row) if row.has_children else 0,
        approvals=pending,
        denied=approvals.denied(connection, row.id) if progress.has_denials else [],
        error=progress.error,
        code=progress.code,
        receipt=row.receipt,
        steps=progress.steps_at(row.state),
        landed=progress.landed,
        created_at=row.created_at,
    )
