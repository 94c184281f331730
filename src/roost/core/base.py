"""Holds what the other core types are built from."""

import operator
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator
from pydantic.alias_generators import to_camel

Json = dict[str, Any]
_path = lru_cache(maxsize=1024)(Path)
# Each turn brings a host the same sixty paths, and parsing them was most of reading it.
KnownPath = Annotated[
    Path,
    PlainValidator(
        lambda it: it if isinstance(it, Path) else _path(it), json_schema_input_type=str
    ),
    PlainSerializer(str, when_used="json"),
]


def omitted(default: Any = None) -> Any:
    """Makes a field that stays out of the JSON while it has this value."""
    return Field(default, exclude_if=partial(operator.eq, default))


class Record(BaseModel):
    """Holds an immutable value whose JSON keys are its field names."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True)


class CamelRecord(Record):
    """Holds an immutable value that is snake_case in Python and camelCase in YAML and JSON."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, use_attribute_docstrings=True
    )


class Settings(CamelRecord):
    """Holds something that a person writes, so an unknown key or a wrong type is an error."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Body(Settings):
    """Holds something that a caller sends."""

    # Any length limit also makes pydantic refuse half a surrogate pair, which cannot be stored.
    model_config = ConfigDict(str_max_length=2**26)


def _is_a_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ValueError("must be an IANA time zone, such as Europe/Berlin or UTC") from None
    return name


Zone = Annotated[str, AfterValidator(_is_a_zone)]
