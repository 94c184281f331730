"""Acts on a person's message or slash command, at any door that keeps them in a session."""

import asyncio
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import Field

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.run import (
    COMMAND,
    MAX_ATTACHMENTS,
    MAX_MESSAGE_CHARACTERS,
    Attachment,
    CommandReply,
    RunRequest,
    Session,
)
from roost.engine.access import authorize
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.features.chat.commands import Commands
from roost.features.chat.outgoing import Choice, OutgoingMessage
from roost.features.chat.sessions import ChatSessions

MENU = {
    "new": "Start a session: pick an agent and a repository",
    "sessions": "Pick up a session, from any door",
    "status": "Agent, model, permissions, sandbox and spend",
    "diff": "What has changed in the workspace",
    "take": "Put the work into the repository, as a branch",
    "merge": "Merge the work into the branch that it came from",
    "discard": "Throw the work away, and keep the conversation",
    "cancel": "Stop the turn and empty the queue",
    "steer": "Stop the turn, and run this text next",
    "queue": "The messages that wait",
    "unqueue": "Remove the last one, a number, or all",
    "fresh": "Start the conversation again, with the same files",
    "agent": "Switch the runtime",
    "model": "Switch the model",
    "effort": "How hard the model reasons",
    "mode": "The coding agent's own mode",
    "plan": "Plan, and change nothing",
    "build": "End planning",
    "permissions": "What runs without asking",
    "skills": "Pick a skill for the next message",
    "mcp": "Sign in to an MCP server, or out",
    "help": "These commands",
}
TAKE_A_MESSAGE = ("plan", "build", "fresh")
OWN_FOLDER = "-"


