"""Runs a chat service's stand-in in a thread, and a `Channel` with no core around it."""

import asyncio
import contextlib
import functools
import socket
import threading

from aiohttp import web

from support.channels import StandIn


def in_loop(method):
    """Runs a method in the server's thread, which owns the service's state."""

    @functools.wraps(method)
    def wrapper(self, *arguments, **options):
        async def call():
            return method(self, *arguments, **options)

        return self._wait(call())

    return wrapper


class ThreadedStandIn(StandIn):
    def start(self, app):
        """Serves at two addresses. The second stands for a host that is not the service's."""
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self._wait(self._serve(app))

    def close(self):
        self._wait(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _serve(self, app):
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        urls = []
        for _ in range(2):
            listener = socket.create_server(("127.0.0.1", 0))
            await web.SockSite(self._runner, listener).start()
            urls.append(f"http://127.0.0.1:{listener.getsockname()[1]}")
        return urls

    async def _stop(self):
        await self._runner.cleanup()
        left = asyncio.all_tasks() - {asyncio.current_task()}  # Of clients that hung up just now.
        for task in left:
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)

    def _wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


class Listener:
    def __init__(self):
        self.is_connected, self.heard = asyncio.Event(), asyncio.Queue()
        self.may_store = asyncio.Event()
        self.may_store.set()

    def connected(self, bot_name):
        self.is_connected.set()

    async def receive(self, incoming):
        self.heard.put_nowait(incoming)
        await self.may_store.wait()


@contextlib.asynccontextmanager
async def listening(channel):
    """Gives a connected listener, whose `task` is the channel's `listen`."""
    made = Listener()
    made.task = asyncio.create_task(channel.listen(made))
    try:
        await made.is_connected.wait()
        yield made
    finally:
        made.task.cancel()
        await asyncio.gather(made.task, return_exceptions=True)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)
