"""Loads what a run begins with in the transaction that stores it, which saves the run a commit."""

from dataclasses import dataclass

from sqlalchemy import Connection

from roost.core.rows import RunRow, SessionRow
from roost.engine.coordinator import Coordinator
from roost.engine.runs.prepare import Preparer, Stored
from roost.engine.runs.queue import LARGE_BYTES
from roost.engine.runs.settings import EffectiveSettings
from roost.engine.runs.submit import Submission


@dataclass
class EarlyLoad:
    """Sets `stored` for a run that opens its session and can begin here at once."""

    _preparer: Preparer
    _coordinator: Coordinator
    _asked: Submission
    _settings: EffectiveSettings
    _has_room: bool
    stored: Stored | None = None

    def load(self, connection: Connection, run: RunRow, session: SessionRow) -> None:
        starts_here = run.replica or not self._coordinator.places_runs
        if self._has_room and starts_here and _is_plain(self._asked):
            found = self._preparer.load(connection, run, self._asked.message, session)
            self.stored = found._replace(settings=self._settings)


def _is_plain(asked: Submission) -> bool:
    """Says whether it is a small run of the built-in loop, which commits before any call."""
    agent, message = asked.resolved.agent, asked.message
    is_small = len(message.content) == 1 and 4 * len(message.text) < LARGE_BYTES
    has_more = agent.hooks or agent.host_name or asked.on_store or asked.expires_at
    return is_small and agent.kind.is_own_loop and not has_more
