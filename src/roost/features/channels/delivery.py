"""Sends a chat's stored messages in order, and its status messages, within the service's limits."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import Connection

from roost.core.rows import OutgoingRow
from roost.features.channels import notes, outgoing, prompt_queries
from roost.features.channels.channel import (
    Address,
    Button,
    Content,
    Refused,
    ThreadGone,
    Unreachable,
    Upload,
    units,
)
from roost.features.channels.parts import Parts, pause
from roost.features.channels.places import OwedTurn, Place
from roost.features.chat.outgoing import Choice, OutgoingMessage

logger = logging.getLogger(__name__)
STORED_BUTTON = "#"
KEPT_SECONDS = 30 * notes.DAY
# What a message keeps free for the words before its code.
TEXT_UNITS = 500


def result_note(chat: str, message: str) -> str:
    return f"result/{chat}/{message}"


def answer_note(chat: str, message: str) -> str:
    return f"answer/{chat}/{message}"


@dataclass
class Delivery:
    _parts: Parts

    def __post_init__(self) -> None:
        self._channel = self._parts.channel
        self._limited_until: dict[str, float] = {}
        """By chat. A rate limit holds its status messages back, and never drops an answer."""
        self._no_posts_until: dict[str, float] = {}
        """By chat. A limit that a new status message met holds all its messages back."""
        self._edited_at: dict[str, float] = {}

    async def send_all(self, chat: str) -> None:
        """Sends until none is left. Each try reads the store, where a message may be gone."""
        database, failures = self._parts.database, 0
        while row := await database.read(lambda c: outgoing.oldest(c, chat)):
            if (seconds := self._no_posts_until.pop(chat, 0) - time.monotonic()) > 0:
                await asyncio.sleep(seconds)
                continue
            try:
                await self._send(row)
                failures = 0
            except Unreachable as error:
                self._note_limit(chat, error)
                await pause(failures := failures + 1, error.retry_after)
            except Refused as error:
                logger.warning(
                    "%s refused a message for %s: %s", self._parts.kind.title, chat, error
                )
                await database.write(partial(outgoing.remove, number=row.number))

    def edit_seconds(self, place: Place) -> float:
        limits = self._channel.limits
        seconds = limits.group_edit_seconds if place.is_group else limits.edit_seconds
        if limits.edits_per_minute:  # The chats that were busy in the last minute share it.
            seconds = max(seconds, 60 * len(self._edited_at) / limits.edits_per_minute)
        return seconds

    async def show_status(self, turn: OwedTurn, text: str, choice: Choice) -> str | None:
        """Posts or edits a turn's status message. Gives its id, or None if it has to wait."""
        place, message, now = turn.place, turn.status_message, time.monotonic()
        is_too_soon = now < self._edited_at.get(place.chat, 0) + self.edit_seconds(place)
        if now < self._limited_until.get(place.chat, 0) or (message and is_too_soon):
            return None
        self._edited_at = {chat: at for chat, at in self._edited_at.items() if now - at < 60}
        self._edited_at[place.chat] = now
        part = (await asyncio.to_thread(self._channel.render, Content(text, True)))[0]
        buttons = await self._buttons([choice])
        await self._parts.coordinator.confirm()
        try:
            if message is None:
                key = _digest(f"{place.chat}/{turn.run_id}".encode())
                return await self._channel.send(place.address, part, buttons, key, is_quiet=True)
            await self._channel.edit(place.address, message, part, buttons)
        except Unreachable as error:
            self._note_limit(place.chat, error)
            if error.retry_after and message is None:  # Slack limits edits apart from posts.
                self._no_posts_until[place.chat] = self._limited_until[place.chat]
            return None
        except Refused:  # The person may have deleted it, or its thread.
            pass
        return message

    def _note_limit(self, chat: str, error: Unreachable) -> None:
        if error.retry_after:
            self._limited_until[chat] = time.monotonic() + error.retry_after

    async def _send(self, row: OutgoingRow) -> None:
        message, steps = await asyncio.to_thread(self._steps, row)
        to = Place(row.chat, message.thread, row.account is None).address
        buttons = await self._buttons(message.choices)
        if message.replaces:
            await self._replace(to, message.replaces, steps, buttons)
        if message.replaces or len(steps) <= row.sent:
            return await self._parts.database.write(partial(outgoing.remove, number=row.number))
        for number, step in list(enumerate(steps, 1))[row.sent :]:
            is_last, key = number == len(steps), _digest(row.sealed + b"/%d" % number)
            post = partial(self._post, message, step, buttons if is_last else [], key)
            try:
                posted = await post(to)
            except ThreadGone:
                posted = await post(to := to._replace(thread=""))
            record = partial(_record, row, message, posted, None if is_last else number)
            await self._parts.database.write(record)

    def _steps(self, row: OutgoingRow) -> tuple[OutgoingMessage, list[Any]]:
        """Gives a stored message with what there is to post: its file, and then its parts."""
        message, data = outgoing.decrypt(self._parts.key, row)
        name, code = message.file_name, message.code
        if units(code) > self._channel.limits.message_units - TEXT_UNITS:
            name = "changes.diff" if message.language == "diff" else "text.txt"
            data, code = code.encode(), ""
        parts = self._channel.render(
            Content(message.text, message.is_markdown, code, message.language)
        )
        return message, [Upload(name, data, message.is_photo), *parts] if name else parts

    async def _replace(
        self, at: Address, earlier: str, parts: list[Any], buttons: list[Button]
    ) -> None:
        if parts:
            return await self._channel.edit(at, earlier, parts[0], buttons)
        with suppress(Refused):  # The person may have deleted it.
            await self._channel.delete(at, earlier)

    async def _post(
        self, message: OutgoingMessage, step: Any, buttons: list[Button], key: str, to: Address
    ) -> str | None:
        """Posts a file or a part. If the service refuses it, the person is still told."""
        channel, other_key = self._channel, _digest(key.encode())
        await self._parts.coordinator.confirm()  # After a freeze, its successor may have sent it.
        try:
            if isinstance(step, Upload):
                await channel.upload(to, step, key)
                return None
            return await channel.send(to, step, buttons, key)
        except ThreadGone:
            raise
        except Refused as error:
            if message.is_markdown and not isinstance(step, Upload):
                await channel.upload(to, Upload("answer.md", message.text.encode()), other_key)
            else:  # It gets no buttons, since nobody should approve what they cannot see.
                name = step.name if isinstance(step, Upload) else "A message"
                [notice, *_] = channel.render(Content(f"{name} could not be sent. {error}"))
                await channel.send(to, notice, [], other_key)
            return None

    async def _buttons(self, choices: Sequence[Choice]) -> list[Button]:
        """Makes buttons. A command that is too long for one is stored, and the button names it."""
        limits, buttons = self._channel.limits, []
        for label, data in choices[: limits.buttons]:
            if len(data.encode()) > limits.button_bytes:
                command, data = data, STORED_BUTTON + _digest(data.encode())
                store = partial(notes.put, name=data, value=command, seconds=KEPT_SECONDS)
                await self._parts.database.write(store)
            buttons.append(Button(label.strip()[: limits.label_characters] or "…", data))
        return buttons


def _record(
    row: OutgoingRow,
    message: OutgoingMessage,
    posted: str | None,
    sent: int | None,
    connection: Connection,
) -> None:
    """Stores that one more step has arrived. `sent` is None after the last."""
    if posted and message.session_id:
        notes.put(connection, result_note(row.chat, posted), message.session_id, KEPT_SECONDS)
    if posted and message.written_in:
        notes.put(connection, answer_note(row.chat, posted), message.written_in, KEPT_SECONDS)
    if sent is not None:
        return outgoing.advance(connection, row.number, sent)
    outgoing.remove(connection, row.number)
    if posted and message.approval_id:
        prompt_queries.set_message(connection, row.chat, message.approval_id, posted)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
