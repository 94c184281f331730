"""What each agent is doing now."""

from typing import Literal, NamedTuple

from roost.core.access import Principal
from roost.core.config import ResolvedAgent
from roost.engine.engine import Engine
from roost.store import runs

Status = Literal["idle", "working", "waiting", "offline"]


class Presence(NamedTuple):
    status: Status
    task: str | None
    """Null too when the asker may not see the run."""


async def of_agents(
    engine: Engine, principal: Principal, agents: list[ResolvedAgent]
) -> list[Presence]:
    parts = engine.parts
    busy: dict[str, Presence] = {}
    for run in await parts.database.read(runs.under_way):
        task = run.reported or run.summary if principal.sees(run.namespace, run.owner) else None
        is_working = run.working and run.state == "running"
        if is_working or run.performer not in busy:
            busy[run.performer] = Presence("working" if is_working else "waiting", task)
    return [
        Presence("offline", None)
        if found.problem or parts.is_away(found)
        else busy.get(found.agent.address, Presence("idle", None))
        for found in agents
    ]
