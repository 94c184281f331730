"""Declares runs, sessions, approvals and transcripts, as callers ask for them and see them.

A transcript is a session as those who watch it see it: the events of all its runs in one order.
"""

import base64
import binascii
import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, field_validator

from roost.core.base import Body, CamelRecord, Json, omitted
from roost.core.budget import RunBudget, Usage
from roost.core.errors import RoostError
from roost.core.events import StepKind
from roost.core.output import OutputSchema
from roost.core.permissions.policy import PermissionMode

State = Literal["queued", "running", "waiting", "completed", "failed", "cancelled", "expired"]
Decision = Literal["allow_once", "allow_always", "deny"]
Priority = Literal["high", "normal", "low"]
PRIORITIES = {"high": 1, "normal": 0, "low": -1}
Seconds = Annotated[float, Field(gt=0, le=30 * 24 * 3600)]
DEFAULT_TTL_SECONDS = 3600
UNFINISHED: tuple[State, ...] = ("queued", "running", "waiting")
Name = Annotated[str, Field(pattern=r"^\w[[:graph:]]{0,199}$")]

APPROVE_CHANGE = "ApproveChange"
"""The `toolName` of the approval that a workflow's `approve` step asks for."""

MAX_MESSAGE_CHARACTERS = 1_000_000
MAX_ANSWER_CHARACTERS = 100_000
MAX_ATTACHMENTS = 20
MAX_ATTACHMENT_BYTES = 10 * 2**20
COMMAND = re.compile(r"/(\w+)(?:@\w+)?(?:\s+(.*))?", re.DOTALL)
EntryId = Annotated[str, Field(pattern=r"^[0-9]{1,18}\.[0-9]{1,9}$")]


def too_large(message: str) -> RoostError:
    return RoostError(message, "too_large", 413)


class Attachment(Body):
    name: str = Field("attachment", max_length=255)
    """The file's name, which the agent sees."""
    media_type: str | None = Field(None, max_length=255)
    """Default: guessed from the name."""
    data: str
    """The file in base64: up to 10 MiB of UTF-8 text, PDF, PNG, JPEG, GIF or WebP."""

    @field_validator("data")
    @classmethod
    def _is_base64(cls, data: str) -> str:
        try:
            size = len(base64.b64decode(data, validate=True))
        except binascii.Error:
            raise ValueError("it is not base64") from None
        if size > MAX_ATTACHMENT_BYTES:
            raise too_large(f"An attachment may have {MAX_ATTACHMENT_BYTES // 2**20} MiB at most")
        return data


class RunOptions(Body):
    permission_mode: PermissionMode | None = None
    """Which tool calls run, ask or are refused in this run. Default: the session's."""
    approvals: Literal["wait", "deny"] | None = None
    """Whether the run waits for a person when a call needs approval, or is denied the call."""
    budget: RunBudget | None = None
    """One more limit. The agent's and the node's still hold."""
    output_schema: OutputSchema | None = omitted()
    """A JSON Schema that the answer has to meet, in place of the agent's."""


class RunRequest(RunOptions):
    message: str
    """What the agent is told, in at most 1,000,000 characters."""
    session_id: str | None = None
    """The session to continue. Its runs go one at a time, in order. Default: a new session."""
    attachments: list[Attachment] = []
    """Up to 20 files. The message and its text files may have 12,000,000 characters in all."""
    priority: Priority = "normal"
    """Which runs start first when runs have to queue."""
    ttl_seconds: Seconds | None = None
    """The run expires if it has not started after this long. Default: never."""

    @field_validator("message")
    @classmethod
    def _is_sendable(cls, message: str) -> str:
        if not message.strip():
            raise RoostError("Invalid request: message is required")
        if len(message) > MAX_MESSAGE_CHARACTERS:
            raise too_large(f"A message may have {MAX_MESSAGE_CHARACTERS:,} characters at most")
        return message

    @field_validator("attachments", mode="before")
    @classmethod
    def _are_few(cls, attachments: object) -> object:
        if isinstance(attachments, list) and len(attachments) > MAX_ATTACHMENTS:
            raise too_large(f"A message may have {MAX_ATTACHMENTS} attachments at most")
        return attachments


class SessionChanges(Body):
    """What a session does differently from its agent. Null goes back to the agent's own."""

    runtime: Name | None = None
    """Another runtime gets a recap of about 24,000 characters, and resets the next three."""
    model: Name | None = None
    """One of the session's `choices`, where its runtime has offered any."""
    mode: Name | None = None
    """One of a coding agent's own modes. It never changes who is asked for approval."""
    effort: Name | None = None
    """How hard the model reasons, from the session's `choices`."""
    permission_mode: PermissionMode | None = None
    """Which tool calls run, ask or are refused."""
    title: str | None = Field(None, max_length=200)
    """Changing only this cancels no run."""


class Match(CamelRecord):
    """Where a search has found its words."""

    run_id: str | None
    """Null where they are in the session's title."""
    entry_id: str | None
    """The message's entry in the session's transcript, if it has one."""
    excerpt: str
    spans: list[tuple[int, int]]
    """Where each word starts and ends in the excerpt, in code points."""


class Approval(CamelRecord):
    approval_id: str
    run_id: str
    kind: Literal["tool", "question"]
    tool_name: str
    input: Json
    rules: list[str] = []
    """What `allow_always` would grant for the session. With none, it allows only this call."""
    expires_at: datetime


class DeniedCall(CamelRecord):
    tool_use_id: str
    tool_name: str
    input: Json
    reason: str


