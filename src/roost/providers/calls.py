"""Describes one model call: what goes in, what comes out and how it can fail."""

from dataclasses import dataclass, field
from typing import Literal

from roost.core.base import Json
from roost.core.budget import Usage
from roost.core.errors import RunFailed
from roost.core.messages import Message
from roost.core.settings.agent import ThinkingSettings
from roost.core.settings.provider import Api

# `length` is the output limit, and `overflow` a window that filled in mid-answer.
Stop = Literal["end", "length", "overflow", "refusal"]
Kind = Literal["transient", "quota", "overflow", "rejected", "refused"]


class HistoryMessage(Message):
    """Holds a message as the model is sent it."""

    api: Api | None = None
    """Names the API format in which an assistant message came."""
    opaque: Json | None = None
    """Holds what that format must be sent back unchanged, such as the signatures of thinking."""


@dataclass(frozen=True)
class ToolSchema:
    name: str
    description: str
    parameters: Json


@dataclass(frozen=True)
class ModelCall:
    model: str
    system: str
    messages: list[HistoryMessage]
    """Every tool use is answered in the user message after it. Files are images or PDFs."""
    tools: list[ToolSchema] = field(default_factory=list)
    max_output_tokens: int | None = None
    effort: str | None = None
    thinking: ThinkingSettings | None = None
    output_schema: Json | None = None


@dataclass(frozen=True)
class Answer:
    message: HistoryMessage
    """Its tool uses have names, and ids that are unique in the history that was sent."""
    usage: Usage | None
    """Is None when the provider reported none."""
    stop: Stop
    broken: dict[str, str] = field(default_factory=dict)
    """Says, by id, why a tool use must not run: its arguments were cut off or were no object."""
    refusal: str = ""
    """Holds the provider's reason for a refusal, where it gives one."""
    warnings: list[str] = field(default_factory=list)
    """Says what was changed or left out, for the model to take the call."""


class ProviderError(RunFailed):
    """A call failed. `transient` is worth retrying; `overflow` and `rejected` blame the input."""

    def __init__(self, message: str, kind: Kind, retry_after: float | None = None) -> None:
        code = "quota_exhausted" if kind == "quota" else "provider_error"
        super().__init__(message, code, provider_down=kind == "transient")
        self.kind = kind
        self.retry_after = retry_after
        self.provider_status: int | None = None
        """Holds the HTTP status, where the provider answered with the error."""
        self.without_advice = message
        self.is_bad_call = False
        """The provider failed the request because the model wrote a malformed tool call."""
        self.is_about_output_schema = False
        """The provider refused a request that had an output schema, which may be the cause."""
