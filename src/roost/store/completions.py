"""Queries on the runs that answered a chat client's history."""

from sqlalchemy import Connection, insert, select, update

from roost.core.base import Json
from roost.core.run import UNFINISHED
from roost.store.pages import AnyRow
from roost.store.tables import completions, runs

MAX_ALIKE = 20


def add(connection: Connection, values: Json) -> None:
    connection.execute(insert(completions), values | {"taken": False})


def alike(connection: Connection, asked: str, answer: str) -> list[AnyRow]:
    """The latest that gave this answer, and the latest whose client did not hear all of theirs."""
    query = select(completions, runs.c.session_id, runs.c.number).join_from(completions, runs)
    query = query.where(completions.c.asked == asked)
    query = query.order_by(runs.c.number.desc()).limit(MAX_ALIKE)
    return [
        row
        for fits in (completions.c.answer == answer, completions.c.answer.is_(None))
        for row in connection.execute(query.where(fits))
    ]


def repeated(
    connection: Connection, asked: str, fingerprint: str | None, since: float
) -> AnyRow | None:
    """The run of this very request. One whose answer nobody has had comes first."""
    is_recent = (runs.c.created_at > since) | runs.c.state.in_(UNFINISHED)
    query = select(runs).join_from(completions, runs)
    query = query.where(completions.c.asked == asked, runs.c.fingerprint == fingerprint, is_recent)
    is_owed = completions.c.answer.is_(None) & runs.c.state.in_((*UNFINISHED, "completed"))
    return connection.execute(query.order_by(is_owed.desc(), runs.c.number.desc()).limit(1)).first()


def answer(connection: Connection, run_id: str, answer: str, used_tools: bool) -> None:
    values = {"answer": answer} | ({"has_more": True} if used_tools else {})
    connection.execute(update(completions).filter_by(run_id=run_id).values(values))


def take(connection: Connection, run_id: str) -> bool:
    """True for only one of those that would go on from this run."""
    query = update(completions).filter_by(run_id=run_id, taken=False).values(taken=True)
    return connection.execute(query).rowcount == 1


def give_back(connection: Connection, run_id: str) -> None:
    """The run came to nothing, so another may go on from the one before it."""
    own = select(completions.c.follows).filter_by(run_id=run_id, taken=False)
    if before := connection.scalar(own):
        connection.execute(update(completions).filter_by(run_id=before).values(taken=False))
        query = update(completions).filter_by(run_id=run_id)
        connection.execute(query.values(follows=None, taken=True))
