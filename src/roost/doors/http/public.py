"""The routes that take no token."""

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from pydantic import Field

from roost.core.base import Body
from roost.doors.common import engine_of
from roost.engine.operations import agents, credentials
from roost.identity.did import did_document, node_signer

router = APIRouter()


class LogIn(Body):
    user: str = Field(max_length=100)
    password: credentials.Password


@router.get("/health")
@router.get("/v1/health")
async def health(request: Request) -> agents.Health:
    return agents.health(engine_of(request))


@router.get("/.well-known/did.json")
async def get_did_document(request: Request) -> JSONResponse:
    """The node's DID and public key."""
    did = node_signer(engine_of(request).parts.key).did
    return JSONResponse(did_document(did), media_type="application/did+json")


@router.post("/v1/login")
async def log_in(request: Request, body: LogIn) -> credentials.NewToken:
    """Trade a password for a token that lasts 30 days."""
    address = request.client.host if request.client else ""
    return await credentials.log_in(engine_of(request).parts, address, body.user, body.password)
