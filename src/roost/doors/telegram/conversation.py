"""What a paired person's message or button does, in one place of their chat."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from roost.core.errors import NotFound, RoostError
from roost.core.run import Attachment, RunRequest, Session
from roost.doors.telegram import prompts
from roost.doors.telegram.api import Api, Refused, Unreachable, chat_of
from roost.engine import reach
from roost.engine.chat import commands, skills
from roost.engine.chat.letters import Choice, Letter
from roost.engine.chat.opening import open_session, repos_for, start_afresh
from roost.engine.operations.agents import list_agents
from roost.engine.operations.base import Caller
from roost.engine.operations.sessions import get_session, list_sessions
from roost.store import telegram
from roost.store.telegram import Place

MENU = {
    "new": "Start a session: pick an agent and a repository",
    "sessions": "Pick up a session, from any door",
    "status": "Agent, model, permissions, sandbox and spend",
    "diff": "What has changed in the workspace",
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
    "help": "These commands",
}
COMMAND = re.compile(r"/(\w+)(?:@\w+)?(?:\s+(.*))?", re.DOTALL)
TAKE_A_MESSAGE = ("plan", "build", "fresh")
SKILL_SECONDS = 86400
OWN_FOLDER = "-"


@dataclass
class Conversation:
    caller: Caller
    api: Api
    place: Place
    """It moves when a command opens a topic."""
    key: str
    """The idempotency key of the run that this may start."""

    async def hear(self, text: str, files: Sequence[Attachment] = ()) -> list[Letter]:
        if command := COMMAND.fullmatch(text.strip()):
            name, words = command[1].lower(), (command[2] or "").strip()
            if files and name not in ("steer", "skills"):
                raise RoostError(f"/{name} takes no files. Send them with a message.")
            return await self._command(name, words, files)
        if not files and await prompts.answer(self.caller, self.place, text):
            return []
        return await self._send(text, files)

    async def _send(self, text: str, files: Sequence[Attachment]) -> list[Letter]:
        told = []
        if (session := await self._session()) is None:
            session = await self._enter(await open_session(self.caller, (await self._agents())[0]))
            told = [Letter(text=f"A new session with {session.agent_id}. /new starts another.")]
        skill = await self.caller.read(lambda c: telegram.note(c, self._skill_note(session)))
        if skill:
            await self._keep_skill(session, "")
        await self._submit(session, text, files, skill)
        return told

    async def press(self, data: str) -> list[Letter]:
        """A picker's button starts with the mark of the session that it was made for."""
        mark, _, command = data.partition("/")
        if mark and not ((session := await self._session()) and _mark(session) == mark):
            raise RoostError("That button is for an earlier session. Send the command again.")
        return await self.hear(f"/{command}")

    async def _command(self, name: str, words: str, files: Sequence[Attachment]) -> list[Letter]:
        if name == "new":
            return [await self._new(words)]
        if name == "sessions":
            return [await self._sessions(words)]
        if name in ("help", "start"):
            lines = [f"/{command}: {about}" for command, about in MENU.items()]
            return [Letter(text="\n".join(["Send text, photos or documents, or:", *lines]))]
        if name not in MENU:
            raise RoostError(f"There is no command /{name}, so nothing was sent. See /help.")
        if (session := await self._session()) is None:
            raise RoostError("There is no session here yet. Send a message, /new or /sessions.")
        if name in TAKE_A_MESSAGE and words:
            told = await self._command(name, "", files)
            return told + await self._send(words, files)
        if name == "fresh":
            await self._enter(await start_afresh(self.caller, session.id))
            return [Letter(text="A fresh conversation, with the same files and settings.")]
        if name == "skills":
            return await self._skills(session, words, files)
        if name == "steer":
            if not words:
                raise RoostError("Say what to do instead, as in: /steer leave the tests alone")
            request = RunRequest(message=words, session_id=session.id, attachments=list(files))
            await commands.steer(self.caller, session, request, self.key)
            return []
        letter = await commands.COMMANDS[name](self.caller, session, words)
        choices = [Choice(label, _mark(session) + command) for label, command in letter.choices]
        return [letter.model_copy(update={"choices": choices})]

    async def _new(self, words: str) -> Letter:
        agents = await self._agents()
        if not words and len(agents) > 1:
            return Letter(text="Which agent?", choices=[Choice(a, f"/new {a}") for a in agents])
        # An agent's id may hold spaces.
        named = [agent for agent in agents if f"{words} ".startswith(f"{agent} ")]
        agent = max(named, key=len, default=words.partition(" ")[0] or agents[0])
        repo = words.removeprefix(agent).strip()
        found = reach.agent(self.caller.parts, self.caller.principal, agent, "member")
        if not repo and (repos := repos_for(self.caller, found)):
            choices = [Choice(name, f"/new {agent} {name}") for name in repos]
            own = Choice("None", f"/new {agent} {OWN_FOLDER}")
            return Letter(text=f"Which repository for {agent}?", choices=[*choices, own])
        clone = None if repo in ("", OWN_FOLDER) else repo
        session_id = await open_session(self.caller, agent, clone)
        await self._enter(session_id, topic=f"{agent} · {clone}" if clone else agent)
        where = f", in its own clone of {clone}" if clone else ""
        return Letter(text=f"A new session with {agent}{where}. What should it do?")

    async def _sessions(self, words: str) -> Letter:
        if words:
            session = await self._view(words)
            await self._enter(session.id, topic=_title(session))
            return Letter(text=f"Carrying on with {_title(session)}")
        found = (await list_sessions(self.caller, limit=20)).items
        choices = [Choice(_title(session), f"/sessions {session.id}") for session in found]
        return Letter(
            text="Which session?" if found else "There are none. See /new.", choices=choices
        )

    async def _skills(
        self, session: Session, words: str, files: Sequence[Attachment]
    ) -> list[Letter]:
        offered = await asyncio.to_thread(skills.offered, self.caller.parts, session)
        if words in offered and not files:
            await self._keep_skill(session, words)
            return [Letter(text=f"Your next message uses {words}. {offered[words].description}")]
        if words:
            name, *request = words.split(maxsplit=1)
            await self._submit(session, "".join(request), files, name)
            return []
        choices = [Choice(name, f"/skills {name}") for name in offered]
        return [Letter(text="Which skill?" if offered else "It has no skills.", choices=choices)]

    async def _submit(
        self, session: Session, text: str, files: Sequence[Attachment], skill: str | None
    ) -> None:
        caller = self.caller
        text = text.strip() or f"Attached: {', '.join(file.name for file in files) or 'nothing'}"
        if skill:
            text = await asyncio.to_thread(skills.with_skill, caller.parts, session, skill, text)
        request = RunRequest(message=text, session_id=session.id, attachments=list(files))
        await caller.engine.submit(caller.principal, session.agent_id, request, True, self.key)

    async def _enter(self, session_id: str, topic: str | None = None) -> Session:
        """With `topic`, in one of its own where the bot has topics and this one is taken."""
        account, database = self.place.account, self.caller.parts.database
        if topic and self.api.has_topics:
            known = await database.read(lambda c: telegram.places_of(c, session_id))
            homes = [
                place
                for place in known
                if place.account == account and place.thread
                if await database.read(partial(telegram.session_at, place=place)) == session_id
            ]
            is_free = self.place.thread and await self._session() is None
            if homes and not is_free and await self._is_there(homes[0]):
                self.place = homes[0]
            elif not is_free:
                create = partial(self.api.bot.create_forum_topic, chat_of(account), topic[:60])
                with suppress(Refused, Unreachable):
                    made = await self.api.once(chat_of(account), create)
                    self.place = Place(account, made.message_thread_id)
        await database.write(lambda c: telegram.bind(c, self.place, session_id))
        return await self._view(session_id)

    async def _is_there(self, place: Place) -> bool:
        """Telegram tells a bot that a topic was deleted only when it writes there."""
        bot, chat = self.api.bot, chat_of(place.account)
        send = partial(bot.send_message, chat, "…", message_thread_id=place.thread)
        try:
            sent = await self.api.once(chat, lambda: send(disable_notification=True))
            await self.api.once(chat, lambda: bot.delete_message(chat, sent.message_id))
        except (Refused, Unreachable) as error:
            return not (isinstance(error, Refused) and error.is_topic_gone)
        return True

    async def _session(self) -> Session | None:
        with suppress(NotFound):
            if session_id := await self.caller.read(lambda c: telegram.session_at(c, self.place)):
                return await self._view(session_id)
        return None

    async def _view(self, session_id: str) -> Session:
        found = await get_session(self.caller, session_id=session_id, messages=False)
        session: Session = found.metadata
        return session

    async def _agents(self) -> list[str]:
        me, found = self.caller.principal, await list_agents(self.caller, all=True)
        mine = [agent for agent in found if me.has("member", agent.namespace)]
        if ready := [agent.id for agent in sorted(mine, key=lambda a: a.root) if not agent.problem]:
            return ready
        why = mine[0].problem if mine else f"{me.name} needs the role member in a namespace."
        raise RoostError(f"No agent is ready for you. {why}")

    def _skill_note(self, session: Session) -> str:
        return f"skill/{self.place.account}/{session.id}"

    async def _keep_skill(self, session: Session, skill: str) -> None:
        name = self._skill_note(session)
        await self.caller.parts.database.write(
            lambda c: telegram.set_note(c, name, skill, SKILL_SECONDS)
        )


def _mark(session: Session) -> str:
    return session.id[:8]


def _title(session: Session) -> str:
    return f"{session.agent_id}: {session.summary or 'nothing said yet'}"
