"""Starts a package's Python process and talks to it. Nothing that it writes is trusted."""

import asyncio
import secrets
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from subprocess import PIPE

from pydantic_core import from_json, to_json

from roost.core.base import Json
from roost.core.errors import RunFailed
from roost.core.messages import clip
from roost.core.runtime import Context, Turn
from roost.gateway.egress import egress
from roost.packages.lockfile import Installed
from roost.packages.run.environment import PackageEnvironment
from roost.packages.run.files import ReturnedFiles
from roost.sandbox.launcher import Launcher

MAX_LINE_BYTES = 4 * 2**20
MAX_TOTAL_BYTES = 64 * 2**20
MAX_ERROR_CHARACTERS = 2000
CHUNK_BYTES = 2**16
PRINT_PAUSE_SECONDS = 0.005
EXIT_SECONDS = 1


class Process:
    def __init__(
        self,
        name: str,
        process: asyncio.subprocess.Process,
        environment: PackageEnvironment,
        turn: Turn,
        context: Context,
    ) -> None:
        self._name = name
        self._process = process
        self._memory_mb = environment.memory_mb
        self._explained = environment.explained
        self._files = ReturnedFiles(name, turn, environment.redactor)
        self._context = context
        self._pending = bytearray()
        self._total = 0
        self._printed = b""
        self.printing = asyncio.create_task(self._keep_prints())

    async def send(self, message: Json) -> None:
        assert self._process.stdin
        with suppress(OSError, RuntimeError):  # `receive` tells of a process that has gone.
            self._process.stdin.write(to_json(message) + b"\n")
            await self._process.stdin.drain()

    async def receive(self) -> Json:
        """Gives the next request or the result, whose files it keeps. Raises `RunFailed`."""
        while (message := await self._next()).get("type") == "file":
            try:
                self._files.add(message)
            except ValueError:
                raise self.broken("a malformed file") from None
        if message.get("type") == "result" and "value" in message:
            message["value"] = await self._files.keep(message["value"], self._context)
        return message

    async def _next(self) -> Json:
        assert self._process.stdout
        await asyncio.sleep(0)  # Lines that are already here must not hold the event loop.
        searched = 0
        while (end := self._pending.find(b"\n", searched)) < 0 and searched <= MAX_LINE_BYTES:
            searched = len(self._pending)
            if not (chunk := await self._process.stdout.read(CHUNK_BYTES)):
                raise await self._ending()
            self._pending += chunk
        self._total += end
        if not 0 <= end <= MAX_LINE_BYTES or self._total > MAX_TOTAL_BYTES:
            most = f"{MAX_LINE_BYTES >> 20} MiB at once, or {MAX_TOTAL_BYTES >> 20} MiB in all"
            raise RunFailed(f"{self._name} sent over {most}.", "too_large")
        line = self._pending[:end]
        del self._pending[: end + 1]
        with suppress(ValueError):
            if isinstance(message := from_json(line, allow_inf_nan=False), dict):
                return message
        raise self.broken("a line that is not a JSON object")

    def broken(self, what: str) -> RunFailed:
        return RunFailed(f"{self._name} sent {what}.", "protocol_error")

    def failure(self, result: Json, code: str) -> RunFailed:
        """Gives the error for a result that holds one."""
        if result.get("code") == "memory_limit":
            why = f"ran out of its {self._memory_mb} MB of memory. See `guard.memoryMb`."
            return RunFailed(f"{self._name} {why}", "memory_limit")
        said = clip(str(result["error"]), MAX_ERROR_CHARACTERS)
        return RunFailed(self._explained(f"{self._name} failed: {said}"), code)

    async def _keep_prints(self) -> None:
        assert self._process.stderr
        while chunk := await self._process.stderr.read(CHUNK_BYTES):
            self._printed = (self._printed + chunk)[-MAX_ERROR_CHARACTERS:]
            # A flood of prints slows its writer, and not the server.
            await asyncio.sleep(PRINT_PAUSE_SECONDS)

    async def _ending(self) -> RunFailed:
        with suppress(TimeoutError):
            async with asyncio.timeout(EXIT_SECONDS):
                await asyncio.shield(self.printing)
                await self._process.wait()
        status = self._process.returncode
        how = "closed its channel" if status is None else f"exited with status {status}"
        if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
            how = "was killed, perhaps for its memory or its processor time,"
        printed = self._printed.decode(errors="replace").strip()
        tail = f" Its output ends:\n{printed}" if printed else ""
        said = self._explained(f"{self._name} {how} without a result.{tail}")
        return RunFailed(said, "runtime_crashed")


@asynccontextmanager
async def started(
    launcher: Launcher,
    package: Installed,
    environment: PackageEnvironment,
    turn: Turn,
    context: Context,
    job: Json,
) -> AsyncIterator[Process]:
    """Starts a `job`, which is an `entrypoint` and its `arguments`, and ends all that it starts."""
    tag, confinement = f"{turn.run_id}/package-{secrets.token_hex(8)}", environment.confinement
    async with AsyncExitStack() as stack:
        socket = None
        if confinement:  # Also with no network, so that a refusal can name its host.
            way_out = egress(confinement, context.record, environment.refusals)
            socket = await stack.enter_async_context(way_out)
        stack.push_async_callback(launcher.end, tag)
        child = await launcher.start(
            environment.command("process"),
            tag=tag,
            cwd=environment.cwd,
            home=environment.home,
            env=environment.env,
            stdin=PIPE,
            confinement=confinement,
            socket=socket,
        )
        process = Process(package.name, child, environment, turn, context)
        stack.callback(_close_pipes, child)
        stack.callback(process.printing.cancel)
        await process.send({**job, **environment.folders, "memory": environment.memory_mb * 2**20})
        yield process


def _close_pipes(child: asyncio.subprocess.Process) -> None:
    """Closes pipes that unread bytes would keep open, for which asyncio has no public way."""
    for number in range(3):
        if pipe := child._transport.get_pipe_transport(number):  # type: ignore[attr-defined]
            pipe.close()
