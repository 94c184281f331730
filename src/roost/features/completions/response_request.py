"""Declares a request in the Responses format. What an agent cannot honour is refused by name."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, field_validator

from roost.core.base import Json
from roost.features.completions.request import (
    OWN_TOOLS,
    ChatMessage,
    ContentPart,
    Document,
    FormatType,
    Image,
    Lenient,
    NamedSchema,
    Refusals,
    check_count,
    check_values,
    unsupported,
)

OWN_SETTINGS = "the agent's own settings hold"
NO_UPLOADS = "Roost fetches no address and keeps no uploads, so send a base64 data: URL"
REFUSED: Refusals = {
    "tools": (lambda tools: tools == [], OWN_TOOLS),
    "tool_choice": (lambda choice: choice in ("auto", "none"), OWN_TOOLS),
    "temperature": (lambda value: value == 1, OWN_SETTINGS),
    "top_p": (lambda value: value == 1, OWN_SETTINGS),
    "max_output_tokens": (lambda _: False, OWN_SETTINGS),
    "max_tool_calls": (lambda _: False, OWN_SETTINGS),
    "top_logprobs": (lambda count: count == 0, "an agent has no probabilities to give"),
    "store": (lambda store: store is True, "Roost keeps every run until its session is deleted"),
    "truncation": (lambda how: how == "auto", "an agent shortens a conversation that is too long"),
    "service_tier": (lambda tier: tier in ("auto", "default"), "Roost has no tiers"),
    "conversation": (lambda _: False, "use previous_response_id to go on"),
    # The reasoning that this would carry from turn to turn stays in the session.
    "include": (
        lambda names: names in ([], ["reasoning.encrypted_content"]),
        "a response has only the agent's text and reasoning",
    ),
}
# Every value of these is met, since they ask for nothing that shows in an agent's answer.
ALWAYS_MET = ("parallel_tool_calls", "prompt_cache_key")
# The same as `REFUSED`, for the fields of an object.
REFUSED_WITHIN: dict[str, Refusals] = {
    "reasoning": {
        "effort": (lambda _: False, OWN_SETTINGS),
        "summary": (lambda detail: detail == "auto", OWN_SETTINGS),
    },
    "stream_options": {"include_obfuscation": (lambda pads: not pads, "Roost pads no event")},
    "text": {"verbosity": (lambda level: level == "medium", OWN_SETTINGS)},
}


class Open(Lenient):
    """Keeps unknown fields, so that they can be refused by name."""

    model_config = ConfigDict(extra="allow")


class InputPart(Lenient):
    type: str
    text: str = ""
    image_url: str | None = None
    filename: str | None = None
    file_data: str | None = None
    file_id: str | None = None
    file_url: str | None = None

    def as_chat(self, field: str) -> ContentPart:
        for name in ("file_id", "file_url"):
            if getattr(self, name):
                raise unsupported(f"{field}.{name}", NO_UPLOADS)
        match self.type:
            case "input_text" | "output_text" | "text" | "refusal":
                return ContentPart(type="text", text=self.text)
            case "input_image" if (self.image_url or "").startswith("data:"):
                return ContentPart(type=self.type, image_url=Image(url=self.image_url or ""))
            case "input_image":
                raise unsupported(f"{field}.image_url", NO_UPLOADS)
            case "input_file":
                file = Document(filename=self.filename, file_data=self.file_data)
                return ContentPart(type=self.type, file=file)
        raise unsupported(f"{field}.type", "an agent reads text, images and files")


class InputItem(Lenient):
    type: str | None = None
    id: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: list[InputPart] = []

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: object) -> object:
        is_bare = content is None or isinstance(content, str)
        return [{"type": "input_text", "text": content or ""}] if is_bare else content

    @property
    def reference(self) -> str | None:
        """Gives the id of the earlier item that this one stands for, if it does."""
        return self.id if self.type in ("item_reference", None) and not self.role else None

    def as_chat(self, field: str) -> ChatMessage:
        if self.type not in ("message", None):
            raise unsupported(f"{field}.type", f"only messages are read, and {OWN_TOOLS}")
        if self.role is None:
            raise unsupported(field, "a message needs a role")
        parts = [one.as_chat(f"{field}.content.{at}") for at, one in enumerate(self.content)]
        return ChatMessage(role=self.role, content=parts)


class TextFormat(NamedSchema):
    type: FormatType = "text"
    name: str | None = None
    strict: bool | None = None


class TextOptions(Open):
    format: TextFormat | None = None


class ResponseRequest(Open):
    model_config = ConfigDict(use_attribute_docstrings=True)

    model: str
    """An agent's id."""
    input: Annotated[list[InputItem], Field(min_length=1)]
    """Text, or messages with `input_text`, `input_image` and `input_file` parts. Files must be in
    base64. An earlier response's items may be sent whole, or as `item_reference`."""
    instructions: str | None = None
    """A system message for this response alone."""
    previous_response_id: str | None = None
    """Goes on in that response's session. A second branch from the same response, or another
    agent, gets a new session with a recap."""
    stream: bool | None = None
    """Sends the answer as it is written."""
    background: bool | None = None
    """Answers at once, while the run goes on. With `stream`, leaving cancels nothing."""
    text: TextOptions | None = None
    """Its `format` asks for a structured answer."""
    reasoning: Open | None = None
    """Only `summary: auto` is taken, since the agent's own settings hold."""
    stream_options: Open | None = None
    """Only `include_obfuscation: false` is taken."""
    metadata: (
        Annotated[
            dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]],
            Field(max_length=16),
        ]
        | None
    ) = None
    """Up to 16 texts by name, which Roost keeps and gives back."""
    user: Any = None
    """Keeps apart the chats of people who share a token."""
    safety_identifier: Any = None
    """Does the same as `user`."""

    @field_validator("input", mode="before")
    @classmethod
    def _as_items(cls, items: object) -> object:
        return [{"role": "user", "content": items}] if type(items) is str else check_count(items)

    @property
    def format(self) -> TextFormat:
        return (self.text and self.text.format) or TextFormat(schema=None)

    def output_schema(self) -> Json | None:
        return self.format.output_schema(self.format.type, "text.format.schema")

    def check(self) -> None:
        _check_fields(self, REFUSED | dict.fromkeys(ALWAYS_MET, (lambda _: True, "")), "")
        for name, refused in REFUSED_WITHIN.items():
            if given := getattr(self, name):
                _check_fields(given, refused, f"{name}.")


def check_query(query: list[tuple[str, str]]) -> None:
    """Refuses what a request for a stored response asks for, and cannot have."""
    for written, value in query:
        name = written.removesuffix("[]")
        if name == "include":
            check_values({name: [value]}, REFUSED)
        elif name == "include_obfuscation":
            check_values({name: value != "false"}, REFUSED_WITHIN["stream_options"])


def _check_fields(given: Open, refused: Refusals, prefix: str) -> None:
    extra = given.model_extra or {}
    check_values(extra, refused, prefix)
    for name, value in extra.items():
        if value is not None and name not in refused:
            raise unsupported(prefix + name, "Roost does not have this parameter")
