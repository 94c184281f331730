"""The Bash tool."""

import asyncio
import os
import secrets
import shutil
from functools import partial

from pydantic import Field

from roost.core.runtime import Turn
from roost.runtimes.builtin.tools.arguments import Arguments, define
from roost.runtimes.builtin.tools.base import TEXT_LIMIT, Action, Output, Tool, ToolError
from roost.runtimes.builtin.tools.workspace import Workspace
from roost.sandbox.launcher import Launcher

TIMEOUT_LIMIT = 600_000
OUTPUT_LIMIT = 100_000_000
COMMAND_LIMIT = 120_000  # Linux takes 128 KiB in one argument
HALF = TEXT_LIMIT // 2


class Bash(Arguments):
    """Run a command in a new shell in the workspace, with no input. Gives its output, of which the
    middle is cut when it is long. What it leaves in the background lasts until this run ends."""

    command: str = Field(min_length=1)
    description: str = Field("", description="What the command does, in a few words")
    timeout: int = Field(120_000, gt=0, description=f"Milliseconds, at most {TIMEOUT_LIMIT}")
    workdir: str = Field(".", description="The folder in the workspace to start in")


def bash_tool(launcher: Launcher) -> Tool:
    def prepare(call: Bash, turn: Turn) -> Action:
        if "\0" in call.command or len(call.command.encode()) > COMMAND_LIMIT:
            raise ToolError(f"A command has at most {COMMAND_LIMIT:,} bytes, and no NUL.")
        if call.workdir != ".":
            Workspace.of(turn).resolve(call.workdir)
        return partial(_run, launcher, call, turn)

    return define(Bash, prepare, "other", parallel=False)


class _Capture:
    """A pipe that keeps the head and tail of what comes through.

    It is read until its last writer closes it, or a background process would die at its next line.
    """

    def __init__(self) -> None:
        self._reader, self.writer = os.pipe()
        self._head = self._tail = b""
        self._loop = asyncio.get_running_loop()
        self._open = True
        self.size = 0
        self.flooded: asyncio.Future[int] = self._loop.create_future()
        os.set_blocking(self._reader, False)
        self._loop.add_reader(self._reader, self._read)

    def _read(self) -> bool:
        try:
            data = os.read(self._reader, 2**20)
        except BlockingIOError:
            return False
        self.size += len(data)
        room = HALF - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-HALF:]
        if self.size > OUTPUT_LIMIT:
            self.flooded.set_result(self.size)
        if not data or self.flooded.done():
            self._open = False
            self._loop.remove_reader(self._reader)
            os.close(self._reader)
        return self._open

    def text(self) -> str:
        # What the command wrote just before it exited may still be in the pipe.
        for _ in range(16):
            if not (self._open and self._read()):
                break
        missing = self.size - len(self._head) - len(self._tail)
        gap = f"\n[Cut: {missing:,} bytes]\n".encode() if missing else b""
        return (self._head + gap + self._tail).decode(errors="replace")


async def _run(launcher: Launcher, call: Bash, turn: Turn) -> Output:
    cwd = turn.workspace if call.workdir == "." else Workspace.of(turn).resolve(call.workdir)
    if not cwd.is_dir():
        raise ToolError(f"{cwd} is not a folder.")
    tag = f"{turn.run_id}/{secrets.token_hex(4)}"
    seconds = min(call.timeout, TIMEOUT_LIMIT) / 1000
    # Our own pipe, because asyncio does not report an exit while anything holds one of its own.
    capture = _Capture()
    try:
        process = await launcher.start(
            [shutil.which("bash") or "/bin/sh", "-c", call.command],
            tag=tag,
            cwd=cwd,
            home=turn.home,
            env=turn.agent.env,
            stdout=capture.writer,
            stderr=capture.writer,
        )
    except OSError as error:
        raise ToolError(f"The shell did not start: {error}") from None
    finally:
        os.close(capture.writer)
    exited = asyncio.ensure_future(process.wait())
    try:
        await asyncio.wait(
            [exited, capture.flooded], timeout=seconds, return_when=asyncio.FIRST_COMPLETED
        )
    finally:
        if stopped := exited.cancel() or capture.flooded.done():
            await launcher.end(tag)
    text = capture.text().removesuffix("\n")
    if not stopped and not process.returncode:
        return Output(text or "[No output]")
    if capture.flooded.done():
        fault = f"Stopped after {OUTPUT_LIMIT:,} bytes of output. Send it to a file"
    elif stopped:
        fault = f"Timed out after {seconds:g} seconds"
    else:
        code = exited.result()
        fault = f"Exit code {code}" if code > 0 else f"Ended by signal {-code}"
    return Output(f"{text}\n[{fault}]".lstrip("\n"), is_error=True)
