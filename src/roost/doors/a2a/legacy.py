"""Mends the SDK's 0.3 bindings where they differ from the protocol, and so from other SDKs.

Over REST, the Python SDK encodes a file's bytes twice and reads the card in JSON-RPC's form. Its
own clients expect that, and are known by their User-Agent.
"""

import base64
import json
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import suppress
from typing import Any

from a2a.compat.v0_3.proto_utils import ToProto
from a2a.compat.v0_3.types import AgentCard
from a2a.utils.errors import A2A_REASON_TO_ERROR, JSON_RPC_ERROR_CODE_MAP, InvalidRequestError
from google.protobuf.json_format import MessageToDict
from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.lenient_json import as_object, as_objects

FILE_KEYS = ("fileWithBytes", "file_with_bytes")


async def rest_request(request: Request, path: str) -> Request:
    """Gives the request as the SDK reads it."""
    try:
        body = as_object(await request.json())
    except ValueError:  # The SDK says what is wrong with it.
        return request
    if path.endswith("/pushNotificationConfigs") and "config" not in body:
        body = {"config": body}
    for file, key in _files(body.get("message") or body.get("request")):
        if not (_is_python(request) and _is_encoded_twice(file[key])):
            file[key] = base64.b64encode(_canonical(file[key]).encode()).decode()

    async def receive() -> Message:
        return {"type": "http.request", "body": json.dumps(body).encode()}

    mended = Request(request.scope, receive)
    await mended.body()
    return mended


def rest_response(request: Request, path: str, response: Response) -> Response:
    """Gives the SDK's response as the protocol has it."""

    def mend(body: Json) -> Json:
        if "error" in body:
            return body | _flat_error(body["error"])
        if path.endswith("/card") and not _is_python(request):
            card: Json = MessageToDict(ToProto.agent_card(AgentCard.model_validate(body)))
            return card
        for file, key in [] if _is_python(request) else _files(body):
            file[key] = base64.b64decode(file[key]).decode()
        update = as_object(body.get("statusUpdate"))
        if path.endswith(":stream") and _state(update) == "TASK_STATE_INPUT_REQUIRED":
            update["final"] = True
        return body

    if isinstance(response, EventSourceResponse):
        response.body_iterator = _mended(response.body_iterator, mend)
        return response
    return JSONResponse(mend(json.loads(bytes(response.body))), response.status_code)


def mark_question_as_final(response: EventSourceResponse) -> None:
    """Marks the last event of a JSON-RPC stream that a question ends."""

    def mend(body: Json) -> Json:
        update = as_object(body.get("result"))
        if update.get("kind") == "status-update" and _state(update) == "input-required":
            update["final"] = True
        return body

    response.body_iterator = _mended(response.body_iterator, mend)


async def _mended(events: AsyncIterable[Any], mend: Callable[[Json], Json]) -> AsyncIterator[str]:
    try:
        async for event in events:
            data = event if isinstance(event, str) else event["data"]
            yield json.dumps(mend(json.loads(data)))
    finally:
        await events.aclose()  # type: ignore[attr-defined]


def _state(update: Json) -> object:
    return as_object(update.get("status")).get("state")


def _flat_error(error: Json) -> Json:
    """Gives the fields by which clients of 0.3 tell one error from another."""
    reasons = (detail.get("reason") for detail in as_objects(error.get("details")))
    kind = A2A_REASON_TO_ERROR.get(str(next(reasons, "")), InvalidRequestError)
    code = JSON_RPC_ERROR_CODE_MAP.get(kind, JSON_RPC_ERROR_CODE_MAP[InvalidRequestError])
    return {"code": code, "message": error["message"], "type": kind.__name__}


def _files(holder: object) -> Iterator[tuple[Json, str]]:
    """Gives each file below this that has bytes, and their key. Data is the sender's own."""
    for name, value in as_object(holder).items():
        if name == "file":
            file = as_object(value)
            yield from ((file, key) for key in FILE_KEYS if isinstance(file.get(key), str))
        elif name not in ("data", "metadata"):
            for below in value if isinstance(value, list) else [value]:
                yield from _files(below)


def _is_python(request: Request) -> bool:
    return request.headers.get("user-agent", "").startswith("python-httpx")


def _canonical(encoded: str) -> str:
    """Gives base64 in its usual form. Protocol buffers also take it URL-safe and unpadded."""
    padded = encoded.replace("-", "+").replace("_", "/") + "=" * (-len(encoded) % 4)
    try:
        base64.b64decode(padded, validate=True)
    except ValueError:
        raise RoostError("The fileWithBytes of a part is not base64.") from None
    return padded


def _is_encoded_twice(encoded: str) -> bool:
    with suppress(ValueError):
        base64.b64decode(base64.b64decode(encoded), validate=True)
        return True
    return False
