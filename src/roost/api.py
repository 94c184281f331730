"""Makes the ASGI app, and gives it the doors. It is the one place that knows every door."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import TypeVar

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.types import Lifespan

from roost.core.settings.config import Config
from roost.doors.a2a import routes as a2a
from roost.doors.common import DOCS_PATH, SignInCookie
from roost.doors.http import errors, operations, public, routes
from roost.doors.http.request_checks import CheckRequests, OwnerTokens, RequestChecks
from roost.doors.mcp import routes as mcp
from roost.doors.openai import routes as openai
from roost.doors.openai.errors import ErrorShape
from roost.doors.reference.routes import DocsPage
from roost.doors.web import live
from roost.doors.web import routes as web
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.agents.status import AgentStatuses
from roost.engine.coordinator import Coordinator
from roost.engine.engine import Engine
from roost.engine.feature import Feature
from roost.engine.operations.agents import AgentOperations
from roost.engine.operations.credentials import Credentials
from roost.engine.operations.records import RecordOperations
from roost.engine.operations.sign_ins import SignIns
from roost.engine.sessions.follow import SessionFollower
from roost.engine.signals import Signals
from roost.features.a2a_tasks.pushes import Pushes
from roost.features.a2a_tasks.tasks import A2ATasks
from roost.features.attachments.tools import Attachments
from roost.features.completions.sessions import Completions
from roost.features.delegation.tasks import Delegation
from roost.features.inbox.operations import InboxOperations
from roost.features.remote_hosts.connection import HostLinks
from roost.features.telemetry.metrics import Metrics
from roost.features.webhooks.deliveries import Webhooks
from roost.identity.did import node_signer
from roost.identity.key import NodeKey

F = TypeVar("F", bound=Feature)


def create_api(config: Config, lifespan: Lifespan[FastAPI]) -> FastAPI:
    """Makes an app that answers 503 to every request, except inside `open_doors`."""
    # Browsers get Roost's own page at /docs, since FastAPI's would load scripts from a CDN.
    api = FastAPI(
        title="Roost",
        version=version("roost"),
        openapi_url=DOCS_PATH,
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
    )
    api.state.checks = None
    errors.install(api)
    api.add_middleware(CheckRequests)
    if config.cors:
        api.add_middleware(
            CORSMiddleware,
            allow_origins=config.cors.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["X-Run-ID", "X-Session-ID", "Link"],
        )
    api.add_middleware(ErrorShape)
    return api


@contextmanager
def open_doors(
    api: FastAPI,
    engine: Engine,
    features: Sequence[Feature],
    catalog: Catalog,
    signals: Signals,
    key: NodeKey,
    principals: Principals,
    coordinator: Coordinator,
    tokens: OwnerTokens,
) -> Iterator[None]:
    """Hands each door what it uses, and has `api` serve them for the time of a block."""

    def feature(kind: type[F]) -> F:
        return next(one for one in features if isinstance(one, kind))

    node, cookie = node_signer(key), SignInCookie(key)
    agents, sign_ins, statuses = feature(AgentOperations), feature(SignIns), feature(AgentStatuses)
    follower = feature(SessionFollower)
    routers = [
        routes.router(engine, follower, feature(RecordOperations), feature(Metrics)),
        public.router(engine, node.did, agents, sign_ins, feature(Webhooks)),
        routes.link_router(feature(HostLinks)),
        operations.router(engine, signals, features),
        mcp.router(engine, feature(Delegation), feature(InboxOperations)),
        openai.router(engine, catalog, agents, feature(Completions)),
        a2a.router(engine, catalog, node, statuses, feature(A2ATasks), feature(Pushes)),
        web.router(engine, sign_ins, feature(Credentials), feature(Attachments), cookie),
        live.router(signals),
    ]
    added = [route for router in routers for route in router.routes]
    added.append(DocsPage(tuple(added), web.HEADERS))
    api.routes[:0] = added  # Before any of the program's own.
    api.openapi_schema = None
    api.state.checks = RequestChecks(catalog, coordinator, principals, sign_ins, cookie, tokens)
    try:
        yield
    finally:
        api.state.checks = None
        del api.routes[: len(added)]
