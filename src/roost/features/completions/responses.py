"""Turns a request in the Responses format into a run, and finds that run by the response's id."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from roost.core.access import Principal
from roost.core.base import Json, Record
from roost.core.errors import NotFound, RoostError
from roost.core.messages import File, Message
from roost.core.rows import RunRow
from roost.core.runtime import Outcome
from roost.engine.access import authorize
from roost.features.completions import history, queries
from roost.features.completions.answer import CompletionText
from roost.features.completions.request import (
    ChatMessage,
    CompletionRequest,
    ContentPart,
    Document,
)
from roost.features.completions.response_request import ResponseRequest
from roost.features.completions.sessions import Previous, Question
from roost.store.checkpoints import Checkpoints
from roost.store.db.database import Database

DETAILS = "response/details"
# After its prefix, the id of a response or an item is that of the run.
RESPONSE, MESSAGE, REASONING = "resp_", "msg_", "rs_"
_RUN_ID = re.compile(r"[0-9a-f-]{36}")


class ResponseDetails(Record):
    """Holds what is kept of a request, beside its run."""

    shown: Json
    """The fields that the response repeats."""
    standing: str
    """The system messages so far. Unlike `instructions`, they hold for later responses too."""


@dataclass(frozen=True)
class Responses:
    """Reads requests in this format, and keeps what a later one may refer to."""

    database: Database
    checkpoints: Checkpoints

    async def question(
        self, principal: Principal, address: str, body: ResponseRequest
    ) -> tuple[Question, ResponseDetails]:
        """Reads a request for the agent with that address, with all that it refers to."""
        body.check()
        schema = body.output_schema()
        messages = await self.database.read(partial(_messages, principal, body))
        chat = CompletionRequest(
            model=body.model, messages=messages or [ChatMessage(role="system")]
        )
        chat.check()
        previous, standing = None, ""
        if body.previous_response_id is not None:
            previous, standing = await self._previous(principal, address, body.previous_response_id)
        if chat.instructions not in standing:
            standing = f"{standing}\n\n{chat.instructions}".strip()
        form = body.format.model_dump(by_alias=True, exclude_none=True)
        if body.format.schema_ is not None:
            form["schema"] = schema
        shown = body.model_dump(include={"model", "instructions", "previous_response_id"}) | {
            "background": bool(body.background),
            "metadata": body.metadata or {},
            "text": {"format": form},
        }
        details = ResponseDetails(shown=shown, standing=standing)
        instructions = f"{body.instructions or ''}\n\n{standing}".strip()
        keep = partial(self._keep, details)
        question = Question(chat.dialogue, instructions, schema, previous, keep, RESPONSE)
        return question, details

    async def find(self, principal: Principal, response_id: str) -> tuple[RunRow, ResponseDetails]:
        def read(connection: Connection) -> tuple[RunRow, ResponseDetails]:
            run = _run(connection, principal, response_id, RESPONSE, "response")
            if not (kept := self.checkpoints.call(connection, run.session_id, run.id, DETAILS)):
                raise NotFound("response")
            return run, ResponseDetails.model_validate_json(kept.text)

        return await self.database.read(read)

    async def _previous(
        self, principal: Principal, address: str, response_id: str
    ) -> tuple[Previous, str]:
        """Finds the response to go on from. An admin may read another's, but not go on from it."""
        try:
            run, details = await self.find(principal, response_id)
            if run.owner != principal.name:
                raise NotFound("response")
        except NotFound:
            message, code = "The previous response was not found.", "previous_response_not_found"
            raise RoostError(message, code, 404).at("previous_response_id") from None
        match = await self.database.read(lambda c: queries.of_run(c, run))
        is_same_agent = run.agent_id == address
        said = partial(self.database.read, lambda c: list(self._said_until(c, run))[::-1])
        return Previous(run.id, match if is_same_agent else None, said), details.standing

    def _keep(self, details: ResponseDetails, connection: Connection, run: RunRow) -> None:
        kept = Outcome(text=details.model_dump_json())
        self.checkpoints.add_call(connection, run.session_id, run.id, DETAILS, kept)

    def _said_until(self, connection: Connection, last: RunRow) -> Iterator[ChatMessage]:
        """Gives the session's messages up to this run's answer, the newest first."""
        room = history.RECAP_CHARACTERS
        for run in queries.runs_until(connection, last):
            asked = _as_chat(self.checkpoints.message(connection, run.session_id, run.id))
            answer = _answer(connection, run)
            yield from (answer, asked)
            room -= len(asked.text) + len(answer.text)
            room -= sum(len(file.source) for file in asked.files) // 1000
            if room < 0:
                return


def _run(
    connection: Connection, principal: Principal, given: str, prefix: str, noun: str
) -> RunRow:
    if not (given.startswith(prefix) and _RUN_ID.fullmatch(given, len(prefix))):
        raise NotFound(noun)
    try:
        return authorize.run(connection, principal, given.removeprefix(prefix))
    except NotFound:
        raise NotFound(noun) from None


def _messages(
    principal: Principal, body: ResponseRequest, connection: Connection
) -> list[ChatMessage]:
    """Gives the input as a chat's history. Earlier reasoning is left out, as the session has it."""
    messages, seen = [], set[str]()
    for at, item in enumerate(body.input):
        reference = item.reference or ""
        if item.type == "reasoning" or reference.startswith(REASONING) or reference in seen:
            continue
        if reference:
            seen.add(reference)
            run = _run(connection, principal, reference, MESSAGE, "item")
            messages.append(_answer(connection, run))
        else:
            messages.append(item.as_chat(f"input.{at}"))
    return messages


def _answer(connection: Connection, run: RunRow) -> ChatMessage:
    answer = CompletionText(deltas=False)
    answer.feed(queries.answer_events(connection, run.number))
    return ChatMessage(role="assistant", content=[ContentPart(type="text", text=answer.text())])


def _as_chat(message: Message) -> ChatMessage:
    parts = [ContentPart(type="text", text=message.text)]
    for block in message.content:
        if isinstance(block, File):
            url = f"data:{block.media_type};base64,{block.data}"
            parts.append(
                ContentPart(type="file", file=Document(filename=block.name, file_data=url))
            )
    return ChatMessage(role="user", content=parts)
