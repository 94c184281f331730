"""Acts on a paired person's message or button, in a chat or one of its threads."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from roost.core.errors import NotFound, RoostError
from roost.core.run import COMMAND, Attachment, Session
from roost.features.channels import notes, pairing, places, prompts
from roost.features.channels.channel import Incoming, Refused, Unreachable
from roost.features.channels.delivery import answer_note, result_note
from roost.features.channels.parts import Parts
from roost.features.channels.places import Place
from roost.features.chat.conversation import MENU, Conversation
from roost.features.chat.outgoing import Choice, OutgoingMessage

COMMANDS = MENU | {"notify": "Hear here of work that you start elsewhere"}
NOTIFY = {
    "all": "The approvals and results of all your work come here.",
    "approvals": "The approvals of all your work come here.",
    "off": "Only this chat's sessions, and schedules that name this channel, are heard of here.",
}
MAX_TITLE_CHARACTERS = 60


@dataclass
class ChannelConversation(Conversation):
    parts: Parts
    place: Place
    """It moves when a command opens a thread."""

    async def receive(self, text: str, files: Sequence[Attachment] = ()) -> list[OutgoingMessage]:
        is_plain = text.strip() and not files and not COMMAND.fullmatch(text.strip())
        if is_plain and await prompts.answer(self.parts, self.caller, self.place, text):
            return []
        return await super().receive(text, files)

    async def press(self, data: str) -> list[OutgoingMessage]:
        """Runs a button's command. A picker's starts with the mark of its session."""
        mark, _, command = data.partition("/")
        if mark and not ((session := await self._session()) and _mark(session) == mark):
            raise RoostError("That button is for an earlier session. Send the command again.")
        return await self.receive(f"/{command}")

    async def follow_reply(self, incoming: Incoming) -> list[OutgoingMessage]:
        """Takes up what a message replies to: a result's session, or a thread that people began."""
        chat = self.place.chat
        if quoted := incoming.quoted_message:
            answered = await self._note(answer_note(chat, quoted))
            self.quoted_session = answered or await self._note(result_note(chat, quoted))
        current = await self._current(self.place)
        if not incoming.reply_to or (current and self.place.thread):
            return []
        session_id = await self._note(result_note(chat, incoming.reply_to))
        if session_id and session_id != current:
            with suppress(NotFound):  # It has been deleted since.
                session = await self.sessions.view(self.caller, session_id)
                await self._enter(session.id)
                text = f"Carrying on with {session.agent_id}: {session.summary}"
                return [OutgoingMessage(text=text)]
        if not current:
            with suppress(Refused, Unreachable):
                self.quote = await self.parts.channel.thread_before(incoming) or self.quote
        return []

    async def _note(self, name: str) -> str:
        return await self.parts.database.read(lambda c: notes.get(c, name)) or ""

    async def _command(
        self, name: str, words: str, files: Sequence[Attachment]
    ) -> list[OutgoingMessage]:
        if name == "notify":
            return [await self._notify(words.lower())]
        if name in ("help", "start"):
            lines = [f"/{command}: {about}" for command, about in COMMANDS.items()]
            lines = ["Send a message, or:", *lines, self.parts.kind.command_hint]
            return [OutgoingMessage(text="\n".join(lines).strip())]
        return await super()._command(name, words, files)

    async def _notify(self, words: str) -> OutgoingMessage:
        account, database = self.place.chat, self.parts.database
        if self.place.is_group:
            raise RoostError("Your own work is not for a group. Send /notify in a direct message.")
        if words in NOTIFY:
            wanted = None if words == "off" else words
            await database.write(lambda c: pairing.set_notify(c, account, wanted))
            return OutgoingMessage(text=NOTIFY[words])
        now = await database.read(lambda c: pairing.notify_of(c, account)) or "off"
        choices = [Choice("✓ " * (one == now) + one, f"/notify {one}") for one in NOTIFY]
        text = "Of the work that you start elsewhere, what should come here?"
        return OutgoingMessage(text=text, choices=choices)

    def _addressed(self, session: Session, reply: OutgoingMessage) -> OutgoingMessage:
        choices = [Choice(label, _mark(session) + command) for label, command in reply.choices]
        return reply.model_copy(update={"choices": choices})

    async def _enter(self, session_id: str, topic: str | None = None) -> Session:
        """Goes on in that session: in a thread of its own, if it is named and this one is taken."""
        is_free = self.place.thread and await self._current(self.place) is None
        if topic and not is_free:
            with suppress(Refused, Unreachable):
                self.place = await self._thread_for(session_id, topic)
        await self.parts.database.write(lambda c: places.bind(c, self.place, session_id))
        return await self.sessions.view(self.caller, session_id)

    async def _thread_for(self, session_id: str, title: str) -> Place:
        """Gives the session's thread in this chat, or a new one, or else this place."""
        channel = self.parts.channel
        for known in await self.parts.database.read(lambda c: places.of_session(c, session_id)):
            is_here = known.chat == self.place.chat and known.thread
            is_its_own = is_here and await self._current(known) == session_id
            if is_its_own and await channel.has_thread(known.address):
                return known
        thread = await channel.open_thread(self.place.address, title[:MAX_TITLE_CHARACTERS])
        return self.place._replace(thread=thread) if thread else self.place

    async def _current(self, place: Place) -> str | None:
        return await self.parts.database.read(partial(places.session_at, place=place))

    async def _session(self) -> Session | None:
        if (session_id := await self._current(self.place)) is None:
            return None
        try:
            return await self.sessions.view(self.caller, session_id)
        except NotFound:
            if self.place.is_group:  # A new session would take the thread from the others.
                raise RoostError("You have no role in the namespace of the agent here.") from None
            return None

    async def _take_skill(self, session: Session) -> str | None:
        skill = await self.parts.database.read(lambda c: notes.get(c, self._skill_note(session)))
        if skill:
            await self._keep_skill(session, "")
        return skill

    async def _keep_skill(self, session: Session, skill: str) -> None:
        name = self._skill_note(session)
        await self.parts.database.write(lambda c: notes.put(c, name, skill, notes.DAY))

    def _skill_note(self, session: Session) -> str:
        return f"skill/{self.place.account or self.caller.principal.name}/{session.id}"


def _mark(session: Session) -> str:
    return session.id[:8]
