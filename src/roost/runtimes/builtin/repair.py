"""Finds what a provider refuses in a history, and the least change after which it takes it."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from roost.core.messages import Block, File, Text, Thinking, ToolReturn, ToolUse, as_text
from roost.providers.calls import HistoryMessage, ModelCall, ProviderError
from roost.providers.fitting import replace_files
from roost.runtimes.builtin.history import (
    LEFT_OUT,
    estimate,
    files_in,
    said,
    starts,
    text_of,
    unsigned,
)
from roost.runtimes.builtin.model_calls import ModelCaller

MAX_FILE_PROBES = 16
EXCERPT_CHARACTERS = 60
# More tokens to the byte than most text has, and nothing that a filter minds.
FILLER = "1 a 2 b 3 c 4 d "
QUESTION = "This is only a connection test. Call no tool, and answer with the one word: ok"
Messages = list[HistoryMessage]


@dataclass(frozen=True)
class Repair:
    messages: Messages
    """Holds as many as before, each in its position."""
    loss: str
    """Says what was left out or changed, in words for the user."""


@dataclass(frozen=True)
class TooLong:
    tokens: int
    """Estimates the shortest start of the history that was refused."""


Finding = Repair | TooLong | Literal["provider", "prompt", "nothing"]


class HistoryProbe:
    """Tries whether a provider takes a list of messages, with a question that nobody is shown.

    `error` is what `call` met. A transient error counts as a refusal only if it is that one.
    """

    def __init__(
        self, caller: ModelCaller, call: ModelCall, overhead: int, error: ProviderError | None
    ) -> None:
        self._caller = caller
        self._call = call
        self._overhead = overhead
        self._transient = error if error and error.kind == "transient" else None

    async def passes(self, messages: Messages) -> bool:
        """Says whether the provider takes them. An unrelated failure raises `ProviderError`."""
        call = replace(self._call, messages=[*messages, said("user", QUESTION)], output_schema=None)
        ask = self._caller.ask_once if self._transient else self._caller.ask
        try:
            answer = await ask(call, self._overhead + estimate(messages))
        except ProviderError as error:
            met = self._transient
            is_same = met is not None and error.provider_status == met.provider_status
            if error.kind == "quota" or (error.kind == "transient" and not is_same):
                raise
            return False
        return answer.stop != "refusal"


async def diagnose(probe: HistoryProbe, messages: Messages, prompt: int) -> Finding:
    """Finds one cause. A history may hold several, so the caller repairs and asks again.

    `provider` means that even an empty history is refused, as with a wrong key or model.
    `prompt` blames the message at that position, and `nothing` means that all of it passed.
    """
    if not await probe.passes([]):
        return "provider"
    if await probe.passes(messages):
        return "nothing"
    finding = await _find(probe, messages, prompt)
    # An outage that ended during the search must not cost the history anything.
    return "nothing" if await probe.passes(messages) else finding


async def _find(probe: HistoryProbe, messages: Messages, prompt: int) -> Finding:
    if any(message.opaque for message in messages):
        messages = unsigned(messages)
        if await probe.passes(messages):
            return Repair(messages, "The model's earlier thinking is left out")
    files = files_in(messages)
    bare = without_files(messages, files)
    if files and await probe.passes(bare):
        refused = await _refused_files(probe, messages, files)
        names = ", ".join(dict.fromkeys(file.name or file.media_type for file in refused))
        return Repair(without_files(messages, refused), f"Files are left out ({names})")
    start, end = await _first_refused(probe, bare, prompt)
    passes_alone = await probe.passes([said("user", LEFT_OUT), *bare[start:end]])
    suspects = bare[:end] if passes_alone else bare[start:end]
    if (passes_alone or start != prompt) and await _is_too_long(probe, suspects):
        return TooLong(estimate(bare[:end]))
    if start == prompt:
        return "prompt"
    if start > prompt:  # The prompt may be refused only together with what it led to.
        without_prompt = [*bare[:prompt], said("user", LEFT_OUT), *bare[prompt + 1 : end]]
        if await probe.passes(without_prompt):
            return "prompt"
    if end - start > 1 and await probe.passes(_calls_as_text(bare[:end])):
        return Repair(_calls_as_text(messages), "Earlier tool calls are sent as plain text")
    for changed, loss in _omissions(messages[start:end]):
        if await probe.passes([*bare[:start], *without_files(changed, files)]):
            return Repair([*messages[:start], *changed, *messages[end:]], loss)
    return "nothing"


async def _is_too_long(probe: HistoryProbe, messages: Messages) -> bool:
    """Tries harmless text in their place, and twice as much, for what a format adds to them."""
    repeats = 2 * len(text_of(messages)) // len(FILLER) + 1
    return not await probe.passes([said("user", FILLER * repeats)])


async def _refused_files(probe: HistoryProbe, messages: Messages, files: list[File]) -> list[File]:
    """Puts files back in ever smaller groups, the newest first, and gives those that cannot be."""
    refused, groups = files, _halves(files)
    for _ in range(MAX_FILE_PROBES):
        if not groups:
            break
        group = groups.pop()
        restored = set(map(id, group))
        others = [file for file in refused if id(file) not in restored]
        if others and await probe.passes(without_files(messages, others)):
            refused = others
        else:
            groups += _halves(group)
    return refused


def _halves(files: list[File]) -> list[list[File]]:
    middle = len(files) // 2
    return [files[:middle], files[middle:]] if middle else []


async def _first_refused(probe: HistoryProbe, messages: Messages, prompt: int) -> tuple[int, int]:
    """Gives the range of the first message, or tool calls with results, that cannot be added."""
    bounds = [*starts(messages), len(messages)]
    taken, refused = 0, len(bounds) - 1
    # What came last is the most likely cause, and after that the run's prompt.
    guesses = [refused - 1, bisect_left(bounds, prompt)]
    while refused - taken > 1:
        middle = guesses.pop(0) if guesses else (taken + refused) // 2
        if not taken < middle < refused:
            continue
        if await probe.passes(messages[: bounds[middle]]):
            taken = middle
        else:
            refused = middle
    return bounds[taken], bounds[refused]


def _omissions(exchange: Messages) -> Iterator[tuple[Messages, str]]:
    """Yields a message, or tool calls with their results, with more and more left out."""
    blocks = [block for message in reversed(exchange) for block in message.content]
    blocks = [block for block in blocks if not isinstance(block, Thinking | File)]
    results = [block for block in blocks if isinstance(block, ToolReturn)]
    if len(blocks) > 1:
        for block in blocks:
            yield _without(exchange, [block]), f"{_describe(block)} is left out"
    if len(results) > 1:
        yield _without(exchange, list(results)), f"{len(results)} tool results are left out"
    what = "An earlier message"
    if blocks:
        what = "A tool call with its result" if results else _describe(blocks[-1])
    yield [said(message.role, LEFT_OUT) for message in exchange], f"{what} is left out"


def _describe(block: Block) -> str:
    if isinstance(block, ToolReturn):
        return f"The result of a {block.tool_name} call"
    if isinstance(block, ToolUse):
        return f"The input of a {block.name} call"
    return f"The text that starts with {as_text(block)[:EXCERPT_CHARACTERS]!r}"


def _without(messages: Messages, blocks: list[Block]) -> Messages:
    def change(block: Block) -> Block:
        if not any(block is other for other in blocks):
            return block
        if isinstance(block, ToolReturn):
            return block.model_copy(update={"content": LEFT_OUT})
        if isinstance(block, ToolUse):
            return block.model_copy(update={"input": {}})
        return Text(text=LEFT_OUT)

    return [m.model_copy(update={"content": list(map(change, m.content))}) for m in messages]


def without_files(messages: Messages, files: list[File]) -> Messages:
    """Puts a note in the place of each of these files."""
    dropped = set(map(id, files))

    def note(file: File) -> str | None:
        if id(file) not in dropped:
            return None
        return f"[{file.name or file.media_type} is left out: this model does not take it]"

    return [replace_files(message, note) for message in messages]


def _calls_as_text(messages: Messages) -> Messages:
    """Turns calls into text, for a provider that refuses how another model wrote them."""

    def change(message: HistoryMessage) -> HistoryMessage:
        content: list[Block] = []
        for block in message.content:
            is_call = isinstance(block, ToolUse | ToolReturn)
            content.append(Text(text=as_text(block)) if is_call else block)
            if isinstance(block, ToolReturn):
                content += block.images
        return message.model_copy(update={"content": content})

    return list(map(change, messages))
