"""Makes a run's calls to a remote agent, as its card allows them, and to no other origin."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any, Literal, Self, cast

import httpx2
from a2a import types
from a2a.client import ClientCallContext, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.extensions.common import HTTP_EXTENSION_HEADER
from a2a.utils.errors import A2AError, InternalError
from a2a.utils.signing import SignatureVerificationError, create_signature_verifier
from google.protobuf.json_format import ParseError

from roost.core.errors import RunFailed
from roost.core.settings.a2a import DELEGATION, A2AServer
from roost.core.settings.sandbox import Confinement
from roost.identity.did import public_key
from roost.network import transports
from roost.tools.http_transport import AgentTransport

BINDINGS = ["JSONRPC", "HTTP+JSON"]
CARD_PATH = "/.well-known/agent-card.json"
# A server may ignore `returnImmediately`. The run's own timeout still holds.
SEND_SECONDS = 24 * 3600
LATEST_TASKS = 100
MAX_ANSWER_BYTES = 64 * 2**20
MAX_ERROR_CHARACTERS = 2000
TIMEOUT = httpx2.Timeout(60, connect=10)
# Those of another Roost that mean the same here.
CODES = (
    "approval_needed",
    "budget_exceeded",
    "delegation_cycle",
    "empty_answer",
    "interrupted",
    "max_turns",
    "model_refused",
    "output_cut",
    "quota_exhausted",
    "runtime_crashed",
    "sandbox_unavailable",
    "timeout",
    "too_deep",
    "unenforceable",
)
TURNED_AWAY = ("agent_unavailable", "queue_full", "shutting_down")


class RequestFailed(RunFailed):
    """Says that the server was `down`, `refused` for good, or left the outcome `unknown`."""

    def __init__(
        self, why: str, kind: Literal["down", "refused", "unknown"] = "refused", code: object = None
    ) -> None:
        known = next((one for one in CODES if one == code), "provider_error")
        super().__init__(why[:MAX_ERROR_CHARACTERS], known, provider_down=kind == "down")
        self.kind = kind


class A2AClient:
    """Calls one remote agent. Every method raises only `RequestFailed`."""

    def __init__(self, http: transports.Client, card: types.AgentCard) -> None:
        self.streams: bool = card.capabilities.streaming
        self.is_roost = any(one.uri == DELEGATION for one in card.capabilities.extensions)
        # A task's id has to be stored at once, so a message is sent plainly and then followed.
        sends, follows = (
            ClientConfig(streaming=way, httpx_client=http, supported_protocol_bindings=BINDINGS)
            for way in (False, True)
        )
        self._sdk = ClientFactory(sends).create(card)
        self._follower = ClientFactory(follows).create(card)

    @classmethod
    async def open(cls, http: transports.Client, server: A2AServer) -> Self:
        with as_request_failed():
            url = httpx2.URL(server.url)
            if not url.path.endswith(".json"):
                url = url.copy_with(path=url.path.rstrip("/") + CARD_PATH)
            card = parse_agent_card((await http.get(url)).raise_for_status().json())
            if server.did:
                _verify(card, server.did)
            usable = [i for i in card.supported_interfaces if i.protocol_binding in BINDINGS]
            if not usable:
                raise RequestFailed("The remote agent's card offers neither JSON-RPC nor REST.")
            if not (near := [one for one in usable if origin(one.url) == origin(url)]):
                raise elsewhere(origin(usable[0].url))
            near = [one for one in near if not _garbles_files(one)] or near
            for interface in near:
                interface.tenant = server.tenant or interface.tenant
            card.ClearField("supported_interfaces")
            card.supported_interfaces.extend(near)
            return cls(http, card)

    async def send(self, message: types.Message) -> types.Task:
        """Sends a message. A plain reply comes back as a completed task with no id."""
        request = types.SendMessageRequest(message=message)
        request.configuration.return_immediately = True
        headers = {"Idempotency-Key": message.message_id}
        headers |= {HTTP_EXTENSION_HEADER: DELEGATION} if self.is_roost else {}
        context = ClientCallContext(service_parameters=headers, timeout=SEND_SECONDS)
        with as_request_failed():
            [answer] = [one async for one in self._sdk.send_message(request, context=context)]
        if answer.HasField("task"):
            return answer.task
        status = types.TaskStatus(state="TASK_STATE_COMPLETED", message=answer.message)
        return types.Task(context_id=answer.message.context_id, status=status)

    async def get(self, task_id: str) -> types.Task:
        with as_request_failed():
            return await self._sdk.get_task(types.GetTaskRequest(id=task_id))

    async def cancel(self, task_id: str) -> types.Task:
        with as_request_failed():
            return await self._sdk.cancel_task(types.CancelTaskRequest(id=task_id))

    async def find(self, message_id: str, context_id: str) -> types.Task | None:
        """Gives the task that a message started, if the server lists it."""
        request = types.ListTasksRequest(context_id=context_id, page_size=LATEST_TASKS)
        with (
            suppress(RequestFailed),
            as_request_failed(),
            suppress(NotImplementedError),
        ):  # 0.3 has no list.
            listed = (await self._sdk.list_tasks(request)).tasks
            return next((task for task in listed if has_heard(task, message_id)), None)
        return None

    async def updates(self, task_id: str) -> AsyncGenerator[types.StreamResponse, None]:
        """Yields a task's progress. A stream that breaks or is refused simply ends."""
        with suppress(RequestFailed), as_request_failed():
            stream = self._follower.subscribe(types.SubscribeToTaskRequest(id=task_id))
            async with aclosing(cast(AsyncGenerator[types.StreamResponse, None], stream)):
                async for update in stream:
                    yield update


