"""Reads the checkpoints that a runtime stored, and of a long session only the new ones."""

from operator import itemgetter
from typing import NamedTuple

from pydantic_core import from_json
from sqlalchemy import Connection, bindparam, literal_column, select

from roost.core.base import Json
from roost.core.cache import MIN_ENTRIES, SessionCache, memory_of
from roost.identity.key import NONCE_BYTES, NodeKey
from roost.store.db.backend import Later
from roost.store.db.statements import ask
from roost.store.tables.work import checkpoints

# It has no ORDER BY, which would copy every image to a file to sort it.
_FROM = select(checkpoints.c.number, checkpoints.c.data).where(
    checkpoints.c.session_id == bindparam("session"),
    checkpoints.c.kind == literal_column("'runtime'"),
    # The sum keeps the database from scanning every session's rows by their number.
    checkpoints.c.number + literal_column("0") >= bindparam("first"),
)


class _Known(NamedTuple):
    entries: list[Json]
    last_number: int = 0
    last_nonce: bytes = b""


class RuntimeEntries:
    """Remembers entries once they are decrypted. Callers share them, and must change none.

    Entries are only ever added, or dropped all together. So those that it remembers are still
    stored if the last of them is. That one is known by its nonce, since a number can come twice.
    """

    def __init__(self, key: NodeKey) -> None:
        self._key = key
        self._cache = SessionCache[_Known]()

    def ask_for(self, connection: Connection, session: str) -> Later[list[Json]]:
        """Asks for the session's entries, the oldest first."""
        cached, size = self._cache.take(session)
        known = cached or _Known([])
        found = ask(connection, _FROM, {"session": session, "first": known.last_number})

        def entries() -> list[Json]:
            rows = sorted(found(), key=itemgetter(0))
            if cached and not (rows and rows[0][1].startswith(cached.last_nonce)):
                return self.ask_for(connection, session)()
            new = rows[1:] if cached else rows
            added = [from_json(self._key.decrypt(data, session)) for _, data in new]
            if len(known.entries) + len(added) >= MIN_ENTRIES:
                number, data = rows[-1]
                grown = _Known(known.entries + added, number, data[:NONCE_BYTES])
                self._cache.put(session, grown, size + memory_of(added))
            return known.entries + added

        return entries
