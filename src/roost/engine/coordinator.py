"""Declares what a replica does for the others. A node on SQLite has none, and does nothing.

`roost.cluster` has the subclasses. A method that takes a connection joins its transaction.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from sqlalchemy import Connection

from roost.core.errors import RoostError
from roost.core.rows import RunRow, SessionRow


class Coordinator:
    """Keeps the replicas' copies of stored data fresh, and chooses their leader."""

    host_lease: float | None = None
    """The seconds for which the local host may work without its server."""

    def logged(self, connection: Connection, runs: Iterable[int]) -> None:
        """Tells the others that the runs with these numbers have new events."""

    def keep_fresh(self, cache: str, refresh: Callable[[], Awaitable[None]]) -> None:
        """Has `refresh` called whenever another replica has changed that cache."""

    def changed(self, connection: Connection, cache: str) -> None:
        """Marks the others' copies of a cache as out of date."""

    async def catch_up(self) -> None:
        """Refreshes every cache that another replica has changed before this call."""

    async def confirm(self) -> None:
        """Waits until it is known that this replica was not given up, as it may be in a freeze.

        Call it just before doing what another replica must not have done. If the lead was lost,
        the leader's work is cancelled meanwhile.
        """

    async def outdated(self) -> RoostError:
        """Waits until a newer release has migrated the database."""
        return await asyncio.Future[RoostError]()

    def differences(self) -> list[str]:
        """Gives a sentence for each replica whose configuration is not this one's."""
        return []

    async def lead(self, work: Callable[[], Awaitable[None]]) -> None:
        """Does the work whenever this replica is the leader, until cancelled."""
        await work()


class Placement:
    """Chooses the replica that performs a run."""

    def place(self, connection: Connection, run: RunRow, session: SessionRow) -> RunRow:
        """Gives a new run to a replica, and gives the run as it is then stored."""
        return run

    def release(self, connection: Connection, run: RunRow) -> None:
        """Tells the others that a run has ended."""
