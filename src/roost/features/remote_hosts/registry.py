"""Keeps a copy of the hosts that may join this node, and of their agents."""

import asyncio
from collections.abc import AsyncGenerator, Container
from dataclasses import replace

from pydantic import ValidationError
from sqlalchemy import Connection

from roost.core.events import Event
from roost.core.messages import Message
from roost.core.rows import HostRow
from roost.core.runtime import Turn
from roost.core.settings.agent import Agent, address_of
from roost.core.settings.config import ResolvedAgent, ResolvedConfig
from roost.core.settings.provider import Endpoint
from roost.core.settings.remote import RemoteAgent, RemoteAgentSpec
from roost.engine.coordinator import Coordinator
from roost.engine.runs.context import RunContext
from roost.engine.runs.runtimes import EngineRuntime
from roost.features.packages.agents import BY_NAME
from roost.features.remote_hosts import queries
from roost.features.remote_hosts.host import JOINED, LinkDirectory, RemoteAttemptProxy, RemoteHost
from roost.host.protocol import Order
from roost.store.db.database import Database

CACHE = "remotes"


class RemoteHosts(EngineRuntime):
    """Adds the agents of joined hosts to the configuration, and hands their attempts over."""

    def __init__(self, database: Database, coordinator: Coordinator, links: LinkDirectory) -> None:
        self.joining = asyncio.Lock()
        """It is held while a host joins or is forgotten, so that two cannot claim one id."""
        self._database = database
        self._coordinator = coordinator
        self.links = links
        self._loading = asyncio.Lock()
        self._hosts: dict[str, RemoteHost] = {}
        self._agents: dict[str, dict[str, ResolvedAgent]] = {}
        self._last: tuple[ResolvedConfig, ResolvedConfig] | None = None
        coordinator.keep_fresh(CACHE, self.load)

    async def load(self) -> None:
        async with self._loading:
            rows = await self._database.read(queries.every)
            self._agents = {row.name: _agents_of(row) for row in rows}
            self._last = None

    def complete(self, resolved: ResolvedConfig) -> ResolvedConfig:
        """Adds the hosts' agents. Where both have an id, the node's own agent keeps it."""
        if not self._agents:
            return resolved
        if not (self._last and self._last[0] is resolved):
            agents = dict(resolved.agents)
            for own in self._agents.values():
                free = {address: one for address, one in own.items() if address not in agents}
                agents |= {address: _among(one, free) for address, one in free.items()}
            self._last = resolved, replace(resolved, agents=agents)
        return self._last[1]

    def host(self, name: str) -> RemoteHost:
        if name not in self._hosts:
            self._hosts[name] = RemoteHost(name)
        return self._hosts[name]

    def is_online(self, name: str) -> bool:
        return bool(self.host(name).link) or self.links.is_elsewhere(name)

    async def take_offers(
        self, name: str, offers: list[RemoteAgentSpec], taken: Container[str]
    ) -> tuple[list[str], list[str]]:
        """Gives the addresses of the host's agents, and why any others are left out."""
        namespace = (await self._database.read(lambda c: queries.find(c, name))).namespace
        admitted, refused = admit(name, namespace, offers, taken)
        if not admitted:
            return [], refused
        stored = [offer.model_dump(mode="json") for offer in admitted]

        def store(connection: Connection) -> None:
            queries.set_offers(connection, name, stored)
            self._coordinator.changed(connection, CACHE)

        await self._database.write(store)
        await self.load()
        return list(self._agents.get(name, ())), refused

    def takes(self, agent: Agent, message: Message | None) -> bool:
        return isinstance(agent, RemoteAgent)

    def holds(self, host: str) -> bool:
        return host.startswith(JOINED)

    def is_offline(self, agent: Agent) -> bool:
        return not self.is_online(agent.host_name)

    def is_ready(self, agent: Agent) -> bool:
        return self.host(agent.host_name).link is not None

    async def run(self, turn: Turn, context: RunContext) -> AsyncGenerator[Event, None]:
        context.recorder.store_withheld()
        host = self.host((context.host or turn.agent.host_name).removeprefix(JOINED))
        await RemoteAttemptProxy(host, turn, context, context.approvals.waiting).perform()
        return
        yield  # A host's events are recorded with its cursor, so none is yielded.

    def release(self, host: str, key: str, cursor: int | None) -> None:
        """Tells the host that the attempt's end is stored. One that is offline is told later."""
        if link := self.host(host.removeprefix(JOINED)).link:
            link.send(Order(message="drop", key=key, cursor=cursor))


