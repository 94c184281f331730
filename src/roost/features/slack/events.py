"""Reads what Slack sends: messages, presses of buttons and the slash command."""

import re

from roost.core.base import Json
from roost.features.channels.channel import Address, Incoming, RemoteFile, shortened

# The other subtypes are edits, deletions, bots' posts, and notices such as that someone has joined.
WRITTEN_BY_PEOPLE = (None, "file_share", "thread_broadcast", "me_message")
SLACKBOT = "USLACKBOT"
RECORDINGS = {"slack_audio": "a voice message", "slack_video": "a video clip"}
NOT_PROSE = ("actions", "table")
RUNS_OF_TEXT = ("rich_text_section", "rich_text_quote", "rich_text_preformatted")


def is_direct(channel: str) -> bool:
    return channel.startswith("D")


def from_message(event: Json, bot: str) -> Incoming | None:
    """Reads a message. A mention comes as two events, and both give the same."""
    sender = event.get("user")
    if (
        event.get("type") not in ("message", "app_mention")
        or event.get("subtype") not in WRITTEN_BY_PEOPLE
        or sender in (None, bot, SLACKBOT)
        or event.get("bot_id")
        or event.get("edited")
    ):
        return None
    channel, message, thread = event["channel"], event["ts"], event.get("thread_ts", "")
    text, mentions = re.subn(rf"<@{bot}(\|[^>]*)?>[:,]? ?", "", event.get("text") or "")
    # Slack keeps a leading slash for its own commands.
    text = re.sub(r"^!(?=[a-zA-Z]+(\s|$))", "/", plain(text).strip())
    text = "\n\n".join(filter(None, [text, *_tables(event)]))
    shared = [one for one in event.get("attachments") or [] if one.get("is_msg_unfurl")]
    files = [file for holder in (event, *shared) for file in holder.get("files") or []]
    quote = "\n\n".join(plain(one.get("text", "")) for one in shared).strip()
    recordings = (RECORDINGS[one["subtype"]] for one in files if one.get("subtype") in RECORDINGS)
    is_empty = not (text or files or quote or mentions)
    return Incoming(
        id=f"{channel}/{message}",
        sender=sender,
        address=_address(channel, sender, thread if is_direct(channel) else thread or message),
        is_for_bot=bool(mentions) or event.get("parent_user_id") == bot,
        text=text,
        files=[_file(one) for one in files],
        unreadable=next(recordings, "this kind of message" if is_empty else ""),
        reply_to=thread,
        quote=quote,
    )


def from_history(message: Json, channel: str, bot: str) -> Incoming | None:
    """Reads a stored message as its event was, before it had any edits or replies."""
    thread = "" if message.get("thread_ts") == message["ts"] else message.get("thread_ts", "")
    return from_message(message | {"channel": channel, "thread_ts": thread, "edited": None}, bot)


def from_press(payload: Json) -> Incoming | None:
    if payload.get("type") != "block_actions":
        return None
    action, container, sender = payload["actions"][0], payload["container"], payload["user"]["id"]
    channel, thread = container["channel_id"], action["action_id"].partition("/")[2]
    return Incoming(
        id=f"{channel}/{sender}/{action['action_ts']}",
        sender=sender,
        address=_address(channel, sender, thread),
        is_for_bot=True,
        button=action["value"],
        button_message=container["message_ts"],
    )


def from_command(payload: Json) -> Incoming:
    """Reads "/roost new" as "/new". Typed in a chat with someone else, it counts as direct."""
    sender, words = payload["user_id"], plain(payload.get("text", "")).strip().lstrip("/!")
    return Incoming(
        id=payload["trigger_id"],
        sender=sender,
        address=_address(payload["channel_id"], sender, ""),
        is_for_bot=True,
        text=f"/{words or 'help'}",
    )


def transcript(messages: list[Json]) -> str:
    """Gives what a thread says."""
    said = [
        f"{message.get('username') or message.get('user', 'An app')}: {words}"
        for message in messages
        if (words := _words(message))
    ]
    return shortened(said)


def plain(text: str) -> str:
    """Undoes what Slack does to typed text: its links, its mentions and its three escapes."""
    text = re.sub(r"<([^<>|]+)(?:\|([^<>]*))?>", lambda found: _reference(*found.groups("")), text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _reference(target: str, label: str) -> str:
    if target[0] in "@#":
        return target[0] + (label or target[1:])
    if target[0] == "!":
        return label or f"@{target[1:]}"
    # Slack makes a link of anything like an address, such as setup.py.
    if not label or label in (target, re.sub(r"^\w+:(//)?", "", target)):
        return label or target
    return f"[{label}]({target})"


def _address(channel: str, sender: str, thread: str) -> Address:
    return Address(sender, thread) if is_direct(channel) else Address(channel, thread, True)


def _file(file: Json) -> RemoteFile:
    """Names a file. Of one from another organisation, the event has only the id."""
    name, media_type = file.get("name") or file["id"], file.get("mimetype") or ""
    return RemoteFile(id=file["id"], name=name, media_type=media_type, size=file.get("size") or 0)


def _words(message: Json) -> str:
    """Gives all that a message says. An app's `text` is often only its notification."""
    texts = [plain(message.get("text", ""))]
    if message.get("bot_id"):
        blocks = (one for one in message.get("blocks", []) if one["type"] not in NOT_PROSE)
        texts = [_text(block) for block in blocks] or texts
    texts += [plain(one.get("text", "")) for one in message.get("attachments", [])]
    files = [f"[file {_file(one).name}]" for one in message.get("files", [])]
    return "\n".join(filter(None, [*texts, *_tables(message), *files]))


def _tables(message: Json) -> list[str]:
    """Gives the tables that were pasted into a message, which its text leaves out."""
    holders = [message, *(message.get("attachments") or [])]
    blocks = (block for holder in holders for block in holder.get("blocks") or [])
    return [
        "\n".join(f"| {' | '.join(_text(cell or {}) for cell in row)} |" for row in block["rows"])
        for block in blocks
        if block.get("type") == "table"
    ]


def _text(element: Json) -> str:
    own = element.get("text") or element.get("url") or element.get("value", "")
    children = [*element.get("elements", []), *element.get("fields", [])]
    texts = [_text(own) if isinstance(own, dict) else str(own), *map(_text, children)]
    return ("" if element.get("type") in RUNS_OF_TEXT else "\n").join(filter(None, texts))
