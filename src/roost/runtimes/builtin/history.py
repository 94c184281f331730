"""Stores a conversation as checkpoints, and rebuilds it so that it is always valid to send."""

import copy
from typing import Literal

from roost.core.base import Json
from roost.core.errors import RunFailed
from roost.core.events import Event
from roost.core.messages import Block, File, Text, ToolReturn, ToolUse, as_text
from roost.core.runtime import INTERRUPTED, NOT_RUN, Before, Context, Turn
from roost.providers.calls import HistoryMessage
from roost.providers.meter import BYTES_A_TOKEN
from roost.tools.files import images

LEFT_OUT = "(Left out, because the provider refused a request that held it.)"
FILE_TOKENS = 1600
DIGITS = b"0123456789"


class History:
    """Holds the messages that checkpoints add up to. Each is one of these, by its `kind`:

    - `prompt` {run, message, time, recap} opens a run.
    - `answer` {message, broken, tokens} is one whole answer.
    - `correction` {message, number} asks again, after an answer that missed the output schema.
    - `started` {id} is written before a tool runs, and `result` {result} after.
    - `unanswered` {code, error, text, withdraws} ends a run that got no whole answer. It keeps
      the text that did come, or withdraws a prompt that the provider refuses.
    - `repaired` {messages} replaces the messages at those positions.
    - `compacted` {run, turns, prompt, messages, windows} stands for everything before it.
    - `rejected` {before} and `failed` are in sessions that an earlier release stored.
    """

    def __init__(self) -> None:
        self.messages: list[HistoryMessage] = []
        self.run_id: str | None = None
        self.prompt = 0
        """Gives the position of that run's prompt."""
        self.failure: RunFailed | None = None
        """Says why that run ended without an answer."""
        self.windows: dict[str, int] = {}
        """Holds the windows that turned out smaller than they were thought to be."""
        self.turns = 0
        self.corrections = 0
        self.calls: list[ToolUse] = []
        """Holds the latest answer's calls, until all have results."""
        self.broken: dict[str, str] = {}
        self.started: set[str] = set()
        self._results: dict[str, ToolReturn] = {}
        self._asked: HistoryMessage | None = None
        """Holds the run's message, until the model has answered something."""
        self._accepted = 0
        self._measured = (0, 0)
        """Says how many messages the provider last counted, and their tokens."""

    def copy(self) -> "History":
        """Gives a history that shares with this one only what nothing changes."""
        other = copy.copy(self)
        other.messages, other._results = list(self.messages), dict(self._results)
        other.started = set(self.started)
        other.calls = copy.deepcopy(self.calls)  # A tool may change its arguments.
        if self.failure:  # Once raised, it refers to all that the run held.
            other.failure = RunFailed(str(self.failure), self.failure.code)
        return other

    @property
    def open_calls(self) -> list[ToolUse]:
        return [call for call in self.calls if call.id not in self._results]

    @property
    def has_ended(self) -> bool:
        return bool(self.failure) or (self.messages[-1].role == "assistant" and not self.calls)

    def tokens(self, overhead: int) -> int:
        """Estimates the next call's input. `overhead` stands for the system prompt and tools."""
        counted, tokens = self._measured
        return (tokens or overhead) + estimate(self.messages[counted:])

    def apply(self, entry: Json) -> None:
        match entry["kind"]:
            case "prompt":
                self._open_run(entry)
            case "answer":
                message = HistoryMessage.model_validate(entry["message"])
                self.messages.append(message)
                self.turns, self._accepted, self._asked = self.turns + 1, len(self.messages), None
                self.calls = [block for block in message.content if isinstance(block, ToolUse)]
                self.broken, self.started, self._results = entry["broken"], set(), {}
                if entry["tokens"]:
                    self._measured = (len(self.messages), entry["tokens"])
            case "correction":
                self.messages.append(HistoryMessage.model_validate(entry["message"]))
                self.corrections = entry["number"]
            case "started":
                self.started.add(entry["id"])
            case "result":
                result = ToolReturn.model_validate(entry["result"])
                self._results[result.tool_use_id] = result
                if len(self._results) == len(self.calls):
                    self._close_calls()
            case "unanswered":
                self.failure, self._asked = RunFailed(entry["error"], entry["code"]), None
                if entry["withdraws"]:
                    self._withdraw_prompt()
                elif entry["text"].strip():
                    self.messages.append(said("assistant", entry["text"]))
            case "repaired":
                for position, given in entry["messages"].items():
                    self.messages[int(position)] = HistoryMessage.model_validate(given)
                self._rewritten()
            case "compacted":
                self.run_id, self.turns, self.prompt = entry["run"], entry["turns"], entry["prompt"]
                self.messages = [HistoryMessage.model_validate(m) for m in entry["messages"]]
                self.windows = entry.get("windows", {})
                self._accepted = self.prompt + 1 if self.turns else self.prompt
                self._rewritten()
            case "rejected":
                suspects = slice(self._accepted, entry["before"])
                self.messages[suspects] = map(_emptied, self.messages[suspects])
                self._accepted = entry["before"]
            case "failed" if not self.turns:
                del self.messages[self.prompt :]
                self.run_id, self._asked = None, None
                self._accepted = min(self._accepted, self.prompt)

    def _open_run(self, entry: Json) -> None:
        message = HistoryMessage.model_validate(entry["message"])
        if "time" in entry and message == self._asked:  # A retry is not a second request.
            del self.messages[self.prompt :]
        if self.calls:
            self._close_calls()
        if self.messages and self.messages[-1].role == "user":
            self.messages.append(said("assistant", "(This turn ended before I could answer.)"))
        if recap := entry.get("recap"):
            self.messages.append(said("user", recap))
        self.run_id, self.prompt, self.turns = entry["run"], len(self.messages), 0
        self.failure, self._asked, self.corrections = None, message, 0
        time: list[Block] = [Text(text=entry["time"])] if entry.get("time") else []
        self.messages.append(HistoryMessage(role="user", content=[*time, *message.content]))

    def _withdraw_prompt(self) -> None:
        """Removes the prompt. Tool calls that were made for it stay, having had their effect."""
        if self.turns:
            self.messages[self.prompt] = said("user", LEFT_OUT)
            self._rewritten()
        else:
            del self.messages[self.prompt :]

    def _rewritten(self) -> None:
        """Drops signatures and the provider's count, which held for the messages as they were."""
        self.messages = unsigned(self.messages)
        self._measured = (0, 0)

    def _close_calls(self) -> None:
        results: list[Block] = []
        for call in self.calls:
            why = INTERRUPTED if call.id in self.started else NOT_RUN
            results.append(
                self._results.get(call.id)
                or ToolReturn(tool_use_id=call.id, tool_name=call.name, content=why, is_error=True)
            )
        self.messages.append(HistoryMessage(role="user", content=results))
        self.calls = []


