"""Talks to Slack: it hears over Socket Mode, and writes through the Web API."""

import json
import logging
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from roost.core.base import Json
from roost.features.channels.channel import (
    Address,
    Button,
    Channel,
    Checked,
    Content,
    Incoming,
    Limits,
    Listener,
    RemoteFile,
    ThreadGone,
    Upload,
)
from roost.features.slack import blocks, events
from roost.features.slack.api import Api, SlackRefused
from roost.features.slack.blocks import Part
from roost.features.slack.check import check_app
from roost.features.slack.connection import Socket
from roost.features.slack.settings import Slack

logger = logging.getLogger(__name__)
MARKUP_ERRORS = (
    *("invalid_blocks", "invalid_blocks_format", "invalid_attachments"),
    *("msg_blocks_too_long", "msg_too_long"),
)
THREAD_ERRORS = ("thread_not_found", "invalid_thread_ts", "cannot_reply_to_message")
MAX_THREAD_MESSAGES = 200
# A slash command also arrives from a channel that the bot cannot write to.
INVITE = "If no answer comes, invite Roost to this channel."


class SlackChannel(Channel[Part]):
    limits = Limits(
        message_units=6000,
        buttons=100,
        label_characters=75,
        button_bytes=200,
        edit_seconds=2,
        group_edit_seconds=2,
        edits_per_minute=40,  # Of Slack's 50, some are for approvals.
    )

    def __init__(self, settings: Slack) -> None:
        self._api = Api(settings)
        self._socket = Socket(self._api, settings.app_token)
        self._app_token = settings.app_token
        self._direct_channels: dict[str, str] = {}

    async def listen(self, listener: Listener) -> None:
        bot = await self._api.call("auth.test")
        connected = partial(listener.connected, f"@{bot['user']}")
        await self._socket.listen(connected, partial(self._handle, listener, bot["user_id"]))

    def render(self, content: Content) -> list[Part]:
        return blocks.render(content)

    async def send(
        self, to: Address, part: Part, buttons: Sequence[Button], key: str, is_quiet: bool = False
    ) -> str:
        started = time.monotonic()
        # A preview would have Slack fetch any address that a model writes.
        options = {"unfurl_links": False, "unfurl_media": False, "thread_ts": to.thread}
        try:
            message = await self._write("chat.postMessage", to, part, buttons, **options)
        except SlackRefused as refusal:
            if refusal.code in THREAD_ERRORS:
                raise ThreadGone(refusal.code) from None
            raise
        if not to.is_group:  # Slack reports the bot's own message too.
            self._socket.expect_event(started)
        return message

    async def edit(self, at: Address, message: str, part: Part, buttons: Sequence[Button]) -> None:
        await self._write("chat.update", at, part, buttons, ts=message)

    async def delete(self, at: Address, message: str) -> None:
        await self._api.call("chat.delete", channel=await self._channel(at), ts=message)

    async def upload(self, to: Address, file: Upload, key: str) -> None:
        api, channel = self._api, await self._channel(to)
        slot = await api.call(
            "files.getUploadURLExternal", filename=file.name, length=len(file.data)
        )
        await api.put_file(slot["upload_url"], file.data)
        await api.call(
            "files.completeUploadExternal",
            files=json.dumps([{"id": slot["file_id"], "title": file.name}]),
            channel_id=channel,
            thread_ts=to.thread,
        )

    async def download(self, file: RemoteFile, max_bytes: int) -> bytes:
        found = (await self._api.call("files.info", file=file.id))["file"]
        url = found.get("url_private_download") or found.get("url_private", "")
        return await self._api.get_file(url, found.get("size", 0), max_bytes)

    async def open_thread(self, within: Address, title: str) -> str:
        heading, *_ = self.render(Content(title.strip() or "A new session"))
        return await self.send(within._replace(thread=""), heading, [], "")

    async def has_thread(self, at: Address) -> bool:
        try:
            await self._thread(at, limit=1)
        except SlackRefused as refusal:
            return refusal.code not in THREAD_ERRORS
        return True

    async def name_of(self, incoming: Incoming) -> str:
        user = (await self._api.call("users.info", user=incoming.sender))["user"]
        return f"{user.get('real_name', '')} @{user['name']}".strip()

    async def thread_before(self, incoming: Incoming) -> str:
        asked_at = incoming.id.partition("/")[2]
        messages = await self._thread(incoming.address, latest=asked_at, limit=MAX_THREAD_MESSAGES)
        return events.transcript([message for message in messages if message["ts"] < asked_at])

    async def check(self) -> Checked:
        return await check_app(self._api, self._socket, self._app_token)

    async def close(self) -> None:
        await self._api.close()

    async def _handle(self, listener: Listener, bot: str, envelope: Json) -> Json | None:
        try:
            incoming = self._read(envelope["type"], envelope["payload"], bot)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            # It is acknowledged all the same, since it would be no clearer the next time.
            logger.warning("Slack sent something unreadable (%s)", type(error).__name__)
            return None
        if incoming is None:
            return None
        await listener.receive(incoming)
        may_be_absent = envelope["type"] == "slash_commands" and incoming.address.is_group
        return {"text": INVITE} if may_be_absent else None

    def _read(self, kind: str, payload: Json, bot: str) -> Incoming | None:
        if kind == "interactive":
            return events.from_press(payload)
        if kind == "slash_commands":
            return events.from_command(payload)
        incoming = events.from_message(payload["event"], bot)
        if incoming and not incoming.address.is_group:
            self._direct_channels[incoming.sender] = payload["event"]["channel"]
        return incoming

    async def _channel(self, address: Address) -> str:
        if address.is_group:
            return address.chat
        if address.chat not in self._direct_channels:
            opened = await self._api.call("conversations.open", users=address.chat)
            self._direct_channels[address.chat] = opened["channel"]["id"]
        return self._direct_channels[address.chat]

    async def _thread(self, at: Address, **options: Any) -> list[Json]:
        call = partial(self._api.call, "conversations.replies", ts=at.thread, **options)
        return list((await call(channel=await self._channel(at)))["messages"])

    async def _write(
        self, method: str, at: Address, part: Part, buttons: Sequence[Button], **options: Any
    ) -> str:
        channel, actions = await self._channel(at), blocks.actions(buttons, at.thread)
        # Without `parse`, an edit would turn "@here" in the preview into a mention.
        call = partial(self._api.call, method, channel=channel, text=part.preview, parse="none")
        try:
            written = await call(blocks=[*part.blocks, *actions], **options)
        except SlackRefused as refusal:
            if refusal.code not in MARKUP_ERRORS:
                raise
            logger.warning("Slack refused a message's formatting (%s)", refusal.code)
            written = await call(blocks=[*part.unformatted().blocks, *actions], **options)
        return str(written["ts"])
