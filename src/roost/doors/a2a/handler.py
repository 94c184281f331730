"""Implements A2A's eleven methods, and turns the engine's refusals into A2A's errors."""

import asyncio
import logging
import uuid
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from typing import Any, get_args

from a2a import types
from a2a.server.context import ServerCallContext as Context
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.utils import errors
from a2a.utils.error_handlers import build_rest_error_payload
from a2a.utils.errors import UnsupportedOperationError
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size
from google.protobuf.json_format import MessageToDict, ParseDict
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse

from roost.core.access import Role
from roost.core.base import Json
from roost.core.errors import NotFound, RoostError
from roost.core.rows import RunRow
from roost.core.settings.config import ResolvedAgent
from roost.doors.a2a import sending
from roost.doors.a2a.card import Cards
from roost.doors.common import INTERNAL_ERROR, caller_of
from roost.engine.access import authorize
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller, Engine
from roost.engine.operation import MAX_INTEGER
from roost.features.a2a_tasks import queries
from roost.features.a2a_tasks.pushes import Push, Pushes
from roost.features.a2a_tasks.tasks import A2ATasks
from roost.features.a2a_tasks.view import TaskView, state_of

PAGE_SIZE = 50
PHASES = {types.TaskState.Value(state_of(phase)): phase for phase in get_args(queries.Phase)}
PushConfig = types.TaskPushNotificationConfig
logger = logging.getLogger(__name__)
BY_CODE = {
    "run_not_found": errors.TaskNotFoundError,
    "push_not_found": errors.TaskNotFoundError,
    "run_ended": errors.TaskNotCancelableError,
    "unsupported_attachment": errors.ContentTypeNotSupportedError,
}
# A2A has no error for these, and leaves them to each binding.
STATUSES = {
    403: "PERMISSION_DENIED",
    409: "ABORTED",
    413: "INVALID_ARGUMENT",
    415: "INVALID_ARGUMENT",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


@dataclass(frozen=True)
class _Call:
    """Holds one request to one agent."""

    request: Request
    caller: Caller
    found: ResolvedAgent
    is_legacy: bool

    async def run(self, task_id: str) -> RunRow:
        sending.check_id("A task's id", task_id)
        run = await self.caller.engine.find(self.caller.principal, task_id)
        if run.agent_id != self.found.agent.address:
            raise NotFound("run")
        return run


@dataclass(frozen=True)
class Handler(RequestHandler):
    engine: Engine
    catalog: Catalog
    tasks: A2ATasks
    pushes: Pushes
    cards: Cards

    async def on_message_send(
        self, params: types.SendMessageRequest, context: Context
    ) -> types.Task | types.Message:
        with self._serving(params, context, "member") as call:
            view = await self._send(call, params)
            if not params.configuration.return_immediately:
                async for _ in self.tasks.updates(self.engine, view, past_questions=False):
                    pass
            if message := view.bare_message():
                reply: types.Message = ParseDict(message, types.Message())
                return reply
            return _task(view, params.configuration)

    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: Context
    ) -> AsyncGenerator[Event, None]:
        with self._serving(params, context, "member") as call:
            view = await self._send(call, params)
            yield _task(view, params.configuration)
            async with aclosing(self.tasks.updates(self.engine, view, False)) as updates:
                async for update in updates:
                    yield _event(update)

    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: Context
    ) -> AsyncGenerator[Event, None]:
        with self._serving(params, context) as call:
            view = await self._view(call, params.id)
            if view.has_ended:
                raise UnsupportedOperationError("The task has ended. Get it for its outcome.")
            yield _task(view)
            async with aclosing(self.tasks.updates(self.engine, view, True)) as updates:
                async for update in updates:
                    yield _event(update)

    async def on_get_task(self, params: types.GetTaskRequest, context: Context) -> types.Task:
        with self._serving(params, context) as call:
            return _task(await self._view(call, params.id), params)

    async def on_cancel_task(self, params: types.CancelTaskRequest, context: Context) -> types.Task:
        with self._serving(params, context) as call:
            run = await call.run(params.id)
            await self.engine.cancel(call.caller.principal, run.id)
            return _task(await self._view(call, run.id))

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: Context
    ) -> types.ListTasksResponse:
        with self._serving(params, context) as call:
            size = params.page_size if params.HasField("page_size") else PAGE_SIZE
            validate_page_size(size)
            validate_history_length(params)
            sending.check_id("contextId", params.context_id)
            if params.status and params.status not in PHASES:
                return types.ListTasksResponse(page_size=size)
            since = None
            if params.HasField("status_timestamp_after"):
                since = params.status_timestamp_after.ToMicroseconds() / 1e6
            before = _cursor(params.page_token) if params.page_token else None
            asked = (call.found.agent.address, params.context_id, PHASES.get(params.status), since)
            wanted = queries.TaskFilter(call.caller.principal, *asked, before)
            views, total, cursor = await self.tasks.page(wanted, size, params.include_artifacts)
            tasks = await asyncio.to_thread(lambda: [_task(view, params) for view in views])
            if not params.include_artifacts:
                for task in tasks:
                    task.ClearField("artifacts")
            token = f"{cursor[0]!r}_{cursor[1]}" if cursor else ""
            return types.ListTasksResponse(
                tasks=tasks, page_size=size, total_size=total, next_page_token=token
            )

    async def on_create_task_push_notification_config(
        self, params: PushConfig, context: Context
    ) -> PushConfig:
        with self._serving(params, context) as call:
            run, push = await call.run(params.task_id), self._push(call, params)
            await self.pushes.add(call.caller.principal, run.id, push)
            return _config(run.id, push)

    async def on_get_task_push_notification_config(
        self, params: types.GetTaskPushNotificationConfigRequest, context: Context
    ) -> PushConfig:
        with self._serving(params, context) as call:
            run = await call.run(params.task_id)
            for push in await self.pushes.of_task(call.caller.principal, run.id):
                if push.id == params.id:
                    return _config(run.id, push)
            raise RoostError("The task has no such push configuration.", "push_not_found", 404)

    async def on_list_task_push_notification_configs(
        self, params: types.ListTaskPushNotificationConfigsRequest, context: Context
    ) -> types.ListTaskPushNotificationConfigsResponse:
        with self._serving(params, context) as call:
            run = await call.run(params.task_id)
            pushes = await self.pushes.of_task(call.caller.principal, run.id)
            configs = [_config(run.id, push) for push in pushes]
            return types.ListTaskPushNotificationConfigsResponse(configs=configs)

    async def on_delete_task_push_notification_config(
        self, params: types.DeleteTaskPushNotificationConfigRequest, context: Context
    ) -> None:
        with self._serving(params, context) as call:
            run = await call.run(params.task_id)
            await self.pushes.remove(call.caller.principal, run.id, params.id)

    async def on_get_extended_agent_card(
        self, params: types.GetExtendedAgentCardRequest, context: Context
    ) -> types.AgentCard:
        with self._serving(params, context) as call:
            return self.cards.extended(call.request, call.found)

    @contextmanager
    def _serving(self, params: Any, context: Context, role: Role = "viewer") -> Iterator[_Call]:
        request: Request = context.state["request"]
        with translated(request):
            validate_proto_required_fields(params)
            caller = caller_of(request, self.engine, "a2a")
            names = [name for name in (request.state.tenant, context.tenant, params.tenant) if name]
            if not names:
                raise RoostError("Name the agent: set `tenant`, or call /a2a/AGENT.")
            found, *others = (authorize.tenant(self.catalog, request.user, n, role) for n in names)
            if any(other.agent.address != found.agent.address for other in others):
                raise RoostError("`tenant` and the URL name different agents.")
            is_legacy = not context.state["headers"]["a2a-version"].startswith("1")
            yield _Call(request, caller, found, is_legacy)

    async def _view(self, call: _Call, task_id: str) -> TaskView:
        return await self.tasks.view(await call.run(task_id))

    async def _send(self, call: _Call, params: types.SendMessageRequest) -> TaskView:
        sent, push = params.message, None
        sending.check(sent)
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            push = self._push(call, params.configuration.task_push_notification_config)
        if sent.task_id:
            await sending.answer(call.caller, await self._view(call, sent.task_id), sent)
            view = await self._view(call, sent.task_id)
        else:
            key = call.request.headers.get("idempotency-key")
            sending.check_id("Idempotency-Key", key or "")
            run = await sending.start(self.tasks, call.caller, call.found, sent, key)
            # With a key it may be an earlier run, whose old questions must not end this call.
            view = await self._view(call, run.id) if key else TaskView(run)
        if push:
            await self.pushes.add(call.caller.principal, view.run.id, push)
        return view

    def _push(self, call: _Call, config: PushConfig) -> Push:
        sending.check_id("A push configuration's id", config.id)
        # The same URL twice is the same configuration, so that a client can repeat itself.
        push_id = config.id or str(uuid.uuid5(uuid.NAMESPACE_URL, config.url))
        fields = MessageToDict(config) | {"id": push_id, "is_legacy": call.is_legacy}
        push = Push.model_validate(fields)
        self.pushes.check(push)
        return push