class Journal:
    """Keeps a history and its stored checkpoints in step."""

    def __init__(self, turn: Turn, context: Context, history: History) -> None:
        self.history = history
        self.context = context
        self.versions: dict[str, str] = {}
        """Holds, by its real path, the version of each file that the model has last seen."""
        for entry in turn.checkpoints:
            self.versions |= entry.get("versions", {})
        self._is_shortened = False

    async def write(self, entry: Json, *events: Event, before_end: bool = False) -> None:
        if self._is_shortened and entry["kind"] in ("compacted", "repaired"):
            self.shorten(entry, *events)  # It speaks of messages that are not the stored ones.
            return
        entry = await _with_fitted_images(entry)
        self.versions |= entry.get("versions", {})
        if entry["kind"] == "compacted":  # It replaces the entries that hold them.
            entry = entry | {"versions": dict(self.versions)}
        stored = entry | {"tokens": 0} if self._is_shortened else entry
        replace = entry["kind"] == "compacted"
        before: Before = "reserve" if entry["kind"] == "prompt" else "end" if before_end else None
        await self.context.checkpoint(stored, *events, replace=replace, before=before)
        self.history.apply(entry)

    def shorten(self, entry: Json, *events: Event) -> None:
        """Changes the history for this run alone. What is stored stays whole."""
        self._is_shortened = True
        self.history.apply(entry)
        for event in events:
            self.context.record(event)


async def _with_fitted_images(entry: Json) -> Json:
    """Scales an entry's images. All enter the history here, so each is scaled only once."""
    if entry["kind"] == "result":
        [result] = await images.fit([entry["result"]])
        return entry | {"result": result}
    if entry["kind"] == "prompt":
        content = await images.fit(entry["message"].content)
        return entry | {"message": entry["message"].model_copy(update={"content": content})}
    return entry


def _emptied(message: HistoryMessage) -> HistoryMessage:
    if message.role == "assistant":
        return message
    content: list[Block] = [
        block.model_copy(update={"content": LEFT_OUT, "images": []})
        for block in message.content
        if isinstance(block, ToolReturn)
    ]
    return HistoryMessage(role="user", content=content or [Text(text=LEFT_OUT)])


def said(role: Literal["user", "assistant"], text: str) -> HistoryMessage:
    return HistoryMessage(role=role, content=[Text(text=text)])


def unsigned(messages: list[HistoryMessage]) -> list[HistoryMessage]:
    return [m.model_copy(update={"opaque": None}) if m.opaque else m for m in messages]


def starts(messages: list[HistoryMessage]) -> list[int]:
    """Lists where the history can be divided without parting a tool call from its result."""
    return [
        position
        for position, message in enumerate(messages)
        if not any(isinstance(block, ToolReturn) for block in message.content)
    ]


def files_in(messages: list[HistoryMessage]) -> list[File]:
    files: list[File] = []
    for message in messages:
        for block in message.content:
            if isinstance(block, File):
                files.append(block)
            elif isinstance(block, ToolReturn):
                files += block.images
    return files


def text_of(messages: list[HistoryMessage]) -> bytes:
    return "".join(as_text(block) for message in messages for block in message.content).encode()


def estimate(messages: list[HistoryMessage]) -> int:
    """Estimates tokens. Many models make one of each digit."""
    text = text_of(messages)
    others = len(text.translate(None, DIGITS))
    digits = len(text) - others
    return digits + others // BYTES_A_TOKEN + len(files_in(messages)) * FILE_TOKENS
