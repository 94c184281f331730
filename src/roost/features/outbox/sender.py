"""Stores JSON, and then posts it to a URL until it arrives."""

import asyncio
import logging
import uuid
from collections.abc import Sequence
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from sqlalchemy import Connection, delete, func, insert, select, update

from roost.core.base import Json, Record
from roost.core.errors import RoostError
from roost.core.rows import OutboxRow
from roost.core.settings.provider import is_http_url
from roost.engine.agents.catalog import Catalog
from roost.engine.coordinator import Coordinator
from roost.engine.engine import Engine
from roost.engine.feature import Feature
from roost.engine.signals import RETRY_SECONDS, Clock, Signals, Wakeup
from roost.identity.key import NodeKey
from roost.network.errors import reason
from roost.network.routes import NOT_PUBLIC, NotPublic
from roost.sandbox.addresses import may_connect
from roost.store.db.backend import StorageUnavailable
from roost.store.db.database import Database
from roost.store.db.statements import fetch_all, values_of
from roost.store.tables.features import outbox

logger = logging.getLogger(__name__)
SECONDS = 10
MAX_ATTEMPTS = 36
LONGEST_PAUSE_SECONDS = 3600
MAX_IN_FLIGHT = 16
MAX_IN_TOPIC = 100
MAX_URL_CHARACTERS = 2000


class Post(Record):
    url: str
    body: Json
    headers: dict[str, str] = {}
    trusted: bool = False
    """The operator wrote the URL, so it may lead anywhere."""


class _Failure(NamedTuple):
    why: str
    is_transient: bool


class Outbox(Feature):
    """Sends posts. Those with one topic arrive in order, each at least once."""

    def __init__(
        self,
        database: Database,
        catalog: Catalog,
        key: NodeKey,
        signals: Signals,
        coordinator: Coordinator,
        now: Clock,
    ) -> None:
        self._coordinator = coordinator
        self._database = database
        self._catalog = catalog
        self._key = key
        self._now = now
        self._wakeup = Wakeup(signals, "Notifications", now)
        self._sending: dict[str, asyncio.Task[None]] = {}

    def check(self, url: str) -> None:
        """Refuses a caller's URL that could only fail. A name's address is checked on sending."""
        if len(url) > MAX_URL_CHARACTERS or not is_http_url(url):
            limit = f"{MAX_URL_CHARACTERS:,} characters at most"
            raise RoostError(f"The URL to post to must be an http:// or https:// one of {limit}.")
        parsed = urlsplit(url)
        host, port = parsed.hostname or "", parsed.port or (443 if parsed.scheme == "https" else 80)
        try:
            address = str(ip_address("127.0.0.1" if host == "localhost" else host))
        except ValueError:
            return
        if not may_connect(host, address, port, self._catalog.config.private_addresses):
            raise RoostError(f"{host} {NOT_PUBLIC}", "private_address")

    def add(self, connection: Connection, topic: str, post: Post) -> None:
        """Stores a post in the transaction of what it tells of. Call `wake` after the commit."""
        post_id = str(uuid.uuid4())
        encrypted = self._key.encrypt(post.model_dump_json().encode(), f"post/{post_id}")
        row = OutboxRow(id=post_id, topic=topic, sealed=encrypted, due_at=self._now())
        connection.execute(insert(outbox), values_of(row))
        numbers = select(outbox.c.number).filter_by(topic=topic)
        surplus = numbers.order_by(outbox.c.number.desc()).offset(MAX_IN_TOPIC)
        connection.execute(delete(outbox).where(outbox.c.number.in_(surplus)))

    def wake(self) -> None:
        self._wakeup.notify()

    async def serve(self, engine: Engine) -> None:
        """Sends what is due. A post that a stop cuts off is sent again by the next process."""
        try:
            await self._wakeup.repeat(self._start_due)
        finally:
            for task in self._sending.values():
                task.cancel()
            await asyncio.gather(*self._sending.values(), return_exceptions=True)
            self._sending.clear()  # This replica may lead again.

    async def _start_due(self) -> float | None:
        """Starts to send the oldest post of each idle topic. Gives the time when more is due."""
        busy = list(self._sending)
        oldest = select(func.min(outbox.c.number)).group_by(outbox.c.topic)
        query = select(outbox).where(outbox.c.number.in_(oldest), outbox.c.topic.not_in(busy))
        query = query.order_by(outbox.c.due_at).limit(MAX_IN_FLIGHT - len(busy))
        for row in await self._database.read(lambda c: fetch_all(c, OutboxRow, query)):
            if row.due_at > self._now():
                return row.due_at
            self._sending[row.topic] = asyncio.create_task(self._deliver(row))
        return None

    async def _deliver(self, row: OutboxRow) -> None:
        try:
            post = Post.model_validate_json(self._key.decrypt(row.sealed, f"post/{row.id}"))
            listed = self._catalog.config.private_addresses
            failure = await _send(row.id, post, listed, self._coordinator)
            await self._record(row, failure)
        except Exception as error:
            is_bug = not isinstance(error, StorageUnavailable)
            logger.warning(
                "A notification of %s has to wait: %s", row.topic, error, exc_info=is_bug
            )
            await asyncio.sleep(RETRY_SECONDS)
        del self._sending[row.topic]
        self.wake()

    async def _record(self, row: OutboxRow, failure: _Failure | None) -> None:
        if failure and failure.is_transient and row.attempts + 1 < MAX_ATTEMPTS:
            due_at = self._now() + min(2**row.attempts, LONGEST_PAUSE_SECONDS)
            later = update(outbox).values(attempts=row.attempts + 1, due_at=due_at)
            await self._database.write(lambda c: c.execute(later.filter_by(number=row.number)))
            if not row.attempts:
                logger.warning("A notification of %s will be retried: %s", row.topic, failure.why)
            return
        await self._database.write(lambda c: c.execute(delete(outbox).filter_by(number=row.number)))
        if failure:
            logger.error("A notification of %s is dropped: %s", row.topic, failure.why)


def remove_topic(connection: Connection, topic: str) -> None:
    connection.execute(delete(outbox).filter_by(topic=topic))


async def _send(
    post_id: str, post: Post, listed: Sequence[str], coordinator: Coordinator
) -> _Failure | None:
    """Posts once. A failure names only the host, since the rest of a URL is often a credential."""
    import aiohttp

    from roost.network.sessions import open_session

    host = urlsplit(post.url).hostname or ""
    headers = {**post.headers, "User-Agent": "Roost", "X-Roost-Delivery": post_id}
    # A leader that froze while it connected must not send what its successor has sent.
    trace = aiohttp.TraceConfig()
    trace.on_connection_create_end.append(lambda *_: coordinator.confirm())
    options: Json = {"headers": headers, "trace_configs": [trace]}
    try:
        async with (
            asyncio.timeout(SECONDS),
            open_session(None if post.trusted else listed, **options) as session,
            session.post(post.url, json=post.body, allow_redirects=False) as response,
        ):
            status = response.status
    except NotPublic as error:
        return _Failure(str(error), False)
    except ValueError:
        return _Failure(f"the URL or a header for {host} is not valid", False)
    except (aiohttp.ClientError, OSError) as error:
        return _Failure(f"{host} could not be reached ({reason(error)})", True)
    if status // 100 == 2:
        return None
    redirect = ", a redirect, which is not followed" if status // 100 == 3 else ""
    return _Failure(f"{host} answered {status}{redirect}", status >= 500 or status in (408, 429))
