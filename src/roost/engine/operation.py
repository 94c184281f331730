"""Declares an operation: one typed method, which its route and its tools all call."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, create_model

from roost.core.access import Role
from roost.core.base import CamelRecord, Json, Record
from roost.core.errors import Forbidden
from roost.core.permissions.policy import Access
from roost.core.runtime import OperationTool
from roost.engine.access.principals import Principals
from roost.engine.engine import Caller, Engine
from roost.engine.feature import Feature
from roost.engine.runs.tools import AgentTool, Invocation

MAX_INTEGER = 2**63 - 1
Limit = Annotated[int, Field(ge=1, le=1000)]
Cursor = Annotated[int | None, Field(ge=0, le=MAX_INTEGER)]
Method = Callable[..., Awaitable[Any]]
# A role is one in the operation's `namespace` argument. With "anyone", the method checks itself.
Needs = Role | Literal["owner", "anyone"]
# Not strict, since models write "5" for 5.
_LENIENT = ConfigDict(extra="forbid", allow_inf_nan=False, str_max_length=2**26)


class _CamelArguments(CamelRecord):
    model_config = _LENIENT


class _Arguments(Record):
    model_config = _LENIENT


@dataclass(frozen=True)
class Operation:
    """Wraps a feature's method, and checks the caller's role before each call."""

    method: Method
    needs: Needs
    route: str | None
    status: int
    reads_only: bool
    feature: object = None

    def __get__(self, feature: object, _: type) -> Self:
        return replace(self, feature=feature)

    async def __call__(self, caller: Caller, **arguments: Any) -> Any:
        if self.needs == "owner":
            if not caller.principal.is_owner:
                raise Forbidden("Only the node's owner may do this.")
        elif self.needs != "anyone":
            await caller.engine.check_namespace(
                caller.principal, arguments["namespace"], self.needs
            )
        return await self.method(self.feature, caller, **arguments)

    @property
    def name(self) -> str:
        return self.method.__name__

    @property
    def description(self) -> str:
        return inspect.getdoc(self.method) or ""

    @property
    def parameters(self) -> list[inspect.Parameter]:
        return _parameters(self.method)

    def arguments(self, base: type[BaseModel], without: tuple[str, ...] = ()) -> type[BaseModel]:
        """Makes a model of its parameters, less those that are named."""
        return _model(self.method, base, without)

    def offer(self, access: Access, camel: bool = False) -> OperationTool:
        """Describes it as a tool, with arguments in snake_case or else in camelCase."""
        return _offer(self.method, access, camel)

    async def call_as_tool(self, caller: Caller, given: Json, camel: bool = False) -> object:
        """Checks the arguments that a model wrote, and calls the method."""
        model = self.arguments(_CamelArguments if camel else _Arguments)
        return await self(caller, **dict(model.model_validate(given)))

    def as_tool(
        self, engine: Engine, principals: Principals, access: Access, repeatable: bool = False
    ) -> AgentTool:
        """Makes it an agent's tool, which has the rights of the person whose run it is."""

        async def call(invocation: Invocation, given: Json) -> object:
            person = await principals.of_user(invocation.run.owner)
            person = person.acting_in(invocation.run.session_owner)
            agent = person.model_copy(update={"kind": "agent"})
            return await self.call_as_tool(Caller(engine, agent, invocation), given)

        return AgentTool(self.offer(access), call, repeatable)


def operation(
    needs: Needs, route: str | None = None, status: int = 200, reads_only: bool = False
) -> Callable[[Method], Operation]:
    """Marks a method that takes a `Caller` first. Its docstring describes its route and its tool.

    `route` is such as "GET /v1/runs/{run_id}". A GET only reads.
    """
    reads_only = reads_only or (route or "").startswith("GET ")
    return lambda method: Operation(method, needs, route, status, reads_only)


def operations_of(feature: Feature) -> list[Operation]:
    declared = vars(type(feature)).items()
    return [getattr(feature, name) for name, value in declared if isinstance(value, Operation)]


def _parameters(method: Method) -> list[inspect.Parameter]:
    return list(inspect.signature(method).parameters.values())[2:]


@cache
def _model(method: Method, base: type[BaseModel], without: tuple[str, ...]) -> type[BaseModel]:
    fields: dict[str, Any] = {
        p.name: (p.annotation, ... if p.default is p.empty else p.default)
        for p in _parameters(method)
        if p.name not in without
    }
    # It has no source, and the search for one would be a seventh of the server's start-up.
    config = ConfigDict(use_attribute_docstrings=False)
    name = method.__name__.title().replace("_", "")
    return create_model(name, __base__=base, __config__=config, **fields)


@cache
def _offer(method: Method, access: Access, camel: bool) -> OperationTool:
    schema = _model(method, _CamelArguments if camel else _Arguments, ()).model_json_schema()
    description = inspect.getdoc(method) or ""
    return OperationTool(
        name=method.__name__, description=description, parameters=schema, access=access
    )