def has_heard(task: types.Task, message_id: str) -> bool:
    return any(message.message_id == message_id for message in task.history)


def _garbles_files(interface: types.AgentInterface) -> bool:
    """Says whether it is REST at 0.3, where the SDKs disagree on how to encode a file."""
    return interface.protocol_binding == "HTTP+JSON" and interface.protocol_version.startswith("0.")


def _verify(card: types.AgentCard, did: str) -> None:
    key: Any = public_key(did)
    try:
        create_signature_verifier(lambda *_: key, ["EdDSA"])(card)
    except SignatureVerificationError:
        raise RequestFailed(
            f"The remote agent's card is not signed by {did}, its `a2a.did`."
        ) from None


@contextmanager
def as_request_failed() -> Iterator[None]:
    try:
        yield
    except (A2AError, httpx2.HTTPError) as error:
        raise _failure(error) from None
    except (ParseError, ValueError, RecursionError, httpx2.InvalidURL):
        raise RequestFailed(
            "The remote agent's answer is not valid A2A. Check `a2a.url`."
        ) from None


def _failure(error: Exception) -> RequestFailed:
    cause = error if isinstance(error, httpx2.HTTPError) else error.__cause__
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        return RequestFailed(f"The remote agent cannot be reached: {cause or 'no answer'}", "down")
    if isinstance(cause, httpx2.RequestError):
        return RequestFailed(f"The connection to the remote agent broke: {cause!r}", "unknown")
    data = getattr(error, "data", None)
    code = data.get("code") if isinstance(data, dict) else None
    status = cause.response.status_code if isinstance(cause, httpx2.HTTPStatusError) else 200
    why = f"The remote agent refused: {error}"
    if status != 200 and not data:  # The library's words would quote the address.
        setting = "token" if status in (401, 403) else "url"
        why = f"The remote agent answered HTTP {status}."
        why += f" Check `a2a.{setting}`." if status in (401, 403, 404, 405) else ""
    if status in (429, 503) or code in TURNED_AWAY:
        return RequestFailed(why, "down")
    is_unknown = status >= 500 or isinstance(error, InternalError)
    return RequestFailed(why, "unknown" if is_unknown else "refused", code)


def origin(url: str | httpx2.URL) -> str:
    parsed = httpx2.URL(url)
    return f"{parsed.scheme}://{parsed.netloc.decode()}"


def http_client(server: A2AServer, confinement: Confinement | None) -> transports.Client:
    """Gives a client for the server. With a `confinement` it reaches only what a sandbox could."""
    # What is compressed could unpack to any size.
    headers = {"Accept-Encoding": "identity"}
    if server.token and server.token_header:
        headers[server.token_header] = server.token
    elif server.token:
        headers["Authorization"] = f"Bearer {server.token}"
    transport = _OneOrigin(origin(server.url), AgentTransport(confinement))
    return transports.open_client(
        transport, headers=headers, timeout=TIMEOUT, follow_redirects=True
    )


class _OneOrigin(httpx2.AsyncBaseTransport):
    def __init__(self, own: str, inner: httpx2.AsyncBaseTransport) -> None:
        self._own = own
        self._inner = inner

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if (asked := origin(request.url)) != self._own:
            raise elsewhere(asked)
        response = await self._inner.handle_async_request(request)
        response.headers.pop("content-encoding", None)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Bounded(response.stream)
        return response

    async def aclose(self) -> None:
        await self._inner.aclose()


def elsewhere(other: str) -> RequestFailed:
    return RequestFailed(
        f"The remote agent points to {other}, and Roost calls only the origin in `a2a.url`. "
        "If you trust that one, name it there."
    )


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_ANSWER_BYTES:
                raise RequestFailed(
                    f"The remote agent sent over {MAX_ANSWER_BYTES >> 20} MiB at once."
                )
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
