"""Lets an agent write to the person or the group that it works for, and to nobody else."""

import asyncio
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field
from sqlalchemy import Connection

from roost.core.errors import RoostError
from roost.core.rows import RunRow
from roost.core.settings.agent import Agent
from roost.engine.access import authorize
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller, Engine
from roost.engine.operation import Operation, operation
from roost.engine.runs.tools import AgentTool
from roost.features.attachments.tools import Path, read_out
from roost.features.channels import outgoing, pairing, places
from roost.features.channels.kind import ChannelKind
from roost.features.channels.places import Place
from roost.features.chat.outgoing import OutgoingMessage
from roost.identity.key import NodeKey
from roost.store import runs
from roost.store.db.database import Database

MAX_FILE_BYTES = 20 * 2**20
MAX_WAITING = 50
Caption = Annotated[str, Field(max_length=1000)]


@dataclass(frozen=True)
class ChannelTools:
    """Has one channel's tools. Each gets the channel's name in front, as in telegram_send."""

    kind: ChannelKind
    database: Database
    catalog: Catalog
    principals: Principals
    key: NodeKey

    @operation("anyone")
    async def send(
        self, caller: Caller, text: Annotated[str, Field(pattern=r"\S", max_length=20_000)]
    ) -> str:
        """Send the person a Markdown message on SERVICE now, before your turn has ended."""
        return await self._post(caller, text)

    @operation("anyone")
    async def send_photo(self, caller: Caller, path: Path, caption: Caption = "") -> str:
        """Show the person an image on SERVICE."""
        return await self._post(caller, caption, path, is_photo=True)

    @operation("anyone")
    async def send_file(self, caller: Caller, path: Path, caption: Caption = "") -> str:
        """Send the person a file on SERVICE, of up to 20 MiB."""
        return await self._post(caller, caption, path)

    def offered(self, engine: Engine, agent: Agent) -> list[AgentTool]:
        offered = [] if agent.package else [self.send]
        # Another machine's paths would name this one's files.
        if offered and agent.policy.offers("Read") and not agent.kind.is_remote:
            offered += [self.send_photo, self.send_file]
        tools = (self._tool(engine, one) for one in offered)
        return [tool for tool in tools if agent.policy.offers(tool.offer.name)]

    def _tool(self, engine: Engine, method: Operation) -> AgentTool:
        """Makes a tool. It shows a person only what an answer could, so it counts as reading."""
        tool = method.as_tool(engine, self.principals, "read")
        name = f"{self.kind.name}_{method.name}"
        description = tool.offer.description.replace("SERVICE", self.kind.title)
        offer = tool.offer.model_copy(update={"name": name, "description": description})
        return replace(tool, offer=offer)

    async def _post(
        self, caller: Caller, text: str, path: str | None = None, is_photo: bool = False
    ) -> str:
        assert caller.invocation
        run, title = caller.invocation.run, self.kind.title
        redactor, name, data = self.catalog.secrets.redactor(run.namespace), None, None
        if path is not None:
            turn = caller.invocation.turn
            name, data = await asyncio.to_thread(read_out, turn, path, MAX_FILE_BYTES, redactor)
        message = OutgoingMessage(
            text=redactor.text(text),
            is_markdown=True,
            file_name=name and redactor.text(name),
            is_photo=is_photo,
        )

        def store(connection: Connection) -> None:
            authorize.run(connection, caller.principal, run.id)
            if not (found := self._places(connection, run)):
                raise RoostError(f"{run.owner} is not on {title}. Say it in your answer.")
            for place in found:
                if outgoing.count(connection, place.chat) >= MAX_WAITING:
                    raise RoostError(f"Too many messages wait for {title}. Say it in your answer.")
                outgoing.enqueue(connection, self.key, place, message, data)

        await self.database.write(store)
        return "It is on its way."

    def _places(self, connection: Connection, run: RunRow) -> list[Place]:
        """Gives where the work's session is, or else its owner's direct chats."""
        channel, root = self.kind.name, runs.find(connection, run.root_run_id)
        accounts = pairing.accounts_of(connection, run.owner, channel)
        known = places.of_session(connection, root.session_id)
        known += places.of_session(connection, run.session_id)
        by_chat = {
            place.chat: place
            for place in known
            if place.chat in accounts or (place.is_group and place.channel == channel)
        }
        return list(by_chat.values()) or [Place(account) for account in accounts]