def _event(update: Json) -> Event:
    response = ParseDict(update, types.StreamResponse())
    event: Event = getattr(response, response.WhichOneof("payload"))
    return event


def _task(view: TaskView, config: Any = None) -> types.Task:
    validate_history_length(config)
    return apply_history_length(ParseDict(view.task(), types.Task()), config)


def _config(task_id: str, push: Push) -> PushConfig:
    fields = push.model_dump(exclude={"is_legacy"}, exclude_none=True, by_alias=False)
    return PushConfig(task_id=task_id, **fields)


def _cursor(token: str) -> queries.TaskCursor:
    at, _, number = token.partition("_")
    try:
        return float(at), max(0, min(int(number), MAX_INTEGER))
    except ValueError:
        raise RoostError("This pageToken is not one that a list gave.") from None


@contextmanager
def translated(request: Request) -> Iterator[None]:
    try:
        yield
    except errors.A2AError:
        raise
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"])) or error.title
        said = problem["msg"].removeprefix("Value error, ")
        raise errors.InvalidParamsError(f"{field}: {said}") from None
    except RoostError as error:
        refusal = _as_a2a(error)
        if error.status in STATUSES and error.code != "run_ended":
            request.state.refusal = (refusal, error.status)
        raise refusal from None
    except Exception:
        logger.exception("An A2A request failed")
        raise errors.InternalError(str(INTERNAL_ERROR)) from None


def rest_refusal(refusal: errors.A2AError, status: int) -> JSONResponse:
    """Replaces the SDK's answer, whose status could only be 400 or 500."""
    body = build_rest_error_payload(refusal)
    body["error"] |= {"code": status, "status": STATUSES[status]}
    return JSONResponse(body, status)


def _as_a2a(error: RoostError) -> errors.A2AError:
    message = "Task not found" if error.code == "run_not_found" else str(error)
    kind: type[errors.A2AError] = errors.InvalidParamsError
    if error.status >= 500:
        kind = errors.InternalError
    elif error.status in (403, 409, 429):
        kind = errors.InvalidRequestError
    return BY_CODE.get(error.code, kind)(message, {"code": error.code})
