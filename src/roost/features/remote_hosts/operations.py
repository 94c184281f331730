"""Lists joined hosts, and forgets them."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from roost.core.base import CamelRecord, Json
from roost.core.settings.agent import address_of
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.coordinator import Coordinator
from roost.engine.engine import Caller
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.features.remote_hosts import queries
from roost.features.remote_hosts.host import JOINED
from roost.features.remote_hosts.registry import CACHE, RemoteHosts
from roost.store import audit
from roost.store.db.database import Database


class HostStatus(CamelRecord):
    name: str
    namespace: str
    online: bool
    agents: list[str]
    """The agents that the host last offered."""
    seen_at: datetime | None
    """When the host's link last began or ended. It is null until the host first joins."""


@dataclass(frozen=True)
class HostOperations(Feature):
    database: Database
    catalog: Catalog
    principals: Principals
    coordinator: Coordinator
    hosts: RemoteHosts

    @operation("anyone", "GET /v1/hosts")
    async def list_hosts(self, caller: Caller) -> list[HostStatus]:
        """List the hosts that may join, in one's own namespaces."""
        return [
            HostStatus(
                name=row.name,
                namespace=row.namespace,
                online=self.hosts.is_online(row.name),
                agents=[address_of(row.namespace, offer["id"]) for offer in row.offers],
                seen_at=row.seen_at,
            )
            for row in await self.database.read(queries.every)
            if caller.principal.has("viewer", row.namespace)
        ]

    @operation("owner", "DELETE /v1/hosts/{host}")
    async def forget_host(self, caller: Caller, host: str) -> Json:
        """Revoke a host's tokens, remove its agents and cancel their runs. Their sessions stay."""

        def remove(connection: Connection) -> None:
            namespace = queries.find(connection, host).namespace
            queries.remove(connection, host)
            self.coordinator.changed(connection, CACHE)
            audit.add(connection, caller.principal.name, "forget_host", host, namespace)

        # First, so that a host that is connected still hears of it, and a crash leaves no orphan.
        await caller.engine.cancel_all(host=JOINED + host)
        for address, found in self.catalog.resolved.agents.items():
            if found.agent.host_name == host:
                await caller.engine.cancel_all(performer=address)
        async with self.hosts.joining:
            await self.principals.change(remove)
            await self.hosts.load()
        await caller.engine.cancel_all(host=JOINED + host)
        return {"ok": True}
