"""Manages users, namespaces and who belongs where, and lists the audit log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from pydantic import Field
from sqlalchemy import Connection

from roost.core.access import EVERYONE, OWNER, SYSTEM, Role, Slug
from roost.core.base import CamelRecord, Json, Zone
from roost.core.budget import Budget
from roost.core.errors import NotFound, RoostError
from roost.core.rows import NamedChanges, NamedRow, Page, page
from roost.engine.access import authorize
from roost.engine.access.principals import Principals
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import Cursor, Limit, operation
from roost.store import audit, people, tokens
from roost.store.db.database import Database
from roost.store.tables.people import namespaces, users

Name = Annotated[Slug, Field(description="Up to 63 lower-case letters, digits and . _ @ -.")]
Replace = Annotated[bool, Field(description="With false, one that exists is refused.")]


class UserAccount(CamelRecord):
    name: str
    roles: dict[str, Role]
    """The user's role in each of their namespaces."""
    budget: Budget | None
    timezone: str | None
    """The user's time zone, or null for the node's."""
    has_password: bool
    created_at: datetime


class Me(UserAccount):
    token_id: str | None


class Namespace(CamelRecord):
    name: str
    members: dict[str, Role]
    budget: Budget | None
    created_at: datetime


@dataclass(frozen=True)
class PeopleOperations(Feature):
    database: Database
    principals: Principals
    on_removal: Sequence[Callable[[Connection, str], None]]
    """Each deletes what a feature stores for a user who is removed."""

    @operation("anyone", "GET /v1/me")
    async def get_me(self, caller: Caller) -> Me:
        """Show who the credential stands for."""
        me = caller.principal
        user = await self.database.read(lambda c: _account(c, people.find(c, users, me.name)))
        return Me(**dict(user), token_id=me.token_id)

    @operation("owner", "GET /v1/users")
    async def list_users(
        self, caller: Caller, limit: Limit = 100, cursor: str | None = None
    ) -> Page[UserAccount]:
        """List the users, with their roles and budgets."""

        def read(connection: Connection) -> Page[UserAccount]:
            rows = people.after(connection, users, None, limit, cursor)
            return page(rows, limit, lambda row: _account(connection, row), lambda row: row.name)

        return await self.database.read(read)

    @operation("owner", "POST /v1/users", 201)
    async def create_user(
        self, caller: Caller, name: Name, budget: Budget | None = None
    ) -> UserAccount:
        """Create a user. They can do nothing until they have a role in a namespace.

        The name is in lower case, and cannot be that of a removed user.
        """

        def create(connection: Connection) -> UserAccount:
            # A removed user's name stays taken, or a newcomer would inherit their sessions.
            if name == EVERYONE or people.get(connection, users, name):
                why = f"The name {name} is taken. Choose another."
                raise RoostError(why, "name_taken", 409).at("name")
            people.ensure(connection, users, [name])
            return _set(connection, caller, "create_user", name, {"budget": _stored(budget)})

        return await self.principals.change(create)

    @operation("owner", "PATCH /v1/users/{user}")
    async def change_user(self, caller: Caller, user: str, budget: Budget | None) -> UserAccount:
        """Set a user's budget, which covers their runs in every namespace. Null removes it."""
        values: NamedChanges = {"budget": _stored(budget)}
        return await self.principals.change(lambda c: _set(c, caller, "change_user", user, values))

    @operation("anyone", "PUT /v1/users/{user}/timezone")
    async def set_timezone(self, caller: Caller, user: str, timezone: Zone | None) -> UserAccount:
        """Set one's own time zone, or anyone's as the owner.

        The zone is an IANA name such as Asia/Tokyo, or null for the node's.
        """
        authorize.user(caller.principal, user)
        values: NamedChanges = {"timezone": timezone}
        return await self.principals.change(lambda c: _set(c, caller, "set_timezone", user, values))

    @operation("owner", "DELETE /v1/users/{user}")
    async def delete_user(self, caller: Caller, user: str) -> Json:
        """Remove a user with their tokens, roles and schedules, and cancel their runs.

        Their sessions stay, and their name stays taken.
        """
        if user == OWNER:
            raise RoostError("The owner cannot be removed.")

        def delete(connection: Connection) -> None:
            people.find(connection, users, user)
            people.change(connection, users, user, removed=True, password=None, budget=None)
            people.remove_members(connection, user=user)
            tokens.remove_of(connection, user)
            for remove in self.on_removal:
                remove(connection, user)
            audit.add(connection, caller.principal.name, "delete_user", user)

        await self.principals.change(delete)
        await caller.engine.cancel_all(owner=user)
        return {"ok": True}

    @operation("anyone", "GET /v1/audit")
    async def list_audit(
        self, caller: Caller, limit: Limit = 100, cursor: Cursor = None
    ) -> Page[audit.AuditEntry]:
        """List administrative acts, newest first. An admin sees those in their namespaces."""
        return await self.database.read(lambda c: audit.newest(c, caller.principal, limit, cursor))

    @operation("anyone", "GET /v1/namespaces")
    async def list_namespaces(
        self, caller: Caller, limit: Limit = 100, cursor: str | None = None
    ) -> Page[Namespace]:
        """List the namespaces, with their members."""
        names = None if caller.principal.is_owner else caller.principal.roles

        def read(connection: Connection) -> Page[Namespace]:
            rows = people.after(connection, namespaces, names, limit, cursor)
            return page(rows, limit, lambda row: _namespace(connection, row), lambda row: row.name)

        return await self.database.read(read)

    @operation("viewer", "GET /v1/namespaces/{namespace}")
    async def get_namespace(self, caller: Caller, namespace: str) -> Namespace:
        """Show a namespace, with its members and its budget."""
        return await self.database.read(
            lambda c: _namespace(c, people.find(c, namespaces, namespace))
        )

    @operation("owner", "POST /v1/namespaces", 201)
    async def create_namespace(
        self, caller: Caller, name: Name, budget: Budget | None = None, replace: Replace = True
    ) -> Namespace:
        """Create a namespace. One that exists is kept, and one that was removed comes back.

        With `replace` false, the first gives 409 `name_taken` and the second 409 `name_removed`.
        """
        if name == SYSTEM:
            message = f"{SYSTEM} is the root agents' namespace. Choose another."
            raise RoostError(message, "name_taken", 409).at("name")

        def create(connection: Connection) -> Namespace:
            if not replace and (row := people.get(connection, namespaces, name)):
                raise _namespace_exists(row)
            people.ensure_namespaces(connection, [name])
            if budget:
                people.change(connection, namespaces, name, budget=_stored(budget))
            actor = caller.principal.name
            audit.add(connection, actor, "create_namespace", name, name, budget=_stored(budget))
            return _namespace(connection, people.find(connection, namespaces, name))

        return await self.principals.change(create)

    @operation("owner", "PATCH /v1/namespaces/{namespace}")
    async def change_namespace(
        self, caller: Caller, namespace: str, budget: Budget | None
    ) -> Namespace:
        """Set a namespace's budget. Null removes it."""

        def change(connection: Connection) -> Namespace:
            stored, actor = _stored(budget), caller.principal.name
            people.change(connection, namespaces, namespace, budget=stored)
            audit.add(connection, actor, "change_namespace", namespace, namespace, budget=stored)
            return _namespace(connection, people.find(connection, namespaces, namespace))

        return await self.principals.change(change)

    @operation("admin", "PUT /v1/namespaces/{namespace}/members/{user}")
    async def set_member(
        self, caller: Caller, namespace: str, user: str, role: Role, replace: Replace = True
    ) -> Namespace:
        """Give a user a role in a namespace. A viewer's unfinished runs there are cancelled.

        With `replace` false, a user who has a role there gives 409 `name_taken`.
        """
        if user == OWNER:
            raise RoostError("The owner reaches every namespace, and needs no role.").at("user")

        def change(connection: Connection) -> Namespace:
            if not replace and (held := people.roles_of(connection, user).get(namespace)):
                why = f"{user} is in {namespace} already, with the role {held}."
                raise RoostError(why, "name_taken", 409).at("user")
            people.set_role(connection, namespace, people.find(connection, users, user).name, role)
            audit.add(connection, caller.principal.name, "set_member", user, namespace, role=role)
            return _namespace(connection, people.find(connection, namespaces, namespace))

        changed = await self.principals.change(change)
        if role == "viewer":
            await caller.engine.cancel_all(owner=user, namespace=namespace)
        return changed

    @operation("admin", "DELETE /v1/namespaces/{namespace}/members/{user}")
    async def remove_member(self, caller: Caller, namespace: str, user: str) -> Json:
        """Take a user out of a namespace, and cancel their runs there."""

        def remove(connection: Connection) -> None:
            if not people.remove_members(connection, namespace=namespace, user=user):
                raise NotFound("member")
            audit.add(connection, caller.principal.name, "remove_member", user, namespace)

        await self.principals.change(remove)
        await caller.engine.cancel_all(owner=user, namespace=namespace)
        return {"ok": True}


def _namespace_exists(row: NamedRow) -> RoostError:
    if not row.removed:
        return RoostError(f"The namespace {row.name} exists already.", "name_taken", 409).at("name")
    why = f"The namespace {row.name} was removed. Brought back, it shows its old sessions, notes"
    return RoostError(f"{why} and audit log to its new admins.", "name_removed", 409).at("name")


def _stored(budget: Budget | None) -> Json | None:
    return budget.model_dump(exclude_none=True) or None if budget else None


def _set(
    connection: Connection, caller: Caller, action: str, user: str, values: NamedChanges
) -> UserAccount:
    people.change(connection, users, user, **values)
    audit.add(connection, caller.principal.name, action, user, **values)
    return _account(connection, people.find(connection, users, user))


def _account(connection: Connection, row: NamedRow) -> UserAccount:
    return UserAccount(
        name=row.name,
        roles=people.roles_of(connection, row.name),
        budget=row.budget,
        timezone=row.timezone,
        has_password=row.password is not None,
        created_at=row.created_at,
    )


def _namespace(connection: Connection, row: NamedRow) -> Namespace:
    members = people.members_of(connection, row.name)
    return Namespace(name=row.name, members=members, budget=row.budget, created_at=row.created_at)
