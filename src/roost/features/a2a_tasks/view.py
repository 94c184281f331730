"""Reads a run's log as an A2A task. Gets, streams and pushes all come from this one reading.

A task and its parts are plain JSON here, so this needs no SDK.
"""

import base64
import json
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pydantic.alias_generators import to_camel
from sqlalchemy import Connection

from roost.core.base import Json
from roost.core.events import (
    ApprovalRequested,
    ApprovalResolved,
    Artifact,
    Assistant,
    Delta,
    Event,
    Init,
    Logged,
    PartialMessage,
    Result,
    Resumed,
    Step,
    User,
)
from roost.core.messages import JSON, File, Message, Text
from roost.core.rows import EventRow, RunRow
from roost.core.run import APPROVE_CHANGE
from roost.core.settings.a2a import BREAK, MAX_EXACT_INTEGER
from roost.features.a2a_tasks import queries
from roost.features.a2a_tasks.queries import Phase
from roost.store import approvals, events

ANSWER = "answer"
OUTPUT = "output"
ENDS: dict[str, Phase] = {
    "completed": "completed",
    "failed": "failed",
    "expired": "failed",
    "cancelled": "canceled",
}
# Protocol buffers hold little nesting.
MAX_DEPTH = 24
MAX_VALUES = 20_000


