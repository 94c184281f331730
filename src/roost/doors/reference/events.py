"""Describes the types of event, from their classes."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise

from roost.core import events
from roost.core.base import Json
from roost.core.events import Event

KINDS = [kind for kind in Event.__subclasses__() if kind.__module__ == events.__name__]


def schemas() -> Iterator[tuple[str, Json]]:
    """Gives the heading and the JSON Schema of each type, less the fields that the heading has."""
    docstrings = _field_docstrings()
    for kind in KINDS:
        schema = kind.model_json_schema(mode="serialization")
        fields = schema["properties"]
        heading = f"Event `{kind.model_fields['type'].default}`"
        fields.pop("type", None)
        if "const" in fields.get("subtype", {}):
            heading += f", subtype `{fields.pop('subtype')['const']}`"
        for name, field in fields.items():
            field["description"] = docstrings.get((kind.__name__, name), "")
        yield heading, schema


def _field_docstrings() -> dict[tuple[str, str], str]:
    """Reads them here, since having pydantic do it would slow the start of every command."""
    found = {}
    for model in ast.parse(inspect.getsource(events)).body:
        if isinstance(model, ast.ClassDef):
            for pair in pairwise(model.body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[model.name, name] = text
    return found
