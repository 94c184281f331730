"""Talks to Feishu or Lark: it hears over the long connection, and writes through the Open API."""

import json
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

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
    Refused,
    RemoteFile,
    ThreadGone,
    Upload,
)
from roost.features.feishu import cards, connection, events
from roost.features.feishu.api import Api, FeishuRefused, as_json, route
from roost.features.feishu.cards import Part
from roost.features.feishu.check import check_app, find_bot
from roost.features.feishu.needs import MESSAGE_EVENT, PRESS_CALLBACK
from roost.features.feishu.settings import Feishu

logger = logging.getLogger(__name__)
MESSAGES = "im/v1/messages"
MESSAGE = "im/v1/messages/{}"
MARKUP_ERRORS = (230001, 230025, 230099)
# The thread's first message is recalled, deleted, hidden from the bot or about to destroy itself.
THREAD_ERRORS = (230011, 230019, 230050, 230110, 230111, 231003)
# The group, or that message, can have no thread.
NO_THREADS = (230071, 230072)
MAX_PICTURE_BYTES = 10 * 2**20
MAX_THREAD_MESSAGES = 50
# Without this, Feishu gives "upgrade your client" in place of a card's words.
WHOLE_CARDS = {"card_msg_content_type": "user_card_content"}


class FeishuChannel(Channel[Part]):
    limits = Limits(
        message_units=cards.MESSAGE_UNITS,
        buttons=cards.MAX_BUTTONS,
        label_characters=40,
        button_bytes=64,
        edit_seconds=2,
        group_edit_seconds=2,
        edits_per_minute=800,  # Of Feishu's 1,000, some are for approvals.
        can_delete=False,  # A recall would leave a notice after every answer.
    )

    def __init__(self, settings: Feishu) -> None:
        self._api = Api(settings)
        self._app_id = settings.app_id

    async def listen(self, listener: Listener) -> None:
        bot = await find_bot(self._api)
        connected = partial(listener.connected, bot["app_name"])
        await connection.listen(self._api, connected, partial(_handle, listener, bot["open_id"]))

    def render(self, content: Content) -> list[Part]:
        return cards.render(content)

    async def send(
        self, to: Address, part: Part, buttons: Sequence[Button], key: str, is_quiet: bool = False
    ) -> str:
        posted = await _write(partial(self._post, to, key, "interactive"), part, buttons, to)
        return str(posted["message_id"])

    async def edit(self, at: Address, message: str, part: Part, buttons: Sequence[Button]) -> None:
        async def replace(card: Json) -> Json:
            return await self._api.call(
                "PATCH", route(MESSAGE, message), {"content": as_json(card)}
            )

        await _write(replace, part, buttons, at)

    async def upload(self, to: Address, file: Upload, key: str) -> None:
        kind, content = await self._store(file)
        await self._post(to, key, kind, content)

    async def download(self, file: RemoteFile, max_bytes: int) -> bytes:
        kind, message, key = file.id.split("/", 2)
        path = route(MESSAGE + "/resources/{}", message, key)
        return await self._api.download(path, max_bytes, type=kind)

    async def open_thread(self, within: Address, title: str) -> str:
        heading, *_ = self.render(Content(title.strip() or "A new session"))
        return await self.send(within._replace(thread=""), heading, [], "")

    async def has_thread(self, at: Address) -> bool:
        try:
            return not (await self._read(at.thread))[0].get("deleted")
        except FeishuRefused as refusal:
            return refusal.code not in THREAD_ERRORS

    async def name_of(self, incoming: Incoming) -> str:
        found = await self._api.call("GET", route("contact/v3/users/{}", incoming.sender))
        return str(found["user"].get("name", ""))

    async def with_quote(self, incoming: Incoming) -> Incoming:
        said = events.quoted(await self._read(incoming.quoted_message))
        files = [*incoming.files, *said.files]
        return incoming.model_copy(update={"quote": said.text, "files": files})

    async def thread_before(self, incoming: Incoming) -> str:
        if incoming.quoted_message:
            return ""
        messages = await self._read(incoming.address.thread)
        newest = await self._api.call(
            "GET",
            MESSAGES,
            None,
            container_id_type="thread",
            container_id=messages[0].get("thread_id", ""),
            sort_type="ByCreateTimeDesc",
            page_size=str(MAX_THREAD_MESSAGES),
            **WHOLE_CARDS,
        )
        for message in reversed(newest.get("items") or []):
            if message["message_id"] == incoming.id:
                break
            if message["message_id"] != incoming.address.thread:
                messages.append(message)
        return events.transcript(messages)

    async def check(self) -> Checked:
        return await check_app(self._api, self._app_id)

    async def close(self) -> None:
        await self._api.close()

    async def _post(self, to: Address, key: str, kind: str, content: Json) -> Json:
        # For an hour, Feishu takes only one message with the same uuid.
        body: Json = {"msg_type": kind, "content": as_json(content)} | (
            {"uuid": key} if key else {}
        )
        if not to.thread:
            body["receive_id"], id_type = to.chat, "chat_id" if to.is_group else "open_id"
            return await self._api.call("POST", MESSAGES, body, receive_id_type=id_type)
        try:
            return await self._reply(to.thread, body | {"reply_in_thread": True})
        except FeishuRefused as refusal:
            if refusal.code not in NO_THREADS:
                raise
        return await self._reply(to.thread, body)

    async def _reply(self, message: str, body: Json) -> Json:
        try:
            return await self._api.call("POST", route(MESSAGE + "/reply", message), body)
        except FeishuRefused as refusal:
            if refusal.code in THREAD_ERRORS:
                raise ThreadGone(str(refusal)) from None
            raise

    async def _store(self, file: Upload) -> tuple[str, Json]:
        """Uploads a file. Gives the type and the content of the message that shows it."""
        upload = self._api.upload
        if file.is_photo and len(file.data) <= MAX_PICTURE_BYTES:
            with suppress(Refused):  # It is no picture, or has too many pixels.
                return "image", await upload("im/v1/images", "image", file, image_type="message")
        stored = await upload("im/v1/files", "file", file, file_type="stream", file_name=file.name)
        return "file", stored

    async def _read(self, message: str) -> list[Json]:
        found = await self._api.call("GET", route(MESSAGE, message), None, **WHOLE_CARDS)
        if not found.get("items"):
            raise FeishuRefused(230110, "The message is gone")
        return list(found["items"])


async def _write(
    call: Callable[[Json], Awaitable[Json]], part: Part, buttons: Sequence[Button], at: Address
) -> Json:
    try:
        return await call(cards.card(part, buttons, at))
    except FeishuRefused as refusal:
        if refusal.code not in MARKUP_ERRORS or not part.markdown:
            raise
        logger.warning("Feishu refused a message's formatting: %s", refusal)
    return await call(cards.card(part.unformatted(), buttons, at))


async def _handle(listener: Listener, bot: str, payload: bytes) -> Json | None:
    """Has an event stored, and gives the reply to it."""
    try:
        incoming = _read_event(json.loads(payload), bot)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        # It is acknowledged all the same, since it would be no clearer the next time.
        logger.warning("Feishu sent something unreadable (%s)", type(error).__name__)
        return None
    if incoming:
        await listener.receive(incoming)
    return {} if incoming and incoming.button else None


def _read_event(envelope: Json, bot: str) -> Incoming | None:
    kind, event = envelope["header"]["event_type"], envelope["event"]
    if kind == PRESS_CALLBACK:
        return events.from_press(envelope["header"]["event_id"], event)
    return events.from_message(event, bot) if kind == MESSAGE_EVENT else None
