"""What the engine works with."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from roost.core.agent import Agent
from roost.core.config import ResolvedAgent, ResolvedConfig
from roost.core.errors import NotFound, RoostError
from roost.core.runtime import Runtime
from roost.engine.log import LogWriter
from roost.engine.queue import Queue
from roost.engine.workspaces import Workspaces
from roost.sandbox.launcher import Launcher
from roost.store.checkpoints import Checkpoints
from roost.store.database import Database


@dataclass
class Parts:
    resolved: ResolvedConfig
    """Replaced on a reload. A run keeps what it started with."""
    home: Path
    database: Database
    checkpoints: Checkpoints
    writer: LogWriter
    queue: Queue
    launcher: Launcher
    workspaces: Workspaces
    runtime_for: Callable[[Agent], Runtime]

    def agent(self, agent_id: str) -> ResolvedAgent:
        if found := self.resolved.agents.get(agent_id.removeprefix("default:")):
            return found
        raise NotFound("agent")

    def ready_agent(self, agent_id: str) -> ResolvedAgent:
        found = self.agent(agent_id)
        if found.problem:
            raise RoostError(f"Agent unavailable: {found.problem}", "agent_unavailable", 503)
        return found