def _among(found: ResolvedAgent, siblings: Container[str]) -> ResolvedAgent:
    """Drops a fallback that is not an agent of the same host."""
    agent = found.agent
    if agent.fallback is None or agent.neighbour(agent.fallback) in siblings:
        return found
    return replace(found, agent=agent.model_copy(update={"fallback": None}))


def admit(
    host: str, namespace: str, offers: list[RemoteAgentSpec], taken: Container[str]
) -> tuple[list[RemoteAgentSpec], list[str]]:
    """Gives the offers that are accepted, and why each of the others is not."""
    admitted: dict[str, RemoteAgentSpec] = {}
    refused = []
    for offer in offers:
        if offer.id in admitted or address_of(namespace, offer.id) in taken:
            why = "another agent on the hub has that id. Give it a new one"
        elif offer.namespace not in (None, namespace):
            why = f"the host's token is for the namespace {namespace}. Remove `namespace`"
        elif not _is_valid(host, namespace, offer):
            why = "an agent cannot have that id"
        else:
            admitted[offer.id] = offer
            continue
        refused.append(f"The agent {offer.id} is left out: {why}.")
    return list(admitted.values()), refused


def _agents_of(row: HostRow) -> dict[str, ResolvedAgent]:
    host, offers = row.name, [RemoteAgentSpec.model_validate(one) for one in row.offers]
    found = {}
    for offer in offers:
        agent = _agent(host, row.namespace, offer, may_fall_back=not _has_cycle(offer, offers))
        problem = f"It cannot run on its host, {host}. `roost doctor` there says why."
        # No address and no key: the hub only shows the provider's name and judges its metering.
        endpoint = offer.provider and Endpoint(name=offer.provider, api="openai", base_url="")
        found[agent.address] = ResolvedAgent(
            agent, endpoint or None, None if offer.is_ready else problem
        )
    return found


def _has_cycle(offer: RemoteAgentSpec, offers: list[RemoteAgentSpec]) -> bool:
    following = {one.id: (one.fallback or "").rpartition(":")[2] for one in offers}
    name = offer.id
    for _ in offers:
        name = following.get(name, "")
    return name in following


def _is_valid(host: str, namespace: str, offer: RemoteAgentSpec) -> bool:
    try:
        _agent(host, namespace, offer, may_fall_back=False)
    except ValidationError:
        return False
    return not offer.id.startswith(BY_NAME)


def _agent(host: str, namespace: str, offer: RemoteAgentSpec, may_fall_back: bool) -> RemoteAgent:
    """Makes the agent, which may send tasks to none outside its namespace."""
    names = (name.removeprefix(f"{namespace}:") for name in offer.delegates)
    near = [name for name in names if ":" not in name]
    return RemoteAgent(
        host=host,
        offer=offer,
        id=offer.id,
        namespace=namespace,
        name=offer.name,
        description=offer.description,
        runtime="remote",
        provider=offer.provider,
        model=offer.model,
        output_schema=offer.output_schema,
        timeout_seconds=offer.timeout_seconds,
        permission_mode=offer.policy.mode,
        allowed_tools=offer.policy.allowed,
        approvals=offer.approvals,
        approvers=offer.approvers,
        sandbox="off",  # Of this machine's.
        budget=offer.budget,
        fallback=offer.fallback if may_fall_back else None,
        delegates="*" if offer.delegates == "*" else near,
        shared_session=offer.shared_session,
        memory=offer.memory,
    )