@dataclass
class Conversation(ABC):
    """Answers one message of a person. A door's subclass remembers which session they are in."""

    commands: Commands
    sessions: ChatSessions
    caller: Caller
    key: str | None
    """The idempotency key of the run that this may start."""
    quote: str = field(default="", kw_only=True)
    """The earlier message that this one replies to."""
    quoted_session: str = field(default="", init=False)
    """The session that wrote all of `quote`, if the door knows of one."""
    attended: bool = field(default=True, kw_only=True)
    """Whether a run that this starts waits for approvals."""
    run_id: str | None = field(default=None, init=False)
    """The run that it has started."""

    @abstractmethod
    async def _session(self) -> Session | None: ...

    @abstractmethod
    async def _enter(self, session_id: str, topic: str | None = None) -> Session:
        """Goes on in that session. `topic` names it, where a door can give it a thread."""

    @abstractmethod
    async def _keep_skill(self, session: Session, skill: str) -> None:
        """Remembers a skill for the next message."""

    async def _take_skill(self, session: Session) -> str | None:
        return None

    def _addressed(self, session: Session, reply: OutgoingMessage) -> OutgoingMessage:
        """Ties a picker to its session, at a door whose pickers can outlast that."""
        return reply

    async def receive(self, text: str, files: Sequence[Attachment] = ()) -> list[OutgoingMessage]:
        """Runs a command or sends a message, and gives the replies."""
        if command := COMMAND.fullmatch(text.strip()):
            name, words = command[1].lower(), (command[2] or "").strip()
            has_message = name in ("steer", "skills") or (name in TAKE_A_MESSAGE and words)
            if files and not has_message:
                raise RoostError(f"/{name} takes no files. Send them with a message.")
            return await self._command(name, words, files)
        return await self._send(text, files)

    async def _send(self, text: str, files: Sequence[Attachment]) -> list[OutgoingMessage]:
        me, replies = self.caller.principal, []
        if (session := await self._session()) is None:
            agent = self.sessions.ready_agents(me)[0]
            session = await self._enter(await self.sessions.open(me, agent))
            replies = [OutgoingMessage(text=f"A new session with {agent}. /new starts another.")]
        await self._submit(session, text, files, await self._take_skill(session))
        return replies

    async def _command(
        self, name: str, words: str, files: Sequence[Attachment]
    ) -> list[OutgoingMessage]:
        if name == "new":
            return [await self._new(words)]
        if name == "sessions":
            return [await self._pick_session(words)]
        if name == "mcp":
            return [await self.commands.mcp(self.caller, words)]
        if name in ("help", "start"):
            lines = [f"/{command}: {about}" for command, about in MENU.items()]
            return [OutgoingMessage(text="\n".join(["Send a message, or:", *lines]))]
        if name not in MENU:
            raise RoostError(f"There is no command /{name}, so nothing was sent. See /help.")
        if (session := await self._session()) is None:
            raise RoostError("There is no session here yet. Send a message, /new or /sessions.")
        if name in TAKE_A_MESSAGE and words:
            return await self._command(name, "", files) + await self._send(words, files)
        if name == "fresh":
            await self._enter(await self.sessions.start_afresh(self.caller, session.id))
            return [OutgoingMessage(text="A fresh conversation, with the same files and settings.")]
        if name == "skills":
            return await self._skills(session, words, files)
        if name == "steer":
            if not words:
                raise RoostError("Say what to do instead, as in: /steer leave the tests alone")
            request = self._request(session, words, files)
            run = await self.commands.steer(self.caller, session, request, self.attended, self.key)
            self.run_id = run.id
            return []
        reply = await self.commands.run(name, self.caller, session, words)
        return [self._addressed(session, reply)]

    async def _new(self, words: str) -> OutgoingMessage:
        agents = self.sessions.ready_agents(self.caller.principal)
        if not words and len(agents) > 1:
            choices = [Choice(agent, f"/new {agent}") for agent in agents]
            return OutgoingMessage(text="Which agent?", choices=choices)
        # An agent's id may hold spaces.
        named = [agent for agent in agents if f"{words} ".startswith(f"{agent} ")]
        agent = max(named, key=len, default=words.partition(" ")[0] or agents[0])
        repo = words.removeprefix(agent).strip()
        if not repo and (repos := self.sessions.repos(self.caller.principal, agent)):
            choices = [Choice(name, f"/new {agent} {name}") for name in repos]
            own = Choice("None", f"/new {agent} {OWN_FOLDER}")
            return OutgoingMessage(text=f"Which repository for {agent}?", choices=[*choices, own])
        clone = None if repo in ("", OWN_FOLDER) else repo
        session_id = await self.sessions.open(self.caller.principal, agent, clone)
        await self._enter(session_id, topic=f"{agent} · {clone}" if clone else agent)
        where = f", in its own clone of {clone}" if clone else ""
        return OutgoingMessage(text=f"A new session with {agent}{where}. What should it do?")

    async def _pick_session(self, words: str) -> OutgoingMessage:
        if words:
            session = await self.sessions.view(self.caller, words)
            await self._enter(session.id, topic=_title(session))
            return OutgoingMessage(text=f"Carrying on with {_title(session)}")
        found = await self.sessions.latest(self.caller)
        choices = [Choice(_title(session), f"/sessions {session.id}") for session in found]
        text = "Which session?" if found else "There are none. See /new."
        return OutgoingMessage(text=text, choices=choices)

    async def _skills(
        self, session: Session, words: str, files: Sequence[Attachment]
    ) -> list[OutgoingMessage]:
        offered = await asyncio.to_thread(self.commands.offered_skills, session)
        if words in offered and not files:
            await self._keep_skill(session, words)
            text = f"Your next message uses {words}. {offered[words].description}"
            return [OutgoingMessage(text=text)]
        if words:
            name, *request = words.split(maxsplit=1)
            await self._submit(session, "".join(request), files, name)
            return []
        choices = [Choice(name, f"/skills {name}") for name in offered]
        text = "Which skill?" if offered else "It has no skills."
        return [OutgoingMessage(text=text, choices=choices)]

    async def _submit(
        self, session: Session, text: str, files: Sequence[Attachment], skill: str | None
    ) -> None:
        text = text.strip() or f"Attached: {', '.join(file.name for file in files) or 'nothing'}"
        if skill:
            text = await asyncio.to_thread(self.commands.with_skill, session, skill, text)
        request = self._request(session, text, files)
        caller = self.caller
        run = await caller.engine.submit(caller, session.agent_id, request, self.attended, self.key)
        self.run_id = run.id

    def _request(self, session: Session, text: str, files: Sequence[Attachment]) -> RunRequest:
        if quoted := textwrap.indent(self.quote, "> ", lambda _: True):
            # Memory takes "the message" for a stranger's text, which the session's own is not.
            what = "your earlier message" if self.quoted_session == session.id else "the message"
            text += f"\n\nThis replies to {what}:\n{quoted}"
        return RunRequest(message=text, session_id=session.id, attachments=list(files))


