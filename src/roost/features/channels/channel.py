"""Declares what a chat service gives the core: its transport, its markup and its limits.

A channel stores nothing, and knows no session, run or user. It makes each call once: the core
waits, tries again and reconnects. Every id is text, which only the channel reads.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

from roost.core.base import Record

Part = TypeVar("Part")
"""The body of one message, in the service's own form."""
MAX_THREAD_CHARACTERS = 10_000


def units(text: str) -> int:
    """Counts UTF-16 units, in which services measure text."""
    return len(text.encode("utf-16-le", "replace")) // 2


def shortened(said: Sequence[str]) -> str:
    """Joins the first of a thread's messages, and as many of its latest as fit."""
    first, rest = "".join(said[:1])[:MAX_THREAD_CHARACTERS], "\n\n".join(said[1:])
    if len(rest) > MAX_THREAD_CHARACTERS:
        rest = f"…{rest[-MAX_THREAD_CHARACTERS:]}"
    return f"{first}\n\n{rest}".strip()


class Unreachable(Exception):
    """Says that a call or the connection failed, and may work later. Its text holds no token."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after
        """The seconds that a rate limit asks for."""


class BadCredentials(Unreachable):
    """Says which setting the service rejects, and how to mend it. Messages wait for that."""


class Refused(Exception):
    """Holds the service's own words. The same call again would not help."""


class ThreadGone(Refused):
    """Says that the thread is gone, or takes no messages. The core then writes to its chat."""


class Address(NamedTuple):
    """An address is where a message is, or is to go."""

    chat: str
    """A group's id. For a direct chat it is the person's id, as in `Incoming.sender`."""
    thread: str = ""
    """The thread or topic. It is empty for the chat itself."""
    is_group: bool = False


class RemoteFile(Record):
    """Names a file that a person has sent, which the service still holds."""

    id: str
    """Whatever `Channel.download` needs."""
    name: str
    media_type: str = ""
    size: int = 0
    """In bytes, or 0 if the service does not say."""


class Incoming(Record):
    """Holds a person's message, or their press of a button. Bots and edits make none."""

    id: str
    """It is the same in every delivery of this message or press, and unique on the service."""
    sender: str
    sender_name: str = ""
    address: Address
    """Where the answer belongs. For a group's top-level message, that is the thread under it."""
    is_for_bot: bool = False
    """In a group: it mentions the bot, replies to the bot, or is the bot's own slash command."""
    text: str = ""
    """Plain text or Markdown, without the bot's mention. A command starts with a slash."""
    files: list[RemoteFile] = []
    unreadable: str = ""
    """What it is, if Roost cannot read it, such as "a voice message"."""
    reply_to: str = ""
    """The message that it replies to, or else that its thread is under, as `send` names it."""
    quote: str = ""
    """The words of the message that it replies to."""
    quoted_message: str = ""
    """The message that the whole quote is from. `Channel.with_quote` may have to read it."""
    is_late: bool = False
    """It is from `Channel.missed`, and too old to act on without asking."""
    button: str = ""
    """For a press: the button's `data`."""
    button_message: str = ""
    """For a press: the message that has the button."""


class Content(NamedTuple):
    """Content is what a message says, in no service's markup."""

    text: str
    is_markdown: bool = False
    code: str = ""
    """It is shown after the text, exactly as it is."""
    language: str = ""


class Button(NamedTuple):
    label: str
    data: str
    """It comes back in `Incoming.button`."""


class Upload(NamedTuple):
    name: str
    data: bytes
    is_photo: bool = False
    """It is to be shown as a picture, if the service takes it as one."""


class Limits(NamedTuple):
    """The core keeps within these."""

    message_units: int
    """Plain text and code of so many UTF-16 units together are one part. It is 2,000 or more."""
    buttons: int
    label_characters: int
    button_bytes: int
    """Of a button's `data`. It is 64 or more."""
    edit_seconds: float
    """The pause between two changes to the status messages of a direct chat."""
    group_edit_seconds: float
    edits_per_minute: int = 0
    """Of all chats together, where the service has such a limit."""
    can_delete: bool = True
    """A message can be taken away with no notice left. If not, a status ends as the outcome."""


