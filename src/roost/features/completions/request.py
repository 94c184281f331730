"""Declares a request for a completion, and which of its parameters an agent can honour."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.output import check_schema
from roost.core.run import Attachment, too_large

MAX_PARTS = 20_000
OWN_TOOLS = "an agent calls its own tools, never the client's"
# For each parameter, the values that ask for nothing, and why no other works.
Refusals = dict[str, tuple[Callable[[Any], bool], str]]
# Those that change what the answer means.
REFUSED: Refusals = {
    "n": (lambda n: n == 1, "a run gives one answer"),
    "tool_choice": (lambda choice: choice in ("auto", "none"), OWN_TOOLS),
    "function_call": (lambda choice: choice in ("auto", "none"), OWN_TOOLS),
    "stop": (lambda stop: not stop, "an agent does not stop at a word"),
    "logprobs": (lambda wanted: not wanted, "an agent has no probabilities to give"),
    "modalities": (lambda kinds: kinds == ["text"], "an agent answers in text"),
}


def unsupported(name: str, why: str) -> RoostError:
    message = f"This value of {name[:100]} cannot be honoured: {why}. Leave it out."
    return RoostError(message, "unsupported_parameter").at(name[:100])


def check_values(given: Json, refused: Refusals, prefix: str = "") -> None:
    for name, (is_harmless, why) in refused.items():
        if given.get(name) is not None and not is_harmless(given[name]):
            raise unsupported(prefix + name, why)


def check_count(messages: object) -> object:
    """Counts the messages unparsed, since parsing a million would hold up the server."""
    count = 0
    for message in messages if isinstance(messages, list) else ():
        content = message.get("content") if isinstance(message, dict) else None
        count += len(content) if content and isinstance(content, list) else 1
        if count > MAX_PARTS:
            raise too_large(f"A history may have {MAX_PARTS:,} messages and parts at most")
    return messages


class Lenient(BaseModel):
    """Ignores unknown fields, since clients send more than any server knows."""

    # Any length limit also makes pydantic refuse half a surrogate pair, which cannot be stored.
    model_config = ConfigDict(str_max_length=2**26)


class Image(Lenient):
    url: str


class Document(Lenient):
    filename: str | None = None
    file_data: str | None = None


class ContentPart(Lenient):
    type: str
    text: str = ""
    image_url: Image | None = None
    file: Document | None = None

    @property
    def is_text(self) -> bool:
        return self.type in ("text", "refusal", "thinking", "reasoning")

    @property
    def source(self) -> str:
        """Gives an image's or a file's URL, or its bare base64."""
        return self.image_url.url if self.image_url else (self.file and self.file.file_data) or ""

    @property
    def name(self) -> str:
        return (self.file and self.file.filename) or ("image" if self.image_url else self.type)

    def attachment(self) -> Attachment:
        head, _, data = self.source.rpartition(",")
        if data and ((self.file and not head) or head.startswith("data:")):
            media_type = head.removeprefix("data:").partition(";")[0] or None
            with suppress(ValidationError):
                return Attachment(name=self.name[-255:], media_type=media_type, data=data)
        raise RoostError(
            f"A part of type {self.type[:40]} cannot be read. Send text, or an image or a file as "
            "a base64 data: URL. Roost fetches no address and keeps no uploads.",
            "unsupported_attachment",
        )


class ChatMessage(Lenient):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: list[ContentPart] = []

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: object) -> object:
        is_bare = content is None or isinstance(content, str)
        return [{"type": "text", "text": content or ""}] if is_bare else content

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content if part.type == "text")

    @property
    def files(self) -> list[ContentPart]:
        return [part for part in self.content if not part.is_text]


class StreamOptions(Lenient):
    include_usage: bool | None = None


class NamedSchema(Lenient):
    description: str | None = None
    schema_: Json | None = Field(None, alias="schema")

    def output_schema(self, kind: str, field: str) -> Json | None:
        """Gives the checked schema for a format of this type. `field` is where a schema is sent."""
        if kind != "json_schema":
            return {"type": "object"} if kind == "json_object" else None
        if self.schema_ is None:
            raise RoostError(f"Invalid request: {field} is required").at(field)
        described = {"description": self.description} if self.description else {}
        try:
            return check_schema(described | self.schema_)
        except ValueError as error:
            raise RoostError(f"Invalid request: {field} {error}").at(field) from None


FormatType = Literal["text", "json_object", "json_schema"]


class ResponseFormat(Lenient):
    type: FormatType = "text"
    json_schema: NamedSchema = NamedSchema(schema=None)


class CompletionRequest(Lenient):
    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True)

    model: str
    """An agent's id."""
    messages: Annotated[list[ChatMessage], Field(min_length=1)]
    """The whole history, of up to 20,000 messages and parts. The last message must be the user's.
    `system` and `developer` messages are put before it, and the agent's own `systemPrompt` stays.
    An `image_url` or a `file` part must hold base64, since Roost fetches no address."""
    stream: bool | None = None
    """Sends the answer as it is written."""
    stream_options: StreamOptions | None = None
    """With `include_usage`, a stream ends with the run's `usage`."""
    response_format: ResponseFormat | None = None
    """Asks for a structured answer, with the type `json_schema` or `json_object`."""
    user: Any = None
    """Keeps apart the chats of people who share a token."""

    @field_validator("messages", mode="before")
    @classmethod
    def _count(cls, messages: object) -> object:
        return check_count(messages)

    def output_schema(self) -> Json | None:
        form = self.response_format or ResponseFormat()
        return form.json_schema.output_schema(form.type, "response_format.json_schema.schema")

    def check(self) -> None:
        check_values(self.model_extra or {}, REFUSED)
        if not self.dialogue or self.dialogue[-1].role != "user":
            raise RoostError(
                "The last message must be the user's. An agent cannot extend an answer."
            )

    @property
    def instructions(self) -> str:
        given = (one.text.strip() for one in self.messages if one.role in ("system", "developer"))
        return "\n\n".join(filter(None, given))

    @property
    def dialogue(self) -> list[ChatMessage]:
        return [one for one in self.messages if one.role not in ("system", "developer")]
