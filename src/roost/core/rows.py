"""Declares the rows of the database. Each field is a column, and times are epoch seconds.

`store/tables` makes the tables from these classes, so a change here needs a migration.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, Literal, NamedTuple, TypedDict, TypeVar

from roost.core.base import Json
from roost.core.run import Decision, State

BigInt = Annotated[int, "64 bits"]
RowNumber = Annotated[int, "the primary key, which the database gives to a new row"]
Resolution = Literal[Decision, "expired", "cancelled"]

T = TypeVar("T")
R = TypeVar("R")


class SessionRow(NamedTuple):
    """A session is a conversation with one agent."""

    id: str
    namespace: str
    agent_id: str
    owner: str
    summary: str
    cwd: str
    runtime: str
    changes: Json
    choices: Json
    always_allowed: list[str]
    created_at: float
    updated_at: float
    model: str | None = None
    # The agent and runtime that wrote its checkpoints. No other can read them.
    checkpoints_of: str | None = None
    title: str | None = None


class SessionColumns(TypedDict, total=False):
    summary: str
    cwd: str
    runtime: str
    model: str | None
    changes: Json
    choices: Json
    always_allowed: list[str]
    checkpoints_of: str
    title: str | None
    created_at: float
    updated_at: float


class RunRow(NamedTuple):
    """A run is one message to an agent, and the work that answers it."""

    id: str
    session_id: str
    namespace: str
    agent_id: str
    owner: str
    # Its session's, which says who sees it.
    session_owner: str
    # The agent that does the work and pays for it: `agent_id`, or its fallback.
    performer: str
    root_run_id: str
    # Who sent the message: `owner`, who started the chain and pays, or an agent.
    sender: str
    options: Json
    created_at: float
    number: RowNumber = 0
    parent_run_id: str | None = None
    # The runs above it, and the agents that passed the task on, each as /first//second/.
    lineage: str = ""
    via: str = ""
    # The DIDs of the agents that passed it on before it came to this node, in the same form.
    chain: str = ""
    # The start of the message, redacted.
    summary: str = ""
    # Its namespace's admin chose the provider, and with it the prices and the counts.
    own_key: bool = False
    # A schedule or a webhook started it, or a run above it.
    unattended: bool = False
    has_children: bool = False
    # Its parent has not had its answer yet.
    owes_answer: bool = False
    # Its parent waits for that answer.
    awaited: bool = False
    priority: int = 0
    expires_at: float | None = None
    reported: str | None = None
    retry_of: str | None = None
    # The runs that send its message again, the oldest first.
    retries: list[str] | None = None
    # What started it: `schedule:ID`, `webhook:ID`, `task`, or a door's name.
    origin: str | None = None
    # What its owner calls its session, in a protocol whose clients choose such names.
    session_name: str | None = None
    idempotency_key: str | None = None
    fingerprint: str | None = None
    state: State = "queued"
    attempt: int = 1
    # Set while an attempt is under way, so that start-up can tell a crash from a shutdown.
    working: bool = False
    # The host that has this attempt, and how far the log has its frames.
    host: str | None = None
    host_cursor: BigInt = 0
    # Encrypted: a joined host's deltas before that cursor which redaction still holds back.
    withheld: bytes | None = None
    # In a cluster: the job under which its session waits, and the replica that last had it.
    job: BigInt | None = None
    replica: str | None = None
    # By attempt, the cursors of local hosts that were lost with their replicas.
    given_up: Json | None = None
    crashes: int = 0
    cancel_requested: bool = False
    progress: str = "{}"
    spent_usd: float = 0
    spent_tokens: BigInt = 0
    unpriced: bool = False
    held_usd: float = 0
    held_tokens: BigInt = 0
    # The head of the session's record once this run is in it.
    receipt: str | None = None
    # Its position in a trace (see core/traces.py). Null when it is not traced.
    trace: str | None = None
    message_count: int = 0
    # In a cluster: the replica that holds its session, and a number that is new at each move.
    holder: str | None = None
    lease: BigInt | None = None


class RunColumns(TypedDict, total=False):
    """Holds the columns of a run that change after it is stored."""

    state: State
    working: bool
    performer: str
    attempt: int
    crashes: int
    cancel_requested: bool
    has_children: bool
    owes_answer: bool
    awaited: bool
    reported: str
    retries: list[str]
    host: str | None
    host_cursor: int
    withheld: bytes | None
    job: int | None
    holder: str | None
    lease: int | None
    replica: str | None
    given_up: Json
    progress: str
    spent_usd: float
    spent_tokens: int
    unpriced: bool
    held_usd: float
    held_tokens: int
    message_count: int
    receipt: str


class RunFilter(TypedDict, total=False):
    """A run matches when it has all of these values."""

    id: str
    session_id: str
    namespace: str
    agent_id: str
    performer: str
    owner: str
    sender: str
    parent_run_id: str
    root_run_id: str
    fingerprint: str
    origin: str
    state: State
    host: str


class EventRow(NamedTuple):
    """An event is one entry in a run's log."""

    run: int
    id: int
    type: str
    data: str
    at: float


