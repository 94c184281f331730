"""Mends the SDK's 0.3 bindings where they differ from the protocol, and so from other SDKs.

Over REST, the Python SDK encodes a file's bytes twice and the others once. Where the headers do not
show which of them asks, a file that can be read both ways is refused, and files are given as
`data:` URLs, which all read alike.
"""

import base64
import json
import re
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from typing import Any

from a2a.compat.v0_3.proto_utils import ToProto
from a2a.compat.v0_3.types import AgentCard
from a2a.utils.errors import (
    A2A_REASON_TO_ERROR,
    JSON_RPC_ERROR_CODE_MAP,
    InvalidParamsError,
    InvalidRequestError,
)
from google.protobuf.json_format import MessageToDict
from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message

from roost.core.base import Json
from roost.core.lenient_json import as_object, as_objects
from roost.tools.files.read import media_type_of

FILE_KEYS = ("fileWithBytes", "file_with_bytes")
ENCODING_HEADER = "X-Roost-File-Encoding"
# In one line, or wrapped as in mail.
BASE64 = re.compile(rb"(?:[\w+/-]{64,76}\r?\n)*+[\w+/-]*+={0,2}(?:\r?\n)?")


async def rest_request(request: Request, path: str) -> Request:
    """Gives the request as the SDK reads it. Raises `InvalidParamsError`."""
    encoding = _encoding(request)
    if encoding not in (None, "once", "twice"):
        raise InvalidParamsError(f"The header {ENCODING_HEADER} must be once or twice.")
    try:
        body = as_object(await request.json())
    except ValueError:  # The SDK says what is wrong with it.
        return request
    if path.endswith("/pushNotificationConfigs") and "config" not in body:
        body = {"config": body}
    for file, key in _files(body.get("message") or body.get("request")):
        once = _encoded_once(file, file[key], encoding)
        file[key] = base64.b64encode(once.encode()).decode()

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
        if path.endswith("/card") and not _seems_python(request):
            card: Json = MessageToDict(ToProto.agent_card(AgentCard.model_validate(body)))
            return card
        for file, key in _files(body):
            _encode(file, key, _encoding(request))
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


def _encoding(request: Request) -> str | None:
    """Says how often the client encodes a file, if its headers show that."""
    # The version's header is newer than 0.3, so only an SDK of 1.0 or later sends it here.
    is_python_sdk = _seems_python(request) and "A2A-Version" in request.headers
    return request.headers.get(ENCODING_HEADER, "twice" if is_python_sdk else None)


def _seems_python(request: Request) -> bool:
    """Guesses whether the Python SDK asks, which reads the card in JSON-RPC's form."""
    if encoding := request.headers.get(ENCODING_HEADER):
        return encoding == "twice"
    return request.headers.get("user-agent", "").startswith("python-httpx")


def _encode(file: Json, key: str, encoding: str | None) -> None:
    """Puts a file, which the SDK has encoded twice, in the form that the client can read."""
    once = base64.b64decode(file[key]).decode()
    if encoding == "once":
        file[key] = once
    elif encoding is None:
        del file[key]
        file["fileWithUri"] = f"data:{_media_type(file)};base64,{once}"


def _encoded_once(file: Json, sent: str, encoding: str | None) -> str:
    """Gives the base64 of the file's own bytes."""
    sent = _canonical(sent)
    inner = base64.b64decode(sent)
    if encoding == "once":
        return sent
    if encoding == "twice":
        return _canonical(inner.decode(errors="replace"))
    joined = b"".join(inner.split())
    if not (joined and len(joined) % 4 == 0 and BASE64.fullmatch(inner)):
        return sent
    twice = _canonical(joined.decode())
    if media_type_of(base64.b64decode(twice)) == _media_type(file):  # No image or PDF is text.
        return twice
    raise InvalidParamsError(
        "A file's content is itself base64, so it may have been encoded twice, as the Python SDK "
        f"does over REST at A2A 0.3. With that SDK, send the header `{ENCODING_HEADER}: twice`, "
        f"and with any other client `{ENCODING_HEADER}: once`. JSON-RPC and A2A 1.0 need neither."
    )


def _media_type(file: Json) -> object:
    return file.get("mimeType") or file.get("mime_type") or "application/octet-stream"


def _canonical(encoded: str) -> str:
    """Gives base64 in its usual form. Protocol buffers also take it URL-safe and unpadded."""
    joined = "".join(encoded.splitlines())
    padded = joined.replace("-", "+").replace("_", "/") + "=" * (-len(joined) % 4)
    try:
        base64.b64decode(padded, validate=True)
    except ValueError:
        raise InvalidParamsError("The fileWithBytes of a part is not base64.") from None
    return padded
