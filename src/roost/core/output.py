"""Checks an output schema, and reads an answer as a value that meets it.

Callers write the schemas and models the answers, and the validator cannot be interrupted. So its
work is counted first, and what would take long is refused.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import unquote

from pydantic import AfterValidator

from roost.core.base import Json
from roost.core.lenient_json import as_object, as_text, parse, tidy

if TYPE_CHECKING:
    from jsonschema_rs import Validator

MAX_CHARACTERS = 100_000
MAX_LEVELS = 20
MAX_SCHEMA_STEPS = 20_000
MAX_ANSWER_STEPS = 300_000
# Wording the faults costs a hundred times as much as finding that there is one.
MAX_WORDED_STEPS = 20_000
# For all of a schema's compiled patterns together.
PATTERN_BYTES = 8 * 2**20
MAX_BACKTRACKS = 100_000
MAX_FAULTS = 10

# The keywords that hold schemas: for the value itself, and for what is in it.
_SAME_VALUE = (
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("dependentSchemas", "dependencies"),
)
_EACH_MEMBER = ("additionalProperties", "patternProperties", "unevaluatedProperties")
_EACH_ITEM = ("items", "prefixItems", "additionalItems", "contains", "unevaluatedItems")
_NAMED = (
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *("$defs", "definitions"),
)
_HOLDERS = {*_SAME_VALUE, *_EACH_MEMBER, *_EACH_ITEM, *_NAMED, "propertyNames"}
_BACKREFERENCE = re.compile(r"(?<!\\)(?:\\\\)*\\[1-9kg]|\(\?P[=>]")
_LOOKAROUND = re.compile(r"\(\?<?[=!>]|\\[bB]|[*+?}]\+")
_FENCED = re.compile(r"^```[a-zA-Z]*[ \t]*\n", re.MULTILINE)


class TooCostly(Exception):
    """Says that validating would take more steps than are allowed."""


def check_schema(schema: Json) -> Json:
    """Gives the schema back, or raises a `ValueError` that says what is wrong with it."""
    try:
        text = json.dumps(tidy(schema), ensure_ascii=False)
    except TypeError:
        raise ValueError("must hold only JSON values. In YAML, put a date in quotes") from None
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"may have {MAX_CHARACTERS:,} characters at most")
    checked: Json = json.loads(text)
    parts = list(_parts(checked))
    known, counter = set(map(id, parts)), _StepCounter(checked, MAX_SCHEMA_STEPS)
    for part in parts:
        _check_part(checked, part, known)
    try:
        for part in parts:
            counter.visit(part, None)
    except (TooCostly, RecursionError):
        raise ValueError("has references that go in a circle, or that multiply too often") from None
    _validator(checked)
    return checked


OutputSchema = Annotated[Json, AfterValidator(check_schema)]


def read_output(schema: Json, answer: str) -> Any:
    """Gives the answer's value, or raises a `ValueError` that says what is wrong with it."""
    value, counter = _value_in(answer), _StepCounter(schema, MAX_ANSWER_STEPS)
    try:
        counter.visit(schema, value)
    except (TooCostly, RecursionError):
        raise ValueError("It is too large or too deeply nested to be checked.") from None
    validator = _validator(schema)
    if validator.is_valid(value):
        return value
    if counter.steps > MAX_WORDED_STEPS:
        raise ValueError("It has too many parts to say which are wrong.")
    faults = islice(validator.iter_errors(value), MAX_FAULTS)
    raise ValueError(" ".join(_fault(one.instance_path, one.message) + "." for one in faults))


def as_json(output: Any) -> str:
    return json.dumps(output, ensure_ascii=False)


def target_of(schema: Json, reference: object) -> Any:
    """Gives what a `$ref` names within the schema, or None."""
    start, *steps = unquote(as_text(reference)).split("/")
    found: Any = schema if start == "#" else None
    for step in steps:
        named = {str(n): item for n, item in enumerate(found)} if type(found) is list else found
        found = as_object(named).get(step.replace("~1", "/").replace("~0", "~"))
    return found


def _held(schema: Json, *keywords: str) -> list[Json]:
    """Lists the schemas directly under these keywords."""
    found: list[Any] = []
    for keyword in schema.keys() & keywords:
        value = schema[keyword]
        if keyword in _NAMED:
            found += as_object(value).values()
        else:
            found += value if type(value) is list else [value]
    return [one for one in found if type(one) is dict]


def _parts(schema: Json, level: int = 0) -> Iterator[Json]:
    if level > MAX_LEVELS:
        raise ValueError(f"is nested more than {MAX_LEVELS} levels deep")
    yield schema
    for part in _held(schema, *_HOLDERS):
        yield from _parts(part, level + 1)


