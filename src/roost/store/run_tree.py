"""Queries the tree of runs that delegation makes."""

from collections.abc import Sequence
from typing import NamedTuple, Unpack

from sqlalchemy import ColumnElement, Connection, and_, bindparam, func, select, update

from roost.core.access import Principal
from roost.core.rows import RunFilter, RunRow
from roost.core.run import UNFINISHED
from roost.store.db.backend import Later
from roost.store.db.statements import ask, fetch_all
from roost.store.tables.work import IS_TASK, runs
from roost.store.visibility import seen_runs

_ALONE = select(*runs.c["spent_usd", "spent_tokens", "unpriced"])
_ALONE = _ALONE.where(runs.c.id == bindparam("run"), ~runs.c.has_children)


class Totals(NamedTuple):
    usd: float
    tokens: int
    held_usd: float
    held_tokens: int
    unpriced: bool


def path(*steps: str) -> str:
    """Joins run ids or agents' addresses, which hold no slash, into a text that can be searched."""
    return "".join(f"/{step}/" for step in steps)


def steps(text: str) -> list[str]:
    return [step for step in text.split("/") if step]


def below(run: RunRow) -> ColumnElement[bool]:
    return and_(runs.c.root_run_id == run.root_run_id, runs.c.lineage.contains(path(run.id)))


def ancestors(connection: Connection, run: RunRow) -> Sequence[RunRow]:
    if not run.lineage:
        return []
    return fetch_all(connection, RunRow, select(runs).where(runs.c.id.in_(steps(run.lineage))))


def ask_alone(connection: Connection, run_id: str) -> Later[Totals | None]:
    """Gives what a run has spent, or None if it has sent tasks, which would count too."""
    rows = ask(connection, _ALONE, {"run": run_id})
    return lambda: next((Totals(row[0], row[1], 0, 0, row[2]) for row in rows()), None)


def totals(connection: Connection, run: RunRow, except_held_by: str = "") -> Totals:
    """Sums what the run and all below it have spent and hold."""
    holds = runs.c.state.in_(UNFINISHED) & (runs.c.id != except_held_by)
    query = select(
        func.sum(runs.c.spent_usd),
        func.sum(runs.c.spent_tokens),
        func.sum(runs.c.held_usd).filter(holds),
        func.sum(runs.c.held_tokens).filter(holds),
        func.count().filter(runs.c.unpriced),
    )
    row = connection.execute(query.where((runs.c.id == run.id) | below(run))).one()
    return Totals(row[0] or 0, row[1] or 0, row[2] or 0, row[3] or 0, bool(row[4]))


def cost_usd(connection: Connection, run: RunRow) -> float | None:
    found = totals(connection, run)
    return None if found.unpriced else round(found.usd, 10)


def count(connection: Connection, *where: ColumnElement[bool], **equal: Unpack[RunFilter]) -> int:
    query = select(func.count()).select_from(runs).filter_by(**equal).where(*where)
    return connection.scalar(query) or 0


def open_tasks(connection: Connection, run: RunRow) -> int:
    """Counts the unfinished runs below, which may outlast the run itself."""
    return count(connection, below(run), runs.c.state.in_(UNFINISHED))


def open_tasks_of_session(connection: Connection, session_id: str) -> int:
    """Counts the unfinished runs of other sessions in the trees that this one has started."""
    roots = select(runs.c.id).where(runs.c.session_id == session_id, runs.c.has_children)
    is_task = and_(runs.c.root_run_id.in_(roots), runs.c.session_id != session_id)
    return count(connection, is_task, runs.c.state.in_(UNFINISHED))


def request_cancel_below(connection: Connection, run: RunRow) -> Sequence[RunRow]:
    """Cancels and gives the unfinished runs below. No answer from there wakes anyone after this."""
    connection.execute(update(runs).where(below(run)).values(owes_answer=False))
    query = update(runs).where(below(run), runs.c.state.in_(UNFINISHED))
    return fetch_all(connection, RunRow, query.values(cancel_requested=True).returning(runs))


def owing_answers(connection: Connection, parent: RunRow) -> Sequence[RunRow]:
    """Gives the children that have ended with an answer that the parent has not had."""
    query = select(runs).filter_by(root_run_id=parent.root_run_id, parent_run_id=parent.id)
    ended = query.where(runs.c.owes_answer, runs.c.state.not_in(UNFINISHED))
    return fetch_all(connection, RunRow, ended.order_by(runs.c.number))


def newest_tasks(
    connection: Connection, principal: Principal, limit: int, before: int
) -> Sequence[RunRow]:
    query = select(runs).where(IS_TASK, seen_runs(principal), runs.c.number < before)
    return fetch_all(connection, RunRow, query.order_by(runs.c.number.desc()).limit(limit))


def of_session(connection: Connection, session_id: str) -> tuple[float, int, bool]:
    """Gives USD, tokens and whether a call had no price, over a session's runs and their tasks."""
    is_own = runs.c.session_id == session_id
    amounts = runs.c["spent_usd", "spent_tokens", "unpriced"]
    roots = select(runs.c.id).where(is_own, runs.c.has_children)
    tasks = select(*amounts).where(runs.c.root_run_id.in_(roots), ~is_own)
    # With OR in place of the union, PostgreSQL reads every run.
    usd, tokens, unpriced = select(*amounts).where(is_own).union_all(tasks).subquery().c
    query = select(func.sum(usd), func.sum(tokens), func.count().filter(unpriced))
    row = connection.execute(query).one()
    return row[0] or 0, row[1] or 0, bool(row[2])