def _title(session: Session) -> str:
    return f"{session.agent_id}: {session.summary or 'nothing said yet'}"


@dataclass
class _OneRequest(Conversation):
    """Keeps what a chat would remember, so that it can go back in the reply."""

    session_id: str
    draft: str = ""

    async def _session(self) -> Session:
        return await self.sessions.view(self.caller, self.session_id)

    async def _enter(self, session_id: str, topic: str | None = None) -> Session:
        self.session_id = session_id
        return await self._session()

    async def _keep_skill(self, session: Session, skill: str) -> None:
        self.draft = f"/skills {skill} "


@dataclass(frozen=True)
class Chat(Feature):
    catalog: Catalog
    commands: Commands
    sessions: ChatSessions

    @operation("anyone", "POST /v1/sessions", 201)
    async def create_session(self, caller: Caller, agent_id: str) -> Session:
        """Open a session with no run yet. For an agent with a shared session, it is that one."""
        session_id = await self.sessions.open(caller.principal, agent_id)
        return await self.sessions.view(caller, session_id)

    @operation("anyone", "GET /v1/agents/{agent_id}/choices/{setting}")
    async def list_choices(
        self,
        caller: Caller,
        agent_id: str,
        setting: Literal["agent", "model", "mode", "effort", "permissions"],
    ) -> Json:
        """Show what that slash command would offer in a new session, without opening one."""
        agent = authorize.agent(self.catalog, caller.principal, agent_id, "member").agent
        now = datetime.now(UTC)
        unopened = Session(
            id="",
            owner=caller.principal.name,
            summary="",
            cwd="",
            agent_id=agent.address,
            namespace=agent.namespace,
            runtime=agent.runtime_name,
            model=agent.model,
            choices={},
            message_count=0,
            created_at=now,
            updated_at=now,
        )
        reply = await self.commands.run(setting, caller, unopened, "")
        return {"text": reply.text, "choices": [choice._asdict() for choice in reply.choices]}

    @operation("anyone", "GET /v1/commands")
    async def list_commands(self, caller: Caller) -> list[dict[str, str]]:
        """List the slash commands."""
        return [{"name": name, "description": about} for name, about in MENU.items()]

    @operation("anyone", "POST /v1/sessions/{session_id}/commands")
    async def run_command(
        self,
        caller: Caller,
        session_id: str,
        text: Annotated[str, Field(max_length=MAX_MESSAGE_CHARACTERS)],
        attachments: Annotated[list[Attachment] | None, Field(max_length=MAX_ATTACHMENTS)] = None,
        idempotency_key: Annotated[str | None, Field(min_length=1, max_length=255)] = None,
        attended: bool = True,
    ) -> CommandReply:
        """Run a slash command in a session. The fields after `text` are for its message."""
        await self.sessions.view(caller, session_id)
        if not COMMAND.fullmatch(text.strip()):
            raise RoostError("Invalid request: text must be a slash command, such as /help")
        conversation = _OneRequest(
            self.commands, self.sessions, caller, idempotency_key, session_id, attended=attended
        )
        replies = await conversation.receive(text, attachments or ())
        return CommandReply(
            text="\n".join(reply.text for reply in replies),
            code="".join(reply.code for reply in replies),
            language="".join(reply.language for reply in replies),
            choices=[choice._asdict() for reply in replies for choice in reply.choices],
            draft=conversation.draft,
            session_id=conversation.session_id,
            run_id=conversation.run_id,
        )
