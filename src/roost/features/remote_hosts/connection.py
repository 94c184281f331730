"""Admits a host that connects, and acts on what it sends."""

import asyncio
import contextlib
import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import Connection

from roost.core.errors import NotFound
from roost.core.rows import HostDeletionRow, RunRow
from roost.core.run import UNFINISHED
from roost.engine.access.principals import Principals, Unauthorized
from roost.engine.agents.catalog import Catalog
from roost.engine.feature import Feature
from roost.engine.runs.recovery import StoredAttempts
from roost.engine.runs.runtimes import EngineRuntime
from roost.features.remote_hosts import queries
from roost.features.remote_hosts.clone_checks import CloneChecks
from roost.features.remote_hosts.frame_checks import FrameChecks
from roost.features.remote_hosts.host import JOINED, Link, farewell_for
from roost.features.remote_hosts.registry import RemoteHosts
from roost.host.protocol import LateCharges, Order
from roost.host.remote_protocol import (
    FROM_JOINED,
    JOIN,
    MAX_JOIN_CHARACTERS,
    CloneChecked,
    DeleteSession,
    Farewell,
    Join,
    SessionDeleted,
    Welcome,
    WorkAnswer,
    check_values,
    parse,
)
from roost.host.socket import BEAT_SECONDS, SILENT_SECONDS, LinkSocket, ProtocolViolation
from roost.store import runs
from roost.store.db.backend import StorageUnavailable
from roost.store.db.database import Database

logger = logging.getLogger(__name__)
# The hub reads no more from a host while this many characters wait to be stored or sent.
MAX_BACKLOG = 8 * 2**20
STALL_SECONDS = 600
# A session may be deleted at any replica, so the store is asked this often.
DELETIONS_SECONDS = 2
MAX_LATE_CHARGES = 10_000
REVOKED = Farewell(reason="The hub no longer accepts this host's token.", is_final=True)


def replaced(name: str) -> Farewell:
    return Farewell(
        reason=f"A newer process has joined as the host {name}, so this one stops. "
        "To run both, give each a host token of its own.",
        is_final=True,
    )


def _deletion(row: HostDeletionRow) -> DeleteSession:
    return DeleteSession(
        session_id=row.session_id,
        session_owner=row.owner,
        agent_id=row.agent_id.rpartition(":")[2],
        discard=row.discard,
    )


