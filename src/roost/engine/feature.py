"""Declares how a feature plugs into the engine, which imports none of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import Connection

from roost.core.messages import Message, Text
from roost.core.progress import Progress
from roost.core.rows import RunRow, SessionRow
from roost.core.runtime import Turn
from roost.core.settings.config import ResolvedAgent
from roost.engine.runs.runtimes import EngineRuntime
from roost.engine.runs.tools import AgentTool, RunTools

if TYPE_CHECKING:
    from roost.engine.engine import Engine


@dataclass(frozen=True)
class RunEnd:
    """Holds a run that ends, and what the engine is to do once that end is committed."""

    run: RunRow
    progress: Progress
    has_begun: bool
    """It is false if the run ended before any runtime was given its message."""
    cancelled: Sequence[RunRow]
    """The runs below it that are cancelled with it."""
    new_runs: list[RunRow] = field(default_factory=list)
    """A feature adds the runs that it stores, and the engine starts them."""
    after_commit: list[Callable[[], object]] = field(default_factory=list)
    """A feature adds what a crash may skip, such as a signal."""


class Briefing(NamedTuple):
    """Holds text that a run's model is given, and that its log does not show."""

    system: str
    """It goes at the end of the system prompt, so it should seldom change."""
    before_message: str


class Feature:
    """Adds operations, tools, a runtime or background work to a node. Each part is optional.

    Its operations are its methods that are marked with `@operation`.
    """

    def attach(self, engine: "Engine") -> None:
        """Is handed the engine, which is made after the features, before any run starts."""

    def runtimes(self) -> Iterable[EngineRuntime]:
        """Gives the runtimes that it brings."""
        return ()

    def tools(self, engine: "Engine", agent: ResolvedAgent) -> Iterable[AgentTool]:
        """Gives the tools that it offers to an agent, whatever the agent's runtime."""
        return ()

    async def tools_for_run(self, run: RunRow, turn: Turn) -> RunTools | None:
        """Gives the tools that depend on whose run it is, at the start of each attempt."""
        return None

    def preface(self, connection: Connection, run: RunRow, message: Message) -> Iterable[Text]:
        """Gives text to put before a run's message, in the transaction that begins an attempt."""
        return ()

    def brief(self, connection: Connection, run: RunRow, session: SessionRow) -> Briefing | None:
        """Gives what the agent is to know, in the transaction that begins an attempt."""
        return None

    async def turn_ended(self, turn: Turn) -> None:
        """Acts once a run's processes have ended, and before its end is stored."""

    def run_ended(self, connection: Connection, end: RunEnd) -> None:
        """Acts in the transaction that ends a run, so that what it stores is stored once.

        Like `preface` and `brief`, on PostgreSQL it holds only the locks of the run's session and
        tree. A rule that spans sessions needs a lock of its own, in `store/locks.py`.
        """

    async def configured(self) -> None:
        """Follows the configuration, at start-up and after each reload."""

    async def serve(self, engine: "Engine") -> None:
        """Does background work on the leading server. It may be cancelled, and called again."""

    async def close(self) -> None:
        """Frees what it holds, once the engine has stopped."""


def overriding(features: Iterable[Feature], method: Callable[..., object]) -> list[Feature]:
    """Gives the features that have their own `method`, so that a run need not call all the rest."""
    return [one for one in features if getattr(type(one), method.__name__) is not method]
