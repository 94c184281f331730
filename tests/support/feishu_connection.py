"""The server's side of Feishu's long connection. Its frames are made by the protobuf library.

It sends an event to any one connection, and again if three seconds bring no acknowledgement.
"""

import asyncio
import base64
import itertools
import json

from aiohttp import WSMsgType, web
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

ACKNOWLEDGE_SECONDS = 3
MAX_CONNECTIONS = 50
SERVICE = 33554678
# Small, so that most events come in several frames.
FRAGMENT_BYTES = 512


def _frame_class():
    field, file = descriptor_pb2.FieldDescriptorProto, descriptor_pb2.FileDescriptorProto(name="f")
    required, optional = field.LABEL_REQUIRED, field.LABEL_OPTIONAL
    messages = {
        "Header": [("key", field.TYPE_STRING, required), ("value", field.TYPE_STRING, required)],
        "Frame": [
            ("SeqID", field.TYPE_UINT64, required),
            ("LogID", field.TYPE_UINT64, required),
            ("service", field.TYPE_INT32, required),
            ("method", field.TYPE_INT32, required),
            ("headers", field.TYPE_MESSAGE, field.LABEL_REPEATED),
            ("payload_encoding", field.TYPE_STRING, optional),
            ("payload_type", field.TYPE_STRING, optional),
            ("payload", field.TYPE_BYTES, optional),
            ("LogIDNew", field.TYPE_STRING, optional),
        ],
    }
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (key, kind, label) in enumerate(fields, 1):
            message.field.add(name=key, number=number, type=kind, label=label)
    file.message_type[1].field[4].type_name = ".Header"
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Frame"))


Frame = _frame_class()


def _frame(method, payload, log=0, **headers):
    pairs = [{"key": key, "value": str(value)} for key, value in headers.items()]
    numbers = {"SeqID": log % 1000, "LogID": log, "service": SERVICE, "method": method}
    return Frame(**numbers, headers=pairs, payload=payload, LogIDNew=str(log)).SerializeToString()


class Connections:
    def __init__(self, violations):
        self.violations, self.limit = violations, MAX_CONNECTIONS
        # The real interval is a minute or two. Feishu may set any.
        self.config = {"PingInterval": 1, "ReconnectCount": -1, "ReconnectInterval": 120}
        self.open, self.deaf, self.waiting, self.unacknowledged = [], set(), [], {}
        self.replies, self._tickets, self._numbers = [], set(), itertools.count(2**63)

    def endpoint(self, url):
        self._tickets.add(ticket := str(next(self._numbers)))
        address = f"ws{url[4:]}/ws/v2?device_id=1&service_id={SERVICE}&ticket={ticket}"
        return {"URL": address, "ClientConfig": self.config}

    def deliver(self, event):
        self.waiting.append(event)
        self._send_waiting()

    async def serve(self, request):
        if request.query.get("ticket") not in self._tickets:
            raise web.HTTPForbidden(headers={"handshake-status": "403"})
        if len(self.open) >= self.limit:
            headers = {"handshake-status": "514", "handshake-autherrcode": "1000040350"}
            raise web.HTTPBadRequest(headers=headers)
        self._tickets.remove(request.query["ticket"])
        socket, outgoing = web.WebSocketResponse(), asyncio.Queue()
        await socket.prepare(request)
        self.open.append(outgoing)
        writer = asyncio.create_task(self._write(socket, outgoing))
        self._send_waiting()
        try:
            async for message in socket:
                if message.type == WSMsgType.BINARY and outgoing not in self.deaf:
                    self._take(Frame.FromString(message.data), outgoing)
        finally:
            writer.cancel()
            self.open.remove(outgoing)
            for name in [name for name, sent in self.unacknowledged.items() if sent[1] is outgoing]:
                self.deliver(self.unacknowledged.pop(name)[0])
        return socket

    async def _write(self, socket, outgoing):
        while (data := await outgoing.get()) is not None:
            if outgoing not in self.deaf:
                await socket.send_bytes(data)
        await socket.close()

    def _take(self, frame, outgoing):
        headers = {header.key: header.value for header in frame.headers}
        if not frame.IsInitialized() or frame.service != SERVICE:
            self.violations.append(f"A frame lacks a field: {frame}")
        elif frame.method == 0 and headers == {"type": "ping"}:
            outgoing.put_nowait(_frame(0, json.dumps(self.config).encode(), type="pong"))
        elif str(frame.LogID) != headers["message_id"] or not headers["biz_rt"].isdigit():
            self.violations.append(f"An acknowledgement does not repeat its frame: {frame}")
        elif sent := self.unacknowledged.pop(frame.LogID, None):
            answer = json.loads(frame.payload)
            if answer["code"] != 200:
                self.deliver(sent[0])
            if "data" in answer:
                self.replies.append(json.loads(base64.b64decode(answer["data"])))

    def _send_waiting(self):
        while self.open and self.waiting:
            event, name = self.waiting.pop(0), next(self._numbers)
            outgoing, data = self.open[name % len(self.open)], json.dumps(event).encode()
            self.unacknowledged[name] = event, outgoing
            asyncio.get_running_loop().call_later(ACKNOWLEDGE_SECONDS, self._time_out, name)
            parts = [data[at : at + FRAGMENT_BYTES] for at in range(0, len(data), FRAGMENT_BYTES)]
            headers = {"type": "event", "message_id": name, "trace_id": name, "sum": len(parts)}
            for number, part in reversed(list(enumerate(parts))):
                outgoing.put_nowait(_frame(1, part, name, seq=number, **headers))

    def _time_out(self, name):
        if sent := self.unacknowledged.pop(name, None):
            if sent[1] not in self.deaf:
                self.violations.append(f"No acknowledgement in three seconds: {sent[0]}")
            self.deliver(sent[0])
