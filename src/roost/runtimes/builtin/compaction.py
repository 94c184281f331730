"""Making a history fit the model's window: first trim tool output, then summarise."""

from contextlib import aclosing
from typing import Literal

from roost.core.base import Json
from roost.core.messages import Block, Text, ToolReturn, as_text, clip
from roost.providers.calls import Answer, HistoryMessage, ModelCall, ProviderError
from roost.runtimes.builtin.asking import Asker
from roost.runtimes.builtin.history import History, estimate, without_files

OLD_OUTPUT_CHARACTERS = 400
MAX_SUMMARY_TOKENS = 2000
INSTRUCTION = (
    "Summarise this conversation between a user and an agent, so that the agent can carry on "
    "from your summary alone. Keep goals, decisions, names, paths, results and what is left to do."
)


async def compact(history: History, room: int, asker: Asker, model: str) -> tuple[Json, str]:
    """A `compacted` entry that aims at half of `room` tokens, and what stands for the rest."""
    prompt, last = history.prompt, len(history.messages) - 1
    messages = [
        message if position in (prompt, last) else _trimmed(message, OLD_OUTPUT_CHARACTERS)
        for position, message in enumerate(history.messages)
    ]
    summary = "Earlier tool output was trimmed."
    if estimate(messages) > room // 2:
        # The run's prompt and its latest exchange stay; the model needs both to go on.
        latest = messages[max(prompt + 1, last - 1) :]
        earlier = messages[:prompt] + messages[prompt + 1 : len(messages) - len(latest)]
        opening = []
        if earlier:
            summary = await _summarise(earlier, room, asker, model)
            opening = [
                _said("user", f"A summary of our work so far:\n{summary}"),
                _said("assistant", "Understood."),
            ]
        if estimate(latest) > room // 4:
            latest = [
                _trimmed(m, max(OLD_OUTPUT_CHARACTERS, room // len(m.content))) for m in latest
            ]
        messages, prompt = [*opening, messages[prompt], *latest], len(opening)
    entry = {"run": history.run_id, "turns": history.turns, "prompt": prompt, "messages": messages}
    return {"kind": "compacted", **entry}, summary


async def _summarise(messages: list[HistoryMessage], room: int, asker: Asker, model: str) -> str:
    lines = (f"{m.role}: {' '.join(map(as_text, m.content))}" for m in messages)
    transcript = clip("\n".join(lines), room * 2)
    request = [_said("user", f"<conversation>\n{transcript}\n</conversation>\n{INSTRUCTION}")]
    size = min(MAX_SUMMARY_TOKENS, room // 4)
    call = ModelCall(model, INSTRUCTION, request, max_output_tokens=size)
    summary = ""
    try:
        async with aclosing(asker.ask(call, estimate(request))) as items:
            async for item in items:
                summary = item.message.text if isinstance(item, Answer) else summary
    except ProviderError as error:
        # Failing for its content would fail every later run too, so an excerpt has to do.
        if error.kind not in ("overflow", "rejected"):
            raise
    return clip(summary or transcript, size * 4)


def _trimmed(message: HistoryMessage, limit: int) -> HistoryMessage:
    if message.role == "assistant":
        return message
    content: list[Block] = [
        block.model_copy(update={"content": clip(block.content, limit)})
        if isinstance(block, ToolReturn)
        else block
        for block in without_files(message).content
    ]
    return message.model_copy(update={"content": content})


def _said(role: Literal["user", "assistant"], text: str) -> HistoryMessage:
    return HistoryMessage(role=role, content=[Text(text=text)])
