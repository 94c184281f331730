"""Tells an agent the schema that its answer has to meet, and checks the answer."""

import asyncio

from roost.core.base import Json
from roost.core.errors import RunFailed
from roost.core.events import Notice
from roost.core.messages import Message, Text
from roost.core.output import as_json, read_output
from roost.core.rows import RunRow
from roost.core.runtime import Turn
from roost.core.settings.agent import Agent
from roost.core.settings.kinds import kind_of
from roost.engine.runs.recorder import Recorder

MAX_CORRECTIONS = 2


def schema_of(run: RunRow, agent: Agent) -> Json | None:
    """Gives the run's own schema, or else that of the agent that was asked."""
    own: Json | None = run.options.get("outputSchema")
    return agent.output_schema if own is None else own


def asking(message: Message, schema: Json | None, faults: list[str] | None = None) -> Message:
    """Gives the message for an attempt. After an answer that missed the schema, it says how."""
    if schema is None:
        return message
    demand = Text(
        text="\n\n<output_format>\nA program reads your final answer to this message. Make that "
        "answer one JSON value that meets this JSON Schema, with no other text and no code "
        f"block:\n{as_json(schema)}\n</output_format>"
    )
    if not faults:
        return message.model_copy(update={"content": [*message.content, demand]})
    correction = (
        f"Your answer does not meet the schema. {faults[-1]}\n"
        "Give the whole answer again, corrected. Do not repeat any work that is done."
    )
    return Message(role="user", content=[Text(text=correction), demand])


async def accept_answer(turn: Turn, recorder: Recorder) -> bool:
    """Keeps the answer's value. Gives False if the agent is to be asked again, or fails the run."""
    if turn.output_schema is None:
        return True
    progress = recorder.progress
    try:
        progress.output = await asyncio.to_thread(read_output, turn.output_schema, progress.text)
        return True
    except ValueError as error:
        fault = str(error)
    missed = f"The answer does not meet the output schema. {fault}"
    kind = kind_of(turn.agent.runtime_name)  # For an agent on a joined host, the one that it has.
    if turn.corrections >= MAX_CORRECTIONS or not kind.takes_corrections:
        raise RunFailed(missed, "output_invalid")
    progress.faults = [*(progress.faults or []), fault]
    recorder.record(Notice(message=f"{missed} The agent is asked again."))
    recorder.save()
    return False
