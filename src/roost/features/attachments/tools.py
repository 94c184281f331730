"""Lets an agent give a file or data beside its answer, and shows the images that it was sent."""

import asyncio
import base64
import hashlib
import mimetypes
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from sqlalchemy import Connection

from roost.core.access import Principal
from roost.core.base import Json
from roost.core.errors import NotFound, RoostError
from roost.core.events import Artifact
from roost.core.messages import File
from roost.core.run import MAX_ATTACHMENT_BYTES
from roost.core.runtime import Turn
from roost.core.settings.config import ResolvedAgent
from roost.engine.access import authorize
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller, Engine
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.engine.runs.tools import AgentTool, Invocation
from roost.redaction.redactor import Redactor
from roost.store.checkpoints import Checkpoints
from roost.store.db.database import Database
from roost.tools.base import ToolError
from roost.tools.files.call_files import may_read_unasked
from roost.tools.files.workspace import Workspace, open_regular

Path = Annotated[str, Field(description="A file in your workspace.")]


@dataclass(frozen=True)
class Attachments(Feature):
    catalog: Catalog
    principals: Principals
    database: Database
    checkpoints: Checkpoints

    def tools(self, engine: Engine, agent: ResolvedAgent) -> Iterator[AgentTool]:
        """Offers the tools as ones that read, since they show only what an answer could."""
        if agent.agent.may_attach:
            yield self.attach_data.as_tool(engine, self.principals, "read")
            if agent.agent.policy.offers("Read"):
                yield self.attach_file.as_tool(engine, self.principals, "read")

    @operation("anyone")
    async def attach_file(self, caller: Caller, path: Path) -> str:
        """Give a file of up to 10 MiB to whoever sent you this task, beside your answer."""
        assert caller.invocation
        invocation = caller.invocation
        redactor = self.catalog.secrets.redactor(invocation.run.namespace)
        name, data = await asyncio.to_thread(
            read_out, invocation.turn, path, MAX_ATTACHMENT_BYTES, redactor
        )
        media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
        file = {"name": name, "media_type": media_type, "data": base64.b64encode(data).decode()}
        return _attach(invocation, "file", file)

    @operation("anyone")
    async def attach_data(self, caller: Caller, data: Json) -> str:
        """Give a JSON object to the program that sent you this task, beside your answer."""
        assert caller.invocation
        return _attach(caller.invocation, "data", {"value": data})

    async def image(self, principal: Principal, run_id: str, sha256: str) -> tuple[str, bytes]:
        """Gives the type and bytes of an image in a run's message, to whoever sees the run.

        Nothing else of a stored message is served, since only its logged text is redacted.
        """

        def read(connection: Connection) -> tuple[str, bytes]:
            run = authorize.run(connection, principal, run_id)
            for block in self.checkpoints.message(connection, run.session_id, run.id).content:
                if isinstance(block, File) and block.media_type.startswith("image/"):
                    data = base64.b64decode(block.data)
                    if hashlib.sha256(data).hexdigest() == sha256:
                        return block.media_type, data
            raise NotFound("image")

        return await self.database.read(read)


def read_out(turn: Turn, given: str, limit: int, redactor: Redactor) -> tuple[str, bytes]:
    """Gives the name and bytes of a workspace file that leaves the node. Text is redacted."""
    try:
        path = Workspace.of(turn).resolve(given)
        if not may_read_unasked(turn, given):
            raise ToolError(f"{given} may hold credentials, or this agent may not read it.")
        with open_regular(path) as file:
            data = file.read(limit + 1)
    except ToolError as error:
        raise RoostError(str(error)) from None
    except OSError as error:
        raise RoostError(f"{given}: {error.strerror}") from None
    if not 0 < len(data) <= limit:
        raise RoostError(f"{given} is empty, or over {limit // 2**20} MiB.")
    with suppress(UnicodeDecodeError):
        data = redactor.text(data.decode()).encode()
    return "".join(c if c.isprintable() and c not in '"\\' else "_" for c in path.name), data


def _attach(invocation: Invocation, kind: str, data: Json) -> str:
    invocation.context.record(Artifact(kind=kind, data=data))
    return "It is attached."
