"""Reads Telegram's updates, and joins those that a person sent as one message."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from roost.core.base import Json
from roost.features.channels.channel import Address, Incoming, units
from roost.features.channels.conversation import COMMANDS
from roost.features.telegram import content
from roost.features.telegram.markup import MAX_UNITS

# Some clients cut a long paste at a paragraph, as early as half way to the limit.
SHORTEST_PART_UNITS = MAX_UNITS // 2
PASTE_SECONDS = 2
COMMAND = re.compile(r"/(\w+)(?:@(\w+))?(?=\s|$)")
GROUPS = ("group", "supergroup")


def may_go_on(update: Json) -> bool:
    """Says whether more parts of this message may follow."""
    message = update.get("message", {})
    return "media_group_id" in message or units(message.get("text", "")) >= SHORTEST_PART_UNITS


def grouped(batch: Sequence[Json]) -> list[list[Json]]:
    """Gives the updates in order, with the parts of each album or paste together."""
    groups: list[list[Json]] = []
    latest: dict[object, list[Json]] = {}
    for update in batch:
        message = update.get("message")
        source = message and (_address(message), message.get("from", {}).get("id"))
        if source and source in latest and _goes_on(latest[source][-1], update):
            latest[source].append(update)
        else:
            groups.append([update])
            latest[source] = groups[-1]
    return groups


def new_group_id(update: Json) -> tuple[str, str] | None:
    """Gives the old and the new id of a group that has become a supergroup."""
    message = update.get("message", {})
    if new := message.get("migrate_to_chat_id"):
        return str(message["chat"]["id"]), str(new)
    if old := message.get("migrate_from_chat_id"):
        return str(old), str(message["chat"]["id"])
    return None


@dataclass(frozen=True)
class Reader:
    bot_id: int
    bot_name: str

    def read(self, parts: Sequence[Json]) -> Incoming | None:
        """Gives a person's message or press, or None for anything else."""
        query = parts[0].get("callback_query")
        message = (query or parts[0]).get("message")
        sender = (query or message or {}).get("from")
        if not (message and sender) or message["chat"]["type"] not in ("private", *GROUPS):
            return None
        # An anonymous admin writes through a bot's account, which no direct message can pair.
        if sender["is_bot"] and "sender_chat" not in message:
            return None
        name = " ".join(filter(None, [sender["first_name"], sender.get("last_name")]))
        incoming = Incoming(
            id=f"{self.bot_id}/{parts[0]['update_id']}",
            sender=str(sender["id"]),
            sender_name=f"{name} @{sender['username']}" if "username" in sender else name,
            address=_address(message),
        )
        try:
            fields = _press(query) if query else self._message([part["message"] for part in parts])
        except (LookupError, TypeError, AttributeError):
            # Telegram would send it again for a day, and hold back all that follows it.
            fields = {"unreadable": "that kind of message"}
        return incoming.model_copy(update=fields) if fields else None

    def _message(self, messages: Sequence[Json]) -> Json | None:
        first = messages[0]
        # Someone else wrote these, so they are only quoted, and can hold no command or mention.
        forwarded = _joined([one for one in messages if content.is_forwarded(one)]).strip()
        text = _joined([one for one in messages if not content.is_forwarded(one)])
        mention = re.compile(rf"(?<!\w)@{re.escape(self.bot_name)}\b[ ,:]*", re.IGNORECASE)
        text, mentions = mention.subn("", text)
        command = COMMAND.match(text := text.strip())
        named = command and command[2]
        if content.is_notice(first) or (named and named.lower() != self.bot_name.lower()):
            return None
        earlier = first.get("reply_to_message", {})
        if "forum_topic_created" in earlier:  # Every message in a topic replies to that.
            earlier = {}
        is_command = command and (named or command[1].lower() in COMMANDS)
        is_reply = earlier.get("from", {}).get("id") == self.bot_id
        quote = first["quote"]["text"] if "quote" in first else content.quoted(earlier)
        return {
            "is_for_bot": bool(mentions or is_command or is_reply),
            "text": text,
            "files": [file for message in messages for file in content.files(message)],
            "unreadable": next(filter(None, map(content.unreadable, messages)), ""),
            "reply_to": str(earlier.get("message_id", "")),
            "quote": "\n\n".join(filter(None, [quote, forwarded])),
            "quoted_message": "" if forwarded else str(earlier.get("message_id", "")),
        }


def _press(query: Json) -> Json:
    data, message = query.get("data", ""), query["message"]
    # Of an old message Telegram does not say which topic it is in, which only an approval ignores.
    is_usable = data and (message["date"] or data.startswith("!"))
    return {"button": data if is_usable else "old", "button_message": str(message["message_id"])}


def _address(message: Json) -> Address:
    chat = message["chat"]
    thread = message.get("message_thread_id", "") if message.get("is_topic_message") else ""
    return Address(str(chat["id"]), str(thread), chat["type"] in GROUPS)


def _goes_on(update: Json, following: Json) -> bool:
    before, after = update["message"], following["message"]
    if album := before.get("media_group_id"):
        return bool(album == after.get("media_group_id"))
    is_soon = after["date"] - before["date"] <= PASTE_SECONDS
    command = COMMAND.match(after.get("text", ""))
    is_text = "text" in after and not (command and command[1].lower() in COMMANDS)
    return may_go_on(update) and is_soon and is_text


def _joined(messages: Sequence[Json]) -> str:
    """Joins the parts' texts. One that fills a message was cut wherever it got to."""
    texts = filter(None, map(content.text, messages))
    joined = "".join(text if units(text) == MAX_UNITS else f"{text}\n" for text in texts)
    return joined + "".join(f"{url}\n" for message in messages for url in content.links(message))
