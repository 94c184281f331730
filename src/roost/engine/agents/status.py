"""Describes agents, and says what each is doing."""

from dataclasses import dataclass
from typing import Literal

from roost.config.loading.watch import has_yaml
from roost.core.access import Principal
from roost.core.base import CamelRecord, Json
from roost.core.settings.config import ResolvedAgent
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Engine
from roost.engine.feature import Feature
from roost.runtimes.confinement import has_sandbox, sandbox_caveats
from roost.store import runs
from roost.store.db.database import Database

Status = Literal["idle", "working", "waiting", "offline"]
Source = Literal["file", "python", "starter", "stored", "package", "host"]


class AgentStatus(CamelRecord):
    id: str
    """With its namespace, as NAMESPACE:ID, outside the default one."""
    did: str
    name: str
    description: str
    status: Literal["ready", "unavailable"]
    problem: str | None
    runtime: str
    provider: str | None
    model: str | None
    namespace: str
    permission_mode: str
    approvals: Literal["wait", "deny"] | None
    shared_session: bool
    root: bool
    host: str | None = None
    """The joined host that it lives on."""
    source: Source
    """Where it is defined."""
    sandboxed: bool
    caveats: list[str]
    """Which of Roost's protections do not hold for this agent, besides the sandbox."""
    presence: Status = "idle"
    task: str | None = None
    """What it is working on, where the caller may see that."""
    tool_count: int
    """The length of `allowedTools`."""


@dataclass(frozen=True)
class AgentStatuses(Feature):
    database: Database
    catalog: Catalog

    def status_of(self, found: ResolvedAgent) -> AgentStatus:
        """Describes the agent as it is configured, and leaves it idle."""
        agent = found.agent
        return AgentStatus(
            id=agent.address,
            did=self.catalog.did(agent),
            name=agent.name or agent.id,
            description=agent.description,
            status="unavailable" if found.problem else "ready",
            problem=found.problem,
            runtime=agent.runtime_name,
            provider=found.endpoint.name if found.endpoint else agent.provider,
            model=agent.model,
            namespace=agent.namespace,
            permission_mode=agent.permission_mode,
            approvals=agent.approvals,
            shared_session=agent.has_one_session,
            root=agent.root,
            host=agent.host_name or None,
            source=self.source_of(found),
            sandboxed=has_sandbox(self.catalog.config, agent),
            caveats=agent.kind.caveats(found) + sandbox_caveats(self.catalog.resolved, agent),
            tool_count=len(agent.allowed_tools),
        )

    def source_of(self, found: ResolvedAgent) -> Source:
        loaded = self.catalog.loaded
        if found.is_defined:
            return "stored"
        if found.agent.host_name:
            return "host"
        if found.is_unlisted:
            return "package"
        if loaded.is_starter:
            return "starter"
        return "file" if has_yaml(loaded) else "python"

    async def of_agents(
        self, engine: Engine, principal: Principal, agents: list[ResolvedAgent]
    ) -> list[AgentStatus]:
        """Describes the agents, each with what it is doing now."""
        activity: dict[str, Json] = {}
        for run in await self.database.read(runs.under_way):
            task = run.reported or run.summary if principal.sees(run.namespace, run.owner) else None
            is_working = run.working and run.state == "running"
            if is_working or run.performer not in activity:
                presence = "working" if is_working else "waiting"
                activity[run.performer] = {"presence": presence, "task": task}
        for found in agents:
            if found.problem or engine.is_offline(found.agent):
                activity[found.agent.address] = {"presence": "offline"}
        return [
            self.status_of(one).model_copy(update=activity.get(one.agent.address)) for one in agents
        ]
