"""Gives every refusal one shape: {"error": what and how to mend it, "code": snake_case}."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic.alias_generators import to_camel
from starlette.exceptions import HTTPException

from roost.core.errors import RoostError
from roost.core.invalid import rule, sentence
from roost.doors.common import INTERNAL_ERROR

HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def refusal(error: RoostError, headers: dict[str, str] | None = None) -> JSONResponse:
    headers = HEADERS.get(error.status, {}) | (headers or {})
    body: dict[str, Any] = {"error": _encodable(str(error)), "code": error.code}
    if error.files:
        body["files"] = error.files
    if error.fields:
        body["fields"] = {_encodable(name): _encodable(text) for name, text in error.fields.items()}
    return JSONResponse(body, error.status, headers)


def _encodable(text: str) -> str:
    """Replaces half a surrogate pair, since a refusal may quote what was sent."""
    return text.encode(errors="replace").decode()


def install(app: FastAPI) -> None:
    @app.exception_handler(RoostError)
    async def refused(_: Request, error: RoostError) -> JSONResponse:
        return refusal(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        problems = error.errors()[:5]
        described = "; ".join(_describe(request, problem) for problem in problems)
        refused = RoostError(f"Invalid request: {described}")
        refused.fields = {_name(one): sentence(rule(one)) for one in problems if _name(one)}
        return refusal(refused)

    @app.exception_handler(HTTPException)
    async def unrouted(_: Request, error: HTTPException) -> JSONResponse:
        status = error.status_code
        code = "invalid_request" if status == 400 else HTTPStatus(status).name.lower()
        code = "too_large" if status == 413 else code
        return refusal(RoostError(error.detail, code, status), dict(error.headers or {}))

    @app.exception_handler(Exception)
    async def broke(_: Request, error: Exception) -> JSONResponse:
        return refusal(INTERNAL_ERROR)


def _name(problem: dict[str, Any]) -> str:
    """Gives the path of the field, or nothing if the fault is the whole body's."""
    where, *steps = problem["loc"]
    name = "" if problem["type"] == "json_invalid" else ".".join(map(str, steps))[:100]
    return to_camel(name) if where == "path" else name


def _describe(request: Request, problem: dict[str, Any]) -> str:
    name = _name(problem)
    if problem["type"] == "value_error":
        return f"{name}: {rule(problem)}" if name else rule(problem)
    if not name:
        needs = "message is required, in" if request.url.path.endswith("/runs") else "send"
        return f"{needs} a JSON object with Content-Type: application/json"
    return f"{name} {rule(problem)}"
