"""Runs as a package's process: it reads one job, calls its function, and writes one result."""

from __future__ import annotations

import dataclasses
import importlib
import json
import os
import resource
import sys
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from . import files
from .exceptions import PackageNotAllowed, Refused

# Ready beforehand, since by then there may be no memory to build it with.
NO_MEMORY = b'{"type":"result","code":"memory_limit","error":"It ran out of memory."}\n'


class Pipe:
    """Moves off the standard streams, so that the package's prints and reads break nothing."""

    def __init__(self) -> None:
        self._incoming, self.outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        self._lock = threading.Lock()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def receive(self) -> Any:
        line = self._incoming.readline()
        if not line:  # Roost has gone.
            os._exit(1)
        return json.loads(line)

    def exchange(self, request: Any) -> Any:
        line = _encode(request)
        with self._lock:
            self.outgoing.write(line)
            self.outgoing.flush()
            return self.receive()


def main() -> None:
    pipe = Pipe()
    job = pipe.receive()
    try:
        line = _encode({"type": "result", "value": _perform(job, pipe)})
        for piece in files.messages(line.decode(), job["passing"], job["lasting"]):
            pipe.outgoing.write(_encode(piece))
    except MemoryError:
        line = NO_MEMORY
    except (Refused, PackageNotAllowed) as error:
        line = _encode({"type": "result", "error": str(error), "code": error.code})
    except BaseException as error:
        line = _encode({"type": "result", "error": f"{type(error).__name__}: {error}"})
    pipe.outgoing.write(line)
    pipe.outgoing.flush()
    os._exit(0)  # A thread that the package left would keep the process alive.


def _perform(job: dict[str, Any], pipe: Pipe) -> Any:
    with suppress(ValueError, OSError):  # It is lower already, or this system has no such limit.
        resource.setrlimit(resource.RLIMIT_DATA, (job["memory"], job["memory"]))
    sys.path[1:1] = os.environ["PYTHONPATH"].split(os.pathsep)  # -I has kept Python from it.
    module, _, name = job["entrypoint"].partition(":")
    function = getattr(importlib.import_module(module), name or "run")
    if "context" not in job:
        value = function(**job["arguments"])
    elif _takes_goal(function):
        value = function(job["context"]["goal"], job["arguments"])
    else:
        from .context import AgentContext

        value = function(AgentContext(job["context"], pipe.exchange), **job["arguments"])
    if isinstance(value, Coroutine):
        import asyncio

        return asyncio.run(value)
    return value


def _takes_goal(function: Any) -> bool:
    """Says whether it is `run(goal, context)`, an older form in which the context is a dict."""
    code = getattr(function, "__code__", None)
    return bool(code and code.co_varnames[: code.co_argcount] == ("goal", "context"))


def _encode(message: Any) -> bytes:
    text = json.dumps(message, ensure_ascii=False, allow_nan=False, default=_plain)
    return text.encode(errors="replace") + b"\n"


def _plain(value: Any) -> Any:
    return vars(value) if dataclasses.is_dataclass(value) else str(value)
