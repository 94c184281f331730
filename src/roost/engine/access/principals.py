"""Finds out whose a token is, and keeps people's budgets and time zones in memory."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar
from weakref import WeakSet

from sqlalchemy import Connection

from roost.core.access import OWNER, SYSTEM, THE_OWNER, Principal
from roost.core.budget import Budget
from roost.core.errors import RoostError
from roost.core.settings.agent import DEFAULT_NAMESPACE
from roost.engine.coordinator import Coordinator
from roost.store import people, tokens
from roost.store.db.backend import Job
from roost.store.db.database import Database
from roost.store.tables.people import namespaces, users

T = TypeVar("T")
CACHE = "directory"


class Unauthorized(RoostError):
    def __init__(self, problem: str = "this token is not valid") -> None:
        super().__init__(f"Unauthorized: {problem}", "unauthorized", 401)


class Principals:
    """Caches what the store says about people. Every write to that goes through `change`."""

    def __init__(self, database: Database, coordinator: Coordinator) -> None:
        self.user_budgets: dict[str, Budget] = {}
        self.namespace_budgets: dict[str, Budget] = {}
        self.timezones: dict[str, str] = {}
        self._database = database
        self._coordinator = coordinator
        self._askers: WeakSet[asyncio.Task[object]] = WeakSet()
        self._refreshing = asyncio.Lock()
        self._known: dict[str, Principal] = {}
        self._watches: dict[asyncio.Timeout, tuple[str, Principal, object]] = {}
        coordinator.keep_fresh(CACHE, self.refresh)

    async def load(self, named_namespaces: Iterable[str]) -> None:
        """Stores the owner and the namespaces that the configuration names, and fills the cache."""
        names = {DEFAULT_NAMESPACE, *named_namespaces} - {SYSTEM}

        def ensure(connection: Connection) -> None:
            people.ensure(connection, users, [OWNER])
            people.ensure_namespaces(connection, sorted(names))

        await self.change(ensure)

    async def change(self, job: Job[T]) -> T:
        """Writes to users, namespaces, members or tokens. The change is in force on return."""
        if asker := asyncio.current_task():
            self._askers.add(asker)
        return await asyncio.shield(self._change(job))

    async def refresh(self) -> None:
        """Reads the store again, and ends the requests whose tokens have lost a right."""
        async with self._refreshing:
            read = self._database.read
            self.user_budgets = await read(lambda c: people.budgets(c, users))
            self.namespace_budgets = await read(lambda c: people.budgets(c, namespaces))
            self.timezones = await read(people.timezones)
            self._known = {}
            watched = {hashed for hashed, _, _ in self._watches.values()}
            now = await read(lambda c: {h: _principal(c, h) for h in watched})
        for watch, (hashed, before, task) in self._watches.items():
            # The request that made the change, such as a sign-out, still gets its answer.
            is_cut = hashed in now and task not in self._askers and _has_less(now[hashed], before)
            if is_cut and not watch.expired():
                watch.reschedule(0)

    async def principal(self, token: str, kind: str = "user") -> Principal:
        """Gives the token's holder, who must be of that kind: a user or a host."""
        hashed, known = tokens.digest(token), self._known
        found = known.get(hashed) or await self._database.read(lambda c: _principal(c, hashed))
        if found is None or (found.expires_at is not None and found.expires_at <= time.time()):
            raise Unauthorized
        if found.kind != kind:
            raise Unauthorized(f"this is not a {kind}'s token")
        if known is not self._known:  # Something changed during the read.
            return await self.principal(token, kind)
        known[hashed] = found
        return found

    async def of_user(self, name: str) -> Principal:
        """Gives the principal for work in a user's name. A removed user has no roles."""
        if name == OWNER:
            return THE_OWNER
        roles = await self._database.read(lambda c: people.roles_of(c, name))
        return Principal(name=name, roles=roles)

    @asynccontextmanager
    async def while_valid(self, token: str, principal: Principal) -> AsyncIterator[None]:
        """Raises `Unauthorized` inside as soon as the token expires, is revoked or loses a role."""
        expiry = principal.expires_at
        watch = asyncio.timeout(None if expiry is None else expiry - time.time())
        try:
            async with watch:
                self._watches[watch] = (tokens.digest(token), principal, asyncio.current_task())
                yield
        except TimeoutError:
            if not watch.expired():
                raise
            raise Unauthorized from None
        finally:
            self._watches.pop(watch, None)

    async def _change(self, job: Job[T]) -> T:
        def write(connection: Connection) -> T:
            self._coordinator.changed(connection, CACHE)
            return job(connection)

        result = await self._database.write(write)
        self._known = {}
        await self.refresh()
        return result


def _has_less(now: Principal | None, before: Principal) -> bool:
    return now is None or not all(now.has(role, name) for name, role in before.roles.items())


def _principal(connection: Connection, hashed: str) -> Principal | None:
    token = tokens.with_digest(connection, hashed)
    if token is None:
        return None
    holder = partial(Principal, token_id=token.id, expires_at=token.expires_at)
    if token.user is None:
        return holder(name=token.host or "", kind="host")
    roles = people.roles_of(connection, token.user)
    return holder(name=token.user, is_owner=token.user == OWNER, roles=roles)
