"""Is Telegram's `Channel`, which polls for updates and writes with the Bot API."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from aiogram.types import BotCommand, BufferedInputFile, InlineKeyboardButton, InlineKeyboardMarkup

from roost.core.base import Json
from roost.features.channels.channel import (
    Address,
    Button,
    Channel,
    Checked,
    Content,
    Limits,
    Listener,
    Refused,
    RemoteFile,
    ThreadGone,
    Unreachable,
    Upload,
)
from roost.features.channels.conversation import COMMANDS
from roost.features.telegram import markup, updates
from roost.features.telegram.api import GetUpdates, call, make_bot
from roost.features.telegram.markup import Span
from roost.features.telegram.settings import Telegram

# A poll that takes twice this long has gone deaf.
POLL_SECONDS = 5
GATHER_SECONDS = 1
MAX_GATHERS = 5
WIDE_LABEL_CHARACTERS = 18
WEBHOOK = "The bot has a webhook, so Roost gets no messages. Remove it, or make another bot."
PRIVACY_MODE = (
    "Privacy mode is on. In a group where the bot is no admin, it may get only commands and "
    "replies to it. To change that, send /setprivacy to @BotFather, and add the bot again."
)


class TelegramChannel(Channel[list[Span]]):
    # A group takes about 20 messages a minute.
    limits = Limits(
        message_units=4000,
        buttons=100,
        label_characters=60,
        button_bytes=64,
        edit_seconds=2,
        group_edit_seconds=10,
    )

    def __init__(self, settings: Telegram) -> None:
        self._bot = make_bot(settings)
        self._has_topics = False

    async def listen(self, listener: Listener) -> None:
        me = await call(self._bot.get_me())
        self._has_topics = bool(me.has_topics_enabled)
        # Not stored: after an idle week the numbers start anywhere.
        batch = await self._poll(None, 0)
        menu = [BotCommand(command=name, description=about) for name, about in COMMANDS.items()]
        with suppress(Refused, Unreachable):
            await call(self._bot.set_my_commands(menu))
        listener.connected(f"@{me.username}")
        reader = updates.Reader(me.id, me.username or "")
        while True:
            batch = await self._gather(batch)
            for parts in updates.grouped(batch):
                if ids := updates.new_group_id(parts[0]):
                    await listener.group_moved(*ids)
                elif incoming := reader.read(parts):
                    await listener.receive(incoming)
            await asyncio.gather(*map(self._end_spinner, batch))
            # Asking for what follows is the acknowledgement.
            following = max((update["update_id"] + 1 for update in batch), default=None)
            batch = await self._poll(following, POLL_SECONDS)

    def render(self, content: Content) -> list[list[Span]]:
        text = content.text
        spans = markup.from_markdown(text) if content.is_markdown else [Span(text)]
        if content.code:
            spans += [Span("\n"), markup.code_block(content.code, content.language)]
        split = markup.split
        return split(markup.without_pings(spans)) or split(markup.without_pings([Span(text)]))

    async def send(
        self,
        to: Address,
        part: list[Span],
        buttons: Sequence[Button],
        key: str,
        is_quiet: bool = False,
    ) -> str:
        send = partial(self._bot.send_message, **_target(to), disable_notification=is_quiet)
        return str((await _write(send, part, buttons)).message_id)

    async def edit(
        self, at: Address, message: str, part: list[Span], buttons: Sequence[Button]
    ) -> None:
        edit = partial(self._bot.edit_message_text, chat_id=at.chat, message_id=int(message))
        try:
            await _write(edit, part, buttons)
        except Refused as error:
            if "not modified" not in str(error):
                raise

    async def delete(self, at: Address, message: str) -> None:
        await call(self._bot.delete_message(at.chat, int(message)))

    async def upload(self, to: Address, file: Upload, key: str) -> None:
        data = BufferedInputFile(file.data, file.name)
        if file.is_photo:
            with suppress(Refused):  # What Telegram does not take as a photo goes as a file.
                await call(self._bot.send_photo(photo=data, **_target(to)))
                return
        await call(self._bot.send_document(document=data, **_target(to), request_timeout=600))

    async def download(self, file: RemoteFile, max_bytes: int) -> bytes:
        """Fetches all of a file, since a bot is given none of over 20 MB."""
        downloaded = await call(self._bot.download(file.id))
        return downloaded.read() if downloaded else b""

    async def open_thread(self, within: Address, title: str) -> str | None:
        if not (within.is_group or self._has_topics):
            return None
        return str((await call(self._bot.create_forum_topic(within.chat, title))).message_thread_id)

    async def has_thread(self, at: Address) -> bool:
        """Says whether a topic still exists, which a bot learns only by writing there."""
        try:
            await self.delete(at, await self.send(at, [Span("…")], [], "", is_quiet=True))
        except (Refused, Unreachable) as error:
            return not isinstance(error, ThreadGone)
        return True

    async def check(self) -> Checked:
        me = await call(self._bot.get_me())
        webhook = await call(self._bot.get_webhook_info())
        is_limited = me.can_join_groups and not me.can_read_all_group_messages
        problems, notes = [WEBHOOK] if webhook.url else [], [PRIVACY_MODE] if is_limited else []
        return Checked(f"@{me.username}", problems, notes)

    async def close(self) -> None:
        await self._bot.session.close()

    async def _poll(self, offset: int | None, seconds: int) -> list[Json]:
        request = GetUpdates(offset=offset, timeout=seconds)
        return await call(self._bot(request, request_timeout=2 * POLL_SECONDS))

    async def _gather(self, batch: list[Json]) -> list[Json]:
        """Waits for the other parts of an album or a long paste. It is whole when none follow."""
        parts = 0
        for _ in range(MAX_GATHERS):
            if parts == (parts := sum(map(updates.may_go_on, batch))):
                break
            await asyncio.sleep(GATHER_SECONDS)
            batch = await self._poll(None, 0)
        return batch

    async def _end_spinner(self, update: Json) -> None:
        if query := update.get("callback_query"):
            with suppress(Refused, Unreachable):
                await call(self._bot.answer_callback_query(query["id"], request_timeout=3))


def _target(to: Address) -> Json:
    return {"chat_id": to.chat, "message_thread_id": int(to.thread) if to.thread else None}


async def _write(
    method: Callable[..., Awaitable[Any]], part: list[Span], buttons: Sequence[Button]
) -> Any:
    """Sends or edits a message, as plain text if Telegram refuses its markup."""
    keyboard = _keyboard(buttons)
    try:
        html = markup.as_html(part)
        return await call(method(text=html, parse_mode="HTML", reply_markup=keyboard))
    except Refused as error:
        if not any(word in str(error).lower() for word in ("entit", "url")):
            raise
    *first, last = markup.as_plain(part)
    for text in first:
        await call(method(text=text))
    return await call(method(text=last, reply_markup=keyboard))


def _keyboard(buttons: Sequence[Button]) -> InlineKeyboardMarkup | None:
    made = [InlineKeyboardButton(text=label, callback_data=data) for label, data in buttons]
    width = 1 if any(len(label) > WIDE_LABEL_CHARACTERS for label, _ in buttons) else 2
    rows = [made[start : start + width] for start in range(0, len(made), width)]
    return InlineKeyboardMarkup(inline_keyboard=rows) if rows else None
