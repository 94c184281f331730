"""Stores messages, which wait for an agent's next turn and start none."""

from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, func, insert, select, update

from roost.core.access import Principal, inbox_owner
from roost.core.rows import MessageRow, RunRow
from roost.store.db.statements import ask, fetch_all, values_of
from roost.store.tables.work import messages
from roost.store.visibility import seen

_TO_AGENT = messages.c.agent_id == bindparam("agent")
_FOR_RUN = (
    select(messages)
    .where(_TO_AGENT, messages.c.owner == bindparam("owner"))
    .where(messages.c.run_id.is_(None) | (messages.c.run_id == bindparam("run")))
    .order_by(messages.c.number)
)


def add(connection: Connection, message: MessageRow) -> None:
    connection.execute(insert(messages), values_of(message))


def unread(connection: Connection, agent_id: str, owner: str) -> int:
    query = select(func.count()).select_from(messages).filter_by(agent_id=agent_id, owner=owner)
    return connection.scalar(query.where(messages.c.run_id.is_(None))) or 0


def take(connection: Connection, run: RunRow, session_owner: str) -> Sequence[MessageRow]:
    """Gives a run the messages that wait for its session's owner. A retry gets them again."""
    where = {"agent": run.agent_id, "owner": session_owner, "run": run.id}
    found = [MessageRow(*row) for row in ask(connection, _FOR_RUN, where)()]
    if run.state != "queued":  # Its turn has begun, so newer ones are for the next.
        return [row for row in found if row.run_id]
    if waiting := [row.number for row in found if row.run_id is None]:
        # A run of another session may be taking the same ones.
        query = update(messages).where(messages.c.number.in_(waiting), messages.c.run_id.is_(None))
        taken = set(connection.scalars(query.values(run_id=run.id).returning(messages.c.number)))
        return [row for row in found if row.run_id or row.number in taken]
    return found


def give_back(connection: Connection, run_id: str) -> None:
    """Leaves the messages that a run has taken for the next one."""
    connection.execute(update(messages).filter_by(run_id=run_id).values(run_id=None))


def newest(
    connection: Connection, principal: Principal, limit: int, before: int
) -> Sequence[MessageRow]:
    theirs = messages.c.namespace.in_(principal.roles)
    to_an_inbox = theirs & (messages.c.owner == inbox_owner(principal.name))
    query = select(messages).where(seen(messages, principal) | to_an_inbox)
    query = query.where(messages.c.number < before).order_by(messages.c.number.desc())
    return fetch_all(connection, MessageRow, query.limit(limit))
