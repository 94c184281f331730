"""Serves the routes that take no token: health, the node's DID, logging in, and webhooks."""

from typing import Annotated

from fastapi import APIRouter, Header, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from roost.core.base import Body, Json
from roost.engine.engine import Engine
from roost.engine.operations.agents import AgentOperations, Health
from roost.engine.operations.credentials import NewToken
from roost.engine.operations.sign_ins import Password, SignIns
from roost.features.webhooks.deliveries import Delivered, Webhooks
from roost.identity.did import did_document


class LogIn(Body):
    user: str = Field(max_length=100)
    password: Password


def router(
    engine: Engine, did: str, agents: AgentOperations, sign_ins: SignIns, webhooks: Webhooks
) -> APIRouter:
    routes = APIRouter()

    @routes.get("/health")
    @routes.get("/v1/health")
    async def health() -> Health:
        """Answer 200 while this process is alive. It needs no token, and reads no database.

        The status is `degraded` when an agent of the default namespace is unavailable, or when the
        database holds up a run. While the server starts, the request waits.
        """
        return agents.health(engine)

    @routes.get("/ready")
    async def ready() -> Json:
        """Answer 200 while this process can take work, and else 503. It needs no token.

        The code is `shutting_down` while the server stops, and `storage_unavailable` when it cannot
        commit a write within 2 seconds. All who ask within a second share that write.
        """
        await engine.check_ready()
        return {"status": "ready"}

    @routes.get("/.well-known/did.json")
    async def get_did_document() -> JSONResponse:
        """Get the node's DID and public key."""
        return JSONResponse(did_document(did), media_type="application/did+json")

    @routes.post("/v1/login")
    async def log_in(request: Request, body: LogIn) -> NewToken:
        """Trade a password for a token that lasts 30 days. The request needs no token.

        The user's name may be in any case. Each replica allows 5 tries a minute for a name and 20
        for an address, and answers further tries with 429.
        """
        address = request.client.host if request.client else ""
        return await sign_ins.log_in(address, body.user, body.password)

    @routes.post("/v1/webhooks/{webhook_id}", status_code=202)
    async def deliver(
        request: Request,
        response: Response,
        webhook_id: str,
        x_hub_signature_256: Annotated[str, Header()] = "",
        x_github_delivery: Annotated[str, Header()] = "",
        x_github_event: Annotated[str, Header()] = "",
    ) -> Delivered:
        """Start a webhook's run. The body is signed as GitHub signs it, and no token is needed.

        The answer is 202 for the outcome `started`, and 200 for `duplicate` or `ignored`. An
        unknown id, a secret that is not set and a wrong signature all get the same 401. A body of
        over 1 MiB gets 413.
        """
        headers = x_hub_signature_256, x_github_delivery, x_github_event
        body, trace = await request.body(), request.headers.get("traceparent", "")
        result = await webhooks.deliver(engine, webhook_id, body, *headers, trace)
        response.status_code = 202 if result.outcome == "started" else 200
        return result

    return routes
