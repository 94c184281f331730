"""Makes the route that each operation declares."""

import inspect
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Any, get_args

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel
from starlette.routing import compile_path

from roost.core.base import Body, CamelRecord
from roost.core.rows import Page
from roost.core.run import Patch, Run
from roost.doors.common import caller_of, run_headers
from roost.doors.http.queries import StrictRoute
from roost.engine.engine import Engine
from roost.engine.feature import Feature
from roost.engine.operation import Operation, operations_of
from roost.engine.signals import Signals


class LazyRoute(StrictRoute):
    """Builds itself when a request first has its path, or anything but its path is asked for.

    Building every route's models at once would be a tenth of the server's start-up.
    """

    def __init__(self, path: str, settings: Callable[[], dict[str, Any]]) -> None:
        self.path, self._settings = path, settings
        self.path_regex, self.path_format, self.param_convertors = compile_path(path)

    def __getattr__(self, name: str) -> Any:
        if settings := vars(self).pop("_settings", None):
            super().__init__(self.path, **settings())
        return object.__getattribute__(self, name)


def router(engine: Engine, signals: Signals, features: Iterable[Feature]) -> APIRouter:
    routes = APIRouter()
    for feature in features:
        for operation in operations_of(feature):
            if operation.route:
                method, path = operation.route.split()
                settings = partial(_route_settings, engine, signals, operation, method, path)
                routes.routes.append(LazyRoute(path, settings))
    return routes


def _route_settings(
    engine: Engine, signals: Signals, operation: Operation, method: str, path: str
) -> dict[str, Any]:
    """Defines a route. What its path lacks comes from the query (GET, DELETE) or the body."""
    in_path = tuple(re.findall(r"{(\w+)}", path))
    declared: dict[str, Any] = {"request": Request, "response": Response}
    declared |= {p.name: p.annotation for p in operation.parameters if p.name in in_path}
    rest = [p for p in operation.parameters if p.name not in in_path]
    defaults = {}
    kind = rest[0].annotation if len(rest) == 1 else None
    if inspect.isclass(kind) and issubclass(kind, BaseModel):
        declared[rest[0].name] = kind
    elif rest:
        in_query = method in ("GET", "DELETE")
        model = operation.arguments(CamelRecord if in_query else Body, in_path)
        declared["_rest"] = Annotated[model, Query()] if in_query else model
        if method == "POST" and all(p.default is not p.empty for p in rest):
            defaults["_rest"] = model()  # So the body may be left out.

    async def endpoint(request: Request, response: Response, _rest: Any = (), **given: Any) -> Any:
        result = await operation(caller_of(request, engine, "http"), **given, **dict(_rest))
        if not operation.reads_only:
            signals.note_change()  # It may have changed files or memory, and not the database.
        if isinstance(result, Run):
            response.headers.update(run_headers(result.run_id, result.session_id))
        if isinstance(result, Patch):
            return Response(result, media_type="text/x-diff")
        if not isinstance(result, Page):
            return result
        if result.cursor:
            following = request.url.include_query_params(cursor=result.cursor)
            response.headers["Link"] = f'<{following.path}?{following.query}>; rel="next"'
        return result.items

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        inspect.Parameter(
            name, keyword, annotation=kind, default=defaults.get(name, inspect.Parameter.empty)
        )
        for name, kind in declared.items()
    ]
    vars(endpoint)["__signature__"] = inspect.Signature(parameters)
    vars(endpoint)["needs"] = operation.needs  # The reference of the routes shows it.
    returned: Any = operation.method.__annotations__["return"]
    if getattr(returned, "__origin__", None) is Page:
        returned = list.__class_getitem__(get_args(returned))
    return {
        "endpoint": endpoint,
        "methods": [method],
        "status_code": operation.status,
        "response_model": None if returned is Patch else returned,
        "name": operation.name,
        "description": operation.description,
    }
