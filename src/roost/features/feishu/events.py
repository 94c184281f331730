"""Reads what Feishu sends: messages, presses of buttons, and the messages that it is asked for."""

from roost.core.base import Json
from roost.features.channels.channel import Address, Incoming, shortened
from roost.features.feishu import content
from roost.features.feishu.content import Said

FORWARDED = "merge_forward"


def from_message(event: Json, bot: str) -> Incoming | None:
    message = event["message"]
    name, kind = message["message_id"], message["message_type"]
    if event["sender"]["sender_type"] != "user" or kind == "system":
        return None
    sender, mentions = event["sender"]["sender_id"]["open_id"], message.get("mentions") or []
    names = {one["key"]: one.get("name") or "someone" for one in mentions}
    own = {one["key"]: "" for one in mentions if one["id"].get("open_id") == bot}
    said = (
        Said() if kind == FORWARDED else content.read(name, kind, message["content"], names | own)
    )
    # A reply has a root whether it is in a thread or only quotes.
    root, parent = message.get("root_id") or "", message.get("parent_id") or ""
    thread = root if message.get("thread_id") else ""
    quoted = "" if parent == thread else parent
    if message["chat_type"] == "p2p":
        address = Address(sender, thread)
    else:  # Without a mention, a quote of a thread's first message is not part of that thread.
        address = Address(message["chat_id"], thread or (own and root) or name, True)
    return Incoming(
        id=name,
        sender=sender,
        address=address,
        is_for_bot=bool(own),
        text=said.text,
        files=list(said.files),
        unreadable=said.unreadable,
        reply_to=quoted or thread,
        quoted_message=name if kind == FORWARDED else quoted,
    )


def from_press(name: str, event: Json) -> Incoming:
    sender, context, value = (
        event["operator"]["open_id"],
        event["context"],
        event["action"]["value"],
    )
    chat = context["open_chat_id"] if value["group"] else sender
    return Incoming(
        id=name,
        sender=sender,
        address=Address(chat, value["thread"], value["group"]),
        is_for_bot=True,
        button=value["data"],
        button_message=context["open_message_id"],
    )


def quoted(messages: list[Json]) -> Said:
    """Reads a message that was asked for. One that forwards others comes with all of them."""
    if len(messages) > 1:  # Feishu does not hand over their files.
        return Said(transcript(messages))
    said = _said(messages[0])
    return Said(_words(said), said.files)


def transcript(messages: list[Json]) -> str:
    shown = (one for one in messages if one["msg_type"] != FORWARDED and not one.get("deleted"))
    return shortened([f"{one['sender']['id']}: {_words(_said(one))}" for one in shown])


def _said(message: Json) -> Said:
    if message.get("deleted"):
        return Said(unreadable="a recalled message")
    names = {one["key"]: one.get("name") or "someone" for one in message.get("mentions") or []}
    body = message["body"]["content"]
    return content.read(message["message_id"], message["msg_type"], body, names)


def _words(said: Said) -> str:
    others = [said.unreadable, *(f"file {file.name}" for file in said.files)]
    return "\n".join(filter(None, [said.text, *(f"[{one}]" for one in others if one)]))
