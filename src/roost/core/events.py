"""Declares the entries of a run's log, which are all that runtimes produce and doors consume."""

import json
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from roost.core.base import Json, Record, omitted
from roost.core.budget import Usage
from roost.core.messages import Message

# After an answer's first, deltas gather for this long, so that they share a message and a commit.
GATHER_SECONDS = 0.04


class Event(Record):
    type: str
    id: int = Field(0, exclude=True)
    """Its number in the run's log. A runtime leaves it at 0."""


class Init(Event):
    """Opens every log, and says what the run has to work with."""

    type: Literal["system"] = "system"
    subtype: Literal["init"] = "init"
    run_id: str = ""
    session_id: str = ""
    tools: list[str] = []
    skills: list[str] = []
    mcp_servers: list[Json] = []
    choices: dict[str, list[str]] = {}
    """What the session's `mode`, `model` and `effort` can be set to, where the runtime knows."""
    model: str | None = None
    cwd: str = ""
    permission_mode: str = ""
    output_schema: Json | None = omitted()


class Notice(Event):
    """Warns of something that did not stop the run."""

    type: Literal["system"] = "system"
    subtype: Literal["warning"] = "warning"
    message: str


class Resumed(Event):
    """Says that the answer starts again, so the partial text since the last `assistant` is void."""

    type: Literal["system"] = "system"
    subtype: Literal["resumed"] = "resumed"
    message: str


class User(Event):
    """Holds the run's message. Its files are named, without their bytes."""

    type: Literal["user"] = "user"
    message: Message
    sender: str


class Delta(Record):
    type: Literal["text", "thinking"] = "text"
    text: str


class ToolDelta(Record):
    type: Literal["tool_use"] = "tool_use"
    tool_name: str
    tool_use_id: str


class PartialMessage(Event):
    """Holds a delta: the next piece of the answer, or the start of a tool call."""

    type: Literal["partial_message"] = "partial_message"
    partial: Annotated[Delta | ToolDelta, Field(discriminator="type")]


class Assistant(Event):
    """Holds one whole message of the agent, with its text, thinking and tool calls."""

    type: Literal["assistant"] = "assistant"
    message: Message
    usage: Usage = Usage()
    standalone: bool = omitted(False)
    """A plain reply, which an A2A caller that waits gets as a message and not as a task."""


class ToolStarted(Event):
    """Says that a tool call has begun. A refused call has no such event."""

    type: Literal["tool_started"] = "tool_started"
    tool_use_id: str
    tool_name: str
    input: Json


class ToolOutput(Record):
    tool_use_id: str
    tool_name: str
    output: str
    is_error: bool = False


class ToolResult(Event):
    """Holds what a tool call gave, or why it was refused."""

    type: Literal["tool_result"] = "tool_result"
    result: ToolOutput


class Artifact(Event):
    """Holds something to show beside the text.

    A `diff` ({path, diff}), a `plan` ({entries}), `data` ({value}), a `file` ({name, media_type,
    data} with base64), a `link` ({name, media_type, url}), or a kind of the runtime's own.
    """

    type: Literal["artifact"] = "artifact"
    kind: str
    data: Json
    tool_use_id: str | None = None


class ApprovalRequested(Event):
    """Says that the run waits for a person to allow a call or to answer a question."""

    type: Literal["approval"] = "approval"
    approval_id: str
    run_id: str
    """This run, or a task below it."""
    kind: Literal["tool", "question"]
    tool_use_id: str
    tool_name: str
    input: Json
    rules: list[str] = []
    """What `allow_always` would grant for the session. With none, it allows only this call."""
    expires_at: datetime


class ApprovalResolved(Event):
    """Says how an approval ended."""

    type: Literal["approval_resolved"] = "approval_resolved"
    approval_id: str
    decision: Literal["allow_once", "allow_always", "deny", "expired", "cancelled"]
    decided_by: str | None = None
    answer: str | None = None
    message_id: str | None = omitted()


