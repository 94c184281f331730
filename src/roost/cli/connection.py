"""Connects a command to a node: a server, another command's node, or one of its own."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from roost.cli.ui.output import say
from roost.config.home import remote_url, roost_home
from roost.config.loading.files import discover
from roost.core.errors import RoostError
from roost.identity.home_lock import ServerInfo, find_server_info
from roost.transport import RETRY_SECONDS, Target, Transport, find_server

if TYPE_CHECKING:
    from roost.app import Node
    from roost.core.base import Json

T = TypeVar("T")
MAX_HANDOVERS = 40
# How long a holder may take to announce itself. One that never does is a program that embeds Roost.
ANNOUNCE_SECONDS = 10


class NodeConnection(Transport):
    """Talks to a node. One that `starts_runs` never borrows another command's, which may go."""

    def __init__(
        self, config: Path | None, starts_runs: bool = False, needs_config: bool = True
    ) -> None:
        super().__init__(self._find, is_command=True)
        self.has_server = bool(remote_url())
        self.passed_over: Path | None = None
        self._config = config
        self._starts_runs = starts_runs
        self._needs_config = needs_config
        self._node: Node | None = None
        self._own: Target | None = None
        self._stack = AsyncExitStack()

    @property
    def is_in_process(self) -> bool:
        return self._own is not None

    async def __aenter__(self) -> Self:
        try:
            if self.has_server and self._config:
                raise RoostError("--config cannot apply to the server at ROOST_URL. Drop either.")
            if not self.has_server and (holder := await take_turn(self._start, self._will_do)):
                self._compare_config(holder)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
        await self._stack.aclose()

    async def request(self, method: str, path: str, body: Json | None = None) -> Any:
        request = super().request
        return await self._across_handovers(lambda: request(method, path, body))

    async def read(self, path: str) -> bytes:
        read = super().read
        return await self._across_handovers(lambda: read(path))

    async def page(self, path: str) -> tuple[list[Json], str | None]:
        page = super().page
        return await self._across_handovers(lambda: page(path))

    async def _across_handovers(self, send: Callable[[], Awaitable[T]]) -> T:
        """Sends a request, and asks whoever holds the home next if a borrowed node goes."""
        for _ in range(MAX_HANDOVERS):
            try:
                return await send()
            except RoostError as error:
                if error.code == "unauthorized" and "token" in str(error).lower():
                    advice = "Set ROOST_TOKEN to a token of that server."
                    raise RoostError(f"{error}. {advice}", error.code, error.status) from None
                gone = error.code in ("unreachable", "shutting_down", "not_started")
                if not gone or self.has_server or self._own:
                    raise
            await asyncio.sleep(RETRY_SECONDS)
        return await send()

    async def _find(self) -> Target:
        if self.has_server:
            return await find_server()
        if not self._own and (holder := await take_turn(self._start, self._will_do)):
            return Target(holder.url, os.environ.get("ROOST_TOKEN") or holder.token)
        assert self._own
        return Target(self._own.url, os.environ.get("ROOST_TOKEN") or self._own.token)

    def _will_do(self, holder: ServerInfo) -> bool:
        if holder.config == os.devnull:
            return not self._needs_config
        conflict = self._config is not None and holder.config != self._wanted()
        if not holder.is_server:
            return not (conflict or self._starts_runs)
        if conflict:
            raise RoostError(
                f"The running server uses {_name(holder.config)}, not {self._wanted()}. "
                "Drop --config, run `roost stop`, or set ROOST_HOME to another folder.",
                "other_config",
            )
        self.has_server = True
        return True

    def _wanted(self) -> str | None:
        found = discover(self._config)
        return os.path.realpath(found) if found else None

    def _compare_config(self, holder: ServerInfo) -> None:
        wanted = self._wanted()
        if wanted and holder.config not in (wanted, os.devnull):
            say(f"The running Roost uses {_name(holder.config)}, not {wanted}.", "yellow")
            self.passed_over = passed_over(holder)

    async def _start(self) -> None:
        from roost.app import Node
        from roost.cli.logs import log_to_stderr
        from roost.cli.serving import listen, serving
        from roost.config.loading.load import load, unconfigured
        from roost.store.db.opening import postgres_of

        if self._node is None:
            is_enough = not (self._needs_config or postgres_of(roost_home()))
            resolved = unconfigured() if is_enough else load(self._config)
            self._node = Node(resolved, roost_home())
        node = self._node
        _ = node.api  # Built first, so that the home is held unannounced only briefly.
        listener = self._stack.enter_context(listen("127.0.0.1", 0))
        try:
            await node.start(is_server=False)
        except RoostError:
            await self._stack.aclose()
            raise
        log_to_stderr("warning")
        info = await self._stack.enter_async_context(serving(node, listener, is_server=False))
        self._own = Target(info.url, info.token)
        for note in node.resolved.notes if self._starts_runs else ():
            say(note, "yellow")


def passed_over(holder: ServerInfo) -> Path | None:
    """Gives the configuration in the working directory, if the node runs on another."""
    found = discover(None)
    is_other = found and holder.config not in (os.path.realpath(found), os.devnull)
    return found if found and is_other and found.parent == Path.cwd() else None


def _name(config: str | None) -> str:
    return config or "the starter agent"


def has_state() -> bool:
    """Says whether there is a server to ask, or a home that a node has used."""
    return bool(remote_url()) or (roost_home() / "node.key").exists()


async def take_turn(
    start: Callable[[], Awaitable[None]], will_do: Callable[[ServerInfo], bool]
) -> ServerInfo | None:
    """Gives a holder that `will_do`, or else None once `start` has taken the home."""
    deadline, told = None, False
    while True:
        if holder := find_server_info(roost_home()):
            if will_do(holder):
                return holder
            deadline = None
        else:
            try:
                await start()
                return None
            except RoostError as error:
                deadline = deadline or time.monotonic() + ANNOUNCE_SECONDS
                if error.code != "home_in_use" or time.monotonic() > deadline:
                    raise
        if not told:
            say(f"Waiting for another command to finish with {roost_home()}.", "dim")
            told = True
        await asyncio.sleep(0.1)
