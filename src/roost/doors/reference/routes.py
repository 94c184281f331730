"""Serves `/docs` to a browser. A program's request passes on to FastAPI's OpenAPI document.

The page takes no token, since a browser sends none when it follows a link, even when it is signed
in. So it holds only what the manual does: nothing of this node, and no route of a program that
embeds Roost.
"""

import asyncio
from collections.abc import Sequence
from functools import cache

from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import BaseRoute, Match, Route
from starlette.types import Scope

from roost.doors.common import DOCS_PATH, asks_for_docs_page


class DocsPage(Route):
    def __init__(self, routes: Sequence[BaseRoute], headers: dict[str, str]) -> None:
        @cache
        def html() -> str:
            from roost.doors.reference.page import html_of
            from roost.doors.reference.text import RouteReference

            return html_of(RouteReference([*routes, self]).markdown())

        making = asyncio.Lock()  # Anyone may ask, so the page is made only once.

        async def get_docs(_: Request) -> HTMLResponse:
            """Get the OpenAPI document or, in a browser, this reference as a page."""
            async with making:
                page = await asyncio.to_thread(html)
            return HTMLResponse(page, headers=headers | {"Vary": "Accept"})

        super().__init__(DOCS_PATH, get_docs, include_in_schema=False)

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        return super().matches(scope) if asks_for_docs_page(path, scope) else (Match.NONE, {})
