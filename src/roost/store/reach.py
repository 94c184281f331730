"""`Principal.sees`, as a condition for queries."""

from sqlalchemy import ColumnElement, Table, exists, true

from roost.core.access import EVERYONE, Principal
from roost.store.tables import runs, sessions


def seen(table: Table, principal: Principal) -> ColumnElement[bool]:
    """For a table with a `namespace` and an `owner`."""
    if principal.is_owner:
        return true()
    administered = [name for name in principal.roles if principal.has("admin", name)]
    theirs = table.c.namespace.in_(principal.roles) & table.c.owner.in_([principal.name, EVERYONE])
    return table.c.namespace.in_(administered) | theirs


def seen_runs(principal: Principal) -> ColumnElement[bool]:
    if principal.is_owner:
        return true()
    return exists().where(sessions.c.id == runs.c.session_id, seen(sessions, principal))
