"""Starts and stops the processes that serve local models, one for each model."""

import asyncio
import importlib.util
import json
import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from roost.core.extras import install_command
from roost.core.settings.provider import LOCAL, Endpoint
from roost.providers.calls import ProviderError

LOCAL_CONTEXT_WINDOW = 8192
_EXTRA = ("xllamacpp", "huggingface_hub", "gguf", "numpy")
_BASICS = ("PATH", "HOME", "LANG", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH")
_DOWNLOAD_PREFIXES = ("HF_", "SSL_CERT_", "XDG_CACHE_HOME", "TERM", "COLUMNS")
_DEVICE_SUFFIX = "_VISIBLE_DEVICES"
_LOG_BYTES = 8192


class _Child:
    """Runs one of this package's modules as a process, which ends when its stdin closes."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self._log = b""
        self._logging = asyncio.create_task(self._keep_log())

    @classmethod
    async def start(cls, module: str, variables: list[str], *, quiet: bool) -> "_Child":
        pipe = asyncio.subprocess.PIPE
        # -P keeps the working directory, which an agent may write to, off the import path.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", f"{__package__}.{module}"),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe if quiet else None,
            env={name: os.environ[name] for name in (*_BASICS, *variables) if name in os.environ},
            start_new_session=True,
        )
        return cls(process)

    async def ask(self, **request: str | int) -> str:
        stdin, stdout = self.process.stdin, self.process.stdout
        assert stdin and stdout
        stdin.write(json.dumps(request).encode() + b"\n")
        if not (line := await stdout.readline()):
            status = await self.process.wait()
            await self._logging
            lines = self._log.decode(errors="replace").splitlines()
            said = (line.partition(" E ")[2] or line for line in lines if "error" in line.lower())
            cause = next(said, f"its process ended with status {status}")
            cause = "".join(filter(str.isprintable, cause))[:300]
            raise ProviderError(
                f"The local model {request['model']} did not start: {cause}", "refused"
            )
        reply = json.loads(line)
        if "error" in reply:
            raise ProviderError(reply["error"], "refused")
        return str(reply["result"])

    async def stop(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()
        if self.process.stdin:
            self.process.stdin.close()
        await self.process.wait()
        await self._logging

    async def _keep_log(self) -> None:
        while self.process.stderr and (chunk := await self.process.stderr.read(_LOG_BYTES)):
            self._log = (self._log + chunk)[-_LOG_BYTES:]


class LocalServers:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._starts: dict[str, asyncio.Task[tuple[_Child, Endpoint]]] = {}

    async def endpoint(self, model: str) -> Endpoint:
        """Starts a model if need be. Callers share one start, which outlives a cancel."""
        start = self._starts.get(model)
        if start is None or (start.done() and not _is_serving(start)):
            start = self._starts[model] = asyncio.create_task(self._start(model))
            start.add_done_callback(_is_serving)  # Marks a failure that nobody awaits as seen.
        return (await asyncio.shield(start))[1]

    async def close(self) -> None:
        starts, self._starts = list(self._starts.values()), {}
        for start in starts:
            start.cancel()
        for outcome in await asyncio.gather(*starts, return_exceptions=True):
            if not isinstance(outcome, BaseException):
                await outcome[0].stop()

    async def _start(self, model: str) -> tuple[_Child, Endpoint]:
        if not all(map(importlib.util.find_spec, _EXTRA)):
            message = f"The local model needs an extra: {install_command('local')}"
            raise ProviderError(message, "refused")
        path = await self._fetch(model)
        key = secrets.token_urlsafe(32)
        devices = [name for name in os.environ if name.endswith(_DEVICE_SUFFIX)]
        server = await _Child.start("serve", devices, quiet=True)
        try:
            url = await server.ask(model=path, key=key, window=LOCAL_CONTEXT_WINDOW)
        except BaseException:
            await server.stop()
            raise
        return server, Endpoint(name=LOCAL, api="openai", base_url=url, api_key=key, free=True)

    async def _fetch(self, model: str) -> str:
        """Fetches in a process, which unlike a thread can be stopped and frees its memory."""
        variables = [
            name
            for name in os.environ
            if name.startswith(_DOWNLOAD_PREFIXES)
            or name.lower().endswith(("_proxy", "_ca_bundle"))
        ]
        fetcher = await _Child.start("fetch", variables, quiet=False)
        try:
            return await fetcher.ask(model=model, folder=str(self._folder))
        finally:
            await fetcher.stop()


def _is_serving(start: asyncio.Task[tuple[_Child, Endpoint]]) -> bool:
    if start.cancelled() or start.exception():
        return False
    process = start.result()[0].process
    # The event loop hears of an exit a moment after the process is gone.
    return process.returncode is None and psutil.pid_exists(process.pid)
