"""Builds the gateway's own answers, in each API format.

A refused call gets 402, or 429 with `insufficient_quota` for an agent that retries a 402.
"""

from aiohttp import web

from roost.core.base import Json
from roost.core.settings.provider import Api

_KINDS = {  # Anthropic's and OpenAI's type, and Google's status.
    400: ("invalid_request_error", "INVALID_ARGUMENT"),
    401: ("authentication_error", "UNAUTHENTICATED"),
    402: ("billing_error", "FAILED_PRECONDITION"),
    403: ("permission_error", "PERMISSION_DENIED"),
    404: ("not_found_error", "NOT_FOUND"),
    413: ("request_too_large", "INVALID_ARGUMENT"),
    429: ("insufficient_quota", "RESOURCE_EXHAUSTED"),
}


def error(api: Api, status: int, message: str, retry: bool = False) -> web.Response:
    kind, google = _KINDS.get(status, ("api_error", "UNAVAILABLE"))
    body: Json
    if api == "anthropic":
        body = {"type": "error", "error": {"type": kind, "message": message}}
    elif api == "gemini":
        body = {"error": {"code": status, "message": message, "status": google}}
    else:
        body = {"error": {"message": message, "type": kind, "param": None, "code": kind}}
    headers = {"x-should-retry": "true" if retry else "false"}
    return web.json_response(body, status=status, headers=headers)


def models(api: Api, path: str, model: str | None) -> web.Response | None:
    """Gives the list of models, or one of them, if that is what the path asks for."""
    entries = {model: _entry(api, model)} if model else {}
    for prefix in ("/v1/models", "/v1beta/models"):
        if path == prefix:
            listed = list(entries.values())
            if api == "gemini":
                return web.json_response({"models": listed})
            page = {"has_more": False, "first_id": model, "last_id": model}
            return web.json_response({"object": "list", "data": listed, **page})
        if model and path == f"{prefix}/{model}":
            return web.json_response(entries[model])
    return None


def _entry(api: Api, model: str) -> Json:
    if api == "anthropic":
        created = "1970-01-01T00:00:00Z"
        return {"type": "model", "id": model, "display_name": model, "created_at": created}
    if api == "gemini":
        methods = ["generateContent", "countTokens"]
        name = f"models/{model.removeprefix('models/')}"
        return {"name": name, "displayName": model, "supportedGenerationMethods": methods}
    return {"object": "model", "id": model, "created": 0, "owned_by": "roost"}
