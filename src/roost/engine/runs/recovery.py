"""Takes up what earlier processes left: unfinished runs, and attempts that hosts still have."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from roost.core.budget import Charge
from roost.core.errors import NotFound
from roost.core.progress import Progress
from roost.core.rows import RunFilter, RunRow
from roost.core.run import UNFINISHED
from roost.store import events, runs, spend
from roost.store.db.database import Database, retry_on_outage


class Recovered(NamedTuple):
    last_id: int
    """The id of the run's last event."""
    crashed: bool


def claim(
    connection: Connection, session_id: str | None, ours: set[str]
) -> list[tuple[RunRow, Recovered]]:
    equal: RunFilter = {"session_id": session_id} if session_id else {}
    found = runs.unfinished(connection, **equal)
    return take_up(connection, [run for run in found if run.id not in ours])


def take_up(connection: Connection, found: Sequence[RunRow]) -> list[tuple[RunRow, Recovered]]:
    last_ids = [events.ask_last_id(connection, run.number) for run in found]
    taken = []
    for run, last_id in zip(found, last_ids, strict=True):
        # An attempt that a host has did not depend on the server, and simply goes on.
        crashed = run.host is None and run.working and run.state == "running"
        if run.host is None and run.state != "queued":
            run = runs.next_attempt(connection, run.id, crashed)
        taken.append((run, Recovered(last_id(), crashed)))
    return taken


class StoredAttempts:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def standing(self, run_id: str, attempt: int) -> tuple[bool, int | None]:
        with contextlib.suppress(NotFound):
            run = await retry_on_outage(lambda: self._database.read(lambda c: runs.find(c, run_id)))
            if run.attempt == attempt:
                return run.state in UNFINISHED, run.host_cursor
            return False, (run.given_up or {}).get(str(attempt))
        return False, None

    async def charge(self, run_id: str, charges: list[Charge]) -> None:
        def write(connection: Connection) -> None:
            run = runs.find(connection, run_id)
            progress = Progress.model_validate_json(run.progress)
            for charge in charges:
                progress.add_charge(charge)
                spend.add_charge(connection, run, charge)
            runs.change(connection, run_id, **runs.progress_columns(progress))

        with contextlib.suppress(NotFound):
            await retry_on_outage(lambda: self._database.write(write))