class StepStatus(CamelRecord):
    id: str
    kind: StepKind
    state: Literal["pending", "running", "waiting", "passed", "failed", "cancelled"] = "pending"
    tries: int = 0
    """How often it has been begun."""
    run_id: str | None = None
    """Its agent's latest run."""
    cost_usd: float | None = 0
    """Of all its runs that have ended."""


class Landing(CamelRecord):
    branch: str
    commit: str
    url: str | None = None
    """Of the pull request."""


class Run(CamelRecord):
    run_id: str
    session_id: str
    agent_id: str
    fallback_agent_id: str | None = None
    """The agent that took the run over, if one did."""
    sender: str
    """Who sent the message: a user, or agent:ID."""
    origin: str | None = None
    """What started the run.

    That is a door (`web`, `cli`, `http`, `python`, `a2a`, `mcp`, `openai` or a channel's name),
    `schedule:ID`, `webhook:ID`, `task`, or a workflow's `step:ID` or `review:ID`. It is null on
    runs from before origins were stored.
    """
    summary: str
    """The first 240 characters of the message."""
    state: State
    text: str
    """The last thing that the agent said."""
    output: Any = None
    """The answer as a value, once a run that has an output schema has completed."""
    usage: Usage
    """The tokens of the whole run. `input_tokens` leaves out cached tokens."""
    cost_usd: float | None
    """Null when a model call had no known price."""
    num_turns: int
    """How many model calls the run made."""
    duration_ms: int
    """Its working time, without time in the queue or waiting on a person."""
    parent_run_id: str | None
    """The run that sent this one as a task."""
    root_run_id: str
    """The run at the top of its tree of tasks."""
    retry_of: str | None
    """The run that this one repeats, after a retry or a reassignment."""
    retries: list[str] = []
    """The runs that a retry or a reassignment made of this one, the oldest first."""
    open_tasks: int = 0
    """How many runs below it have not ended. They may outlast it, and its cancel stops them."""
    approvals: list[Approval]
    """Those that it waits on now."""
    denied: list[DeniedCall]
    """The tool calls that were refused."""
    error: str | None
    """Why the run failed, in a sentence."""
    code: str | None
    """Why the run failed, as one of the codes of failed runs."""
    receipt: str | None = None
    """The head of the session's signed record, once the run has ended."""
    match: Match | None = omitted()
    """Only a search gives it."""
    steps: list[StepStatus] = []
    """How each step of a workflow stands."""
    landed: Landing | None = None
    created_at: datetime


Tree = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
Paths = Annotated[
    tuple[Annotated[str, Field(pattern=r"^[^\x00]+$", max_length=4096)], ...], Field(max_length=20)
]
ContextLines = Annotated[int, Field(ge=0, le=10**6)]


class WorkSummary(CamelRecord):
    files: int
    added: int
    removed: int
    taken: bool
    merged: bool


class Patch(bytes):
    """Holds a diff, which a route gives as it is."""


class Session(CamelRecord):
    id: str
    agent_id: str
    namespace: str
    owner: str
    summary: str
    """Its title, or else the start of its first message."""
    title: str | None = None
    match: Match | None = omitted()
    """Only a search gives it."""
    cwd: str
    runtime: str
    model: str | None
    mode: str | None = None
    effort: str | None = None
    permission_mode: str | None = None
    """These three are null unless they were set for this session."""
    choices: dict[str, list[str]]
    """What `mode`, `model` and `effort` can be, as the runtime last said."""
    message_count: int
    created_at: datetime
    updated_at: datetime
    work: WorkSummary | None = None
    """What it has changed in its clone, as of the end of its last run."""


class Position(NamedTuple):
    run: int = 0
    """The run's number."""
    event: int = 0

    @classmethod
    def of(cls, entry_id: str) -> "Position":
        return cls(*map(int, entry_id.split(".")))

    def __str__(self) -> str:
        return f"{self.run}.{self.event}"


class TranscriptEntry(CamelRecord):
    """An event, tied to its run."""

    id: str
    run_id: str
    type: str
    data: Json
    sent_at: datetime | None = omitted()
    """When the message was sent. Only a `user` event has it."""

    def sent(self, at: float) -> "TranscriptEntry":
        return self.model_copy(update={"sent_at": datetime.fromtimestamp(at, UTC)})


class TranscriptPage(CamelRecord):
    entries: list[TranscriptEntry]
    """The newest first."""
    older: str | None
    """Give it as `before` for the next page. Null on the last."""
    after: str
    """Where the session's stream goes on from this page."""


class Unfinished(CamelRecord):
    run_id: str
    state: State
    sender: str
    text: str
    """The start of its message."""


class SessionStatus(CamelRecord):
    session: Session
    permission_mode: str | None
    """The one that holds. Null when the agent is gone."""
    sandboxed: bool
    caveats: list[str]
    can_send: bool
    """False for a viewer."""
    cost_usd: float | None
    """With the tasks that it sent. Null when a model call had no known price."""
    tokens: int
    runs: list[Unfinished]
    """The first 30 that have not ended, in order."""
    queued: int
    """How many of its runs are queued."""
    open_tasks: int = 0
    """The unfinished tasks that it sent, which may outlast its own runs."""
    approvals: list[Approval]
    """What the run at work waits on."""


class CommandReply(CamelRecord):
    text: str
    code: str
    """Shown after the text, exactly as it is."""
    language: str
    choices: list[dict[str, str]]
    """A picker. Each choice has a `label`, and the `command` to send when it is picked."""
    draft: str
    """The start of the next message, for the person to finish."""
    session_id: str
    """The session to go on in. Some commands lead to another."""
    run_id: str | None = None
    """The run that it has started, if it sends a message."""
