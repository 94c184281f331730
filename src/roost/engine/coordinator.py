"""Declares what a replica does for the others. A node on SQLite has none, and does nothing.

It is the engine's one seam for a cluster, and `roost.cluster` has the subclass. A method that
takes a connection joins its transaction.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from roost.core.errors import RoostError
from roost.core.events import Event, Logged
from roost.core.rows import RunRow, SessionRow

if TYPE_CHECKING:
    from roost.engine.runs.active import ActiveRun
    from roost.engine.runs.submit import Submission

Follower = Callable[[RunRow, int], AsyncGenerator[list[Logged], None]]


class Coordinator:
    """Keeps the replicas' caches fresh, chooses their leader, and shares out the runs."""

    places_runs = False
    """If so, it also takes up unfinished runs, counts the queue and passes events up a tree."""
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

    async def join(self) -> None:
        """Joins the others, once the configuration is loaded."""

    def leaving(self) -> AbstractAsyncContextManager[None]:
        """Takes no more work, and after the block hands over the runs that have stopped."""
        return nullcontext()

    def admitting(self, submission: "Submission") -> AbstractContextManager["Submission"]:
        """Gives the submission that the block is to store and start."""
        return nullcontext(submission)

    def place(self, connection: Connection, run: RunRow, session: SessionRow) -> RunRow:
        """Gives a new run to a replica, and gives the run as it is then stored."""
        return run

    def release(self, connection: Connection, run: RunRow) -> None:
        """Tells the others that a run has ended."""

    def take(self, run: RunRow) -> bool:
        """Says whether it sees to the start of a new run, which the engine then leaves alone."""
        return False

    def forget(self, active: "ActiveRun") -> None:
        """Learns that this process is done with a run, whether that has ended or not."""

    def pass_up(self, run: RunRow, event: Event) -> None:
        """Adds a task's event to the logs of the runs above it, wherever they are."""

    def wake_holders(self) -> None:
        """Has the others look for a cancel or a decision that was stored."""

    def follow(self, run: RunRow, after: int, here: Follower) -> AsyncGenerator[list[Logged], None]:
        """Yields a run's events, from `here` for as long as this process has the run."""
        return here(run, after)

    async def ended(self, run_id: str) -> None:
        """Waits until the run has ended at any replica, or this one stops."""
