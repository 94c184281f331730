"""Declares what a joined host and its hub say, beside the messages that every host knows.

They are on different machines with different owners, so neither takes the other's word: a hub
cannot send a `Turn`, and each name that becomes a path has a shape that keeps it in its folder."""

from typing import Annotated, Literal, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from roost.core.base import Json, Record, Zone, omitted
from roost.core.lenient_json import has_more_values
from roost.core.messages import Message
from roost.core.permissions.policy import Policy
from roost.core.run import ContextLines, Name, Paths, Tree
from roost.core.runtime import OperationTool
from roost.core.settings.remote import RemoteAgentSpec, Word
from roost.host.protocol import Frames, LateCharges, Order, Reply
from roost.host.socket import ProtocolViolation

T = TypeVar("T")
LINK_PATH = "/v1/link"
MAX_AGENTS = 100
MAX_JOIN_CHARACTERS = 2**20
MAX_HOST_MESSAGE = 64 * 2**20
MAX_HOST_VALUES = 250_000
MAX_HUB_MESSAGE = 512 * 2**20
"""It holds a session's whole history."""

UUID = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
Uuid = Annotated[str, Field(pattern=f"^{UUID}$")]
Key = Annotated[str, Field(pattern=rf"^{UUID}\.[0-9]{{1,9}}$")]
FolderName = Annotated[Word, Field(pattern=r"^[^./\\\x00-\x1f][^/\\\x00-\x1f]*$")]


class Join(Record):
    """Is the host's first message."""

    message: Literal["join"] = "join"
    release: Word
    instance: Uuid
    """One for each process, which tells a return from a copy."""
    age: Annotated[float, Field(ge=0, le=10**10)]
    """Seconds since the process started. The two machines' clocks need not agree."""
    attempts: Annotated[list[Key], Field(max_length=10_000)]
    agents: Annotated[list[RemoteAgentSpec], Field(min_length=1, max_length=MAX_AGENTS)]
    deletes: bool = False
    """Whether it knows `DeleteSession` and `CheckClone`, which would end an older host's link."""
    shows_work: bool = False
    """Whether it knows `AskWork`."""


class Welcome(Record):
    message: Literal["welcome"] = "welcome"
    name: Word
    agents: list[Word]
    """The addresses that the host's agents have on the hub."""
    refused: list[str] = []
    """Why each of the others was left out."""


class Farewell(Record):
    """Says why the hub closes the link."""

    message: Literal["farewell"] = "farewell"
    reason: str
    is_final: bool
    """Dialling again would not help."""


class Assign(Record):
    """Holds the hub's share of a `Turn`. The host takes all else from its own file."""

    message: Literal["assign"] = "assign"
    run_id: Uuid
    attempt: Annotated[int, Field(ge=1, lt=10**9)]
    session_id: Uuid
    session_owner: FolderName
    agent_id: Word
    sender: Word
    prompt: Message
    checkpoints: list[Json]
    crashed: bool
    has_past: bool
    budgeted: bool
    policy: Policy
    """It counts only where it is stricter than the host's."""
    model: Word | None = None
    mode: Name | None = None
    timezone: Zone = "UTC"
    memory: str = ""
    output_schema: Json | None = omitted()
    corrections: int = omitted(0)
    operations: list[OperationTool] = []
    committer: tuple[Word, Word] | None = None
    """The agent's name and address in git."""


class DeleteSession(Record):
    """Says that the hub has deleted a session. It comes on each link until it is answered."""

    message: Literal["delete"] = "delete"
    session_id: Uuid
    session_owner: FolderName
    agent_id: Word
    discard: bool
    """Work that exists only in its clone goes too."""


class SessionDeleted(Record):
    """Says that the host has no more files of this session."""

    message: Literal["deleted"] = "deleted"
    session_id: Uuid


class CheckClone(Record):
    """Asks whether a session's clone holds work that exists nowhere else."""

    message: Literal["check"] = "check"
    session_id: Uuid
    agent_id: Word


class CloneChecked(Record):
    message: Literal["checked"] = "checked"
    session_id: Uuid
    has_work: bool


class DiffOptions(Record):
    paths: Paths = ()
    context: ContextLines = 3
    binary: bool = True


class AskWork(Record):
    """Asks the host to show the work in a session's clone, take it as a branch, or discard it."""

    message: Literal["work"] = "work"
    id: Uuid
    verb: Literal["changes", "diff", "take", "discard"]
    session_id: Uuid
    session_owner: FolderName
    agent_id: Word
    tree: Tree | None = None
    diff: DiffOptions = DiffOptions()


class WorkAnswer(Record):
    message: Literal["worked"] = "worked"
    id: Uuid
    body: str
    """JSON, a patch in base64, or with `code` the reason for a refusal."""
    has_acted: bool = False
    code: Annotated[str, Field(pattern="^[a-z_]{1,40}$")] | None = None
    status: Literal[400, 403, 404, 409] = 409


JOIN = TypeAdapter(Join)
FromHub = AskWork | Assign | CheckClone | DeleteSession | Order | Reply | Welcome | Farewell
FROM_HUB: TypeAdapter[FromHub] = TypeAdapter(Annotated[FromHub, Field(discriminator="message")])
FromJoined = Frames | LateCharges | SessionDeleted | CloneChecked | WorkAnswer
FROM_JOINED: TypeAdapter[FromJoined] = TypeAdapter(
    Annotated[FromJoined, Field(discriminator="message")]
)


def check_values(text: str) -> None:
    """Refuses JSON from a host that would take too much memory to parse."""
    if len(text) > MAX_HOST_VALUES and has_more_values(text.encode(), MAX_HOST_VALUES):
        raise ProtocolViolation(f"a message of over {MAX_HOST_VALUES:,} JSON values")


def parse(kinds: TypeAdapter[T], text: str) -> T:
    try:
        return kinds.validate_json(text)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ascii(".".join(map(str, first["loc"])))[1:-1][:100] or "its start"
        raise ProtocolViolation(f"a malformed message ({first['type']} at {place})") from None
