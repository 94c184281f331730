"""An operation as a tool that a model calls."""

from functools import cache

from pydantic import BaseModel, ConfigDict

from roost.core.base import CamelRecord, Json, Record
from roost.core.policy import Access
from roost.core.runtime import OperationTool
from roost.engine.agent_tools import Invocation
from roost.engine.engine import Engine
from roost.engine.operations.base import Caller, Operation

# Not strict, since models write "5" for 5.
_LENIENT = ConfigDict(extra="forbid", allow_inf_nan=False, str_max_length=2**26)


class _CamelArguments(CamelRecord):
    model_config = _LENIENT


class _Arguments(Record):
    model_config = _LENIENT


@cache
def offer_of(operation: Operation, access: Access, camel: bool = True) -> OperationTool:
    return OperationTool(
        name=operation.name,
        description=operation.description,
        parameters=_arguments(operation, camel).model_json_schema(),
        access=access,
    )


async def call_with(
    operation: Operation, caller: Caller, given: Json, camel: bool = True
) -> object:
    return await operation(caller, **dict(_arguments(operation, camel).model_validate(given)))


async def call_for_owner(
    engine: Engine, operation: Operation, invocation: Invocation, given: Json
) -> object:
    """An agent's call, with the reach of the person whose run it is."""
    person = await engine.parts.directory.of_user(invocation.run.owner)
    return await call_with(operation, Caller(engine, person, invocation), given, camel=False)


@cache
def _arguments(operation: Operation, camel: bool) -> type[BaseModel]:
    return operation.arguments(_CamelArguments if camel else _Arguments)
