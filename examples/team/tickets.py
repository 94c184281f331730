#!/usr/bin/env python3
"""A ticket list as an MCP server. It uses no SDK, so that it runs with nothing installed."""

import json
import sys
from pathlib import Path

TICKETS = Path("tickets.txt")
TOOLS = [
    {
        "name": "list_tickets",
        "description": "List every ticket.",
        "inputSchema": {"type": "object", "properties": {}},
    },
    {
        "name": "file_ticket",
        "description": "File a new ticket.",
        "inputSchema": {
            "type": "object",
            "properties": {"title": {"type": "string"}},
            "required": ["title"],
        },
    },
]


def list_tickets():
    return TICKETS.read_text(encoding="utf-8") if TICKETS.exists() else "There are no tickets."


def file_ticket(title):
    with TICKETS.open("a", encoding="utf-8") as file:
        print(*title.split(), file=file)
    return "Filed."


def call(name, arguments):
    try:
        function = {"list_tickets": list_tickets, "file_ticket": file_ticket}[name]
        return {"content": [{"type": "text", "text": function(**arguments)}]}
    except Exception as error:
        return {"content": [{"type": "text", "text": repr(error)}], "isError": True}


def answer(method, params):
    if method == "initialize":
        about = {"name": "tickets", "version": "1"}
        offer = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        return {"result": {"serverInfo": about, **offer}}
    if method == "ping":
        return {"result": {}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method == "tools/call":
        return {"result": call(params["name"], params.get("arguments") or {})}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin.buffer):
        if "id" in request:  # A notification has none, and gets no answer.
            reply = answer(request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
