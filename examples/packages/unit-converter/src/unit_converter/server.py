"""An MCP server on stdio, written without the SDK so that the package has no dependency."""

import json
import sys

METRES = {"m": 1, "km": 1000, "ft": 0.3048, "mi": 1609.344}
GRAMS = {"g": 1, "kg": 1000, "oz": 28.349523125, "lb": 453.59237}
UNIT = {"type": "string", "enum": [*METRES, *GRAMS]}
TOOL = {
    "name": "convert",
    "description": "Convert a length or a weight to another unit.",
    "inputSchema": {
        "type": "object",
        "properties": {"value": {"type": "number"}, "unit": UNIT, "to": UNIT},
        "required": ["value", "unit", "to"],
    },
}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "unit-converter", "version": "1.0.0"},
    },
    "ping": {},
    "tools/list": {"tools": [TOOL]},
}


def convert(value, unit, to):
    for sizes in (METRES, GRAMS):
        if unit in sizes and to in sizes:
            return f"{value * sizes[unit] / sizes[to]:g} {to}"
    raise ValueError(f"Cannot convert {unit} to {to}.")


def answer(method, params):
    if method in RESULTS:
        return {"result": RESULTS[method]}
    if method != "tools/call" or params.get("name") != TOOL["name"]:
        return {"error": {"code": -32601, "message": "Not found"}}
    try:
        text, failed = convert(**params.get("arguments", {})), False
    except (TypeError, ValueError) as error:
        text, failed = str(error), True
    return {"result": {"content": [{"type": "text", "text": text}], "isError": failed}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = answer(request.get("method"), request.get("params") or {})
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
