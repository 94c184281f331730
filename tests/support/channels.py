"""What the stand-in of each chat service gives the shared suite, and the people who chat there."""

import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from support.server import Server, until

STATUS_MARKS = ("⏳", "🕓", "❓ Waiting")
LONG_ID = "an-agent-whose-name-is-far-too-long-for-the-sixty-four-bytes-of-a-button"


class Place(NamedTuple):
    chat: str
    """A group's id or, for a direct chat, the person's."""
    thread: str = ""


class Sent(NamedTuple):
    thread: str
    """Where an answer belongs: on Slack and Feishu, under a group's top-level message."""
    delivery: object
    """Whatever `repeat` needs."""


class StandIn(ABC):
    """A chat service on loopback. Making one takes no arguments, and starts it.

    It refuses what the real one refuses. It keeps what is said while no bot is connected, and
    delivers it again until it is acknowledged. Its methods return without waiting for the bot.
    """

    name: str
    """Its key under `channels`. A person's account is NAME:ID."""
    settings: dict
    wrong_settings: dict
    """The same, with credentials that have the right form and are refused."""
    secrets: Sequence[str]
    """The values in `settings` that must never be shown."""

    @abstractmethod
    def close(self): ...

    @abstractmethod
    def new_person(self) -> str:
        """Gives the id of a new person, whose direct chat can have threads."""

    @abstractmethod
    def new_group(self) -> str:
        """Gives the id of a new group that has the bot and everyone, and can have threads."""

    @abstractmethod
    def say(self, person, place, text, mention=False, files=None, reply_to=None) -> Sent:
        """Sends a message. A command is written "/name", and is typed as it must be there.

        `files` has bytes by name, and a .png is a picture. `reply_to` is one of `shown`: the
        message is a reply to it or, where there are no replies, in the thread under it.
        """

    @abstractmethod
    def say_unreadable(self, person, place) -> Sent:
        """Sends what Roost cannot read, such as a voice message."""

    @abstractmethod
    def press(self, person, chat, message, label) -> Sent:
        """Presses a button as `message`, one of `shown`, had it, even if it has changed since."""

    @abstractmethod
    def repeat(self, sent):
        """Delivers a message or a press again, as the service does after a lost acknowledgement."""

    @abstractmethod
    def shown(self, chat) -> list[dict]:
        """Gives the bot's messages in a chat and its threads as they are now, the oldest first.

        Each has `id`; `thread`, or ""; `text`, as a person reads it, with no markup; `buttons`, a
        dict by label; and `pings`, which is true if it notifies anyone by a mention. A file has
        its name as `text`, and also `file`, its bytes, and `is_photo`.
        """

    @abstractmethod
    def unacknowledged(self) -> int:
        """Counts the deliveries that the bot has yet to acknowledge."""

    @abstractmethod
    def rate_limit(self, chat, holding):
        """Answers the next new message there that holds this text with a limit of 1 or 2 s."""

    @abstractmethod
    def break_chat(self, chat):
        """Answers each new message, edit and deletion there with 502, until `mend`."""

    @abstractmethod
    def mend(self): ...

    @abstractmethod
    def refusals(self, chat) -> list[str]:
        """Gives the reason for each call about this chat that was refused, ordered or not."""

    @abstractmethod
    def go_deaf(self):
        """Leaves the connections open that there are now, and sends nothing more on them."""

    @abstractmethod
    def violations(self) -> list[str]:
        """Gives what the bot must never do: a late acknowledgement, a token sent elsewhere."""

    def person(self):
        return Person(self, self.new_person())


class Person:
    """Someone in one chat. They write in `thread`, which a test may set."""

    def __init__(self, service, person_id, group=None):
        self.service, self.id, self.thread = service, person_id, ""
        self.chat = group or person_id
        self.account = f"{service.name}:{person_id}"
        self._read = set()

    def within(self, group, thread=""):
        """The same person, in a group."""
        member = Person(self.service, self.id, group)
        member.thread = thread
        return member

    @property
    def messages(self):
        return self.service.shown(self.chat)

    @property
    def texts(self):
        return [message["text"] for message in self.messages]

    @property
    def refusals(self):
        return self.service.refusals(self.chat)

    def say(self, text, **more):
        return self.service.say(self.id, Place(self.chat, self.thread), text, **more)

    def press(self, message, label):
        return self.service.press(self.id, self.chat, message, label)

    def sees(self, text):
        """Waits for a message with this text that has not been read in that form."""
        wants_status = text.startswith(STATUS_MARKS)

        def find():
            unread = (m for m in self.messages if (m["id"], m["text"]) not in self._read)
            shown = (m for m in unread if wants_status or not m["text"].startswith(STATUS_MARKS))
            return next((m for m in shown if text in m["text"]), None)

        try:
            message = until(find)
        except AssertionError:
            raise AssertionError(f"{text!r} never came: {self.messages} {self.refusals}") from None
        self._read.add((message["id"], message["text"]))
        return message

    def ask(self, text, answer, **more):
        self.say(text, **more)
        return self.sees(answer)

    def code(self):
        return self.ask("hello", "pairing code")["text"].split()[4].rstrip(".")

    def pair(self, server, user="owner"):
        assert server.post("/v1/pairings", {"code": self.code(), "user": user}).status == 201
        return self

    def new_session(self, agent):
        """Starts a session, and moves to the thread that it may get."""
        self.thread = self.ask(f"/new {agent} -", "What should it do?")["thread"]
        return self

    def session_id(self):
        return self.ask("/status", "Session: ")["text"].split("Session: ")[1].split()[0]

    def runs(self, server):
        return server.get(f"/v1/runs?sessionId={self.session_id()}")[::-1]

    def said(self, server):
        """The content of each message that the session's agent was sent."""
        messages = server.get(f"/v1/sessions/{self.session_id()}")["messages"]
        return [one["content"] for one in messages if one["role"] == "user"]


def settings_of(services):
    return {service.name: service.settings for service in services}


def chat_server(service, model, folder, also=()):
    """For a fixture: a server on that service, which must never log a token or a traceback."""
    services = [service, *also]
    for name in ("shop", "work", "user"):
        (folder / name).mkdir()
    (folder / "shop/price").write_text("10\n")
    commit = "git init -q && git add . && git -c user.name=t -c user.email=t@t commit -qm first"
    env = {"PATH": os.environ["PATH"], "HOME": str(folder / "user")}
    subprocess.run(commit, shell=True, cwd=folder / "shop", env=env, check=True)
    config = model.config(
        {
            "id": "a",
            "cwd": "work",
            "delegates": [LONG_ID],
            "maySchedule": True,
            "approvers": ["sam"],
        },
        {"id": "boxed", "sandbox": "auto", "permissionMode": "bypass", "delegates": ["team"]},
        {"id": LONG_ID},
        {"id": "team", "sharedSession": True},
        {"id": "hidden", "namespace": "other"},
        channels=settings_of(services),
        repos={"shop": "shop"},
    )
    steps = [{"id": "build", "agent": "boxed"}, {"id": "sign-off", "approve": "Merge this?"}]
    config["agents"].append({"id": "fix", "runtime": "workflow", "cwd": "shop", "steps": steps})
    server = Server(folder, folder / "roost")
    server.env = {name: server.env[name] for name in ("ROOST_HOME", "ROOST_OWNER_TOKEN")} | env
    server.configure(config)
    yield server.start()
    server.close()
    for one in services:
        assert not [text for text in [*one.secrets, "Traceback"] if text in server.output]
        assert one.violations() == []
