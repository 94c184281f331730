"""Handles stored messages and presses, each once and as the person who sent it."""

import base64
import logging
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from pydantic import ValidationError
from sqlalchemy import Connection

from roost.core.errors import RoostError
from roost.core.rows import IncomingRow
from roost.core.run import MAX_ATTACHMENT_BYTES, MAX_ATTACHMENTS, Attachment, too_large
from roost.engine.engine import Caller
from roost.features.channels import events, notes, pairing, places, prompts
from roost.features.channels.channel import Incoming, Refused, RemoteFile, Unreachable
from roost.features.channels.conversation import COMMANDS, ChannelConversation
from roost.features.channels.delivery import STORED_BUTTON
from roost.features.channels.outgoing import enqueue
from roost.features.channels.parts import Parts, pause
from roost.features.channels.places import Place
from roost.features.chat.commands import Commands
from roost.features.chat.outgoing import OutgoingMessage
from roost.features.chat.sessions import ChatSessions
from roost.store import runs
from roost.tools.files.read import media_type_of

logger = logging.getLogger(__name__)
# The same button, pressed again this soon after it was handled, is taken for a double tap.
DOUBLE_TAP_SECONDS = 2
# With these a message stays stored, and is tried again.
TRANSIENT = ("shutting_down", "storage_unavailable")
FETCH_TRIES = 3
NOT_PAIRED = "I work only for people who are paired. Send me a direct message to begin."
NAMED_COMMAND = re.compile(rf"(?<!\S)/(?=(?:{'|'.join(COMMANDS)})[.,:]?(?!\S))")
Fetched = TypeVar("Fetched")


