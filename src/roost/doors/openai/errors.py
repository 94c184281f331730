"""Gives OpenAI's shape to every refusal on its paths, whichever layer makes it."""

import json
import re

from starlette.datastructures import MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.run import Run
from roost.doors.common import INTERNAL_ERROR, EventStream, sse_frame

# With the neighbours that Roost lacks, so that their 404 can be read too.
PATHS = re.compile("/v1/(chat|models|completions|embeddings|responses)(/.*)?", re.DOTALL)
TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
SPENT = ("budget_exceeded", "quota_exhausted")
CODES = {"agent_not_found": "model_not_found"}
# Clients retry 408, 409, 429 and 5xx, some whatever `x-should-retry` says.
FINAL = 424
DONE = sse_frame("[DONE]")
REVOKED = RoostError("The token is no longer valid.", "unauthorized", 401)


def shaped(error: RoostError) -> Json:
    kind = TYPES.get(error.status, "server_error" if error.status >= 500 else None)
    kind = "server_error" if error.status == FINAL else kind
    kind = "insufficient_quota" if error.code in SPENT else kind
    return {
        "error": {
            "message": str(error),
            "type": kind or "invalid_request_error",
            "param": next(iter(error.fields), None),
            "code": CODES.get(error.code, error.code),
        }
    }


def error_event(error: RoostError) -> Json:
    """Gives an error for a stream of responses. Some clients read it flat, and some nested."""
    nested = shaped(error)
    return {**nested["error"], **nested, "type": "error", "sequence_number": 0}


def frame(data: Json) -> str:
    return sse_frame(json.dumps(data, separators=(",", ":")))


def failure(run: Run, may_have_acted: bool = True) -> RoostError:
    status = 429 if run.code in SPENT else 502
    if may_have_acted or run.state == "cancelled":
        status = FINAL
    return RoostError(run.error or f"The run was {run.state}.", run.code or run.state, status)


class ErrorShape:
    """Reshapes refusals. It wraps `RequestChecks`, whose refusals never reach a route."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if scope["type"] != "http" or not PATHS.fullmatch(path):
            return await self._app(scope, receive, send)
        start: Message | None = None
        streaming = False

        async def end(error: RoostError) -> None:
            is_response = path.startswith("/v1/responses")
            body = frame(error_event(error) if is_response else shaped(error)) + DONE
            await send({"type": "http.response.body", "body": body.encode()})

        async def reshape(message: Message) -> None:
            nonlocal start, streaming
            if message["type"] == "http.response.start":
                start, kind = message, MutableHeaders(scope=message).get("content-type", "")
                streaming = kind.startswith(EventStream.media_type)
                if message["status"] < 400 or kind != "application/json":
                    start = None
                    await send(message)
            elif start:
                body = _reshaped(start, message["body"])
                await send(start)
                await send({"type": "http.response.body", "body": body})
            elif streaming and not (message.get("more_body") or message.get("body")):
                # Only `RequestChecks` ends a stream before its [DONE].
                await end(REVOKED)
            else:
                streaming = streaming and not message.get("body", b"").endswith(DONE.encode())
                await send(message)

        try:
            await self._app(scope, receive, reshape)
        except Exception:
            if streaming:
                await end(INTERNAL_ERROR)
            else:
                await JSONResponse(shaped(INTERNAL_ERROR), 500)(scope, receive, send)
            raise


def _reshaped(start: Message, body: bytes) -> bytes:
    refusal = json.loads(body)
    error = RoostError(refusal["error"], refusal["code"], start["status"])
    error.fields = refusal.get("fields", {})
    body = json.dumps(shaped(error)).encode()
    MutableHeaders(scope=start)["content-length"] = str(len(body))
    return body
