"""Lists the coding agents that are not installed on the server's machine, and installs them."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from roost.core.base import CamelRecord
from roost.core.errors import RoostError
from roost.core.settings.config import ResolvedAgent
from roost.core.settings.kinds import kind_of
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.engine.signals import Signals
from roost.runtimes.programs import locate
from roost.runtimes.programs.install import install, installable
from roost.runtimes.programs.installing import Step
from roost.store import audit
from roost.store.db.database import Database


class RuntimeInstall(CamelRecord):
    """Describes a coding agent that is not installed yet."""

    runtime: str
    """The name under which it is installed, such as `claude`."""
    title: str
    """The program's own name, such as Claude Code."""
    agents: list[str]
    """The agents that cannot run without it, and the workflows that have a step for one."""
    state: Literal["missing", "installing", "failed"]
    """How far its install is."""
    step: str | None = None
    """What the install is doing."""
    fraction: float | None = None
    """How much of that step is done, from 0 to 1, where that is known."""
    detail: str = ""
    """What that step has fetched so far."""
    problem: str | None = None
    """Why the last install failed."""


@dataclass
class RuntimeInstalls(Feature):
    database: Database
    catalog: Catalog
    signals: Signals
    _tasks: dict[str, asyncio.Task[None]] = field(default_factory=dict, init=False)
    _steps: dict[str, Step] = field(default_factory=dict, init=False)
    _problems: dict[str, str] = field(default_factory=dict, init=False)

    @operation("owner", "GET /v1/runtime-installs")
    async def list_runtime_installs(self, caller: Caller) -> list[RuntimeInstall]:
        """List the coding agents that the node's agents lack, each with its install's progress."""
        waiting = self._waiting()
        return [self._describe(name, waiting[name]) for name in sorted({*waiting, *self._tasks})]

    @operation("owner", "POST /v1/runtime-installs", 202)
    async def install_runtime(self, caller: Caller, runtime: str) -> RuntimeInstall:
        """Start to install a coding agent on the server's machine.

        In a cluster, only the replica that answers installs it.
        """
        name, actor = installable(runtime), caller.principal.name
        await self.database.write(lambda c: audit.add(c, actor, "install_runtime", name))
        if name not in self._tasks:
            self._problems.pop(name, None)
            self._steps[name] = Step("Starting")
            self._tasks[name] = asyncio.create_task(self._install(name))
        return self._describe(name, self._waiting()[name])

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _install(self, name: str) -> None:
        def report(step: Step) -> None:
            self._steps[name] = step
            self.signals.note_change()

        try:
            await install(self.catalog.home, name, report)
        except RoostError as error:
            self._problems[name] = str(error)
        finally:
            del self._tasks[name], self._steps[name]
            self.signals.note_change()

    def _describe(self, name: str, agents: list[str]) -> RuntimeInstall:
        title = kind_of(name).description
        known = RuntimeInstall(runtime=name, title=title, agents=agents, state="missing")
        if step := self._steps.get(name):
            progress = {"step": step.text, "fraction": step.fraction, "detail": step.detail}
            return known.model_copy(update={"state": "installing", **progress})
        if problem := self._problems.get(name):
            return known.model_copy(update={"state": "failed", "problem": problem})
        return known

    def _waiting(self) -> defaultdict[str, list[str]]:
        """Gives the agents that wait for each missing coding agent."""
        waiting = defaultdict(list)
        for address, found in self.catalog.resolved.agents.items():
            for name in {locate.missing_for(self.catalog.home, one) for one in self._team(found)}:
                if name:
                    waiting[name].append(address)
        return waiting

    def _team(self, found: ResolvedAgent) -> Iterator[ResolvedAgent]:
        """Yields the agent, and those of its steps."""
        yield found
        named = {step.performer for step in found.agent.steps}
        for other in self.catalog.resolved.agents.values() if named else ():
            if other.agent.id in named and other.agent.namespace == found.agent.namespace:
                yield other
