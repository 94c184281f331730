"""Keeps a joined host connected to its hub."""

import asyncio
import ipaddress
import logging
import random
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from urllib.parse import urlsplit

import aiohttp

from roost.core.errors import RoostError
from roost.core.settings.provider import is_http_url
from roost.core.settings.remote import RemoteAgentSpec
from roost.host.folders import lease_seconds
from roost.host.protocol import attempt_key
from roost.host.remote_protocol import (
    FROM_HUB,
    LINK_PATH,
    MAX_HUB_MESSAGE,
    AskWork,
    Assign,
    CheckClone,
    CloneChecked,
    DeleteSession,
    Farewell,
    Join,
    SessionDeleted,
    Welcome,
    WorkAnswer,
    parse,
)
from roost.host.socket import SILENT_SECONDS, LinkSocket, ProtocolViolation
from roost.host.worker.assignments import Assignments
from roost.host.worker.host import Host
from roost.network.sessions import Session, open_session

logger = logging.getLogger(__name__)
FIRST_PAUSE_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 5
REFUSALS = {
    404: "it has no such route. Check that --hub is a Roost server",
    421: "it does not answer to that name. Set server.publicUrl there",
}


class Dismissed(RoostError):
    """Says that this process is not to come back."""


def link_url(hub: str, insecure: bool) -> str:
    """Gives the link's URL for a hub's address, which starts with http, https, ws or wss."""
    scheme, _, rest = hub.strip().partition("://")
    url = {"ws": "http", "wss": "https"}.get(scheme.lower(), scheme.lower()) + f"://{rest}"
    if not is_http_url(url) or (parts := urlsplit(url)).query or parts.fragment or parts.username:
        raise RoostError("--hub must be an address such as https://agents.example.com.")
    if parts.scheme == "http" and not (insecure or _is_loopback(parts.hostname or "")):
        raise RoostError(
            f"{parts.hostname} is another machine, so without TLS the token and all the work would "
            "cross the network unencrypted. Use https://, or add --insecure if the network is safe."
        )
    return url.rstrip("/").removesuffix(LINK_PATH) + LINK_PATH


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


