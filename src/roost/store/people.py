"""Stores users, namespaces and who belongs where."""

import time
from collections.abc import Iterable, Sequence
from typing import Unpack

from sqlalchemy import Connection, Table, delete, insert, select, update

from roost.core.access import Role
from roost.core.budget import Budget
from roost.core.errors import NotFound
from roost.core.rows import NamedChanges, NamedRow
from roost.store.db.statements import fetch_all, fetch_first
from roost.store.tables.people import members, namespaces, users

# Users and namespaces are kept alike: by name, with a budget.
NOUNS = {users: "user", namespaces: "namespace"}


def get(connection: Connection, table: Table, name: str) -> NamedRow | None:
    return fetch_first(connection, NamedRow, select(table).filter_by(name=name))


def find(connection: Connection, table: Table, name: str) -> NamedRow:
    row = get(connection, table, name)
    if row is None or row.removed:
        raise NotFound(NOUNS[table])
    return row


def ensure(connection: Connection, table: Table, names: Iterable[str]) -> None:
    for name in names:
        if get(connection, table, name) is None:
            values = {"name": name, "removed": False, "created_at": time.time()}
            connection.execute(insert(table).values(values))


def ensure_namespaces(connection: Connection, names: Sequence[str]) -> None:
    """Stores namespaces, and brings back any of them that was removed."""
    ensure(connection, namespaces, names)
    removed = update(namespaces).where(namespaces.c.removed, namespaces.c.name.in_(names))
    connection.execute(removed.values(removed=False))


def change(connection: Connection, table: Table, name: str, **values: Unpack[NamedChanges]) -> None:
    connection.execute(update(table).filter_by(name=name).values(values))


def after(
    connection: Connection,
    table: Table,
    names: Iterable[str] | None,
    limit: int,
    cursor: str | None,
) -> Sequence[NamedRow]:
    query = select(table).where(~table.c.removed, table.c.name > (cursor or ""))
    if names is not None:
        query = query.where(table.c.name.in_(names))
    return fetch_all(connection, NamedRow, query.order_by(table.c.name).limit(limit + 1))


def budgets(connection: Connection, table: Table) -> dict[str, Budget]:
    query = select(table.c.name, table.c.budget).where(table.c.budget.is_not(None))
    return {name: Budget.model_validate(budget) for name, budget in connection.execute(query)}


def timezones(connection: Connection) -> dict[str, str]:
    query = select(users.c.name, users.c.timezone).where(users.c.timezone.is_not(None))
    return dict(connection.execute(query).all())


def roles_of(connection: Connection, user: str) -> dict[str, Role]:
    query = select(members.c.namespace, members.c.role).filter_by(user=user)
    return dict(connection.execute(query.order_by(members.c.namespace)).all())


def members_of(connection: Connection, namespace: str) -> dict[str, Role]:
    query = select(members.c.user, members.c.role).filter_by(namespace=namespace)
    return dict(connection.execute(query.order_by(members.c.user)).all())


def set_role(connection: Connection, namespace: str, user: str, role: Role) -> None:
    remove_members(connection, namespace=namespace, user=user)
    connection.execute(insert(members).values(namespace=namespace, user=user, role=role))


def remove_members(connection: Connection, user: str, namespace: str | None = None) -> int:
    query = delete(members).filter_by(user=user)
    if namespace is not None:
        query = query.filter_by(namespace=namespace)
    return connection.execute(query).rowcount
