"""Passes signals between replicas. One only says where to look, so its loss only costs time.

When a notification is lost, a cancel or a decision comes up to a second late, a stream or a wait up
to 5 seconds, and a schedule up to 30.
"""

import asyncio
import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psycopg
from sqlalchemy import Connection

from roost.engine.signals import CHANGE_SECONDS, CHANGED, DUE, SESSION, Signals, wait_for_event
from roost.store.db.database import Database
from roost.store.db.postgres import conninfo
from roost.store.db.statements import pipeline_of

CHANNEL = "roost"
RECONNECT_SECONDS = 0.5
MAX_PAYLOAD_BYTES = 7000  # PostgreSQL takes 8,000.
# A replica that is alone would only hear itself.
_NOTIFY = f"SELECT pg_notify('{CHANNEL}', $1) FROM replicas WHERE worker <> $2 LIMIT 1"
Signal = tuple[str, str]

WORK = "work"  # There is work for the replica of this name, for `ANYONE`, or with no name for all.
LOGGED = "logged"  # The run with this number has new events.
ENDED = "ended"  # The run with this id has ended.
ANSWERED = "answered"  # The leader has answered the call with this id.
RELEASE = "drop"  # The end of a joined host's attempt is stored.
MEMBERS = "members"  # The replicas or their links have changed. It also names their cache.
CUT_OFF = "cut off"  # This replica has stored no heartbeat for too long.


class PgNotify(Signals):
    def __init__(self, url: str, database: Database) -> None:
        super().__init__()
        self.worker = 0
        """It is this replica's, once it has joined."""
        self._conninfo = conninfo(url)
        self._database = database
        self._sender = uuid.uuid4().hex
        self._unsent: dict[Signal, None] = {}
        self._untold: object = None
        """It stands for a change of which the others have not heard."""

    def send(self, topic: str, subject: str = "") -> None:
        self.send_here(topic, subject)
        self.send_to_others(topic, subject)

    def note_change(self) -> None:
        """Lets the next commit's signals tell the others, and tells them itself if none comes."""
        super().note_change()
        if self._untold is None:
            self._untold = change = object()
            asyncio.get_running_loop().call_later(CHANGE_SECONDS, self._tell_of, change)

    def send_to_others(self, topic: str, subject: str = "") -> None:
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent[topic, subject] = None

    def send_on_commit(self, connection: Connection, *signals: Signal) -> None:
        """Tells the other replicas when the transaction commits."""
        pipeline = pipeline_of(connection)
        assert pipeline
        if self._untold:
            self._untold, signals = None, (*signals, (CHANGED, ""))
        for payload in _payloads(self._sender, signals):
            pipeline.hold_back(_NOTIFY, [payload, self.worker])

    @contextmanager
    def watching(self, topic: str, subject: str) -> Iterator[asyncio.Event]:
        event = asyncio.Event()
        with self.listening(topic, lambda _: event.set(), subject):
            yield event

    async def receive(self) -> None:
        """Runs until cancelled. Anything may have been missed before each connection."""
        while True:
            with suppress(psycopg.Error):
                connecting = psycopg.AsyncConnection.connect(self._conninfo, autocommit=True)
                async with await connecting as connection:
                    await connection.execute(f"LISTEN {CHANNEL}")
                    self.wake_all(LOGGED, ENDED, ANSWERED, DUE, WORK, SESSION, CHANGED)
                    async for notification in connection.notifies():
                        self._read(notification.payload)
            await asyncio.sleep(RECONNECT_SECONDS)

    def _send_change(self) -> None:
        self._has_change = False
        self.send_here(CHANGED)

    def _tell_of(self, change: object) -> None:
        if self._untold is change:
            self._untold = None
            self.send_to_others(CHANGED)

    def _read(self, payload: str) -> None:
        with suppress(ValueError, TypeError, KeyError):  # It may come from another release.
            sender, *signals = json.loads(payload)
            for topic, subject in signals if sender != self._sender else ():
                self.send_here(topic, subject)

    def _flush(self) -> None:
        signals, self._unsent = self._unsent, {}
        self._database.write(
            lambda c: self.send_on_commit(c, *signals), exclusive=False, quiet=True
        ).cancel()


async def wait_and_clear(event: asyncio.Event, seconds: float) -> bool:
    """Waits as `wait_for_event` does, and clears the event for the next time."""
    was_set = await wait_for_event(event, seconds)
    event.clear()
    return was_set


def _payloads(sender: str, signals: Iterable[Signal]) -> Iterator[str]:
    payload = ""
    for item in map(json.dumps, signals):
        if payload and len(payload) + len(item) > MAX_PAYLOAD_BYTES:
            yield f'["{sender}"{payload}]'
            payload = ""
        payload += f",{item}"
    if payload:
        yield f'["{sender}"{payload}]'
