"""Runs Roost inside another program."""

import os
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

from roost.app import Node
from roost.config.home import roost_home
from roost.config.loading.load import load
from roost.config.resolving.resolve import resolve
from roost.core.access import THE_OWNER
from roost.core.events import Event
from roost.core.rows import RunRow
from roost.core.run import Decision, Run
from roost.core.settings.config import Config
from roost.engine.engine import Caller, Stopping
from roost.identity.credentials import owner_token
from roost.options import Options, to_request

if TYPE_CHECKING:
    from fastapi import FastAPI


class Roost:
    """Holds a node that runs inside `async with`.

    `config` is a `Config`, or a file or folder to load; None searches as the command does.
    `home` holds all state, and defaults to ROOST_HOME.
    """

    def __init__(
        self,
        config: Config | str | os.PathLike[str] | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
    ) -> None:
        if isinstance(config, Config):
            resolved = resolve(config, Path.cwd())
        else:
            resolved = load(None if config is None else Path(config))
        self._node = Node(resolved, Path(home).absolute() if home else roost_home())

    async def __aenter__(self) -> Self:
        await self._node.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._node.stop()

    @property
    def app(self) -> "FastAPI":
        """Gives the HTTP API, to mount or to add routes to. Added routes need the token too."""
        return self._node.api

    @property
    def token(self) -> str:
        """Gives the owner's token, once the node has started."""
        _ = self._node.engine
        return owner_token(self._node.home)

    async def run(self, agent_id: str, message: str, **options: Unpack[Options]) -> Run:
        """Wait for the run to end. A failure is in its `state`, `code` and `error`."""
        run = await self._submit(agent_id, message, options)
        return await self._node.engine.outcome(run.id)

    async def stream(
        self, agent_id: str, message: str, **options: Unpack[Options]
    ) -> AsyncGenerator[Event, None]:
        """Give the run's events, from `Init` to `Done`. Leaving early cancels nothing."""
        run, last = await self._submit(agent_id, message, options), ""
        async with aclosing(self._node.engine.follow(run)) as batches:
            async for batch in batches:
                for event in batch:
                    last = event.type
                    yield event.parse()
        if last != "done":
            raise Stopping

    async def cancel(self, run_id: str) -> Run:
        return await self._node.engine.cancel(THE_OWNER, run_id)

    async def decide(self, approval_id: str, decision: Decision, answer: str | None = None) -> None:
        await self._node.engine.decide(THE_OWNER, approval_id, decision, answer)

    async def _submit(self, agent_id: str, message: str, options: Options) -> RunRow:
        request, key = to_request(message, options), options.get("idempotency_key")
        engine = self._node.engine
        caller = Caller(engine, THE_OWNER, origin="python")
        return await engine.submit(caller, agent_id, request, False, key)
