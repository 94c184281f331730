"""Plugs the channels into the node. A service's library is loaded only once it is configured."""

import asyncio
import logging
from dataclasses import dataclass

from sqlalchemy import Connection

from roost.core.settings.channel import ChannelSettings
from roost.core.settings.config import ResolvedAgent
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.coordinator import Coordinator
from roost.engine.engine import Caller, Engine
from roost.engine.feature import Feature, RunEnd
from roost.engine.operation import operation
from roost.engine.runs.tools import AgentTool
from roost.engine.signals import Signals
from roost.features.channels import results
from roost.features.channels.connection import ChannelStatus, stored_status
from roost.features.channels.incoming import Handler
from roost.features.channels.kind import ChannelKind, kind_of, kinds
from roost.features.channels.parts import Parts
from roost.features.channels.service import ChannelService
from roost.features.channels.tools import ChannelTools
from roost.features.chat.commands import Commands
from roost.features.chat.sessions import ChatSessions
from roost.identity.key import NodeKey
from roost.store.db.database import Database

logger = logging.getLogger(__name__)
WATCH_SECONDS = 0.5


@dataclass(frozen=True)
class ChatChannels(Feature):
    database: Database
    catalog: Catalog
    principals: Principals
    key: NodeKey
    signals: Signals
    coordinator: Coordinator
    commands: Commands
    sessions: ChatSessions

    @operation("owner", "GET /v1/channels")
    async def list_channels(self, caller: Caller) -> list[ChannelStatus]:
        """List the chat services that are configured, and whether each is connected.

        The state is `connected`, `connecting` while Roost keeps trying, or `off` when the settings
        have to change.
        """
        return [await self._status(kind) for kind in self._configured()]

    def tools(self, engine: Engine, agent: ResolvedAgent) -> list[AgentTool]:
        parts = self.database, self.catalog, self.principals, self.key
        each = (ChannelTools(kind, *parts) for kind in self._configured())
        return [tool for tools in each for tool in tools.offered(engine, agent.agent)]

    def run_ended(self, connection: Connection, end: RunEnd) -> None:
        if self.catalog.config.channels.named():
            results.tell_those_who_asked(connection, self.key, end.run)

    async def serve(self, engine: Engine) -> None:
        async with asyncio.TaskGroup() as group:
            for kind in kinds():
                group.create_task(self._keep_running(engine, kind))

    async def _keep_running(self, engine: Engine, kind: ChannelKind) -> None:
        """Runs one channel, and follows edits to the configuration and to the secrets."""
        while True:
            resolved = self.catalog.configured
            wanted, running = kind.settings(resolved), None
            if isinstance(wanted, str):
                logger.error("%s is off. %s", kind.title, wanted)
            elif wanted:
                running = asyncio.create_task(self._run(engine, kind, wanted))
            try:
                while resolved is (now := self.catalog.configured) or kind.settings(now) == wanted:
                    resolved = now
                    await asyncio.sleep(WATCH_SECONDS)
            finally:
                if running:
                    running.cancel()
                    await asyncio.wait([running])

    async def _run(self, engine: Engine, kind: ChannelKind, settings: ChannelSettings) -> None:
        try:
            await asyncio.to_thread(kind.load)
            channel = kind.channel(settings)
            shared = self.database, self.principals, self.key, self.coordinator
            parts = Parts(kind, channel, engine, *shared)
            handler = Handler(parts, self.commands, self.sessions)
            await ChannelService(parts, handler).serve(self.signals)
        except Exception:
            logger.exception("%s is off", kind.title)

    def _configured(self) -> list[ChannelKind]:
        return [kind_of(name) for name in self.catalog.config.channels.named()]

    async def _status(self, kind: ChannelKind) -> ChannelStatus:
        if isinstance(problem := kind.settings(self.catalog.configured), str):
            return ChannelStatus(name=kind.name, title=kind.title, state="off", problem=problem)
        stored = await self.database.read(lambda c: stored_status(c, kind.name))
        problem = "No server has connected it yet. `roost serve` does."
        return stored or ChannelStatus(name=kind.name, title=kind.title, problem=problem)
