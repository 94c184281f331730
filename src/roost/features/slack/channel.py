"""Talks to Slack: it hears over Socket Mode, and writes through the Web API."""

import asyncio
import json
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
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
    Unreachable,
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
THREAD_ERRORS = (
    *("thread_not_found", "invalid_thread_ts", "cannot_reply_to_message"),
    *("restricted_action_thread_locked", "restricted_action_non_threadable_channel"),
)
UNREADABLE = (LookupError, TypeError, ValueError, AttributeError)
MAX_THREAD_MESSAGES = 200
MAX_MISSED_MESSAGES = 500
# Slack tries a message again for about so long. Whoever wrote an older one may have moved on.
RETRY_SECONDS = 360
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
        self._bot_user = ""

    async def listen(self, listener: Listener) -> None:
        bot = await self._api.call("auth.test")
        self._bot_user = bot["user_id"]
        connected = partial(listener.connected, f"@{bot['user']}")
        await self._socket.listen(connected, partial(self._handle, listener))

    def render(self, content: Content) -> list[Part]:
        return blocks.render(content)

    async def send(
        self, to: Address, part: Part, buttons: Sequence[Button], key: str, is_quiet: bool = False
    ) -> str:
        started = time.monotonic()
        # A preview would have Slack fetch any address that a model writes.
        options = {"unfurl_links": False, "unfurl_media": False, "thread_ts": to.thread}
        with _in_thread():
            message = await self._write("chat.postMessage", to, part, buttons, **options)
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
        with _in_thread():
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

    async def missed(self, chat: Address, since: float) -> list[Incoming]:
        channel = await self._channel(chat)
        # Older messages too, since only a thread's first one says that it has new replies.
        history = await self._api.call(
            "conversations.history", channel=channel, limit=MAX_MISSED_MESSAGES
        )
        messages = {message["ts"]: message for message in history["messages"]}
        for first in history["messages"]:
            if float(first.get("latest_reply", 0)) > since:
                replies = await self._replies_since(chat._replace(thread=first["ts"]), since)
                messages |= {reply["ts"]: reply for reply in replies}
        found = []
        for stamp in sorted(stamp for stamp in messages if float(stamp) > since):
            with suppress(*UNREADABLE):
                if incoming := events.from_history(messages[stamp], channel, self._bot_user):
                    is_late = time.time() - float(stamp) > RETRY_SECONDS
                    found.append(incoming.model_copy(update={"is_late": is_late}))
        return found

    async def check(self) -> Checked:
        return await check_app(self._api, self._socket, self._app_token)

    async def close(self) -> None:
        await self._api.close()

    async def _handle(self, listener: Listener, envelope: Json) -> Json | None:
        try:
            incoming = self._read(envelope["type"], envelope["payload"])
        except UNREADABLE as error:
            # It is acknowledged all the same, since it would be no clearer the next time.
            logger.warning("Slack sent something unreadable (%s)", type(error).__name__)
            return None
        if incoming is None:
            return None
        await listener.receive(incoming)
        may_be_absent = envelope["type"] == "slash_commands" and incoming.address.is_group
        return {"text": INVITE} if may_be_absent else None

    def _read(self, kind: str, payload: Json) -> Incoming | None:
        if kind == "interactive":
            return events.from_press(payload)
        if kind == "slash_commands":
            return events.from_command(payload)
        incoming = events.from_message(payload["event"], self._bot_user)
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

    async def _replies_since(self, at: Address, since: float) -> list[Json]:
        """Waits out a rate limit here, since starting a busy chat again would meet it again."""
        while True:
            try:
                return await self._thread(at, oldest=f"{since:.6f}", limit=MAX_MISSED_MESSAGES)
            except Unreachable as error:
                if not error.retry_after:
                    raise
                await asyncio.sleep(error.retry_after)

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


@contextmanager
def _in_thread() -> Iterator[None]:
    """Raises `ThreadGone` if it is the thread that Slack refuses."""
    try:
        yield
    except SlackRefused as refusal:
        if refusal.code in THREAD_ERRORS:
            raise ThreadGone(refusal.code) from None
        raise