class ApprovalRow(NamedTuple):
    """An approval asks a person to allow a tool call, or to answer a question."""

    id: str
    run_id: str
    digest: str
    kind: Literal["tool", "question"]
    tool_name: str
    input: Json
    expires_at: float
    number: RowNumber = 0
    # Null once the call has its result, so that no later call can use the decision.
    call_id: str | None = None
    decision: Resolution | None = None
    answer: str | None = None
    decided_by: str | None = None
    message_id: str | None = None
    # Whether the run's log has the decision yet.
    logged: bool = False
    # What "always" would grant. Null in an approval that is older than the column.
    rules: list[str] | None = None


class ApprovalColumns(TypedDict, total=False):
    decision: Resolution
    answer: str | None
    decided_by: str
    message_id: str | None
    logged: bool


class MessageRow(NamedTuple):
    """A message waits for an agent's next turn."""

    namespace: str
    agent_id: str
    # Of the sessions that may be shown it.
    owner: str
    sender: str
    sealed: bytes
    # The text, redacted, for people to read.
    shown: str
    created_at: float
    number: RowNumber = 0
    # The run that was shown it.
    run_id: str | None = None


class SignatureRow(NamedTuple):
    """A signature adds an ended run to its session's signed record."""

    session_id: str
    run: int
    head: str
    data: str
    number: RowNumber = 0


class ScheduleRow(NamedTuple):
    """A schedule starts runs at set times."""

    id: str
    namespace: str
    agent_id: str
    owner: str
    timing: Json
    sealed: bytes
    created_at: float
    number: RowNumber = 0
    # It has either a creator or the path of the configuration that names it.
    created_by: str | None = None
    source: str | None = None
    next_run_at: float | None = None
    fired_at: float | None = None
    last_firing: Json | None = None
    # The firing whose run has not been reported as ended.
    open_run_id: str | None = None
    open_due_at: float | None = None
    # While it is paused, it has no next time.
    paused_by: str | None = None


class ScheduleChanges(TypedDict, total=False):
    next_run_at: float | None
    fired_at: float
    last_firing: Json
    open_run_id: str | None
    open_due_at: float
    paused_by: str | None


class FiringRow(NamedTuple):
    """A firing is one time that a schedule was due, or was run by hand."""

    schedule_id: str
    at: float
    outcome: Literal["started", "completed", "failed", "skipped"]
    number: RowNumber = 0
    run_id: str | None = None
    # Only a firing that started no run has this.
    error: str | None = None
    code: str | None = None
    started_by: str | None = None


class DeliveryRow(NamedTuple):
    """A delivery is one request that a webhook received."""

    webhook_id: str
    digest: str
    id: str
    event: str
    at: float
    run_id: str | None = None


class OutboxRow(NamedTuple):
    """A post waits in the outbox until it has been sent."""

    id: str
    topic: str
    sealed: bytes
    due_at: float
    number: RowNumber = 0
    attempts: int = 0


class PushRow(NamedTuple):
    """A push says where an A2A caller wants to be told of a task."""

    run_id: str
    owner: str
    id: str
    sealed: bytes
    number: RowNumber = 0
    # The last event of the run's log that the outbox has been told of.
    told: int = 0
    is_open: bool = True


class NoteRow(NamedTuple):
    """A note is something that an agent keeps between sessions, or proposes to."""

    id: str
    namespace: str
    agent_id: str
    # Of the sessions that are given it.
    owner: str
    # Who defines the agent, since another agent may later have its id.
    definer: str
    text: str
    state: Literal["kept", "proposed"]
    run_id: str
    updated_at: float
    number: RowNumber = 0
    # Only a proposal has these: why it is one, the note that would go, and whether that is all.
    reason: str | None = None
    replaces: str | None = None
    forgets: bool = False


