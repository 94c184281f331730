"""The node's operations as the tools of a root agent."""

from functools import cache, partial

from pydantic import BaseModel, ConfigDict

from roost.core.access import Principal
from roost.core.base import CamelRecord, Json
from roost.core.config import ResolvedAgent
from roost.core.runtime import OperationTool
from roost.engine.agent_tools import AgentTool, Invocation
from roost.engine.engine import Engine
from roost.engine.operations import (
    agents,
    credentials,
    namespaces,
    runs,
    secrets,
    sessions,
    usage,
    users,
)
from roost.engine.operations.base import Caller, Operation

# Deciding an approval is not here: a person does that. Nor are passwords, which no model needs.
OPERATIONS = [
    agents.list_agents,
    runs.list_runs,
    runs.get_run,
    runs.cancel_run,
    runs.list_approvals,
    sessions.list_sessions,
    sessions.get_session,
    sessions.delete_session,
    usage.get_usage,
    users.list_users,
    users.create_user,
    users.change_user,
    users.delete_user,
    users.list_audit,
    namespaces.list_namespaces,
    namespaces.create_namespace,
    namespaces.change_namespace,
    namespaces.set_member,
    namespaces.remove_member,
    credentials.list_tokens,
    credentials.create_token,
    credentials.revoke_token,
    secrets.list_secrets,
    secrets.set_secret,
    secrets.remove_secret,
]


class Arguments(CamelRecord):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def root_tools(engine: Engine, resolved: ResolvedAgent) -> list[AgentTool]:
    if not resolved.agent.root:
        return []
    caller = Caller(engine, Principal(name=resolved.agent.principal, kind="agent", is_owner=True))
    return [
        AgentTool(_offer(operation), partial(_call, operation, caller), operation.reads_only)
        for operation in OPERATIONS
    ]


async def _call(operation: Operation, caller: Caller, _: Invocation, given: Json) -> object:
    return await operation(caller, **dict(_arguments(operation).model_validate(given)))


@cache
def _arguments(operation: Operation) -> type[BaseModel]:
    return operation.arguments(Arguments)


@cache
def _offer(operation: Operation) -> OperationTool:
    return OperationTool(
        name=operation.name,
        description=operation.description,
        parameters=_arguments(operation).model_json_schema(),
        access="read" if operation.reads_only else "other",
    )
