"""Serves JSON-RPC and REST, in 1.0 and 0.3. The SDK parses, streams and words the errors."""

import logging

from a2a.extensions.common import HTTP_EXTENSION_HEADER, get_requested_extensions
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes import ServerCallContextBuilder, create_jsonrpc_routes, create_rest_routes
from a2a.utils.constants import A2A_JSON_MEDIA_TYPE
from a2a.utils.error_handlers import build_rest_error_payload
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError
from sse_starlette import EventSourceResponse
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from roost.core.run import too_large
from roost.doors.a2a import legacy
from roost.doors.a2a.handler import Handler, rest_refusal
from roost.features.a2a_tasks.view import MAX_DEPTH, MAX_VALUES, is_small

# Of the levels that a request has around a data part.
ENVELOPE_DEPTH = 6
NOT_JSON = ContentTypeNotSupportedError("Send Content-Type: application/json")

# These log each bad request with a traceback, and quote it. `errors` logs what is Roost's fault.
for name in ("a2a.server", "a2a.compat", "a2a.utils"):
    logging.getLogger(name).setLevel(logging.CRITICAL)


class _Contexts(ServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        version = request.headers.get("a2a-version") or request.query_params.get("A2A-Version")
        return ServerCallContext(
            state={"headers": {"a2a-version": version or ""}, "request": request},
            requested_extensions=get_requested_extensions(
                request.headers.getlist(HTTP_EXTENSION_HEADER)
            ),
        )


class Bindings:
    def __init__(self, handler: Handler) -> None:
        [self._json_rpc] = create_jsonrpc_routes(handler, "/", _Contexts(), enable_v0_3_compat=True)
        rest = create_rest_routes(handler, _Contexts(), enable_v0_3_compat=True)
        # Less the SDK's mount for tenants, which is no route.
        self._rest = [route for route in rest if isinstance(route, Route)]

    async def json_rpc(self, request: Request) -> Response:
        if request.method != "POST":
            raise HTTPException(405, headers={"Allow": "POST"})
        if not _is_json(request):
            return JSONResponse(build_error_response(None, NOT_JSON))
        await _check_size(request)
        response: Response = await self._json_rpc.endpoint(request)
        if isinstance(response, EventSourceResponse):
            method = (await request.json())["method"]
            if method == "message/stream":
                legacy.mark_question_as_final(response)
        return response

    async def rest(self, request: Request, path: str) -> Response:
        route, request.scope["path_params"] = self._find(request.method, path)
        if not route.path.startswith("/v1/"):
            return await self._serve(route, request, path)
        return legacy.rest_response(request, path, await self._serve(route, request, path))

    async def _serve(self, route: Route, request: Request, path: str) -> Response:
        if await request.body() and not _is_json(request):
            return rest_refusal(NOT_JSON, 415)
        await _check_size(request)
        if route.path.startswith("/v1/"):
            try:
                request = await legacy.rest_request(request, path)
            except InvalidParamsError as refusal:
                return JSONResponse(build_rest_error_payload(refusal), 400)
        response: Response = await route.endpoint(request)
        if hasattr(request.state, "refusal"):
            return rest_refusal(*request.state.refusal)
        # Clients of 1.0.0 insist on the plain type.
        is_wanted = A2A_JSON_MEDIA_TYPE in request.headers.get("accept", "")
        if response.media_type == A2A_JSON_MEDIA_TYPE and not is_wanted:
            response.headers["content-type"] = "application/json"
        return response

    def _find(self, method: str, path: str) -> tuple[Route, dict[str, str]]:
        """Finds a route. A client puts its tenant before the path, even below the agent's URL."""
        first, _, others = path[1:].partition("/")
        for tenant, below in (("", path), (first, f"/{others}")):
            for route in self._rest:
                if method in (route.methods or ()) and (match := route.path_regex.match(below)):
                    return route, match.groupdict() | {"tenant": tenant}
        raise HTTPException(404)


def _is_json(request: Request) -> bool:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    return media_type in ("application/json", A2A_JSON_MEDIA_TYPE)


async def _check_size(request: Request) -> None:
    """Refuses large JSON, since the SDK would hold up the whole server to convert it."""
    try:
        fits = is_small(await request.json(), MAX_DEPTH + ENVELOPE_DEPTH)
    except RecursionError:
        fits = False
    except ValueError:  # The SDK says what is wrong with it.
        return
    if not fits:
        raise too_large(f"A request may hold {MAX_VALUES:,} JSON values, nested {MAX_DEPTH} deep")
