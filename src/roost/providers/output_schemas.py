"""Gives a provider the part of an output schema that it can hold its model to.

That is the answer's shape. The prompt has the whole schema, and the engine checks the rest.
"""

from collections.abc import Iterator

from roost.config.data.models import Model
from roost.config.data.presets import dialect_of
from roost.core.base import Json
from roost.core.output import target_of
from roost.core.settings.provider import LOCAL, Endpoint
from roost.providers.calls import ModelCall

# The lowest of the providers' limits.
MAX_LEVELS = 10
MAX_PARTS = 1000
MAX_OPTIONAL = 24
MAX_UNIONS = 16
# A shape that left these out could forbid members that the schema asks for.
_NOT_EXPRESSIBLE = {
    *("allOf", "if", "patternProperties", "prefixItems", "unevaluatedProperties"),
    *("dependencies", "dependentRequired", "dependentSchemas"),
}
_SHAPING = {"type", "properties", "required", "items", "enum", "const", "anyOf", "oneOf", "$ref"}


class NoShape(Exception):
    """Says that providers cannot express the schema."""


def fit_output_schema(endpoint: Endpoint, model: Model, call: ModelCall) -> Json | None:
    """Gives the schema to send, or None where the provider has no way to keep to it."""
    # A local server's grammar would leave the model no way to call a tool.
    is_local = endpoint.name == LOCAL or dialect_of(endpoint).has_grammars
    takes = "without_tools" if is_local and endpoint.api == "openai" else model.output_schema
    if call.output_schema is None or not takes or (call.tools and takes == "without_tools"):
        return None
    try:
        shape = _Shaper(call.output_schema).shape(call.output_schema, 0)
    except NoShape:
        return None
    unions = sum("anyOf" in part for part in _parts(shape))
    is_simple = _count_optional(shape) <= MAX_OPTIONAL and unions <= MAX_UNIONS
    return shape if shape.get("type") == "object" and is_simple else None


def openai_format(shape: Json) -> Json:
    """Words a shape for OpenAI, whose strict mode has no optional members."""
    return {"name": "answer", "schema": shape, "strict": not _count_optional(shape)}


class _Shaper:
    def __init__(self, schema: Json) -> None:
        self._schema = schema
        self._count = 0

    def shape(self, part: object, level: int) -> Json:
        """Gives the shape, with references replaced. A recursive one ends at `MAX_LEVELS`."""
        self._count += 1
        is_too_large = level > MAX_LEVELS or self._count > MAX_PARTS
        if is_too_large or not isinstance(part, dict) or _NOT_EXPRESSIBLE & part.keys():
            raise NoShape
        shaping = _SHAPING & part.keys()
        if shaping == {"$ref"}:
            return self.shape(target_of(self._schema, part["$ref"]), level + 1)
        if shaping in ({"anyOf"}, {"oneOf"}):
            return {"anyOf": [self.shape(one, level + 1) for one in part[shaping.pop()]]}
        if shaping & {"$ref", "anyOf", "oneOf"}:
            raise NoShape
        if shaping & {"enum", "const"}:
            return self._choice([part["const"]] if "const" in part else part["enum"])
        if isinstance(kinds := part.get("type"), list):
            return {"anyOf": [self.shape(part | {"type": kind}, level + 1) for kind in kinds]}
        return self._typed(part, level)

    def _choice(self, values: list[object]) -> Json:
        self._count += len(values)
        kinds = {type(value) for value in values}
        if self._count > MAX_PARTS or kinds not in ({str}, {int}):
            raise NoShape
        return {"type": "string" if kinds == {str} else "integer", "enum": values}

    def _typed(self, part: Json, level: int) -> Json:
        match part.get("type"):
            case None:
                raise NoShape
            case "array":
                return {"type": "array", "items": self.shape(part.get("items"), level + 1)}
            case "object":
                return self._object(part, level)
            case kind:
                return {"type": kind}

    def _object(self, part: Json, level: int) -> Json:
        """Closes the object, as providers demand, unless it is meant to have other members."""
        named, required = part.get("properties", {}), part.get("required", [])
        if not named or part.get("additionalProperties", False) is not False:
            raise NoShape
        if not named.keys() >= set(required):
            raise NoShape
        shapes = {name: self.shape(one, level + 1) for name, one in named.items()}
        closed = {"required": required, "additionalProperties": False}
        return {"type": "object", "properties": shapes, **closed}


def _parts(shape: Json) -> Iterator[Json]:
    yield shape
    items = [shape["items"]] if "items" in shape else []
    for part in (*shape.get("properties", {}).values(), *shape.get("anyOf", ()), *items):
        yield from _parts(part)


def _count_optional(shape: Json) -> int:
    objects = (part for part in _parts(shape) if "properties" in part)
    return sum(len(part["properties"]) - len(part["required"]) for part in objects)
