"""Turns `Principal.sees` into conditions for queries."""

from sqlalchemy import ColumnElement, Table, false, or_, true

from roost.core.access import EVERYONE, Principal
from roost.store.tables.work import runs


def shares(table: Table, principal: Principal) -> list[ColumnElement[bool]]:
    """Gives what they see of a table with a `namespace` and an `owner`, in separate parts.

    An index gives each part in order, which it cannot do for the whole.
    """
    owner, found = runs.c.session_owner if table is runs else table.c.owner, []
    if principal.group:
        is_near = true() if principal.is_owner else table.c.namespace.in_(principal.roles)
        return [is_near & (owner == principal.group)]
    if principal.is_owner:
        return [true()]
    for name in principal.roles:
        if principal.has("admin", name):
            found.append(table.c.namespace == name)
        else:
            for each in (principal.name, EVERYONE):
                found.append((table.c.namespace == name) & (owner == each))
    return found


def seen(table: Table, principal: Principal) -> ColumnElement[bool]:
    return or_(false(), *shares(table, principal))


def seen_runs(principal: Principal) -> ColumnElement[bool]:
    return seen(runs, principal)
