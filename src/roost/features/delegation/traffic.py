"""Shows what passes between agents."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from heapq import merge
from itertools import islice
from typing import Annotated, Literal

from pydantic import Field
from sqlalchemy import Connection

from roost.core.access import THE_OWNER
from roost.core.base import CamelRecord
from roost.core.progress import Progress
from roost.core.rows import MessageRow, Page, RunRow
from roost.core.run import State
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import MAX_INTEGER, Limit, operation
from roost.features.delegation import rules
from roost.store import messages, run_tree, spend
from roost.store.db.database import Database

ANSWER_CHARACTERS = 500


class AgentPair(CamelRecord):
    from_agent_id: str
    to_agent_id: str
    allowed: bool
    """Whether the first may send the second tasks now."""
    runs: int
    """How many runs the second has done for the first."""


class Sent(CamelRecord):
    kind: Literal["task", "note"]
    sender: str
    agent_id: str
    text: str
    """Of a task, only the start."""
    run_id: str | None
    """The task, or the run that was shown the note."""
    state: State | None = None
    answer: str | None = None
    """Its start. These two are null for a note."""
    created_at: datetime


@dataclass(frozen=True)
class Traffic(Feature):
    database: Database
    catalog: Catalog

    @operation("anyone", "GET /v1/delegations")
    async def list_delegations(self, caller: Caller, since: date | None = None) -> list[AgentPair]:
        """List who may send tasks to whom, and how often they have since a date (default: ever)."""
        principal = caller.principal
        agents = {
            address: found.agent
            for address, found in self.catalog.resolved.agents.items()
            if principal.has("viewer", found.agent.namespace)
        }
        allowed = {
            (sender.address, target.address)
            for sender in agents.values()
            for target in (agents.values() if sender.delegates else ())
            if target is not sender and rules.may_send(self.catalog, THE_OWNER, sender, target)
        }
        done = Counter[tuple[str, str]]()
        groups = ["via", "agent_id"]
        for row in await self.database.read(lambda c: spend.totals(c, principal, groups, since)):
            if row.via and row.runs:
                done[run_tree.steps(row.via)[-1], row.agent_id] += row.runs
        return [
            AgentPair(from_agent_id=a, to_agent_id=b, allowed=(a, b) in allowed, runs=done[a, b])
            for a, b in sorted(allowed.union(done))
            if a in agents and b in agents
        ]

    @operation("anyone", "GET /v1/messages")
    async def list_messages(
        self,
        caller: Caller,
        limit: Limit = 100,
        cursor: Annotated[str | None, Field(pattern=r"^[0-9]{1,18}_[0-9]{1,18}$")] = None,
    ) -> Page[Sent]:
        """List the tasks between agents and the notes left for them, the newest first."""

        def read(connection: Connection) -> Page[Sent]:
            # The two kinds are numbered apart, so the cursor has a place in each.
            before = [int(n) for n in cursor.split("_")] if cursor else [MAX_INTEGER // 10] * 2
            tasks = run_tree.newest_tasks(connection, caller.principal, limit + 1, before[0])
            notes = messages.newest(connection, caller.principal, limit + 1, before[1])
            kinds: list[Sequence[RunRow | MessageRow]] = [tasks, notes]
            items = []
            for row in islice(merge(*kinds, key=lambda row: row.created_at, reverse=True), limit):
                before[1 if isinstance(row, MessageRow) else 0] = row.number
                items.append(_note(row) if isinstance(row, MessageRow) else _task(row))
            has_more = len(tasks) + len(notes) > limit
            return Page(items, f"{before[0]}_{before[1]}" if has_more else None)

        return await self.database.read(read)


def _task(run: RunRow) -> Sent:
    progress = Progress.model_validate_json(run.progress)
    return Sent(
        kind="task",
        sender=run.sender,
        agent_id=run.agent_id,
        text=run.summary,
        run_id=run.id,
        state=run.state,
        answer=(progress.error or progress.text)[:ANSWER_CHARACTERS],
        created_at=run.created_at,
    )


def _note(row: MessageRow) -> Sent:
    return Sent.model_validate({**row._asdict(), "kind": "note", "text": row.shown})
