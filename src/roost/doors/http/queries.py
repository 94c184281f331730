"""Refuses a query that a route would pass over, since a filter that is ignored gives too much."""

from collections.abc import Callable, Coroutine
from inspect import isclass
from typing import Any, get_origin

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel

from roost.core.errors import RoostError

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class StrictRoute(APIRoute):
    """Checks the query of a route under /v1. Others, such as /metrics, take any."""

    def get_route_handler(self) -> Handler:
        handler = super().get_route_handler()
        if not self.path.startswith("/v1/"):
            return handler

        async def checked(request: Request) -> Response:
            if request.scope["query_string"]:
                self._check(request)
            return await handler(request)

        return checked

    def _check(self, request: Request) -> None:
        known = self._parameters()
        # Every list takes `limit`, though the few short ones come whole.
        is_list = get_origin(self.response_model) is list
        for name in request.query_params:
            if name not in known and not (name == "limit" and is_list):
                names = dict.fromkeys(shown for shown, _ in known.values())
                advice = f"It takes {', '.join(names) or 'none'}."
                problem = f"{name[:100]} is not a query parameter of this route. {advice}"
                raise RoostError(f"Invalid request: {problem}")
            takes_several = name in known and known[name][1]
            if len(request.query_params.getlist(name)) > 1 and not takes_several:
                raise RoostError(f"Invalid request: {name} may be given only once")

    def _parameters(self) -> dict[str, tuple[str, bool]]:
        """Gives for each spelling the parameter's own name, and whether it takes several values."""
        found = {}
        for parameter in self.dependant.query_params:
            kind, fields = parameter.field_info.annotation, {parameter.name: parameter.field_info}
            if isclass(kind) and issubclass(kind, BaseModel):
                fields = kind.model_fields
            for name, field in fields.items():
                alias = field.alias or name
                found[name] = found[alias] = alias, get_origin(field.annotation) in (list, tuple)
        return found
