"""Declares the one interface between the engine and whatever performs a run."""

import hashlib
import json
from collections.abc import AsyncGenerator, Iterable
from typing import Literal, Protocol

from pydantic import Field

from roost.core.base import Json, KnownPath, Record, omitted
from roost.core.budget import Amount, Charge
from roost.core.events import Event
from roost.core.messages import File, Message
from roost.core.permissions.paths import TouchedPath
from roost.core.permissions.policy import Access, Policy
from roost.core.settings.agent import Agent, Launch
from roost.core.settings.packages import Action
from roost.core.settings.provider import Endpoint
from roost.core.settings.sandbox import Confinement

INTERRUPTED = "The call was interrupted, outcome unknown. Check before you repeat it."
TOKEN_TOOL = "git_token"
"""The hidden tool through which the gateway gets a token for an agent's git."""
NOT_RUN = "The call was not run, because its turn ended first."


class OperationTool(Record):
    """Describes a tool that the engine performs, through `Context.call_operation`."""

    name: str
    description: str
    parameters: Json
    access: Access
    user: str | None = omitted()
    """Whose account it acts in. So an agent's process is not kept for another person's run."""


class Outcome(Record):
    text: str
    code: str | None = None
    """Set when the call failed."""
    images: list[File] = omitted([])


class Git(Record):
    """Says who an agent is to git."""

    name: str
    email: str
    url: str | None = None
    """The site to which the gateway relays its git. None when it is granted no repository."""


class Turn(Record):
    """Holds all that a runtime is given for one attempt at a run."""

    run_id: str
    session_id: str
    session_owner: str = ""
    agent: Agent
    endpoint: Endpoint | None
    policy: Policy
    message: Message
    sender: str
    checkpoints: list[Json]
    """What the runtime has stored in this session, oldest first."""
    attempt: int
    """From 1. A later attempt carries on from the checkpoints."""
    crashed: bool
    """The attempt before this one had no chance to tidy up."""
    has_past: bool = False
    """The session holds earlier work, whether or not this runtime has checkpoints of it."""
    output_schema: Json | None = None
    """What the answer has to meet. The message says so too, and the engine checks it."""
    corrections: int = 0
    """How many of the run's answers have missed it. From 1, `message` asks for a better one."""
    timezone: str = "UTC"
    """The IANA name of the zone that the run's user lives in."""
    budgeted: bool = True
    """Some budget applies, so `reserve` has to ask the engine."""
    mode: str | None = None
    """The session's mode, from the runtime's `choices`."""
    launch: Launch | None = None
    """The entry under `runtimes` for the agent's runtime, if there is one."""
    memory: str = ""
    """The agent's notes, for the end of its system prompt."""
    operations: list[OperationTool] = []
    """To offer the model beside the runtime's own tools."""
    git: Git | None = None
    """Who the agent's processes are to git."""
    secrets: list[str] = Field([], repr=False)
    """What a host redacts. Empty for a runtime in the server."""
    workspace: KnownPath
    home: KnownPath
    """The `HOME` of the agent's child processes."""
    hidden: list[KnownPath]
    """Roost's own state and configuration. A workspace that lies inside one of them is exempt."""
    code: list[KnownPath] = []
    """What the configuration imports. File tools write none of it, even with no sandbox."""
    confinement: Confinement | None = None
    """The sandbox of the agent's child processes. None runs them unsandboxed."""


class Call(Record):
    """Describes a tool call that wants permission, or a question that wants an answer."""

    id: str
    """Asking again with it finds the same approval, until the call's `ToolResult` is logged."""
    tool_name: str
    input: Json
    access: Access = "other"
    reads: list[TouchedPath] = []
    edits: list[TouchedPath] = []
    """The files that it would read and change, as far as its runtime can tell."""
    kind: Literal["tool", "question"] = "tool"
    guard: Action | None = None
    """Guard's judgement of a pack's tool, with its `reason`. The engine sets both."""
    reason: str = ""
    needs_person: bool = False
    """Another node's policy says to ask, so no permission mode here lets it run unasked."""

    @property
    def digest(self) -> str:
        """Hashes what is asked, since a provider may give one id to different calls."""
        asked = json.dumps([self.kind, self.tool_name, self.input], sort_keys=True, default=str)
        return hashlib.sha256(asked.encode()).hexdigest()


class Verdict(Record):
    allowed: bool
    text: str = ""
    """The answer to a question, or the reason for a refusal, in words for the model."""
    message_id: str | None = None
    """Of the message that brought the decision, where the door has such ids."""
    is_undecided: bool = False
    """It is refused only because nobody could be asked, or nobody decided in time."""


Before = Literal["reserve", "end"] | None
"""It names what comes next after a checkpoint, where that commits too."""


class Context(Protocol):
    """Gives a runtime its only way to the engine."""

    async def approve(self, call: Call) -> Verdict:
        """Applies the policy, and waits for a person where it says to ask."""

    async def checkpoint(
        self, entry: Json, *events: Event, replace: bool = False, before: Before = None
    ) -> None:
        """Commits `entry` and `events` together. With `replace`, it drops earlier checkpoints.

        With `before`, it may return early, and leave the commit to the next `reserve`, or to the
        run's end.
        """

    async def emit(self, event: Event) -> None:
        """Logs an event as yielding it does, and so waits while the log is far behind."""

    def record(self, event: Event) -> None:
        """Logs an event from beside the runtime's own work, such as a refused connection."""

    async def call_operation(self, call_id: str, name: str, arguments: Json) -> Outcome:
        """Has the engine perform a tool, under the policy. The same id never performs it twice."""

    async def recap(self) -> str:
        """Gives the conversation so far as text, for a runtime that has no history of its own."""

    async def reserve(self, need: Amount, wish: Amount) -> Amount:
        """Holds at least `need` of every budget, and up to `wish` where there is plenty.

        The answer replaces what the run held. Raises `RunFailed` when a budget lacks `need`.
        """

    def settle(self, charge: Charge, held: Amount) -> None:
        """Records a model call, and what the run still holds after it."""

    def expect(self, charges: list[Charge]) -> None:
        """Says what to charge for the calls now in flight, should the host die before they end."""


class Runtime(Protocol):
    def run(self, turn: Turn, context: Context) -> AsyncGenerator[Event, None]:
        """Yields the run's events. Returning completes it, and raising `RunFailed` fails it.

        A cancel, a timeout and a shutdown all arrive as the cancellation of the task.
        """


def starts_work(entry: Json, events: Iterable[Event]) -> bool:
    """Says whether a tool call, a command or a package begins once this checkpoint is stored."""
    is_program = entry.get("kind") in ("command", "package")
    is_start = not (entry.get("completed") or "answer" in entry)
    return (is_program and is_start) or any(event.type == "tool_started" for event in events)