class Compact(Event):
    """Says that the history is being summarised to fit the model. `end` has the summary."""

    type: Literal["compact"] = "compact"
    phase: Literal["start", "progress", "end"]
    summary: str | None = None


StepKind = Literal["agent", "run", "review", "approve", "land"]
LandAs = Literal["merge", "branch", "pull-request"]


class PlannedStep(Record):
    id: str
    kind: StepKind
    agent: str | None = omitted()
    command: str | None = omitted()
    question: str | None = omitted()
    land: LandAs | None = omitted()
    max_tries: int | None = omitted()
    back: str | None = omitted()


class Workflow(Event):
    """Lists the steps that a workflow's run began with."""

    type: Literal["workflow"] = "workflow"
    steps: list[PlannedStep]
    protect: list[str]


class Step(Event):
    """Says that a try at a workflow's step has begun, gone on to its command, or ended."""

    type: Literal["step"] = "step"
    step_id: str
    kind: StepKind
    state: Literal["running", "waiting", "passed", "failed"]
    tries: int
    """How often the step has been begun in this run."""
    text: str
    """One line, for a door that knows nothing of steps."""
    cost_usd: float | None
    """Of the whole run so far."""
    run_id: str | None = omitted()
    session_id: str | None = omitted()
    command: str | None = omitted()
    tree: str | None = omitted()
    exit_code: int | None = omitted()
    output: str | None = omitted()
    duration_ms: int | None = omitted()
    by: str | None = omitted()
    reason: str | None = omitted()
    back: str | None = omitted()
    """The step from which the run is done again."""


class PassedCheck(Record):
    """Describes a command, a review or an approval that a tree passed."""

    step_id: str
    kind: StepKind
    tree: str
    """For a review or an approval, it may be the work before a moved base was merged in."""
    command: str | None = omitted()
    by: str | None = omitted()
    reason: str | None = omitted()


class Passed(Event):
    """Names the tree that passed a workflow's steps. `roost verify --commit` reads it."""

    type: Literal["passed"] = "passed"
    tree: str
    checks: list[PassedCheck]


class Landed(Event):
    """Says that a workflow has put its work into the repository."""

    type: Literal["landed"] = "landed"
    how: LandAs
    branch: str
    commit: str
    tree: str
    url: str | None = omitted()
    text: str


class Result(Event):
    """Says how the run ended, and what it used."""

    type: Literal["result"] = "result"
    subtype: str
    """How the run ended, in the words of Claude's agent SDK.

    It is `success`, `cancelled`, `error_max_turns`, `error_max_budget_usd`,
    `error_during_execution` (a hook refused) or `error`.
    """
    run_id: str
    session_id: str
    state: str
    code: str | None
    is_error: bool
    errors: list[str]
    num_turns: int
    total_cost_usd: float | None
    cost: float | None
    duration_ms: int
    duration_api_ms: int
    usage: Usage
    model_usage: dict[str, Usage]
    output: Any = omitted()
    """The answer as a value, if the run has an output schema and has completed."""


class Error(Event):
    """Follows the `result` of a `runtime_crashed`. Its data has no `type`."""

    type: Literal["error"] = Field("error", exclude=True)
    error: str


class Done(Event):
    """Ends every log. Its data is `{}`."""

    type: Literal["done"] = Field("done", exclude=True)


def _key(kind: type[Event]) -> tuple[str, str | None]:
    fields = kind.model_fields
    return fields["type"].default, fields["subtype"].default if kind in _SYSTEM else None


_SYSTEM = (Init, Notice, Resumed)
_KINDS = {_key(kind): kind for kind in Event.__subclasses__()}


class Logged(NamedTuple):
    """Holds an event as it is stored and sent, so that it is turned into JSON only once."""

    id: int
    type: str
    data: str

    def parse(self) -> Event:
        return from_fields(self.type, json.loads(self.data) | {"id": self.id})


def from_fields(type: str, fields: Json) -> Event:
    """Makes an event. One that this release does not know comes back as a bare `Event`."""
    subtype = fields.get("subtype") if type == "system" else None
    return _KINDS.get((type, subtype), Event).model_validate(fields | {"type": type})
