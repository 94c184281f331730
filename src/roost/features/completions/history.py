"""Identifies the history that a client resends, and retells it to a new session."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from roost.core.errors import RoostError
from roost.core.messages import Block, File, Text, clip
from roost.core.run import MAX_ATTACHMENTS, MAX_MESSAGE_CHARACTERS, too_large
from roost.engine.runs.context import from_lines
from roost.engine.runs.submit import as_block
from roost.features.completions.request import ChatMessage

RECAP_CHARACTERS = 200_000
WITH_DOCUMENTS = re.compile(r"### Task:\s*Respond to the user query")
_LISTS_FILES = re.compile(r"\A<attached_files>\n(?:<file .*\n)+</attached_files>")
_REASONING = re.compile(
    r'<think>.*?(?:</think>|\Z)|<details type="reasoning".*?(?:</details>|\Z)', re.DOTALL
)


class HistorySplit(NamedTuple):
    """Holds one way to read a history: an earlier request, its answer, and what is new."""

    asked: str
    answer: str
    new: list[ChatMessage]


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def as_typed(message: ChatMessage) -> str:
    """Gives a message less the documents and the list of files that Open WebUI puts before it."""
    typed = "\n".join(text for _, text in _split_documents(message)).strip()
    return _LISTS_FILES.sub("", typed).strip()


def _split_documents(message: ChatMessage) -> Iterator[tuple[str, str]]:
    """Gives the documents and the rest, for each text part. Only the newest message has any."""
    for text in (part.text for part in message.content if part.type == "text"):
        rest = text
        if WITH_DOCUMENTS.match(text):
            rest = text.rpartition("</context>")[2].rpartition("</user_query>")[2]
        yield text.removesuffix(rest), rest


def _said_once(message: ChatMessage) -> str:
    """Gives a message's text. In one with an image, each text part has the same documents."""
    texts, told = [], set[str]()
    for documents, rest in _split_documents(message):
        texts.append(rest if documents in told else documents + rest)
        told.add(documents)
    return "\n".join(texts)


def bare(answer: str) -> str:
    """Removes an answer's white space and reasoning, since clients change both."""
    return "".join(_REASONING.sub("", answer).split())


def identify(scope: str, dialogue: list[ChatMessage]) -> str:
    said: list[object] = []
    for role, group in groupby(dialogue, lambda message: message.role):
        if role != "assistant":
            said += [(as_typed(one), [part.source for part in one.files]) for one in group]
        elif answer := bare("".join(one.text for one in group)):
            said.append(answer)
    return digest(scope, said)


def cuts(scope: str, dialogue: list[ChatMessage]) -> Iterator[HistorySplit]:
    if len(dialogue) > 1 and dialogue[-2].role == "user":
        # A client drops an answer that was stopped before its first word.
        yield HistorySplit(identify(scope, dialogue[:-1]), "", dialogue[-1:])
    earlier, new = split(dialogue, "user")
    asked, answers = split(earlier, "assistant")
    if asked:
        yield HistorySplit(identify(scope, asked), bare("".join(one.text for one in answers)), new)


def split(dialogue: list[ChatMessage], role: str) -> tuple[list[ChatMessage], list[ChatMessage]]:
    """Splits off the messages at the end that have this role. Gives the rest, and then those."""
    start = len(dialogue)
    while start and dialogue[start - 1].role == role:
        start -= 1
    return dialogue[:start], dialogue[start:]


def content(new: list[ChatMessage]) -> list[Block]:
    text = "\n\n".join(map(_said_once, new))
    files = [part for one in new for part in one.files]
    if len(text) > MAX_MESSAGE_CHARACTERS or len(files) > MAX_ATTACHMENTS:
        most = f"{MAX_MESSAGE_CHARACTERS:,} characters and {MAX_ATTACHMENTS} attachments"
        raise too_large(f"A message may have {most} at most")
    if not (text.strip() or files):
        raise RoostError("The last message is empty.")
    words = Text(text=text if text.strip() else "(See the attachment.)")
    return [words] + [as_block(part.attachment()) for part in files]


def retell(earlier: list[ChatMessage], room: int) -> list[Block]:
    """Gives a history as text, with as many of its latest images and PDFs as have `room`."""
    files: list[Block] = []

    def lines() -> Iterator[str]:
        for message in reversed(earlier):
            said = [_REASONING.sub("", message.text) if message.role != "user" else message.text]
            for part in message.files:
                said.append(f"[file {part.name}]")
                with suppress(RoostError):  # It is history, so it can no longer be mended.
                    block = as_block(part.attachment())
                    if isinstance(block, Text):
                        said.append(block.text)
                    elif isinstance(block, File) and len(files) < room:
                        files.insert(0, block)
            yield f"{message.role}: {clip(' '.join(said).strip(), RECAP_CHARACTERS)}"

    text = from_lines(lines(), RECAP_CHARACTERS)
    return [Text(text=f"{text}\n\n"), *files] if text else []
