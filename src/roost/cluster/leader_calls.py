"""Passes a worker's call to the leader, in whose memory the inboxes are."""

import asyncio
import json
import logging
import uuid
from collections.abc import AsyncGenerator, Container, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from roost.cluster.news import LeaderCall
from roost.cluster.notify import ANSWERED, MEMBERS, WORK, PgNotify, wait_and_clear
from roost.cluster.replica import Members, Replica
from roost.core.access import Principal
from roost.core.base import Json
from roost.core.errors import RoostError
from roost.engine.engine import Caller, Engine, Stopping
from roost.features.inbox.leader import LEADER_CALLS, Leader
from roost.features.inbox.operations import InboxOperations
from roost.identity.key import NodeKey
from roost.store import locks
from roost.store.db.backend import Job, StorageUnavailable, T
from roost.store.db.database import Database
from roost.store.db.statements import lock
from roost.store.tables.cluster import errand_answers, errands

logger = logging.getLogger(__name__)
POLL_SECONDS = 1


class _LeaderLost(RoostError):
    def __init__(self) -> None:
        message = "The replica that had this call is gone, and its outcome is unknown."
        super().__init__(message, "outcome_unknown", 503)


class LeaderCalls(Leader):
    def __init__(
        self, database: Database, key: NodeKey, signals: PgNotify, replica: Replica
    ) -> None:
        self._database = database
        self._key = key
        self._signals = signals
        self._replica = replica
        self._asked: set[str] = set()
        self._performing: dict[str, asyncio.Task[None]] = {}
        signals.listen(MEMBERS, lambda _: signals.wake_all(ANSWERED))

    def online_elsewhere(self) -> Container[str] | None:
        members = self._replica.members
        if members.leader is None or members.leader == self._replica.name:
            return None
        return members.serving[members.leader].pulled

    async def ask(
        self, name: str, principal: Principal, arguments: Json, is_repeatable: bool
    ) -> AsyncGenerator[Any, None]:
        request = [name, principal.model_dump(mode="json"), arguments]
        while True:
            try:
                async with aclosing(self._ask_once(request)) as answers:
                    async for answer in answers:
                        yield answer
                return
            except _LeaderLost:
                if not is_repeatable:
                    raise

    async def drop_abandoned(self, calls: Sequence[LeaderCall]) -> None:
        """Deletes the calls of this replica for whose answers it no longer waits."""
        name = self._replica.name
        gone = [call for call in calls if call.asker == name and call.id not in self._asked]

        def drop(connection: Connection) -> None:
            lock(connection, *(locks.of_leader_call(call.id) for call in gone))
            connection.execute(delete(errands).where(errands.c.id.in_(call.id for call in gone)))
            self._signals.send_on_commit(connection, *((WORK, call.leader) for call in gone))

        if gone:
            await self._write(drop)

    def owed(self, calls: Sequence[LeaderCall]) -> list[str]:
        """Gives the calls that this replica is to perform."""
        name = self._replica.name
        wanted = (call for call in calls if call.asker != name or call.id in self._asked)
        return [call.id for call in wanted if call.leader == name]

    def perform(self, engine: Engine, inbox: InboxOperations, wanted: Sequence[str]) -> None:
        """Performs each call once, and only until its asker stops waiting."""
        for call_id in self._performing.keys() - wanted:
            self._performing.pop(call_id).cancel()
        for call_id in wanted:
            if call_id not in self._performing:
                work = self._perform(engine, inbox, call_id)
                self._performing[call_id] = asyncio.create_task(work)

    async def _ask_once(self, request: object) -> AsyncGenerator[Any, None]:
        call_id = str(uuid.uuid4())
        self._asked.add(call_id)
        try:
            with self._signals.watching(ANSWERED, call_id) as news:
                await self._write_until_stored(partial(self._add, call_id=call_id, request=request))
                self._signals.send_here(WORK)  # It may have become the leader itself.
                while not self._replica.is_leaving:
                    await wait_and_clear(news, POLL_SECONDS)
                    found: Sequence[bytes] = []
                    with suppress(StorageUnavailable):
                        found = await self._write(partial(_take_answers, call_id=call_id))
                    for answer in (self._decrypt(sealed, call_id) for sealed in found):
                        if "error" in answer:
                            raise RoostError(*answer["error"])
                        if "value" not in answer:
                            return
                        yield answer["value"]
            raise Stopping
        finally:
            self._asked.remove(call_id)
            self._signals.send_here(WORK)

    def _add(self, connection: Connection, call_id: str, request: object) -> None:
        if (leader := Members.read(connection).leader) is None:
            raise Stopping
        row = insert(errands).values(id=call_id, asker=self._replica.name, leader=leader)
        connection.execute(row.values(sealed=self._encrypt(request, call_id)))
        self._signals.send_on_commit(connection, (WORK, leader))

    async def _perform(self, engine: Engine, inbox: InboxOperations, call_id: str) -> None:
        query = select(errands.c.sealed).filter_by(id=call_id)
        if (sealed := await self._write_until_stored(lambda c: c.scalar(query))) is None:
            return
        name, principal, arguments = self._decrypt(sealed, call_id)
        last: Json = {}
        try:
            caller = Caller(engine, Principal.model_validate(principal))
            async with aclosing(LEADER_CALLS[name](inbox, caller, **arguments)) as values:
                async for value in values:
                    await self._answer(call_id, {"value": value})
        except RoostError as error:
            last = {"error": [str(error), error.code, error.status]}
        except Exception:
            logger.exception("The call %s of another replica failed", name)
            last = {"error": ["Roost failed. Its log has the cause.", "internal_error", 500]}
        await self._answer(call_id, last)

    async def _answer(self, call_id: str, answer: Json) -> None:
        sealed = self._encrypt(answer, call_id)

        def add(connection: Connection) -> None:
            lock(connection, locks.of_leader_call(call_id))
            if connection.scalar(select(errands.c.id).filter_by(id=call_id)):
                connection.execute(insert(errand_answers).values(errand_id=call_id, sealed=sealed))
                self._signals.send_on_commit(connection, (ANSWERED, call_id))

        await self._write_until_stored(add)
        self._signals.send_here(ANSWERED, call_id)

    async def _write_until_stored(self, job: Job[Any]) -> Any:
        while True:
            with suppress(StorageUnavailable):
                return await self._write(job)
            await asyncio.sleep(POLL_SECONDS)

    def _write(self, job: Job[T]) -> asyncio.Future[T]:
        return self._database.write(job, exclusive=False, quiet=True)

    def _encrypt(self, value: object, call_id: str) -> bytes:
        return self._key.encrypt(json.dumps(value).encode(), f"errand/{call_id}")

    def _decrypt(self, sealed: bytes, call_id: str) -> Any:
        return json.loads(self._key.decrypt(sealed, f"errand/{call_id}"))


def _take_answers(connection: Connection, call_id: str) -> Sequence[bytes]:
    if connection.scalar(select(errands.c.id).filter_by(id=call_id)) is None:
        raise _LeaderLost
    query = delete(errand_answers).filter_by(errand_id=call_id).returning(errand_answers)
    return [row.sealed for row in sorted(connection.execute(query), key=lambda row: row.number)]
