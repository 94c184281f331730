"""Makes the runtimes that work in this process, which is the server or a host."""

import asyncio
import copy
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from pkgutil import resolve_name

from roost.core.events import Event
from roost.core.runtime import Context, Runtime, Turn
from roost.core.settings.kinds import RuntimeKind, all_kinds
from roost.providers.client import ModelClient
from roost.sandbox.launcher import Launcher


class LocalRuntime(Runtime):
    """Is the base of what a kind's `runtime_class` names. It needs nothing of the engine."""

    def __init__(self, home: Path, launcher: Launcher, models: ModelClient) -> None:
        """Takes ROOST_HOME, the launcher of child processes, and the client for model calls."""

    async def close(self) -> None:
        """Frees what it holds."""


class LocalRuntimes:
    """Gives each turn to the runtime of its agent's kind, or to the agent's own object."""

    def __init__(self, by_class: dict[str, Runtime]) -> None:
        self._by_class = by_class

    def run(self, turn: Turn, context: Context) -> AsyncGenerator[Event, None]:
        if name := turn.agent.kind.runtime_class:
            return self._by_class[name].run(turn, context)
        runtime: Runtime = turn.agent.runtime
        # Turns share their checkpoints, and a user's code may change what it is given.
        own = turn.model_copy(update={"checkpoints": copy.deepcopy(turn.checkpoints)})
        return runtime.run(own, context)


@asynccontextmanager
async def open_runtimes(
    home: Path, launcher: Launcher, models: ModelClient, runs_here: Callable[[RuntimeKind], bool]
) -> AsyncIterator[LocalRuntimes]:
    """Makes the runtimes of the kinds that run here now, so that no run waits for an import."""
    by_class: dict[str, Runtime] = {}
    async with AsyncExitStack() as stack:
        for kind in filter(runs_here, all_kinds().values()):
            if kind.runtime_class and kind.runtime_class not in by_class:
                make: type[LocalRuntime] = await asyncio.to_thread(resolve_name, kind.runtime_class)
                runtime = by_class[kind.runtime_class] = make(home, launcher, models)
                stack.push_async_callback(runtime.close)
        yield LocalRuntimes(by_class)
