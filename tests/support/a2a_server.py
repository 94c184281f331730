"""A plain a2a-sdk agent on loopback, which knows nothing of Roost. Its first word steers it."""

import asyncio
import socket
import threading
from collections import defaultdict

import uvicorn
from a2a import types
from a2a.helpers import new_data_part, new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route

from support.server import until

TOKEN = "plain-agent-credential"


class PlainAgent(AgentExecutor):
    """/rpc streams, /rest is polled, /old speaks 0.3, /astray and /moved point `elsewhere`."""

    def __init__(self, elsewhere=""):
        self.heard, self.tenants, self.cancelled, self.requests = [], [], [], []
        self.is_down = False
        self.gates = defaultdict(threading.Event)
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        moved = RedirectResponse(f"{elsewhere}/rpc/.well-known/agent-card.json")
        self._app = Starlette(
            routes=[
                self._mount("/rpc", "JSONRPC", f"{self.url}/rpc/"),
                self._mount("/rest", "HTTP+JSON", f"{self.url}/rest"),
                self._mount("/old", "JSONRPC", f"{self.url}/old/", "0.3"),
                self._mount("/lossy", "JSONRPC", f"{self.url}/lost"),
                Route("/lost", Response(status_code=504)),
                self._mount("/astray", "JSONRPC", f"{elsewhere}/rpc/"),
                Route("/moved/{rest:path}", moved),
            ]
        )
        config = uvicorn.Config(self._serve, interface="asgi3", lifespan="off", log_config=None)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()
        until(lambda: self._server.started)

    def close(self):
        self._server.should_exit = self._server.force_exit = True
        self._thread.join()

    def times_heard(self, text):
        return sum(message.parts[0].text == text for message in self.heard)

    def _mount(self, path, binding, url, version="1.0"):
        interface = types.AgentInterface(
            url=url, protocol_binding=binding, protocol_version=version
        )
        # An old server prefers REST, which a client that cares for its files passes over.
        rest = types.AgentInterface(url=url, protocol_binding="HTTP+JSON", protocol_version=version)
        interfaces = [rest, interface] if version == "0.3" else [interface]
        card = types.AgentCard(name="Plain", supported_interfaces=interfaces)
        card.capabilities.streaming = binding == "JSONRPC"
        handler = DefaultRequestHandler(self, InMemoryTaskStore(), card)
        rpc = create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True)
        calls = rpc if binding == "JSONRPC" else create_rest_routes(handler)
        return Mount(path, routes=[*create_agent_card_routes(card), *calls])

    async def _serve(self, scope, receive, send):
        headers = dict(scope["headers"])
        self.requests.append(scope["path"])
        given = headers.get(b"x-key") or headers.get(b"authorization", b"").removeprefix(b"Bearer ")
        if self.is_down:
            return await Response(status_code=503)(scope, receive, send)
        if given != TOKEN.encode():
            return await Response(status_code=401)(scope, receive, send)

        async def late(message):
            if self.heard and self.heard[-1].parts[0].text == "hold unanswered":
                await self._gate("answer")
            await send(message)

        await self._app(scope, receive, late)

    async def _gate(self, name):
        while not self.gates[name].is_set():
            await asyncio.sleep(0.01)

    async def execute(self, context, queue):
        message, text = context.message, context.message.parts[0].text
        self.heard.append(message)
        self.tenants.append(context.tenant)
        word, _, rest = text.partition(" ")
        if word == "plainly":
            return await queue.enqueue_event(new_text_message(rest, context_id=context.context_id))
        task = context.current_task or new_task_from_user_message(message)
        if not context.current_task:
            await queue.enqueue_event(task)
        updater = TaskUpdater(queue, task.id, task.context_id)
        first = task.history[0].parts[0].text
        await updater.start_work()
        if word == "ask" or first == "nag":
            return await updater.requires_input(new_text_message("Which colour?"))
        if word == "fail":
            return await updater.failed(new_text_message(f"It broke on {TOKEN}."))
        if word == "silent":
            return await updater.complete()
        if word == "hold":
            await updater.add_artifact([types.Part(text="begun, ")], "out")
            await self._gate(rest)
            await updater.add_artifact([types.Part(text="ended")], "out", append=True)
        else:
            link = types.Part(url="https://files.test/a.csv", filename="a.csv")
            more = [new_data_part({"n": 2}), link] if word == "echo" else []
            await updater.add_artifact([*message.parts, *more])
        await updater.complete()

    async def cancel(self, context, queue):
        self.cancelled.append(context.current_task.history[0].parts[0].text)
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()