def _check_part(schema: Json, part: Json, known: set[int]) -> None:
    if "$ref" in part:
        target = target_of(schema, part["$ref"])
        if id(target) not in known and not isinstance(target, bool):
            raise ValueError(
                f"has the $ref {str(part['$ref'])[:100]}. Roost fetches nothing, so each must "
                "name a part of the schema itself, such as #/$defs/item"
            )
    # With these a reference can mean something other than its path.
    for keyword in ("$dynamicRef", "$recursiveRef", *(() if part is schema else ("$id", "id"))):
        if keyword in part:
            raise ValueError(f"has {keyword} in one of its parts. Use $ref, with a path")
    for pattern in _patterns(part):
        if _BACKREFERENCE.search(pattern):
            raise ValueError(f"has a backreference, which can be very slow, in {pattern[:100]}")


def _patterns(part: Json) -> list[str]:
    found = [as_text(part.get("pattern")), *as_object(part.get("patternProperties"))]
    return list(filter(None, found))


def _validator(schema: Json) -> "Validator":
    import jsonschema_rs  # Every command loads this module.

    # The limit holds for each piece that is compiled, and a lookaround is a piece of its own.
    pieces = sum(len(_LOOKAROUND.split(one)) for part in _parts(schema) for one in _patterns(part))
    size = PATTERN_BYTES // max(1, pieces)
    limits = jsonschema_rs.FancyRegexOptions(backtrack_limit=MAX_BACKTRACKS, size_limit=size)
    try:
        return jsonschema_rs.validator_for(
            schema, validate_formats=True, pattern_options=limits, offline=True
        )
    except jsonschema_rs.ValidationError as error:
        fault = _fault(error.instance_path, error.message)
        if error.message.endswith('"regex"'):
            fault += ", or it repeats too much to be quick"
        raise ValueError(f"is not a valid JSON Schema. {fault}") from None
    except jsonschema_rs.ReferencingError as error:
        raise ValueError(f"is not a valid JSON Schema. {str(error)[:200]}") from None


def _fault(path: list[str | int], message: str) -> str:
    """Words a fault. A message quotes the value first, and says what is wrong at its end."""
    said = message if len(message) <= 300 else f"{message[:100]}…{message[-200:]}"
    return f"At /{'/'.join(map(str, path))[:200]}: {said}"


def _value_in(answer: str) -> Any:
    """Reads the JSON. Models like to put it in a code block, or after a sentence."""
    fenced = [block.partition("\n```")[0] for block in _FENCED.split(answer + " ")[1:]]
    bracketed = [
        answer[answer.find(left) : answer.rfind(right) + 1] for left, right in ("{}", "[]")
    ]
    for text in (answer, *reversed(fenced), max(bracketed, key=len)):
        with suppress(ValueError):
            return tidy(parse(text))
    raise ValueError("It is not JSON.")


class _StepCounter:
    """Counts the most steps that validating a value can take, and raises `TooCostly`."""

    def __init__(self, schema: Json, limit: int) -> None:
        self._schema = schema
        self._limit = limit
        self.steps = 0

    def visit(self, part: Any, value: Any) -> None:
        if type(part) is not dict:
            return
        choices = part.get("enum")
        self._spend(1 + (len(choices) // 100 if type(choices) is list else 0))
        same = _held(part, *_SAME_VALUE)
        if "$ref" in part:
            same.append(target_of(self._schema, part["$ref"]))
        # To learn what is unevaluated, the validator goes through these once more.
        is_repeated = "unevaluatedProperties" in part or "unevaluatedItems" in part
        for one in same * (2 if is_repeated else 1):
            self.visit(one, value)
        if type(value) is str:
            self._match(as_text(part.get("pattern")), value)
        elif type(value) is list:
            self._spend(len(value) // 10)
            for one in _held(part, *_EACH_ITEM):
                for item in value:
                    self.visit(one, item)
        elif type(value) is dict:
            self._visit_members(part, value)

    def _visit_members(self, part: Json, value: Json) -> None:
        named, others = as_object(part.get("properties")), _held(part, *_EACH_MEMBER)
        self._spend(len(value))
        for name, member in value.items():
            self.visit(part.get("propertyNames"), name)
            for pattern in as_object(part.get("patternProperties")):
                self._match(pattern, name)
            for one in (named.get(name), *others):
                self.visit(one, member)

    def _match(self, pattern: str, text: str) -> None:
        if _LOOKAROUND.search(pattern):  # It is matched by backtracking, which may read on anew.
            self._spend((len(text) ** 2 + MAX_BACKTRACKS) // 1000)
        self._spend(1 + len(text) // (10 if pattern else 1000))

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > self._limit:
            raise TooCostly
