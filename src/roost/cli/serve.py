"""`roost serve`."""

import asyncio
import logging
import signal
from pathlib import Path

from roost.app import Node
from roost.cli.serving import is_loopback, listen, serving
from roost.config.home import roost_home
from roost.config.load import load
from roost.core.errors import RoostError

logger = logging.getLogger(__name__)


async def serve(config: Path | None, host: str | None, port: int | None, auth: bool) -> None:
    resolved = load(config)
    server = resolved.config.server
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("roost").setLevel(resolved.config.logging.level.upper())
    node = Node(resolved, roost_home(), needs_token=auth)
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    with listen(host or server.host, server.port if port is None else port) as listener:
        if not auth and not is_loopback(listener):
            raise RoostError("--no-auth works on loopback only. Drop it, or use --host 127.0.0.1.")
        await node.start()
        async with serving(node, listener, is_server=True) as presence:
            print(f"Roost is serving at {presence.url}", flush=True)
            await stop.wait()
