"""Says what a namespace holds, and removes it."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, Table, delete, func, select

from roost.core.base import CamelRecord, Json
from roost.core.errors import RoostError
from roost.core.settings.agent import DEFAULT_NAMESPACE
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.features.schedules.definitions import Schedules
from roost.store import audit, people
from roost.store.db.database import Database
from roost.store.tables.features import schedules
from roost.store.tables.memory import notes
from roost.store.tables.people import agents, hosts, members, namespaces, secrets
from roost.store.tables.work import LISTED_SESSION, sessions


class Contents(CamelRecord):
    """Says what removing a namespace does, in words."""

    deleted: list[str]
    kept: list[str]
    """What stays, and is then seen only by the node's owner."""
    obstacles: list[str]
    """Why it cannot be removed yet."""


@dataclass(frozen=True)
class NamespaceRemoval(Feature):
    database: Database
    catalog: Catalog
    principals: Principals
    schedules: Schedules

    @operation("owner", "GET /v1/namespaces/{namespace}/contents")
    async def get_namespace_contents(self, caller: Caller, namespace: str) -> Contents:
        """Say what removing a namespace would delete and keep, and what is in the way."""
        return await self.database.read(lambda c: self._contents(c, namespace))

    @operation("owner", "DELETE /v1/namespaces/{namespace}")
    async def delete_namespace(self, caller: Caller, namespace: str, discard: bool = False) -> Json:
        """Remove a namespace, and cancel its runs. Its sessions, notes and files stay.

        With `discard`, its roles, secrets, stored agents and schedules are deleted; without, they
        give 409 `not_empty`. Joined hosts and agents of the configuration's file have to go first,
        and give 409 `in_use`. The namespace `default` cannot be removed.
        """

        def remove(connection: Connection) -> None:
            contents = self._contents(connection, namespace)
            if contents.obstacles:
                raise RoostError(" ".join(contents.obstacles), "in_use", 409)
            if contents.deleted and not discard:
                why = f"This would delete {'; '.join(contents.deleted)}. To do so, give `discard`."
                raise RoostError(why, "not_empty", 409)
            for table in (members, secrets, agents, schedules):
                connection.execute(delete(table).filter_by(namespace=namespace))
            people.change(connection, namespaces, namespace, removed=True, budget=None)
            act = caller.principal.name, "delete_namespace", namespace, namespace
            audit.add(connection, *act, deleted=contents.deleted or None)

        async with self.schedules.firing_lock:  # So that nothing fires after the answer.
            await self.principals.change(remove)
            await self.catalog.change(lambda _: None)
        await caller.engine.cancel_all(namespace=namespace)
        return {"ok": True}

    def _contents(self, connection: Connection, name: str) -> Contents:
        people.find(connection, namespaces, name)

        def listed(noun: str, table: Table, column: str) -> str:
            query = select(table.c[column]).filter_by(namespace=name).order_by(column)
            names = connection.scalars(query).all()
            return f"the {noun}{'s' * (len(names) > 1)} {', '.join(names)}" if names else ""

        def counted(noun: str, table: Table, *more: ColumnElement[bool]) -> str:
            query = select(func.count()).select_from(table).where(table.c.namespace == name, *more)
            count = connection.scalar(query) or 0
            return f"{count:,} {noun}{'s' * (count > 1)}" if count else ""

        roles = ", ".join(people.members_of(connection, name))
        deleted = [
            roles and f"the roles of {roles}",
            listed("secret", secrets, "name"),
            listed("agent", agents, "id"),
            counted("schedule", schedules),
        ]
        kept = [counted("session", sessions, LISTED_SESSION), counted("note", notes)]
        written = [one.id for one in self.catalog.config.agents if one.namespace == name]
        joined = listed("host", hosts, "name")
        obstacles = [
            written and f"First take {', '.join(written)} out of the configuration's file.",
            joined and f"First forget {joined}.",
        ]
        if name == DEFAULT_NAMESPACE:
            obstacles = ["The default namespace cannot be removed."]
        return Contents(
            deleted=[one for one in deleted if one],
            kept=[one for one in kept if one],
            obstacles=[one for one in obstacles if one],
        )
