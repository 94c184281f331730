"""Keeps connections to MCP servers between runs."""

import asyncio
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from roost.tools.mcp.connection import McpConnection


class ConnectionPool:
    def __init__(self) -> None:
        self._current: dict[Hashable, McpConnection] = {}
        self._open: set[McpConnection] = set()

    def find_or_open(
        self, key: Hashable, connect: "Callable[[], McpConnection]"
    ) -> "McpConnection":
        """Gives the live connection of this key, which names all that two uses must share."""
        if (known := self._current.get(key)) and known.alive:
            return known
        connection = self._current[key] = connect()
        self._open.add(connection)

        def forget(_: object) -> None:
            self._open.discard(connection)
            if self._current.get(key) is connection:
                del self._current[key]

        connection.task.add_done_callback(forget)
        return connection

    async def close(self) -> None:
        for connection in self._open:
            connection.close()
        if self._open:
            await asyncio.wait([connection.task for connection in self._open])