class PairingRow(NamedTuple):
    """A pairing ties a chat account to a user."""

    account: str
    name: str
    user: str | None = None
    code: str | None = None
    expires_at: float | None = None
    # What it hears of work that its user starts elsewhere: "approvals" or "all".
    notify: str | None = None


class NamedRow(NamedTuple):
    """A named row is a user or a namespace. Only a user has the last two columns."""

    name: str
    budget: Json | None
    removed: bool
    created_at: float
    password: str | None = None
    timezone: str | None = None


class NamedChanges(TypedDict, total=False):
    budget: Json | None
    removed: bool
    password: str | None
    timezone: str | None


class OutgoingRow(NamedTuple):
    """An outgoing message waits to be sent to a chat."""

    chat: str
    sealed: bytes
    # A group has none.
    account: str | None = None
    number: RowNumber = 0
    # How many of its parts have arrived.
    sent: int = 0
    file: bytes | None = None


class IncomingRow(NamedTuple):
    """An incoming message, or a press of a button, waits to be handled."""

    # Those of one queue are handled in order.
    queue: str
    sealed: bytes
    received_at: float
    number: RowNumber = 0


class HostRow(NamedTuple):
    """A host is a machine that may join."""

    name: str
    namespace: str
    offers: list[Json]
    created_at: float
    seen_at: float | None = None


class HostDeletionRow(NamedTuple):
    """A host deletion is a deleted session of which a joined host may still have files."""

    host: str
    session_id: str
    agent_id: str
    owner: str
    discard: bool


class TokenRow(NamedTuple):
    """A token is the credential of a user or a host."""

    id: str
    hash: str
    label: str
    created_at: float
    number: RowNumber = 0
    # It has one of these two.
    user: str | None = None
    host: str | None = None
    by_password: bool = False
    # A browser's token goes with the one that it signed in by.
    parent_id: str | None = None
    expires_at: float | None = None


class SignInLinkRow(NamedTuple):
    """A sign-in link signs a browser in, once."""

    hash: str
    expires_at: float
    token_id: str | None = None


class KeptRecordRow(NamedTuple):
    """A kept record is the signed record of a deleted session."""

    session_id: str
    namespace: str
    agent_id: str
    owner: str
    summary: str
    receipt: str
    deleted_by: str
    deleted_at: float
    # "copying" until all its pages are there, then "kept", and "deleted" while they are erased.
    state: str


class ReplicaRow(NamedTuple):
    """A replica is one server of a cluster."""

    # One for each ROOST_HOME, so it outlasts a restart.
    name: str
    # Procrastinate's id for the process, which has its heartbeat.
    worker: BigInt
    # False once it is stopping.
    is_serving: bool
    has_room: bool
    # Digests of what all replicas must agree on.
    digests: Json
    # The inbox agents whose workers are online. Only the leader has any.
    pulled: list[str]


class LinkRow(NamedTuple):
    """A link is a joined host's connection to a replica."""

    host: str
    replica: str
    instance: str
    started_at: float
    number: RowNumber = 0


class RelayRow(NamedTuple):
    """A relay is a task's event on its way to a run above it."""

    run_id: str
    type: str
    data: str
    number: RowNumber = 0


class CompletionRow(NamedTuple):
    """A completion ties a run to the history that a chat client sent."""

    run_id: str
    # Of the user, the agent and the history that was sent.
    asked: str
    instructions: str
    # The session may know more than the history shows, such as what a tool returned.
    has_more: bool
    # Null until a client has had all of it.
    answer: str | None = None
    # The run that it went on from, and whether another has gone on from it.
    follows: str | None = None
    taken: bool = False


class McpTokenRow(NamedTuple):
    """An MCP token is one encrypted value of a user's sign-ins to MCP servers."""

    user: str
    name: str
    sealed: bytes
    expires_at: float | None = None


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    cursor: str | None
    """Where the next page starts. None on the last."""


def page(
    rows: Sequence[R], limit: int, view: Callable[[R], T], cursor: Callable[[R], object]
) -> Page[T]:
    """Makes a page of `rows`, which were fetched with `limit + 1` to learn whether more follow."""
    more = len(rows) > limit
    return Page([view(row) for row in rows[:limit]], str(cursor(rows[limit - 1])) if more else None)