@dataclass(eq=False, repr=False)
class RemoteClient:
    _host: Host
    _assignments: Assignments
    _offers: list[RemoteAgentSpec]
    _delete: Callable[[DeleteSession], Awaitable[bool]]
    _work_in_clone: Callable[[CheckClone], Awaitable[str | None]]
    _answer_work: Callable[[AskWork], Awaitable[WorkAnswer]]

    def __post_init__(self) -> None:
        self._deletions: asyncio.Queue[CheckClone | DeleteSession] = asyncio.Queue()
        self._answering: set[asyncio.Task[None]] = set()
        self._instance = str(uuid.uuid4())
        self._started = time.time()
        self.has_joined = asyncio.Event()
        self._link: LinkSocket | None = None
        self._contact = time.monotonic()
        self._pause = FIRST_PAUSE_SECONDS
        self._complaint = ""

    async def offer(self, offers: list[RemoteAgentSpec]) -> None:
        """Tells the hub of changed agents on a new connection, which costs no run anything."""
        before, self._offers = self._offers, offers
        if self._link and offers != before:
            await self._link.close()

    async def serve(self, url: str, token: str) -> None:
        """Connects again and again, until it raises `Dismissed`."""
        redirects = aiohttp.TraceConfig()
        redirects.on_request_redirect.append(_refuse_redirect)
        session = open_session(
            headers={"Authorization": f"Bearer {token}"},
            trace_configs=[redirects],
            direct=url.startswith("http:"),  # A proxy would read a plain link.
        )
        lease = asyncio.create_task(self._keep_lease())
        deleting = asyncio.create_task(self._delete_in_turn())
        try:
            while True:
                if (complaint := await self._dial(session, url)) != self._complaint:
                    logger.warning(
                        "No link to the hub: %s. Trying again until there is.", complaint
                    )
                    self._complaint = complaint
                await asyncio.sleep(self._pause * random.uniform(0.5, 1))
                self._pause = min(self._pause * 2, LONGEST_PAUSE_SECONDS)
        finally:
            lease.cancel()
            for task in (deleting, *self._answering):
                task.cancel()
            await session.close()

    async def _dial(self, session: Session, url: str) -> str:
        """Connects once, and gives the reason why the link ended or never began."""
        try:
            async with asyncio.timeout(SILENT_SECONDS):
                socket = await session.ws_connect(url)
        except aiohttp.WSServerHandshakeError as error:
            if error.status == 401:
                advice = "Make one on the hub with `roost tokens create --host NAME`."
                raise Dismissed(f"The hub knows no host with this token. {advice}") from None
            return REFUSALS.get(error.status, f"it answered with status {error.status}")
        except (aiohttp.ClientError, OSError) as error:
            return str(error) or "it does not answer"
        link = self._link = LinkSocket(socket, partial(_text_from, socket), MAX_HUB_MESSAGE)
        try:
            with link.beating(), self._host.linked(link, self._join()):
                return await self._listen(link)
        except ProtocolViolation as violation:
            return f"it sent {violation}"
        finally:
            self._link, self._contact = None, link.received_at
            await link.close()

    def _join(self) -> Join:
        return Join(
            release=version("roost"),
            instance=self._instance,
            age=max(time.time() - self._started, 0),
            attempts=self._host.attempts,
            agents=self._offers,
            deletes=True,
            shows_work=True,
        )

    async def _listen(self, link: LinkSocket) -> str:
        while (text := await link.receive()) is not None:
            match message := parse(FROM_HUB, text):
                case Assign():
                    key = attempt_key(message.run_id, message.attempt)
                    self._host.start(key, self._assignments.job_for(message))
                case CheckClone() | DeleteSession():
                    self._deletions.put_nowait(message)
                case AskWork():
                    self._answering.add(task := asyncio.create_task(self._show_work(message)))
                    task.add_done_callback(self._answering.discard)
                case Welcome():
                    self._pause, self._complaint = FIRST_PAUSE_SECONDS, ""
                    logger.info("Joined as %s, with %s", message.name, ", ".join(message.agents))
                    for why in message.refused:
                        logger.error("%s", why)
                    self.has_joined.set()
                case Farewell(is_final=True):
                    raise Dismissed(message.reason)
                case Farewell():
                    return message.reason.rstrip(".")
                case _:
                    self._host.handle(message)
        return "it closed or went silent"

    async def _delete_in_turn(self) -> None:
        while True:
            order = await self._deletions.get()
            await self._host.dropped()  # A run that was cancelled meanwhile may still be writing.
            try:
                if isinstance(order, CheckClone):
                    await self._check(order)
                elif await self._delete(order):
                    self._host.send(SessionDeleted(session_id=order.session_id))
            except OSError as error:
                logger.warning("Session %s could not be deleted here: %s", order.session_id, error)

    async def _check(self, question: CheckClone) -> None:
        """Keeps the details in this machine's log, since they name its paths."""
        if work := await self._work_in_clone(question):
            logger.warning("The hub was refused the deletion of %s. %s", question.session_id, work)
        self._host.send(CloneChecked(session_id=question.session_id, has_work=bool(work)))

    async def _show_work(self, question: AskWork) -> None:
        await self._host.dropped()  # A run that was cancelled may still be writing.
        self._host.send(await self._answer_work(question))

    async def _keep_lease(self) -> None:
        while True:
            await asyncio.sleep(min(1, lease_seconds() / 4))
            silence = time.monotonic() - (self._link.received_at if self._link else self._contact)
            if silence > lease_seconds() and self._host.is_working:
                logger.warning("No hub for %g seconds, so the runs here stop", lease_seconds())
                await self._host.interrupt("stopped")


async def _text_from(socket: aiohttp.ClientWebSocketResponse[bool]) -> str | None:
    received = await socket.receive()
    return received.data if received.type is aiohttp.WSMsgType.TEXT else None


async def _refuse_redirect(*_: object) -> None:
    """Refuses a redirect, which could lead off TLS or to a server that is not the hub."""
    raise aiohttp.ClientError("it redirects. Give --hub the address that it redirects to")