@dataclass
class Handler:
    _parts: Parts
    _commands: Commands
    _sessions: ChatSessions

    def __post_init__(self) -> None:
        self._channel = self._parts.kind.name
        self._last_presses: dict[str, tuple[tuple[str, str], float]] = {}
        """By person: the button that they pressed last, and when that was handled."""

    async def handle_all(self, queue: str) -> None:
        """Handles a queue's events in order, until none is left."""
        while row := await self._parts.database.read(lambda c: events.oldest(c, queue)):
            await self._handle(row)
            self._parts.has_news.set()

    async def _handle(self, row: IncomingRow) -> None:
        parts, incoming = self._parts, events.decrypt(self._parts.key, row)
        place, key = (
            Place.of(self._channel, incoming.address),
            events.key_of(self._channel, incoming),
        )
        principal = await parts.principal(f"{self._channel}:{incoming.sender}", place)
        if principal is None:
            return await self._turn_away(row, incoming, place)

        def needs_answer(connection: Connection) -> bool:
            is_joined = bool(place.thread and places.session_at(connection, place))
            has_run = runs.with_key(connection, principal.name, key)
            return (_is_addressed(incoming) or is_joined) and not has_run

        caller = Caller(parts.engine, principal, origin=self._channel)
        conversation = ChannelConversation(
            self._commands, self._sessions, caller, key, parts, place, quote=incoming.quote
        )
        replies = []
        if await parts.database.read(needs_answer) and not self._is_double_tap(incoming, row):
            replies = await self._answer(conversation, incoming)

        def finish(connection: Connection) -> None:
            if not events.remove(connection, row):
                return
            for reply in replies:
                # Slack has commands of its own with these names, such as /status.
                text = NAMED_COMMAND.sub(parts.kind.command_mark, reply.text)
                shown = reply.model_copy(update={"text": text})
                enqueue(connection, parts.key, conversation.place, shown)
            if conversation.place != place:
                moved = OutgoingMessage(
                    text=f"That session is in a {parts.kind.thread} of its own."
                )
                enqueue(connection, parts.key, place, moved)

        await parts.database.write(finish)
        if incoming.button:
            self._last_presses[incoming.sender] = _button(incoming), time.time()
        else:
            self._last_presses.pop(incoming.sender, None)

    def _is_double_tap(self, incoming: Incoming, row: IncomingRow) -> bool:
        if incoming.button.startswith(prompts.PREFIX):  # An approval is decided only once.
            return False
        button, handled_at = self._last_presses.get(incoming.sender, (None, 0.0))
        return button == _button(incoming) and row.received_at - handled_at < DOUBLE_TAP_SECONDS

    async def _answer(
        self, conversation: ChannelConversation, incoming: Incoming
    ) -> list[OutgoingMessage]:
        try:
            return await self._act(conversation, incoming)
        except RoostError as error:
            if error.code in TRANSIENT:
                raise
            problem = str(error)
        except ValidationError as error:
            problem = f"That is not valid. {error.errors()[0]['msg']}"
        except Exception:
            logger.exception("A message on %s could not be handled", self._parts.kind.title)
            problem = "Roost failed. Its log has the cause."
        whom = f"{conversation.caller.principal.name}: " if conversation.place.is_group else ""
        return [OutgoingMessage(text=whom + problem)]

    async def _act(
        self, conversation: ChannelConversation, incoming: Incoming
    ) -> list[OutgoingMessage]:
        if incoming.button:
            return await self._press(conversation, incoming.button)
        if incoming.is_late:
            what = f"“{incoming.text[:80]}”" if incoming.text else "a message"
            advice = "Send it again if you still want it."
            raise RoostError(f"Roost was away when you sent {what}, so nothing was done. {advice}")
        if incoming.unreadable:
            can = "It takes text, pictures, PDFs and text files."
            raise RoostError(f"Roost cannot read {incoming.unreadable}, so nothing was sent. {can}")
        if incoming.quoted_message:
            read = partial(self._parts.channel.with_quote, incoming)
            incoming = await self._fetch("the quoted message", read)
            conversation.quote = incoming.quote
        replies = await conversation.follow_reply(incoming)
        if not (incoming.text.strip() or incoming.files or conversation.quote):
            raise RoostError("Write what you want done. /help lists the commands.")
        if len(incoming.files) > MAX_ATTACHMENTS:
            raise too_large(f"A message may have {MAX_ATTACHMENTS} files. Nothing was sent.")
        files = [await self._attachment(file) for file in incoming.files]
        text = incoming.text if incoming.text.strip() or files else "See the quoted message."
        return replies + await conversation.receive(text, files)

    async def _press(self, conversation: ChannelConversation, data: str) -> list[OutgoingMessage]:
        if data.startswith(STORED_BUTTON):
            stored = await self._parts.database.read(partial(notes.get, name=data))
            data = stored or ""
        if data.startswith(prompts.PREFIX):
            return await prompts.press(self._parts, conversation.caller, conversation.place, data)
        if "/" not in data:
            raise RoostError("That button is too old. Send the command again.")
        return await conversation.press(data)

    async def _attachment(self, file: RemoteFile) -> Attachment:
        download = partial(self._parts.channel.download, file, MAX_ATTACHMENT_BYTES)
        data = b"" if file.size > MAX_ATTACHMENT_BYTES else await self._fetch(file.name, download)
        if max(file.size, len(data)) > MAX_ATTACHMENT_BYTES:
            most = MAX_ATTACHMENT_BYTES // 2**20
            raise too_large(f"{file.name} is over {most} MiB. Nothing was sent.")
        encoded = base64.b64encode(data).decode()
        # A service may give a picture neither a type nor a name.
        media_type = media_type_of(data) or file.media_type or None
        return Attachment(name=file.name[-255:], media_type=media_type, data=encoded)

    async def _fetch(self, name: str, fetch: Callable[[], Awaitable[Fetched]]) -> Fetched:
        failures = 0
        while True:
            try:
                return await fetch()
            except (Unreachable, Refused) as error:
                failures += 1
                if isinstance(error, Refused) or failures == FETCH_TRIES:
                    what = f"{self._parts.kind.title} did not hand over {name}"
                    raise RoostError(f"{what}, so nothing was sent. {error}") from None
                await pause(failures, error.retry_after)

    async def _turn_away(self, row: IncomingRow, incoming: Incoming, place: Place) -> None:
        """Answers a stranger, at most once a minute. A code is for their direct chat alone."""
        account, key, name = f"{self._channel}:{incoming.sender}", self._parts.key, ""
        if not place.is_group:
            with suppress(Unreachable, Refused):
                name = await self._parts.channel.name_of(incoming)

        def answer(connection: Connection) -> None:
            if not events.remove(connection, row) or not _is_addressed(incoming):
                return
            if place.is_group:
                if notes.is_first(connection, f"stranger/{account}", pairing.REPEAT_SECONDS):
                    enqueue(connection, key, place, OutgoingMessage(text=NOT_PAIRED))
            elif code := pairing.code_for(connection, account, name):
                text = f"Your pairing code is {code}. Within 15 minutes, this bot's owner can run:"
                command = f"roost pair approve {code} --user NAME"
                enqueue(connection, key, place, OutgoingMessage(text=text, code=command))

        await self._parts.database.write(answer)


def _is_addressed(incoming: Incoming) -> bool:
    return not incoming.address.is_group or incoming.is_for_bot or bool(incoming.button)


def _button(incoming: Incoming) -> tuple[str, str]:
    return incoming.button_message, incoming.button
