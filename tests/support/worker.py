"""An inbox agent's worker, which calls `/mcp` as CommHub's do: one bare request a call."""

import json
import re
import uuid
from urllib.parse import quote

from support.server import until

ACCEPT = {"Accept": "application/json, text/event-stream"}


def use(server, name, **arguments):
    """Call a tool, and give its text as JSON."""
    params = {"name": name, "arguments": arguments}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    reply = server.request("POST", "/mcp", body, ACCEPT)
    assert reply.status == 200, reply.body
    message = json.loads(re.search(r"data: (.+)", reply.body.decode())[1])
    return json.loads(message["result"]["content"][0]["text"])


class Hints:
    def __init__(self, response):
        self._response = response
        assert response.status == 200, response.read()
        assert response.headers["X-Accel-Buffering"] == "no"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._response.close()

    def __iter__(self):
        lines = (line for line in self._response if line.startswith(b"data: "))
        return (json.loads(line[6:]) for line in lines)

    def next(self, kind):
        return next(hint for hint in self if hint["type"] == kind)


class Worker:
    def __init__(self, server, alias):
        self.server, self.alias, self.resume_id = server, alias, uuid.uuid4().hex

    def report(self, status, **more):
        named = {"resume_id": self.resume_id, "alias": self.alias}
        return use(self.server, "report_status", status=status, **named, **more)

    def listen(self):
        return Hints(self.server.open("GET", f"/events/{quote(self.alias)}"))

    def inbox(self, **more):
        return use(self.server, "get_inbox", alias=self.alias, **more)["messages"]

    def ack(self, entry_id):
        return use(self.server, "ack_inbox", alias=self.alias, message_id=entry_id)

    def take(self, run):
        """Wait for the run to be in the inbox, and acknowledge it."""
        [entry] = until(lambda: [each for each in self.inbox() if each["id"] == run["runId"]])
        assert self.ack(entry["id"]) == {"ok": True}
        return entry

    def reply(self, run, text, **more):
        sent = {"alias": "hub", "from_session": self.alias, "in_reply_to": run["runId"]}
        return use(self.server, "send_reply", text=text, **sent, **more)
