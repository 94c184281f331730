"""Stores checkpoints, which are what a runtime needs exactly, encrypted under the node key."""

import hashlib

from sqlalchemy import Connection, bindparam, delete, func, insert, select

from roost.core.base import Json
from roost.core.messages import Message
from roost.core.runtime import Outcome
from roost.identity.key import NodeKey
from roost.store.db.backend import Later
from roost.store.db.statements import ask, write
from roost.store.runtime_entries import RuntimeEntries
from roost.store.tables.work import checkpoints

_INSERT = insert(checkpoints).inline()
_OF_KIND = (
    checkpoints.c.session_id == bindparam("session"),
    checkpoints.c.kind == bindparam("kind"),
)
_OF_RUN = select(checkpoints.c.data).where(*_OF_KIND, checkpoints.c.run_id == bindparam("run"))
_OF_RUN = _OF_RUN.order_by(checkpoints.c.number)
_SIZE = select(func.sum(func.length(checkpoints.c.data))).where(
    checkpoints.c.session_id == bindparam("session"),
    (checkpoints.c.kind == "runtime") | (checkpoints.c.run_id == bindparam("run")),
)
_DELETE = delete(checkpoints).where(*_OF_KIND)


class Checkpoints:
    def __init__(self, key: NodeKey) -> None:
        self._key = key
        self._entries = RuntimeEntries(key)

    def add_message(self, connection: Connection, session: str, run: str, message: Message) -> None:
        self._add(connection, session, run, "message", message.model_dump_json().encode())

    def message(self, connection: Connection, session: str, run: str) -> Message:
        return self.ask_message(connection, session, run)()

    def ask_message(self, connection: Connection, session: str, run: str) -> Later[Message]:
        rows = ask(connection, _OF_RUN, {"session": session, "kind": "message", "run": run})
        return lambda: Message.model_validate_json(self._key.decrypt(rows()[0][0], session))

    def add(self, connection: Connection, session: str, run: str, entry: bytes) -> None:
        self._add(connection, session, run, "runtime", entry)

    def entries(self, connection: Connection, session: str) -> list[Json]:
        return self.ask_entries(connection, session)()

    def ask_entries(self, connection: Connection, session: str) -> Later[list[Json]]:
        return self._entries.ask_for(connection, session)

    def ask_size(self, connection: Connection, session: str, run: str) -> Later[int]:
        """Gives the bytes of the session's entries and the run's own, without reading them."""
        rows = ask(connection, _SIZE, {"session": session, "run": run})
        return lambda: int(rows()[0][0] or 0)

    def clear(self, connection: Connection, session: str) -> None:
        write(connection, _DELETE, {"session": session, "kind": "runtime"})

    def add_call(
        self, connection: Connection, session: str, run: str, call_id: str, outcome: Outcome
    ) -> None:
        self._add(connection, session, run, _call_kind(call_id), outcome.model_dump_json().encode())

    def call(self, connection: Connection, session: str, run: str, call_id: str) -> Outcome | None:
        """Gives the latest outcome that was stored for a call."""
        where = {"session": session, "kind": _call_kind(call_id), "run": run}
        found = connection.scalars(_OF_RUN, where).all()
        return Outcome.model_validate_json(self._key.decrypt(found[-1], session)) if found else None

    def forget_call(self, connection: Connection, session: str, call_id: str) -> None:
        write(connection, _DELETE, {"session": session, "kind": _call_kind(call_id)})

    def _add(self, connection: Connection, session: str, run: str, kind: str, data: bytes) -> None:
        row = {"session_id": session, "run_id": run, "kind": kind}
        write(connection, _INSERT, {**row, "data": self._key.encrypt(data, session)})


def _call_kind(call_id: str) -> str:
    """Hashes a call's id, since a provider chooses it and PostgreSQL indexes only 2.7 kB."""
    return f"call/{hashlib.sha256(call_id.encode()).hexdigest()}"
