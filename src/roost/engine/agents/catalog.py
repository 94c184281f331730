"""Holds the configuration that is in force, with its secrets, and finds its agents."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection

from roost.config.resolving import secret_values
from roost.config.resolving.api_agents import Definitions, with_defined
from roost.config.resolving.resolve import with_overrides
from roost.config.resolving.secret_values import with_secrets
from roost.core.access import SYSTEM
from roost.core.base import Json
from roost.core.errors import NotFound, RoostError
from roost.core.settings.agent import Agent
from roost.core.settings.config import Config, ResolvedAgent, ResolvedConfig, SecretValues
from roost.engine.coordinator import Coordinator
from roost.identity.did import agent_did
from roost.identity.key import NodeKey
from roost.redaction.redactor import Redactor, use_in_logs
from roost.store import agents, secrets
from roost.store.db.backend import Job
from roost.store.db.database import Database

T = TypeVar("T")
Extension = Callable[[ResolvedConfig], ResolvedConfig]
CACHE = "setup"
MAX_FORMER = 200
OVERRIDES = ("runtime", "model", "effort")


@dataclass(eq=False, repr=False)
class Catalog:
    """Adds the stored secrets and agents to the loaded file, and then the agents of `sources`.

    `prepare` is given each new configuration, and gives the one to put in force.
    """

    loaded: ResolvedConfig
    home: Path
    _database: Database
    _key: NodeKey
    _coordinator: Coordinator
    _sources: Sequence[Extension]
    _prepare: Extension

    def __post_init__(self) -> None:
        self.configured = self.loaded
        """It is replaced on a reload. A run keeps what it started with, but for its policy."""
        self.loaded_at = time.time()
        self.problems: list[str] = []
        """Why the file on disk is not the one that is loaded."""
        self.secrets = Secrets()
        self.definitions: Definitions = {}
        self.adopted = asyncio.Event()
        """It is set when a first file takes the starter agent's place."""
        self._refreshing = asyncio.Lock()
        self._changing = asyncio.Lock()
        self._coordinator.keep_fresh(CACHE, self._refresh)

    @property
    def config(self) -> Config:
        return self.configured.config

    @property
    def resolved(self) -> ResolvedConfig:
        """Gives the configuration with the agents that the sources have at this moment."""
        resolved = self.configured
        for add_agents in self._sources:
            resolved = add_agents(resolved)
        return resolved

    def get(self, address: str) -> ResolvedAgent | None:
        """Gives the agent as it is configured, if it still exists."""
        return self.resolved.agents.get(address)

    def agent(self, agent_id: str, changes: Json | None = None) -> ResolvedAgent:
        """Gives the agent with a session's `changes`, and says in `problem` if it cannot run."""
        agent_id = agent_id.removeprefix("default:")
        resolved = self.resolved
        if (found := resolved.agents.get(agent_id)) is None:
            raise NotFound("agent")
        if asked := changes and {name: changes[name] for name in OVERRIDES if name in changes}:
            own = found.agent.kind.with_overrides(found, asked)
            found = own or with_overrides(resolved, agent_id, asked)
        # Not part of loading, since a runtime can be installed while the server runs.
        problem = found.problem or found.agent.kind.problem(self.home, found)
        return replace(found, problem=problem) if problem else found

    def ready_agent(self, agent_id: str, changes: Json | None = None) -> ResolvedAgent:
        """Gives the agent as `agent` does, and raises if it cannot run."""
        found = self.agent(agent_id, changes)
        if found.problem:
            raise RoostError(f"Agent unavailable: {found.problem}", "agent_unavailable", 503)
        return found

    def did(self, agent: Agent) -> str:
        return agent_did(self._key, agent)

    async def load(self, loaded: ResolvedConfig) -> None:
        self.loaded, self.loaded_at, self.problems = loaded, time.time(), []
        await asyncio.shield(self._refresh())
        self._note_change()

    def refuse(self, problems: list[str]) -> None:
        """Notes why an edit of the file was not loaded."""
        self.problems = problems
        self._note_change()

    async def adopt(self, loaded: ResolvedConfig) -> None:
        await self.load(loaded)
        self.adopted.set()

    def with_secrets(self, loaded: ResolvedConfig) -> ResolvedConfig:
        return with_secrets(loaded, self.secrets.values)

    async def change(self, job: Job[T]) -> T:
        """Writes to secrets or agents. The change holds for every run that starts afterwards."""
        return await asyncio.shield(self._change(job))

    async def _change(self, job: Job[T]) -> T:
        def write(connection: Connection) -> T:
            self._coordinator.changed(connection, CACHE)
            return job(connection)

        async with self._changing:  # A job checks itself against what the last one left.
            result = await self._database.write(write)
            await self._refresh()
        return result

    async def _refresh(self) -> None:
        async with self._refreshing:
            self.secrets.values = await self._database.read(lambda c: secrets.values(c, self._key))
            self.definitions = await self._database.read(lambda c: agents.definitions(c, self._key))
            self.configured = self._prepare(await asyncio.to_thread(self._compose))

    def _note_change(self) -> None:
        """Tells open pages of a change that no write to the database goes with."""
        if self._database.on_change:
            self._database.on_change()

    def _compose(self) -> ResolvedConfig:
        resolved = with_defined(self.with_secrets(self.loaded), self.definitions)
        self.secrets.learn(resolved)
        return resolved


class Secrets:
    """Holds the stored secrets in memory, and all that is kept out of each namespace's logs."""

    def __init__(self) -> None:
        self.values: SecretValues = {}
        self._nodes = Redactor()
        self._redactors: dict[str, Redactor] = {}
        self._former: dict[str, list[str]] = defaultdict(list)

    def get(self, namespace: str, name: str) -> str | None:
        return self.values.get(namespace, {}).get(name)

    def redactor(self, namespace: str) -> Redactor:
        """Leaves out other namespaces' secrets, or an admin could blank words in their logs."""
        return self._redactors.get(namespace, self._nodes)

    def learn(self, resolved: ResolvedConfig) -> None:
        nodes = set(filter(None, secret_values.of_node(resolved)))
        known: dict[str, set[str]] = defaultdict(set, {name: set() for name in self._redactors})
        for namespace, stored in resolved.secrets.items():
            known[namespace].update(stored.values())
        for found in resolved.agents.values():
            known[found.agent.namespace].update(filter(None, secret_values.of_agent(found)))
        # A root agent reaches every namespace, and so does the server's log.
        known[SYSTEM] = set().union(*known.values())
        self._redactors = {name: self._renew(name, own | nodes) for name, own in known.items()}
        self._nodes = Redactor(nodes)
        use_in_logs(self._redactors[SYSTEM])

    def _renew(self, namespace: str, now: set[str]) -> Redactor:
        """Gives a redactor that also knows replaced secrets, which a run may still hold."""
        before, former = self.redactor(namespace), self._former[namespace]
        former += set(before.secrets).difference(now, former)
        del former[:-MAX_FORMER]
        wanted = now.union(former)
        return before if wanted == set(before.secrets) else Redactor(wanted)