class TaskView:
    """Builds a task and its StreamResponses. The artifact `answer` is the agent's last message."""

    def __init__(self, run: RunRow) -> None:
        self.run = run
        self.context_id: str = run.session_name or run.session_id
        self.cursor = 0
        """It is the id of the last event that was read."""
        self.phase: Phase = "submitted"
        self.pending: dict[str, ApprovalRequested] = {}
        self.asked: set[str] = set()
        self._ids = {"taskId": run.id, "contextId": self.context_id}
        self._status = self._status_at(run.created_at, None)
        self._history: list[Json] = []
        self._artifacts: dict[str, Json] = {}
        self._metadata: Json = {}
        self._said: Assistant | None = None
        self._deltas: list[str] = []
        self._has_schema = False

    @classmethod
    def read(cls, connection: Connection, run: RunRow, artifacts: bool = True) -> "TaskView":
        view, until = cls(run), events.last_id(connection, run.number)
        view.add(queries.outline(connection, run.number, until, artifacts), until)
        # A decision is stored a moment before the run logs it, and holds from then.
        for approval_id in list(view.pending):
            if (row := approvals.find(connection, approval_id)).decision:
                view._resolve(approvals.resolution(row), datetime.now(UTC).timestamp())
        return view

    @property
    def has_ended(self) -> bool:
        return self.phase in ENDS.values()

    def task(self, history: bool = True) -> Json:
        said = "".join(self._deltas) or (self._said.message.text if self._said else "")
        return {
            "id": self.run.id,
            "contextId": self.context_id,
            "status": self._status,
            "artifacts": [*([_answer(said)] if said else []), *self._artifacts.values()],
            "history": self._history if history else [],
            **({"metadata": self._metadata} if self._metadata else {}),
        }

    def bare_message(self) -> Json | None:
        """Gives the answer alone, where the runtime said that it needs no task around it."""
        if self.phase != "completed" or self._artifacts or self.asked:
            return None
        if not (self._said and self._said.standalone):
            return None
        return {key: value for key, value in self._history[-1].items() if key != "taskId"}

    def add(self, entries: Iterable[EventRow], until: int) -> list[Json]:
        self.cursor = until
        return [
            update
            for entry in entries
            for update in self._apply(Logged(entry.id, entry.type, entry.data).parse(), entry.at)
        ]

    def _apply(self, event: Event, at: float) -> list[Json]:
        name = f"{self.run.id}-{event.id}"
        match event:
            case Init():
                self._has_schema = event.output_schema is not None
            case User():
                parts = sender_parts(event.message)
                self._history.append(self._message("USER", event.message.id or name, parts))
                return self._change("working", at)
            case PartialMessage(partial=Delta(type="text", text=text)) if text:
                self._deltas.append(text)
                return self._chunk(_answer(text), append=len(self._deltas) > 1, last=False)
            case Assistant() if text := event.message.text:
                streamed, self._deltas, self._said = "".join(self._deltas), [], event
                self._history.append(self._message("AGENT", name, [{"text": text}]))
                goes_on = bool(streamed) and text.startswith(streamed)
                return self._chunk(_answer(text.removeprefix(streamed)), goes_on, last=True)
            case Resumed() if self._deltas:
                self._deltas = []
                said = self._said.message.text if self._said else ""
                return self._chunk(_answer(said), append=False, last=False)
            case Artifact():
                key = event.kind if event.kind == "plan" else f"{event.kind}-{event.id}"
                parts = [artifact_part(event)]
                self._artifacts[key] = {"artifactId": key, "name": event.kind, "parts": parts}
                return self._chunk(self._artifacts[key], append=False, last=True)
            case Step() if not self.pending:
                line = self._message("AGENT", name, [{"text": event.text}])
                return self._change("working", at, line)
            case ApprovalRequested():
                self.pending[event.approval_id] = event
                self.asked.add(event.approval_id)
                self._history.append(self._question(event))
                return self._ask_or_work(at)
            case ApprovalResolved():
                return self._resolve(event, at)
            case Result():
                return self._output(event) + self._end(event, name, at)
        return []

    def _resolve(self, event: ApprovalResolved, at: float) -> list[Json]:
        if (asked := self.pending.pop(event.approval_id, None)) is None:
            return []
        if event.decided_by:
            parts = [{"text": event.answer}] if event.answer else []
            if asked.kind == "tool" or event.decision == "deny":
                decided = {"approvalId": event.approval_id, "decision": event.decision}
                parts.append(data_part(decided))
            name = event.message_id or f"{event.approval_id}-answer"
            self._history.append(self._message("USER", name, parts))
        return self._ask_or_work(at)

    def _output(self, result: Result) -> list[Json]:
        if not self._has_schema or result.is_error:
            return []
        parts = [data_part(result.output)]
        self._artifacts[OUTPUT] = {"artifactId": OUTPUT, "name": OUTPUT, "parts": parts}
        return self._chunk(self._artifacts[OUTPUT], append=False, last=True)

    def _end(self, result: Result, name: str, at: float) -> list[Json]:
        self.pending = {}
        usage = {to_camel(kind): tokens for kind, tokens in result.usage}
        self._metadata = {"usage": usage, "costUsd": result.total_cost_usd}
        if result.code:
            self._metadata["code"] = result.code
        why = [{"text": error} for error in result.errors]
        message = self._message("AGENT", name, why) if why else None
        return self._change(ENDS[result.state], at, message)

    def _ask_or_work(self, at: float) -> list[Json]:
        """Shows the oldest pending approval, or else that the task is working."""
        if asked := next(iter(self.pending.values()), None):
            return self._change("input_required", at, self._question(asked))
        return self._change("working", at)

    def _change(self, phase: Phase, at: float, message: Json | None = None) -> list[Json]:
        self.phase = phase
        self._status = self._status_at(at, message)
        metadata = {"metadata": self._metadata} if self._metadata else {}
        return [{"statusUpdate": {**self._ids, "status": self._status, **metadata}}]

    def _status_at(self, at: float, message: Json | None) -> Json:
        stamp = datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
        status = {"state": state_of(self.phase), "timestamp": stamp.replace("+00:00", "Z")}
        return status | ({"message": message} if message else {})

    def _chunk(self, artifact: Json, append: bool, last: bool) -> list[Json]:
        update = {**self._ids, "artifact": artifact, "append": append, "lastChunk": last}
        return [{"artifactUpdate": update}]

    def _question(self, asked: ApprovalRequested) -> Json:
        return self._message("AGENT", asked.approval_id, approval_parts(asked))

    def _message(self, role: str, message_id: str, parts: list[Json]) -> Json:
        return {**self._ids, "messageId": message_id, "role": f"ROLE_{role}", "parts": parts}


