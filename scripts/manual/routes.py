"""Gives the reference of the routes that a node serves, and finds what it leaves undescribed."""

import ast
import asyncio
import tempfile
from collections.abc import Iterator
from pathlib import Path

import roost
from roost import Agent, Config, Roost
from roost.doors.reference import codes
from roost.doors.reference.text import RouteReference


def route_reference() -> RouteReference:
    async def of_a_node(home: str) -> RouteReference:
        config = Config(agents=[Agent(id="idle", runtime="inbox")])
        async with Roost(config, home=home) as node:
            return RouteReference(node.app.routes)

    with tempfile.TemporaryDirectory() as home:
        return asyncio.run(of_a_node(home))


def undescribed(reference: RouteReference) -> Iterator[str]:
    for entry in reference.entries:
        if not entry.details.get("description"):
            yield f"the route `{entry.name}`"
    for heading, schema in reference.events.items():
        if not schema.get("description"):
            yield heading.replace("Event", "the event")
    of_requests = {code for meanings in codes.OF_REQUESTS.values() for code in meanings}
    for error, code in sorted(set(_raised_codes())):
        known = of_requests if error == "RoostError" else codes.OF_RUNS
        if code not in known and not code.endswith("_not_found"):
            yield f"the code `{code}`, in doors/reference/codes.py,"


def _raised_codes() -> Iterator[tuple[str, str]]:
    """Finds the codes that the source gives a failed run, or a refusal with a status of its own."""
    for path in Path(roost.__file__).parent.rglob("*.py"):
        source = path.read_text()
        if "RunFailed" not in source and "RoostError" not in source:
            continue
        module = ast.parse(source)
        constants = dict(_constants(module))
        for node in ast.walk(module):
            match node:
                case ast.Call(ast.Name("RunFailed" | "Refusal" as error), [_, code, *_]):
                    pass
                case ast.Call(ast.Name("RoostError" as error), [_, code, ast.Constant()]):
                    pass
                case _:
                    continue
            match code:
                case ast.Constant(str(text)):
                    yield error, text
                case ast.Name(name) if name in constants:
                    yield error, constants[name]


def _constants(module: ast.Module) -> Iterator[tuple[str, str]]:
    for statement in module.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant(str(text))):
                yield name, text
