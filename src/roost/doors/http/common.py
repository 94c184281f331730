"""What the routes share."""

from typing import Annotated, TypeVar

from fastapi import Query, Request, Response

from roost.core.errors import RoostError
from roost.engine.engine import Engine
from roost.store.pages import Page

T = TypeVar("T")
MAX_INTEGER = 2**63 - 1
Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[int | None, Query(ge=0, le=MAX_INTEGER)]


def engine_of(request: Request) -> Engine:
    engine: Engine | None = request.app.state.engine
    if engine is None:
        message = "Roost is not started. Enter `async with node` in the lifespan of your app."
        raise RoostError(message, "not_started", 503)
    return engine


def paged(request: Request, response: Response, page: Page[T]) -> list[T]:
    if page.cursor:
        following = request.url.include_query_params(cursor=page.cursor)
        response.headers["Link"] = f'<{following.path}?{following.query}>; rel="next"'
    return page.items