class Listener(Protocol):
    """Takes what a channel hears."""

    def connected(self, bot_name: str) -> None:
        """Notes that messages can arrive now."""

    async def receive(self, incoming: Incoming) -> None:
        """Stores it, with one write. Acknowledge it once this returns, and never if it raises."""

    async def group_moved(self, old_chat: str, new_chat: str) -> None:
        """Stores that a group has a new id."""


class Channel(ABC, Generic[Part]):
    """Talks to one chat service. It is made from its settings, with their variables filled in.

    A call that fails raises `Unreachable` or `Refused`. All but `listen` work with no connection.
    """

    limits: ClassVar[Limits]

    @abstractmethod
    async def listen(self, listener: Listener) -> None:
        """Connects once, and passes on what arrives. It closes its socket however it ends.

        It returns when the service asks for a new connection, and raises `Unreachable` when the
        connection fails or has gone deaf. Either way, the core calls it again.
        """

    @abstractmethod
    def render(self, content: Content) -> list[Part]:
        """Cuts content into parts that each fit a message. It loses no text, and pings nobody.

        It runs in a thread, and gives the same parts each time. Blank content gives none.
        """

    @abstractmethod
    async def send(
        self, to: Address, part: Part, buttons: Sequence[Button], key: str, is_quiet: bool = False
    ) -> str:
        """Posts a message, as plain text if its markup is refused, and gives the message's id.

        `key` has 32 characters, and is the same when the core tries this message again.
        """

    @abstractmethod
    async def edit(self, at: Address, message: str, part: Part, buttons: Sequence[Button]) -> None:
        """Replaces a message's body and buttons. It is no error if nothing changes."""

    async def delete(self, at: Address, message: str) -> None:
        """Takes a status message away. A channel needs it only with `Limits.can_delete`."""
        raise Refused("its messages are not deleted")

    @abstractmethod
    async def upload(self, to: Address, file: Upload, key: str) -> None:
        """Posts a file of up to 20 MiB."""

    @abstractmethod
    async def download(self, file: RemoteFile, max_bytes: int) -> bytes:
        """Fetches a file from the service's own hosts. It may stop just past `max_bytes`."""

    @abstractmethod
    async def open_thread(self, within: Address, title: str) -> str | None:
        """Starts a thread in that chat and gives its id, or None if the chat can have none."""

    async def has_thread(self, at: Address) -> bool:
        """Says whether a thread still exists."""
        return True

    async def name_of(self, incoming: Incoming) -> str:
        """Gives what the sender calls themselves, which may take a call to the service."""
        return incoming.sender_name

    async def with_quote(self, incoming: Incoming) -> Incoming:
        """Adds the words and the files of its `quoted_message`."""
        return incoming

    async def thread_before(self, incoming: Incoming) -> str:
        """Gives what was said in a message's thread before it, for a session that begins there."""
        return ""

    async def missed(self, chat: Address, since: float) -> list[Incoming]:
        """Gives a chat's messages since a time, in order, where the service soon stops retrying."""
        return []

    @abstractmethod
    async def check(self) -> "Checked":
        """Asks the service about the bot's set-up. It takes no message from a running server."""

    @abstractmethod
    async def close(self) -> None:
        """Frees its HTTP session."""


class Checked(NamedTuple):
    """Says what `roost doctor` and `roost init` are to print of a channel."""

    bot_name: str
    problems: Sequence[str] = ()
    """Each names what is missing, such as a scope or a subscription, and how to add it."""
    notes: Sequence[str] = ()
    """Each says what may be meant, or what the service gives no way to check."""
    later_problems: Sequence[str] = ()
    """Each is a problem that can be mended only while Roost runs, so `roost init` omits it."""
