"""Says what each model takes, from the table in models.toml."""

import re
import tomllib
from functools import cache, lru_cache
from importlib.resources import files
from typing import Literal

from pydantic import ConfigDict

from roost.core.base import Json, Record
from roost.core.settings.provider import Api

# As in `anthropic/claude-…` at OpenRouter, and `us.anthropic.claude-…` at Bedrock.
_VENDOR_PREFIX = re.compile(r"^(.*/)?([a-z-]+\.)*")


class Model(Record):
    """Says what one model takes. None stands for unknown."""

    model_config = ConfigDict(extra="forbid")

    api: Api | None = None
    """The API to use at a provider that has several."""
    images: bool = True
    pdfs: bool = True
    thinking: tuple[Literal["adaptive", "enabled", "disabled"], ...] | None = None
    efforts: tuple[str, ...] | None = None
    """From the lowest to the highest."""
    effort_as_budget: bool = False
    """It has no levels of effort, so each stands for a budget of thinking."""
    output: int | None = None
    """The most tokens in one answer."""
    default_output: int | None = None
    """What to ask for in place of `output`, where an API demands a limit."""
    limit_field: str = "max_tokens"
    """The name of the output limit in Chat Completions."""
    window: int | None = None
    """The most tokens of input, where the price list has none or counts the output in."""
    tools: int | None = None
    """The most tools in one request."""
    cache_marks: bool = False
    """It caches only what a request marks."""
    system_as_input: bool = False
    """It does not cache `instructions`, so the system prompt goes first in `input`."""
    schema_references: bool = True
    """It understands `$ref` in a tool's schema."""
    output_schema: Literal["always", "without_tools"] | None = None
    """When its provider can hold its answer to a schema."""
    plain_arguments: bool = False
    """The name of a tool's argument may hold only letters, digits and `_.-`."""
    short_call_ids: bool = False
    """A tool call's id must be nine letters and digits."""
    user_after_tool: bool = True
    """A user's message may follow a tool's result."""


@lru_cache(maxsize=256)
def model_named(name: str) -> Model:
    bare = _VENDOR_PREFIX.sub("", name.lower(), count=1)
    fields: Json = {}
    for row in _rows():
        if re.match(row["names"], bare):
            fields |= row
    fields.pop("names", None)
    return Model(**fields)


@cache
def _rows() -> list[Json]:
    table = files(__package__).joinpath("models.toml").read_text(encoding="utf-8")
    rows: list[Json] = tomllib.loads(table)["models"]
    return rows
