"""A session's conversation, rebuilt from its checkpoints so that it is always valid to send."""

from roost.core.base import Json
from roost.core.messages import Block, File, Text, ToolReturn, ToolUse, as_text
from roost.core.runtime import INTERRUPTED, NOT_RUN
from roost.gateway.meter import BYTES_A_TOKEN
from roost.providers.calls import HistoryMessage

LEFT_OUT = "(Left out, because the provider rejected a request that held it.)"
FILE_TOKENS = 1600


class History:
    """Each checkpoint is one of these entries, named by its `kind`:

    - `prompt` {run, message} opens a run.
    - `answer` {message, broken, tokens} is one model call.
    - `started` {id} is written before a tool runs, and `result` {result} after.
    - `rejected` {before} says that the provider refuses something before that position.
    - `failed` says that the run's last model call gave nothing.
    - `compacted` {run, turns, prompt, messages} stands for everything before it.
    """

    def __init__(self, entries: list[Json]) -> None:
        self.messages: list[HistoryMessage] = []
        self.run_id: str | None = None
        self.prompt = 0
        """The position of that run's prompt."""
        self.accepted = 0
        """The provider has taken this many messages without complaint."""
        self.turns = 0
        self.calls: list[ToolUse] = []
        """The latest answer's, until all have results."""
        self.broken: dict[str, str] = {}
        self.started: set[str] = set()
        self._results: dict[str, ToolReturn] = {}
        self._measured = (0, 0)
        """How many messages the provider last counted, and their tokens."""
        for entry in entries:
            self.apply(entry)

    @property
    def open_calls(self) -> list[ToolUse]:
        return [call for call in self.calls if call.id not in self._results]

    @property
    def is_answered(self) -> bool:
        return self.messages[-1].role == "assistant" and not self.calls

    def tokens(self, overhead: int) -> int:
        """An estimate for the next call. `overhead` stands for the system prompt and tools."""
        counted, tokens = self._measured
        return (tokens or overhead) + estimate(self.messages[counted:])

    def apply(self, entry: Json) -> None:
        match entry["kind"]:
            case "prompt":
                self._close_run()
                self.run_id, self.prompt, self.turns = entry["run"], len(self.messages), 0
                self.messages.append(HistoryMessage.model_validate(entry["message"]))
            case "answer":
                message = HistoryMessage.model_validate(entry["message"])
                self.messages.append(message)
                self.turns, self.accepted = self.turns + 1, len(self.messages)
                self.calls = [block for block in message.content if isinstance(block, ToolUse)]
                self.broken, self.started, self._results = entry["broken"], set(), {}
                if entry["tokens"]:
                    self._measured = (len(self.messages), entry["tokens"])
            case "started":
                self.started.add(entry["id"])
            case "result":
                result = ToolReturn.model_validate(entry["result"])
                self._results[result.tool_use_id] = result
                if len(self._results) == len(self.calls):
                    self._close_calls()
            case "rejected":
                suspects = slice(self.accepted, entry["before"])
                self.messages[suspects] = map(_emptied, self.messages[suspects])
                self.accepted = entry["before"]
            case "failed" if not self.turns:
                # Whatever made this run fail must not be sent again with the next one.
                del self.messages[self.prompt :]
                self.run_id, self.accepted = None, min(self.accepted, self.prompt)
            case "compacted":
                self.run_id, self.turns, self.prompt = entry["run"], entry["turns"], entry["prompt"]
                self.messages = [HistoryMessage.model_validate(m) for m in entry["messages"]]
                self._measured, self.accepted = (0, 0), self.prompt + (self.turns > 0)

    def _close_calls(self) -> None:
        results: list[Block] = [
            self._results.get(call.id)
            or failure(call, INTERRUPTED if call.id in self.started else NOT_RUN)
            for call in self.calls
        ]
        self.messages.append(HistoryMessage(role="user", content=results))
        self.calls = []

    def _close_run(self) -> None:
        if self.calls:
            self._close_calls()
        if self.messages and self.messages[-1].role == "user":
            note = Text(text="(This turn ended before I could answer.)")
            self.messages.append(HistoryMessage(role="assistant", content=[note]))


def _emptied(message: HistoryMessage) -> HistoryMessage:
    if message.role == "assistant":
        return message
    content: list[Block] = [
        block.model_copy(update={"content": LEFT_OUT, "images": []})
        for block in message.content
        if isinstance(block, ToolReturn)
    ]
    return HistoryMessage(role="user", content=content or [Text(text=LEFT_OUT)])


def failure(call: ToolUse, why: str) -> ToolReturn:
    return ToolReturn(tool_use_id=call.id, tool_name=call.name, content=why, is_error=True)


def without_files(message: HistoryMessage) -> HistoryMessage:
    def strip(block: Block) -> Block:
        if isinstance(block, File):
            return Text(text=f"[{block.name or block.media_type} is no longer attached]")
        return block.model_copy(update={"images": []}) if isinstance(block, ToolReturn) else block

    return message.model_copy(update={"content": [strip(block) for block in message.content]})


def estimate(messages: list[HistoryMessage]) -> int:
    blocks = [block for message in messages for block in message.content]
    files = sum(len(b.images) if isinstance(b, ToolReturn) else isinstance(b, File) for b in blocks)
    return sum(len(as_text(b).encode()) for b in blocks) // BYTES_A_TOKEN + files * FILE_TOKENS
