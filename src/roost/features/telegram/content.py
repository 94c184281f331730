"""Gives the text and the files of one Telegram message, and names what cannot be read."""

from collections.abc import Iterator
from typing import Any

from roost.core.base import Json
from roost.features.channels.channel import RemoteFile

READABLE = {"text", "rich_message", "checklist", "photo", "document"}
UNREADABLE = {
    "voice": "a voice message",
    "audio": "audio",
    "video": "a video",
    "video_note": "a video",
    "animation": "an animation",
    "sticker": "a sticker",
    "location": "a location",
    "contact": "a contact",
    "poll": "a poll",
}
# The starts of the fields with which Telegram tells of a change. No person wrote those messages.
NOTICES = (
    *("new_chat_", "left_chat_", "delete_chat_", "chat_owner_", "chat_background_", "pinned_"),
    *("group_chat_", "supergroup_chat_", "community_chat_", "video_chat_", "message_auto_"),
    *("forum_topic_", "general_forum_", "checklist_tasks_", "poll_option_", "boost_"),
    *("write_access_", "connected_website", "proximity_alert_"),
)


def is_notice(message: Json) -> bool:
    return any(field.startswith(NOTICES) for field in message)


def is_forwarded(message: Json) -> bool:
    """Says whether its sender only passes on what someone else wrote."""
    if not (origin := message.get("forward_origin")):
        return False
    return bool(origin.get("sender_user", {}).get("id") != message["from"]["id"])


def unreadable(message: Json) -> str:
    kinds = [*message, *(block.get("type") for block in _rich_blocks(message))]
    if named := next((UNREADABLE[kind] for kind in kinds if kind in UNREADABLE), None):
        return named
    return "" if READABLE & set(message) else "that kind of message"


def text(message: Json) -> str:
    if checklist := message.get("checklist"):
        tasks = (_box(task.get("completion_date")) + task["text"] for task in checklist["tasks"])
        return "\n".join([checklist["title"], *(f"- {task}" for task in tasks)])
    if rich := message.get("rich_message"):
        return _blocks(rich["blocks"])
    return str(message.get("text") or message.get("caption") or "")


def links(message: Json) -> list[str]:
    """Gives the links' addresses, which Telegram keeps apart from their words."""
    entities = message.get("entities") or message.get("caption_entities") or []
    return [entity["url"] for entity in entities if "url" in entity]


def files(message: Json) -> Iterator[RemoteFile]:
    for holder in [message, *_rich_blocks(message)]:
        if sizes := holder.get("photo"):
            file = max(sizes, key=lambda size: size["width"] * size["height"])
            name, media_type = f"photo-{message['message_id']}.jpg", "image/jpeg"
        elif file := holder.get("document"):
            name, media_type = file.get("file_name", "file"), file.get("mime_type", "")
        else:
            continue
        size = file.get("file_size", 0)
        yield RemoteFile(id=file["file_id"], name=name, media_type=media_type, size=size)


def quoted(message: Json) -> str:
    """Gives a message that is replied to, with its files by name."""
    names = [f"[file {file.name}]" for file in files(message)]
    return "\n".join(filter(None, [*names, text(message), *links(message)]))


def _rich_blocks(message: Json) -> Iterator[Json]:
    def within(holder: Json) -> Iterator[Json]:
        for block in [*holder.get("blocks", []), *holder.get("items", [])]:
            yield block
            yield from within(block)

    return within(message.get("rich_message", {}))


def _blocks(blocks: list[Json]) -> str:
    return "\n\n".join(filter(None, map(_block, blocks)))


def _block(block: Json) -> str:
    """Gives a rich block as Markdown. Of a kind that is new, it gives the words."""
    if block.get("type") == "pre":
        return f"```{block.get('language', '')}\n{_words(block['text'])}\n```"
    own = [_words(block.get(name)) for name in ("summary", "text", "expression")]
    rows = [f"| {' | '.join(map(_words, row))} |" for row in block.get("cells", [])]
    items = [_item(item) for item in block.get("items", [])]
    after = [_blocks(block.get("blocks", [])), _words(block.get("caption"))]
    return "\n".join(filter(None, [*own, *rows, *items, *after]))


def _item(item: Json) -> str:
    box = _box(item.get("is_checked")) if item.get("has_checkbox") else ""
    return f"{item.get('label') or '-'} {box}{_blocks(item['blocks'])}"


def _box(is_ticked: object) -> str:
    return "[x] " if is_ticked else "[ ] "


def _words(rich: Any) -> str:
    if isinstance(rich, list):
        return "".join(map(_words, rich))
    if isinstance(rich, dict):
        inner = rich.get("text") or rich.get("alternative_text") or rich.get("expression")
        return _words(inner) + (f" ({rich['url']})" if "url" in rich else "")
    return str(rich or "")
