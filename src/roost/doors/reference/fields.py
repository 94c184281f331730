"""Puts the fields of a JSON Schema into words: their types, bounds and defaults."""

import json
from collections.abc import Callable

from roost.core.base import Json
from roost.doors.reference.markdown import alternatives, line

# Gives the words for a model that a schema refers to, usually a link.
Refer = Callable[[str], str]
TYPES = {"string": "text", "integer": "whole number", "boolean": "`true` or `false`"}
FORMATS = {"date-time": "time, in ISO 8601", "date": "date, as YYYY-MM-DD"}
# A bound this large only keeps a value storable.
NO_REAL_LIMIT = 2**22


def field_row(name: str, field: Json, is_required: bool, refer: Refer) -> list[str]:
    """Describes a field that people write: its name, its value and its meaning."""
    meaning = line(field.get("description", ""))
    default = field.get("default")
    if is_required:
        meaning = f"**Required.** {meaning}"
    elif not (default in (None, "", []) or isinstance(default, dict) or "Default" in meaning):
        meaning = f"{meaning} Default: {literal(default)}."
    return [f"`{name}`", value_of(field, refer), meaning.strip()]


def written_rows(model: Json, refer: Refer) -> list[list[str]]:
    """Describes the fields of what callers send, those that are required first."""
    required = model.get("required", [])
    fields = sorted(model.get("properties", {}).items(), key=lambda one: one[0] not in required)
    return [field_row(name, field, name in required, refer) for name, field in fields]


def given_rows(model: Json, refer: Refer) -> list[list[str]]:
    """Describes the fields of what Roost gives, where null matters and defaults do not."""
    rows = []
    for name, field in model.get("properties", {}).items():
        or_null = ", or null" if {"type": "null"} in field.get("anyOf", []) else ""
        meaning = line(field.get("description", ""))
        rows.append([f"`{name}`", value_of(field, refer) + or_null, meaning])
    return rows


def value_of(schema: Json, refer: Refer) -> str:
    if "$ref" in schema:
        return refer(schema["$ref"].rpartition("/")[2])
    if options := schema.get("anyOf") or schema.get("oneOf"):
        words = [value_of(option, refer) for option in options if option != {"type": "null"}]
        return ", or ".join(dict.fromkeys(words))
    if "const" in schema or "enum" in schema:
        return alternatives([literal(one) for one in schema.get("enum") or [schema["const"]]])
    kind = schema.get("type", "any value")
    if isinstance(kind, list):  # The loader takes a number or a boolean there as text.
        return "text"
    if kind == "array":
        words_for_list = f"list of {value_of(item, refer)}" if (item := schema.get("items")) else ""
        return (words_for_list or "list") + _bounds(schema, "minItems", "maxItems")
    if kind == "object":
        values = schema.get("additionalProperties")
        if not values or values is True:
            return "object"
        keys = value_of(schema["propertyNames"], refer) if "propertyNames" in schema else "names"
        return f"map from {keys} to {value_of(values, refer)}"
    if kind == "string":
        length = _bounds(schema | {"minLength": None}, "minLength", "maxLength", " characters")
        return FORMATS.get(schema.get("format", ""), f"text{length}")
    return TYPES.get(kind, str(kind)) + _bounds(schema, "minimum", "maximum")


def literal(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _bounds(schema: Json, low_key: str, high_key: str, unit: str = "") -> str:
    low, high, above = schema.get(low_key), schema.get(high_key), schema.get("exclusiveMinimum")
    words = []
    if above is not None:
        words.append(f"above {above:,.10g}")
    if low is not None:
        words.append(f"at least {low:,.10g}")
    if high is not None and high < NO_REAL_LIMIT:
        words.append(f"at most {high:,.10g}")
    return f" ({', '.join(words)}{unit})" if words else ""
