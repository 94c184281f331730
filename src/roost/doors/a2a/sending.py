"""Turns a caller's message into a new run, or into the decision that a run waits on."""

import base64
import json
from dataclasses import replace
from typing import Any

from a2a import types
from a2a.utils.errors import UnsupportedOperationError
from google.protobuf.json_format import MessageToDict, SerializeToJsonError
from pydantic import Field

from roost.core.base import Body
from roost.core.errors import NotFound, RoostError
from roost.core.messages import JSON, File, Message, Text
from roost.core.rows import RunRow
from roost.core.run import MAX_ANSWER_CHARACTERS, Attachment, Decision, RunRequest
from roost.core.settings.a2a import BREAK, DELEGATION, DelegatedLimits
from roost.core.settings.config import ResolvedAgent
from roost.engine.engine import Caller
from roost.engine.runs.submit import as_block, from_request
from roost.features.a2a_agents.content import value_of
from roost.features.a2a_tasks.tasks import A2ATasks
from roost.features.a2a_tasks.view import TaskView

MAX_ID_CHARACTERS = 255
OUTPUT_SCHEMA = "outputSchema"
HOW_TO_DECIDE = '{"approvalId": "%s", "decision": "allow_once", "allow_always" or "deny"}'


class SentDecision(Body):
    approval_id: str
    decision: Decision
    answer: str | None = Field(None, max_length=MAX_ANSWER_CHARACTERS)


def check_id(name: str, value: str) -> None:
    if len(value) > MAX_ID_CHARACTERS or not value.isprintable():
        raise RoostError(f"{name} may have {MAX_ID_CHARACTERS} printable characters at most.")


def check(message: types.Message) -> None:
    check_id("messageId", message.message_id)
    check_id("contextId", message.context_id)
    if message.role != types.Role.ROLE_USER:
        raise RoostError("The role of a message to an agent is ROLE_USER.")
    if not all(part.WhichOneof("content") for part in message.parts):
        raise RoostError("Each part needs one of text, raw, url and data.")
    try:
        MessageToDict(message)
    except SerializeToJsonError:
        raise RoostError("A number in the message is infinite or NaN.") from None


async def start(
    tasks: A2ATasks, caller: Caller, found: ResolvedAgent, sent: types.Message, key: str | None
) -> RunRow:
    """Starts a run. A context that is none of the caller's sessions is their own name for one."""
    context = sent.context_id
    texts, files = _texts(sent), _attachments(sent)
    if files and not _joined(texts).strip():
        texts = [Text(text=f"Attached: {', '.join(file.name for file in files)}")]
    is_session = await tasks.is_session(caller.principal, found.agent.address, context)
    request = RunRequest(
        message=_joined(texts),
        attachments=files,
        session_id=context if is_session else None,
        **{OUTPUT_SCHEMA: _output_schema(sent)},  # An error then names it as it was sent.
    )
    submission = from_request(found, caller.principal, request, True, key)
    name = None if is_session else context or None
    content = [*texts, *submission.message.content[1:]]
    submission = replace(
        submission,
        message=Message(id=sent.message_id, role="user", content=content),
        session_name=name,
        # The same words in another context are another request.
        fingerprint=submission.fingerprint and submission.fingerprint + (name or ""),
    )
    if DELEGATION in sent.metadata:
        limits = DelegatedLimits.model_validate(MessageToDict(sent.metadata)[DELEGATION])
        submission = await tasks.limited(submission, limits)
    return await caller.engine.accept(caller.marked(submission))


async def answer(caller: Caller, view: TaskView, sent: types.Message) -> None:
    if sent.context_id not in ("", view.context_id, view.run.session_id):
        raise RoostError("This contextId is not the task's.")
    if view.has_ended or not view.pending:
        now = "has ended" if view.has_ended else "is not waiting for input"
        raise UnsupportedOperationError(
            f"The task {now}. To start another in its context, send the contextId and no taskId."
        )
    decided = _decision(view, sent)
    if decided.approval_id not in view.asked:
        raise NotFound("approval")
    await caller.engine.decide(
        caller.principal, decided.approval_id, decided.decision, decided.answer, sent.message_id
    )


def _decision(view: TaskView, sent: types.Message) -> SentDecision:
    """Reads a decision. Words answer a question, and never allow a tool call, whatever they say."""
    decisions = [part for part in sent.parts if "approvalId" in part.data.struct_value.fields]
    if len(decisions) > 1:
        raise RoostError("Send one decision in a message.")
    rest = types.Message(parts=[part for part in sent.parts if part not in decisions])
    blocks = [*_texts(rest), *map(as_block, _attachments(rest))]
    if any(isinstance(block, File) for block in blocks):
        raise RoostError("An answer takes text and data only.", "unsupported_attachment", 415)
    words = Message(role="user", content=blocks).text.strip() or None
    if decisions:
        return SentDecision.model_validate({"answer": words} | value_of(decisions[0]))
    asked = next(iter(view.pending.values()))
    if asked.kind == "tool":
        how = HOW_TO_DECIDE % asked.approval_id
        raise RoostError(f"The task waits for a decision on a tool call. Send the data part {how}.")
    return SentDecision(approval_id=asked.approval_id, decision="allow_once", answer=words)


def _output_schema(sent: types.Message) -> Any:
    if OUTPUT_SCHEMA not in sent.metadata:
        return None
    return value_of(types.Part(data=sent.metadata.fields[OUTPUT_SCHEMA]))


def _texts(message: types.Message) -> list[Text]:
    """Gives text, data and links as text, which every runtime reads. Roost fetches no link."""
    texts: list[Text] = []
    for part in message.parts:
        start = BREAK if texts else ""
        match part.WhichOneof("content"):
            case "text" if part.text:
                texts.append(Text(text=start + part.text))
            case "data":
                data = json.dumps(value_of(part), ensure_ascii=False)
                texts.append(Text(text=start + data, media_type=JSON))
            case "url":
                label = " ".join(filter(None, ("Linked file", part.filename, part.media_type)))
                texts.append(Text(text=f"{start}{label}: {part.url}"))
    return texts


def _joined(texts: list[Text]) -> str:
    return "".join(block.text for block in texts)


def _attachments(message: types.Message) -> list[Attachment]:
    return [
        Attachment(
            name=part.filename or "attachment",
            media_type=part.media_type or None,
            data=base64.b64encode(part.raw).decode(),
        )
        for part in message.parts
        if part.HasField("raw")
    ]
