"""Queries on the posts that wait to be sent."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, delete, func, insert, select, update

from roost.core.base import Json
from roost.store.pages import AnyRow
from roost.store.tables import outbox


def add(connection: Connection, values: Json, keep: int) -> None:
    """Of its topic, only the newest `keep` stay."""
    connection.execute(insert(outbox).values(attempts=0, **values))
    numbers = select(outbox.c.number).filter_by(topic=values["topic"])
    surplus = numbers.order_by(outbox.c.number.desc()).offset(keep)
    connection.execute(delete(outbox).where(outbox.c.number.in_(surplus)))


def heads(connection: Connection, but: Collection[str], limit: int) -> Sequence[AnyRow]:
    """The oldest post of each topic but these, the soonest due first."""
    oldest = select(func.min(outbox.c.number)).group_by(outbox.c.topic)
    query = select(outbox).where(outbox.c.number.in_(oldest), outbox.c.topic.not_in(but))
    return connection.execute(query.order_by(outbox.c.due_at).limit(limit)).all()


def put_off(connection: Connection, post: AnyRow, due_at: float) -> None:
    query = update(outbox).filter_by(number=post.number)
    connection.execute(query.values(attempts=post.attempts + 1, due_at=due_at))


def remove(connection: Connection, **equal: object) -> None:
    connection.execute(delete(outbox).filter_by(**equal))
