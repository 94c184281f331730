"""Adds an ended run to its session's record, and reads that record back."""

import itertools
from collections.abc import Generator
from contextlib import closing

from sqlalchemy import Connection

from roost.core.rows import RunRow
from roost.core.settings.agent import DEFAULT_NAMESPACE
from roost.core.settings.config import ResolvedAgent
from roost.identity.key import NodeKey
from roost.identity.record import Chain
from roost.store import events, runs, signatures


def sign_run(
    key: NodeKey, run: RunRow, performer: ResolvedAgent | None, connection: Connection
) -> str:
    """Adds the run to the chain, which runs join in the order in which they end. Gives its head."""
    head = signatures.ask_head(connection, run.session_id)
    covered = signatures.covered(connection, run.number)
    first = list(itertools.islice(covered, 1))  # The head comes in the same round trip.
    chain = Chain(head())
    if not chain.head:
        chain.add_header(run.session_id)
    for event in itertools.chain(first, covered):
        chain.add_event(event.id, event.type, event.data, event.at)
    line = chain.seal(key, run.id, *_identity(run, performer))
    signatures.add(connection, run.session_id, run.number, chain.head, line)
    runs.change(connection, run.id, receipt=chain.head)
    return chain.head


def _identity(run: RunRow, performer: ResolvedAgent | None) -> tuple[str, str, str | None]:
    """Gives the agent's namespace, id and model. One that is gone has no model."""
    if performer:
        return performer.agent.namespace, performer.agent.id, performer.agent.model
    namespace, _, agent_id = run.performer.rpartition(":")
    bare = run.namespace if run.performer == run.agent_id else DEFAULT_NAMESPACE
    return namespace or bare, agent_id, None


class RecordExport:
    """Hashes the events again as they are stored now, so an edit breaks the seal after it."""

    def __init__(self, session_id: str) -> None:
        self._session_id = session_id
        self._chain = Chain()
        self._last_seal = 0
        self._last_event = 0

    def page(self, connection: Connection) -> str:
        """Gives the next lines, up to a size, and "" at the end."""
        found, size = [], 0
        with closing(self._lines(connection)) as lines:
            for line in lines:
                found.append(line)
                size += len(line)
                if size > events.PAGE_CHARACTERS:
                    break
        return "".join(found)

    def _lines(self, connection: Connection) -> Generator[str, None, None]:
        chain = self._chain
        if not chain.head:
            yield chain.written(chain.add_header(self._session_id))
        while sign_run := signatures.following(connection, self._session_id, self._last_seal):
            for event in signatures.covered(connection, sign_run.run, self._last_event):
                self._last_event = event.id
                yield chain.written(chain.add_event(event.id, event.type, event.data, event.at))
            chain.head, self._last_seal, self._last_event = sign_run.head, sign_run.number, 0
            yield sign_run.data
