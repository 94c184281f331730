"""Serves `/a2a` and the cards. The SDK takes a second to import, so the first request does that."""

import asyncio
import logging
from functools import cache
from typing import TYPE_CHECKING

from fastapi import APIRouter, Request, Response

from roost.core.access import NOBODY
from roost.core.errors import NotFound, RoostError
from roost.core.extras import install_command
from roost.engine.access import authorize
from roost.engine.access.principals import Unauthorized
from roost.engine.agents.catalog import Catalog
from roost.engine.agents.status import AgentStatuses
from roost.engine.engine import Engine
from roost.features.a2a_tasks.pushes import Pushes
from roost.features.a2a_tasks.tasks import A2ATasks
from roost.identity.did import Signer

if TYPE_CHECKING:
    from roost.doors.a2a.bindings import Bindings
    from roost.doors.a2a.card import Cards

logger = logging.getLogger(__name__)


def router(
    engine: Engine,
    catalog: Catalog,
    node: Signer,
    statuses: AgentStatuses,
    tasks: A2ATasks,
    pushes: Pushes,
) -> APIRouter:
    routes = APIRouter()

    @cache
    def load_sdk() -> tuple["Cards", "Bindings"]:
        try:
            from roost.doors.a2a import bindings, card, handler
        except ImportError:
            message = "A2A needs Roost's extra `a2a`, which is not installed on this server."
            # The caller may be a stranger, and the command names folders of this machine.
            logger.warning("%s Install it with: %s", message, install_command("a2a"))
            message += " The server's log has the command."
            raise RoostError(message, "missing_extra", 501) from None
        cards = card.Cards(catalog, statuses, node)
        return cards, bindings.Bindings(handler.Handler(engine, catalog, tasks, pushes, cards))

    async def send_card(request: Request, agent_id: str, is_legacy: bool) -> Response:
        try:
            found = authorize.card(catalog, request.user, agent_id)
        except NotFound:
            if request.user is NOBODY:
                raise Unauthorized("send Authorization: Bearer TOKEN") from None
            raise
        cards, _ = await asyncio.to_thread(load_sdk)
        return cards.respond(request, found, is_legacy)

    @routes.get("/.well-known/agent-card.json")
    async def get_first_card(request: Request) -> Response:
        """Get the A2A card of the first `public` agent in the configuration."""
        for address, found in catalog.resolved.agents.items():
            if found.agent.public:
                return await get_card(request, address)
        raise NotFound("agent")

    @routes.get("/a2a/{agent_id}/.well-known/agent-card.json")
    async def get_card(request: Request, agent_id: str) -> Response:
        """Get an agent's A2A card. That of a public agent needs no token.

        The card's addresses start with `server.publicUrl`, or else with the address that it was
        asked at. Its extension `urn:roost:identity:1` has the agent's DID as `did`, and the node's
        as `node`. In the extended card, which needs a role, the extension also has `runtime`,
        `model`, `permissionMode`, `sandboxed` and `caveats`.
        """
        return await send_card(request, agent_id, is_legacy=False)

    @routes.get("/a2a/{agent_id}/0.3/.well-known/agent-card.json")
    async def get_legacy_card(request: Request, agent_id: str) -> Response:
        """Get the card with the fields of A2A 0.3 added, which the schema of 1.0 does not allow.

        The signature does not cover the added fields.
        """
        return await send_card(request, agent_id, is_legacy=True)

    @routes.post("/a2a")
    @routes.post("/a2a/", include_in_schema=False)
    async def call_tenant(request: Request) -> Response:
        """Call the agent that the request's `tenant` names, with A2A 1.0 over JSON-RPC.

        A tenant is written as an agent is in `POST /a2a/{agent_id}`.
        """
        return await call(request, "", "")

    @routes.post("/a2a/{agent_id}")
    async def call_agent(request: Request, agent_id: str) -> Response:
        """Call an agent with A2A over JSON-RPC. The paths of the REST binding lie below this.

        The agent is an id, or `NAMESPACE:ID`. A namespace's name reaches its first agent with
        `sharedSession`. A request with no `A2A-Version` header counts as 0.3, which has no `tenant`
        and cannot list tasks. A list has the agent's runs from every door.

        The token never reaches the agent. To a caller with no role in its namespace, an agent
        answers as one that does not exist. A subscription lasts until its task ends, or until its
        token is revoked. A push configuration is stored encrypted, and only its user sees it.

        A message may have 1,000,000 characters, and 20 files of 10 MiB. A request's JSON may have
        20,000 values, with data nested 24 deep. A `messageId` or a `contextId` may have 255
        characters. A user may give a task 10 push configurations.

        An error is A2A's own where A2A has one. Otherwise JSON-RPC gives -32602 for bad input,
        -32600 for a refusal and -32603 for an agent that is unavailable, and REST gives the HTTP
        API's status. Roost's `code` is in the metadata of the error's `ErrorInfo`. A bad token, an
        unknown agent in the path and a request that is too large get Roost's plain error.
        """
        return await call(request, agent_id, "")

    @routes.api_route(
        "/a2a/{agent_id}/{path:path}", methods=["GET", "POST", "DELETE"], include_in_schema=False
    )
    async def call(request: Request, agent_id: str, path: str) -> Response:
        """Call an agent with A2A's REST binding.

        The paths are A2A's own, such as `message:send`, `message:stream`, `tasks`, `tasks/ID` and
        `tasks/ID:cancel`. Those of A2A 0.3 start with `v1/`.
        """
        if agent_id:
            authorize.tenant(catalog, request.user, agent_id, "viewer")
        _, bindings = await asyncio.to_thread(load_sdk)
        request.state.tenant = agent_id
        return await (bindings.rest(request, f"/{path}") if path else bindings.json_rpc(request))

    return routes