def state_of(phase: Phase) -> str:
    return f"TASK_STATE_{phase.upper()}"


def _answer(text: str) -> Json:
    return {"artifactId": ANSWER, "name": ANSWER, "parts": [{"text": text}]}


def is_small(value: Any, depth: int = MAX_DEPTH) -> bool:
    level, count = [value], 0
    for _ in range(depth + 1):
        nested = [
            v.values() if isinstance(v, dict) else v for v in level if type(v) in (dict, list)
        ]
        count += sum(map(len, nested))
        if not nested or count > MAX_VALUES:
            return not nested
        level = [item for items in nested for item in items]
    return False


def data_part(value: Any) -> Json:
    """Makes a data part, or a text part of a value that a data part would spoil."""
    if is_small(value) and _is_exact(value):
        return {"data": value, "mediaType": JSON}
    return {"text": json.dumps(value, ensure_ascii=False), "mediaType": JSON}


def _is_exact(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_exact, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, int) or abs(value) <= MAX_EXACT_INTEGER


def sender_parts(message: Message) -> list[Json]:
    """Gives the parts of a user's message. The log has only the names of its files."""
    return [
        _text_part(block) if isinstance(block, Text) else {"text": f"[file {block.name}]"}
        for block in message.content
        if isinstance(block, Text | File)
    ]


def _text_part(block: Text) -> Json:
    if block.media_type == JSON:
        with suppress(ValueError):  # Redaction can break it.
            return data_part(json.loads(block.text))
    return {"text": block.text.removeprefix(BREAK)}


def artifact_part(artifact: Artifact) -> Json:
    """Gives an artifact's part. One that is not what its kind says is passed on as data."""
    match artifact.kind, artifact.data:
        case "file", {"data": str(data)} if _is_base64(data):
            return {"raw": data} | _naming(artifact.data)
        case "link", {"url": str(url)}:
            return {"url": url} | _naming(artifact.data)
        case "diff", {"path": str(path), "diff": str(diff)}:
            return {"text": diff, "filename": path, "mediaType": "text/x-diff"}
        case (("data" | "result"), {"value": value}):
            return data_part(value)
    return data_part(artifact.data)


def _naming(data: Json) -> Json:
    given = {"filename": data.get("name"), "mediaType": data.get("media_type")}
    return {key: value for key, value in given.items() if isinstance(value, str)}


def _is_base64(data: str) -> bool:
    try:
        base64.b64decode(data, validate=True)
    except ValueError:
        return False
    return True


def approval_parts(asked: ApprovalRequested) -> list[Json]:
    """Gives a question as words for a person, and the same as data for a program."""
    text = f"May I call {asked.tool_name} with {json.dumps(asked.input, ensure_ascii=False)}?"
    if asked.rules:
        text += f" allow_always would grant {', '.join(asked.rules)} in this context."
    if asked.kind == "question":
        options = asked.input.get("options")
        choices = [f"- {option}" for option in options] if isinstance(options, list) else []
        text = "\n".join([str(asked.input.get("question", asked.input)), *choices])
    elif asked.tool_name == APPROVE_CHANGE and "summary" in asked.input:
        text = f"{asked.input.get('question')}\n{asked.input['summary']}"
    shown = data_part(asked.input)
    data = {
        "approvalId": asked.approval_id,
        "kind": asked.kind,
        "toolName": asked.tool_name,
        "input": shown.get("data", shown.get("text")),
        "rules": asked.rules,
        "expiresAt": asked.expires_at.isoformat(),
    }
    return [{"text": text}, {"data": data, "mediaType": JSON}]
