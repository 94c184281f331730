"""Gives every refusal one shape: {"error": what and how to mend it, "code": snake_case}."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from roost.core.errors import RoostError
from roost.doors.common import INTERNAL_ERROR

HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def refusal(error: RoostError, headers: dict[str, str] | None = None) -> JSONResponse:
    message = str(error).encode(errors="replace").decode()  # It may quote what was sent.
    headers = HEADERS.get(error.status, {}) | (headers or {})
    files = {"files": error.files} if error.files else {}
    return JSONResponse({"error": message, "code": error.code, **files}, error.status, headers)


def install(app: FastAPI) -> None:
    @app.exception_handler(RoostError)
    async def refused(_: Request, error: RoostError) -> JSONResponse:
        return refusal(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        problems = "; ".join(_describe(request, problem) for problem in error.errors()[:5])
        return refusal(RoostError(f"Invalid request: {problems}"))

    @app.exception_handler(HTTPException)
    async def unrouted(_: Request, error: HTTPException) -> JSONResponse:
        status = error.status_code
        code = "invalid_request" if status == 400 else HTTPStatus(status).name.lower()
        code = "too_large" if status == 413 else code
        return refusal(RoostError(error.detail, code, status), dict(error.headers or {}))

    @app.exception_handler(Exception)
    async def broke(_: Request, error: Exception) -> JSONResponse:
        return refusal(INTERNAL_ERROR)


def _describe(request: Request, problem: dict[str, Any]) -> str:
    name = ".".join(map(str, problem["loc"][1:]))[:100]
    if problem["type"] == "value_error" and not name:
        return str(problem["msg"]).removeprefix("Value error, ")
    if problem["type"] == "json_invalid" or not name:
        needs = "message is required, in" if request.url.path.endswith("/runs") else "send"
        return f"{needs} a JSON object with Content-Type: application/json"
    if problem["type"] == "missing":
        return f"{name} is required"
    if problem["type"] == "extra_forbidden":
        return f"{name} is not a known field"
    return f"{name}: {problem['msg']}"
