"""Writes the reference of the routes as Markdown."""

import inspect
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from fastapi.openapi.utils import get_openapi
from starlette.routing import BaseRoute, Route, WebSocketRoute

from roost.core.base import Json
from roost.doors.reference import codes, events
from roost.doors.reference.arguments import MEANINGS
from roost.doors.reference.fields import given_rows, value_of, written_rows
from roost.doors.reference.groups import GROUPS, group_of, who_may_call
from roost.doors.reference.markdown import link, page, paragraphs, table

INTRODUCTION = """\
These are the routes of a Roost server. Send a token as `Authorization: Bearer TOKEN`, and a body as
JSON. The node's owner has every role. A list has only what its caller may see, and a thing that
the caller may not see gives 404."""
OTHER = "Other routes"
METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]


class Entry(NamedTuple):
    """Holds one route. `details` is its part of the OpenAPI document, if it is in that."""

    method: str
    path: str
    who: str
    details: Json

    @property
    def name(self) -> str:
        return f"{self.method} {self.path}"


class RouteReference:
    def __init__(self, routes: Sequence[BaseRoute]) -> None:
        document = get_openapi(title="Roost", version="0", routes=routes)
        self._models: Json = document["components"]["schemas"]
        self._mentioned: dict[str, bool] = {}  # By name: whether callers write it.
        self.entries = sorted(_entries(routes, document["paths"]), key=_order)
        self.events = dict(events.schemas())

    def markdown(self, preface: str = "") -> str:
        groups: dict[str, list[Entry]] = {name: [] for name in (*GROUPS, OTHER)}
        for entry in self.entries:
            groups[group_of(entry.path) or OTHER].append(entry)
        blocks = ["# Routes", preface, INTRODUCTION]
        for name, entries in groups.items():
            if entries:
                blocks += [f"## {name}", *(part for one in entries for part in self._route(one))]
        return page([*blocks, *self._events(), *codes.sections(), *self._objects()])

    def _route(self, entry: Entry) -> Iterator[str]:
        details, written = entry.details, partial(self._refer, is_written=True)
        yield f"### `{entry.name}`"
        yield from paragraphs(details.get("description", ""))
        yield f"**Who:** {entry.who}.{self._answer(details)}"
        for title, model in self._inputs(details).items():
            fields = {
                name: {"description": MEANINGS[title].get(name, "")} | field
                for name, field in model.get("properties", {}).items()
            }
            rows = written_rows(model | {"properties": fields}, written)
            yield table([title, "Value", "Meaning"], rows)

    def _inputs(self, details: Json) -> dict[str, Json]:
        """Gives the schemas of the route's body, query and headers."""
        body = _json_of(details.get("requestBody", {}))
        reference = body.get("anyOf", [body])[0].get("$ref", "")
        inputs = {"Body": self._models.get(reference.rpartition("/")[2], {})}
        for place in "query", "header":
            given = [one for one in details.get("parameters", []) if one["in"] == place]
            inputs[place.title()] = {
                "properties": {one["name"]: one["schema"] for one in given},
                "required": [one["name"] for one in given if one["required"]],
            }
        return inputs

    def _answer(self, details: Json) -> str:
        for status, response in details.get("responses", {}).items():
            if status.startswith("2") and (schema := _json_of(response)):
                return f" **Gives:** {status}, {value_of(schema, self._refer)}."
        return ""

    def _events(self) -> Iterator[str]:
        yield "## Events"
        yield "A run's stream is made of these. Ignore any type or field that you do not know."
        for heading, schema in self.events.items():
            self._models = schema.get("$defs", {}) | self._models
            yield f"### {heading}"
            yield from paragraphs(schema.get("description", ""))
            yield table(["Field", "Value", "Meaning"], given_rows(schema, self._refer))

    def _objects(self) -> Iterator[str]:
        """Describes each model that was mentioned, and those that it mentions in turn."""
        described: dict[str, str] = {}
        while waiting := [name for name in self._mentioned if name not in described]:
            for name in waiting:
                model, is_written = self._models[name], self._mentioned[name]
                refer = partial(self._refer, is_written=is_written)
                rows = (written_rows if is_written else given_rows)(model, refer)
                described[name] = table(["Field", "Value", "Meaning"], rows)
        yield "## Objects"
        for name in sorted(described):
            yield from (f"### {name} object", described[name])

    def _refer(self, name: str, is_written: bool = False) -> str:
        if not self._models[name].get("properties"):
            return "object"
        self._mentioned.setdefault(name, is_written)
        return link(name, f"{name} object")


def _entries(routes: Sequence[BaseRoute], paths: Json) -> Iterator[Entry]:
    for route in routes:
        if not isinstance(route, Route | WebSocketRoute):
            continue
        path, docstring = route.path_format, inspect.getdoc(route.endpoint)
        served = (route.methods or ()) if isinstance(route, Route) else ()
        method = ", ".join(one for one in METHODS if one in served) or "WebSocket"
        who = who_may_call(f"{method} {path}", getattr(route.endpoint, "needs", None))
        if isinstance(route, Route) and route.include_in_schema:
            yield Entry(method, path, who, paths[path][method.lower()])
        elif docstring and group_of(path) and not path.endswith("/"):
            # The web page's own routes are in no group, since no other program should use them.
            yield Entry(method, path, who, {"description": docstring})


def _order(entry: Entry) -> tuple[str, int]:
    return entry.path, METHODS.index(entry.method) if entry.method in METHODS else 0


def _json_of(body: Json) -> Json:
    schema: Json = body.get("content", {}).get("application/json", {}).get("schema", {})
    return schema
