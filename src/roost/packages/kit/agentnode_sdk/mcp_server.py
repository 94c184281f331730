"""Runs an MCP package's server, and sends the files that a result names ahead of that result."""

from __future__ import annotations

import json
import subprocess
import sys
from contextlib import suppress

from . import files

# Roost refuses a longer line, once it has been passed on.
MAX_LINE_BYTES = 32 * 2**20


def main() -> None:
    folders, *command = sys.argv[1:]
    try:
        server = subprocess.Popen(command, stdout=subprocess.PIPE)
    except OSError as error:
        sys.exit(f"{command[0]} cannot start: {error.strerror}.")
    out = sys.stdout.buffer
    assert server.stdout
    while line := server.stdout.readline(MAX_LINE_BYTES):
        if result := _tool_result(line):
            for piece in files.messages(result, **json.loads(folders)):
                out.write(json.dumps(piece).encode() + b"\n")
        out.write(line)
        out.flush()
    sys.exit(server.wait())


def _tool_result(line: bytes) -> str | None:
    """Gives a tool's result as JSON with no escaped letters, or None for any other line."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        result = json.loads(line)["result"]
        if "content" in result:
            return json.dumps(result, ensure_ascii=False)
    return None