@dataclass(frozen=True)
class HostLinks(Feature):
    """Serves the connections of joined hosts."""

    database: Database
    catalog: Catalog
    principals: Principals
    hosts: RemoteHosts
    clone_checks: CloneChecks

    def runtimes(self) -> list[EngineRuntime]:
        return [self.hosts]

    async def converse(self, token: str, socket: LinkSocket) -> None:
        """Serves a host until its link ends, and then tells it why."""
        farewell: Farewell | None = REVOKED
        with contextlib.suppress(Unauthorized, NotFound), socket.beating():
            host = await self.principals.principal(token, "host")
            try:
                async with self.principals.while_valid(token, host):
                    farewell = await self._hold(host.name, socket)
            except ProtocolViolation as violation:
                farewell = farewell_for(violation)
            except StorageUnavailable as error:
                logger.warning("The host %s has to dial again: %s", host.name, error)
                farewell = None
            if farewell:
                logger.warning("The link of host %s is closed. %s", host.name, farewell.reason)
        with contextlib.suppress(OSError):
            async with asyncio.timeout(BEAT_SECONDS):
                if farewell:
                    await socket.send_str(farewell.model_dump_json())
        await socket.close()

    async def _hold(self, name: str, socket: LinkSocket) -> Farewell | None:
        if (join := await _first_message(socket)) is None:
            return None
        link = Link(name, socket, join)
        try:
            if refusal := await self._admit(join, link):
                return refusal
            listening = asyncio.create_task(self._listen(join, link))
            try:
                ends: list[asyncio.Future[Any]] = [listening, link.ended]
                with self.clone_checks.asking(link, join.deletes):
                    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            finally:
                listening.cancel()
            if listening.done():
                listening.result()
        finally:
            link.end()
            await asyncio.shield(self.hosts.links.remove(link))
        logger.info("The link of host %s has ended", name)
        await self.database.write(lambda c: queries.mark_seen(c, name))
        return link.ended.result()

    async def _admit(self, join: Join, link: Link) -> Farewell | None:
        name, host = link.host, self.hosts.host(link.host)
        async with self.hosts.joining:
            other = host.link
            is_copy = other is not None and other.instance != link.instance
            if other and is_copy and other.started > link.started:
                return replaced(name)
            if not await self.hosts.links.add(link):
                return replaced(name)
            known = self.catalog.resolved.agents.items()
            taken = {address for address, found in known if found.agent.host_name != name}
            agents, refused = await self.hosts.take_offers(name, join.agents, taken)
            if not agents:
                return Farewell(reason=" ".join(refused), is_final=True)
            if other:
                other.end(replaced(name) if is_copy else None)
            link.send(Welcome(name=name, agents=agents, refused=refused))
            host.arrive(link)
        logger.info("Host %s has joined, with %s", name, ", ".join(agents))
        await self.database.write(lambda c: queries.mark_seen(c, name))
        return None

    async def _listen(self, join: Join, link: Link) -> None:
        for key in join.attempts:
            run = await self.database.read(partial(_run_of, host=link.host, key=key))
            if run is None or run.state not in UNFINISHED:
                link.send(Order(message="drop", key=key, cursor=run.host_cursor if run else None))
        if not join.deletes:
            return await self._receive(link)
        ordering = asyncio.create_task(self._order_deletions(link))
        try:
            await self._receive(link)
        finally:
            ordering.cancel()

    async def _order_deletions(self, link: Link) -> None:
        """Sends each once on this link. One that the host keeps is sent again on the next."""
        sent: set[str] = set()
        while True:
            with contextlib.suppress(StorageUnavailable):
                rows = await self.database.read(lambda c: queries.deletions(c, link.host))
                for row in rows:
                    if row.session_id not in sent:
                        link.send(_deletion(row))
                sent = {row.session_id for row in rows}
            await asyncio.sleep(DELETIONS_SECONDS)

    async def _receive(self, link: Link) -> None:
        while (text := await link.socket.receive()) is not None:
            check_values(text)
            message = parse(FROM_JOINED, text)
            if isinstance(message, LateCharges):
                await self._charge(link.host, message)
            elif isinstance(message, SessionDeleted):
                end = partial(queries.end_deletion, name=link.host, session_id=message.session_id)
                await self.database.write(end)
            elif isinstance(message, CloneChecked):
                self.clone_checks.answer(link.host, message)
            elif isinstance(message, WorkAnswer):
                if (waiting := link.work_answers.get(message.id)) and not waiting.done():
                    waiting.set_result(message)
            elif queue := link.queues.get(message.key):
                queue.put(message, len(text))
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    while link.backlog > MAX_BACKLOG:
                        await asyncio.sleep(0.02)
            except TimeoutError:
                return

    async def _charge(self, host: str, late: LateCharges) -> None:
        if len(late.charges) > MAX_LATE_CHARGES:
            raise ProtocolViolation("more charges than a run has")
        checks = FrameChecks()
        for charge in late.charges:
            checks.charge(charge)

        def take_back(connection: Connection) -> RunRow | None:
            """Takes the run from the host, so that it is charged once."""
            run = _run_of(connection, host, late.key)
            if run is None or run.state in UNFINISHED:
                return None
            runs.change(connection, run.id, host=None)
            return run

        async def settle() -> None:
            if run := await self.database.write(take_back):
                await StoredAttempts(self.database).charge(run.id, late.charges)

        await asyncio.shield(settle())


async def _first_message(socket: LinkSocket) -> Join | None:
    try:
        async with asyncio.timeout(5 * SILENT_SECONDS):
            text = await socket.receive(MAX_JOIN_CHARACTERS)
    except TimeoutError:
        raise ProtocolViolation("no first message") from None
    if text is None:
        return None
    check_values(text)
    return parse(JOIN, text)


def _run_of(connection: Connection, host: str, key: str) -> RunRow | None:
    """Finds the run, if that attempt was given to this host."""
    run_id, _, attempt = key.rpartition(".")
    with contextlib.suppress(NotFound):
        run = runs.find(connection, run_id)
        if run.host == JOINED + host and str(run.attempt) == attempt:
            return run
    return None
