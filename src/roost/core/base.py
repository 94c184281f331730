"""What the other core types are built from."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

Json = dict[str, Any]


def omitted(default: Any = None) -> Any:
    """A field that stays out of the JSON while it has this value."""
    return Field(default, exclude_if=lambda value: value == default)


class Record(BaseModel):
    """An immutable value whose JSON keys are its field names."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True)


class CamelRecord(Record):
    """An immutable value that is snake_case in Python and camelCase in YAML and JSON."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, use_attribute_docstrings=True
    )


class Settings(CamelRecord):
    """Something a person writes, so an unknown key or a wrong type is an error."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Body(Settings):
    """Something a caller sends."""

    # Any length limit also makes pydantic refuse half a surrogate pair, which cannot be stored.
    model_config = ConfigDict(str_max_length=2**26)
