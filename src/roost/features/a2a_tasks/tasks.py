"""Starts, reads and follows runs as A2A tasks."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection

from roost.core.access import Principal
from roost.core.base import Json
from roost.core.errors import NotFound
from roost.core.permissions.policy import is_stricter
from roost.core.rows import RunRow
from roost.core.settings.a2a import DelegatedLimits
from roost.engine.access import authorize
from roost.engine.engine import Engine
from roost.engine.feature import Feature
from roost.engine.runs.submit import Submission, Submitter
from roost.features.a2a_tasks import queries
from roost.features.a2a_tasks.view import TaskView
from roost.store import run_tree, sessions
from roost.store.db.database import Database

TaskPage = tuple[list[TaskView], int, queries.TaskCursor | None]


@dataclass(frozen=True)
class A2ATasks(Feature):
    """Does the A2A door's reading. Its callers have checked that they may see the run."""

    database: Database
    submitter: Submitter

    async def view(self, run: RunRow) -> TaskView:
        return await self.database.read(lambda c: TaskView.read(c, run))

    async def updates(
        self, engine: Engine, view: TaskView, past_questions: bool
    ) -> AsyncGenerator[Json, None]:
        """Gives the task's updates until it ends or needs input, or this server stops."""

        def is_over() -> bool:
            return view.has_ended or (bool(view.pending) and not past_questions)

        if is_over():
            return
        async with aclosing(engine.follow(view.run, view.cursor)) as batches:
            async for batch in batches:
                if not batch:
                    continue
                # Read again for the times, which the batch lacks.
                read = partial(queries.entries, run=view.run.number, after=view.cursor)
                entries = await self.database.read(partial(read, until=batch[-1].id))
                for update in view.add(entries, batch[-1].id):
                    yield update
                if is_over():
                    return

    async def page(self, wanted: queries.TaskFilter, size: int, artifacts: bool) -> TaskPage:
        """Gives a page of tasks, how many all pages have, and where the next one starts."""

        def read(connection: Connection) -> TaskPage:
            rows, total = queries.tasks(connection, wanted, size + 1)
            views = [TaskView.read(connection, run, artifacts) for run, _ in rows[:size]]
            return views, total, rows[-2][1] if len(rows) > size else None

        return await self.database.read(read)

    async def is_session(self, principal: Principal, address: str, context_id: str) -> bool:
        """Says whether a context's id is that of a session which the principal has there."""
        try:
            found = await self.database.read(lambda c: authorize.session(c, principal, context_id))
        except NotFound:
            return False
        return found.agent_id == address

    async def limited(self, submission: Submission, limits: DelegatedLimits) -> Submission:
        """Adds the limits that another Roost sent. Anyone may send them, so none is a right."""
        given, mode = submission.resolved.agent.permission_mode, limits.permission_mode
        if session_id := (await self.submitter.check(submission)).session_id:
            session = await self.database.read(lambda c: sessions.find(c, session_id))
            given = authorize.session_mode(submission.resolved.agent, session.changes)
        tighter = mode if mode and is_stricter(mode, given) else None
        changes = {"budget": limits.budget, "permission_mode": tighter}
        options = submission.options.model_copy(update=changes)
        return replace(submission, options=options, chain=run_tree.path(*limits.callers))
