"""Serves the page's files, and the few routes that only the page needs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, RedirectResponse
from pydantic import Field
from starlette.staticfiles import StaticFiles

from roost.core.base import Body, Json
from roost.core.errors import RoostError
from roost.core.markdown import MAX_MARKDOWN_CHARACTERS
from roost.core.run import too_large
from roost.doors.common import SignInCookie, caller_of
from roost.engine.engine import Engine
from roost.engine.operations.credentials import Credentials
from roost.engine.operations.sign_ins import Password, SignIns
from roost.features.attachments.tools import Attachments

HERE = Path(__file__).parent
POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' blob:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses to parse any string as markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
HEADERS = {
    "Content-Security-Policy": "; ".join(POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}

# One thread, since hostile text can take seconds and must not hold up those that runs use.
_parsing = ThreadPoolExecutor(1)
_assets = StaticFiles(directory=HERE / "assets")
Secret = Annotated[str, Field(max_length=1024, pattern=r"^[ -~]*$")]


class Proof(Body):
    """Holds a link's secret, a token, or a user and their password."""

    link: Secret = ""
    token: Secret = ""
    user: str = Field("", max_length=100)
    password: Password = ""


class Texts(Body):
    texts: list[str] = Field(max_length=1000)


def router(
    engine: Engine,
    sign_ins: SignIns,
    credentials: Credentials,
    attachments: Attachments,
    cookie: SignInCookie,
) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/")
    async def get_page() -> Response:
        return FileResponse(HERE / "index.html", headers=HEADERS)

    @routes.get("/assets/{path:path}")
    async def get_asset(request: Request, path: str) -> Response:
        response = await _assets.get_response(path, request.scope)
        response.headers.update(HEADERS)
        return response

    @routes.get("/sign-in")
    async def describe_sign_in(request: Request) -> Json:
        """Lets the page choose its first screen without being refused."""
        return {"needed": request.auth is not None, "signedIn": request.user is not None}

    @routes.post("/sign-in")
    async def start_sign_in(request: Request, response: Response, proof: Proof) -> Json:
        owner_tokens = request.auth
        if owner_tokens is None:
            raise RoostError("This server runs with --no-auth, so there is nothing to sign in to.")
        if proof.link:
            token = await sign_ins.by_link(proof.link.strip(), owner_tokens[0])
        elif proof.token:
            token = await sign_ins.by_token(proof.token.strip(), owner_tokens)
        else:
            address = request.client.host if request.client else ""
            token = (await sign_ins.log_in(address, proof.user, proof.password)).token
        return {"csrf": cookie.start(request, response, token)}

    @routes.delete("/sign-in")
    async def end_sign_in(request: Request, response: Response) -> Json:
        if request.user and request.user.token_id:
            caller = caller_of(request, engine, "http")
            await credentials.revoke_token(caller, token_id=request.user.token_id)
        cookie.end(request, response)
        return {"ok": True}

    @routes.get("/oauth/{issuer}/callback")
    async def return_from_mcp_sign_in(request: Request, issuer: str) -> Response:
        """Hands the answer to the page, which alone can prove whose browser this is."""
        query = urlencode({"callback": f"oauth/{issuer}/callback?{request.url.query}"})
        return RedirectResponse(f"../../#/mcp?{query}", 303, {"Cache-Control": "no-store"})

    @routes.get("/images/{run_id}/{sha256}")
    async def get_image(request: Request, run_id: str, sha256: str) -> Response:
        media_type, data = await attachments.image(request.user, run_id, sha256)
        return Response(data, headers=HEADERS, media_type=media_type)

    @routes.post("/markdown")
    async def parse_markdown(body: Texts) -> list[Any]:
        from roost.doors.web.markdown import parse

        if sum(map(len, body.texts)) > MAX_MARKDOWN_CHARACTERS:
            raise too_large(f"Markdown may have {MAX_MARKDOWN_CHARACTERS:,} characters at most")
        return await asyncio.wrap_future(_parsing.submit(lambda: list(map(parse, body.texts))))

    return routes
