"""Runs one run's searches in one shell, since a sandbox takes longer to start than a search."""

import asyncio
import os
import secrets
import shlex
from pathlib import Path
from subprocess import PIPE
from typing import NamedTuple

from roost.core.runtime import Turn
from roost.core.settings.sandbox import Confinement
from roost.sandbox.launcher import Launcher
from roost.tools.base import ToolError

IDLE_SECONDS = 30
OUTPUT_LIMIT = 8 * 2**20
FAULT_LIMIT = 2000


class Finished(NamedTuple):
    output: bytes
    fault: str
    has_failed: bool
    why_cut: str | None


class SearchShell:
    """Runs commands one at a time. Its sandbox is apart from Bash's, and has no network."""

    def __init__(self, launcher: Launcher, run_id: str) -> None:
        self._launcher = launcher
        self._tag = f"{run_id}/search-{secrets.token_hex(4)}"
        self._in_use = asyncio.Lock()
        self._shell: asyncio.subprocess.Process | None = None
        self._confinement: Confinement | None = None
        self._idle: asyncio.TimerHandle | None = None

    async def run(self, turn: Turn, command: list[str], program: Path, seconds: int) -> Finished:
        """Runs a command in the workspace. The sandbox is given `program` to read."""
        if any("\0" in word for word in command):
            raise ValueError("embedded null byte")
        async with self._in_use:
            if self._idle:
                self._idle.cancel()
            try:
                shell = await self._started(turn, program)
                finished = await _run_in(shell, turn.workspace, command, seconds)
            except BaseException:
                await self.aclose()
                raise
            if finished.why_cut:
                await self.aclose()
            elif shell.stdin:  # The shell exits when its input ends.
                self._idle = asyncio.get_running_loop().call_later(IDLE_SECONDS, shell.stdin.close)
            return finished

    async def aclose(self) -> None:
        shell, self._shell = self._shell, None
        if self._idle:
            self._idle.cancel()
        if shell and shell.stdin:
            shell.stdin.close()
        await self._launcher.end(self._tag)

    async def _started(self, turn: Turn, program: Path) -> asyncio.subprocess.Process:
        confinement, shell = turn.confinement, self._shell
        if confinement:
            confinement = confinement.granting(readable=[program])
            confinement = confinement.model_copy(update={"only_reads": True})
        is_open = shell and shell.stdin and not shell.stdin.is_closing()
        is_alike = confinement == self._confinement
        if shell and is_open and is_alike and self._launcher.is_current(shell):
            return shell
        await self.aclose()
        self._confinement = confinement
        self._shell = await self._launcher.start(
            ["/bin/sh"],
            tag=self._tag,
            cwd=turn.workspace,
            home=turn.home,
            env={},
            stdin=PIPE,
            confinement=confinement,
        )
        return self._shell


async def _run_in(
    shell: asyncio.subprocess.Process, folder: Path, command: list[str], seconds: int
) -> Finished:
    assert shell.stdin and shell.stdout and shell.stderr
    # Both streams end with this and a digit. No file can hold it, since it is new each time.
    mark = secrets.token_hex(16)
    work = f"cd {shlex.quote(os.path.realpath(folder))} && {shlex.join(command)} </dev/null"
    script = f"{work}; printf {mark}%d $(($? != 0)); printf {mark}0 >&2\n"
    shell.stdin.write(os.fsencode(script))
    output, why_cut, has_failed = bytearray(), None, False
    reading_fault = asyncio.create_task(_read_fault(shell.stderr, mark.encode()))
    try:
        async with asyncio.timeout(seconds):
            while not output.endswith(mark.encode(), 0, -1):
                if len(output) >= OUTPUT_LIMIT:
                    why_cut = f"stopped after {OUTPUT_LIMIT >> 20} MiB of matches"
                    break
                if not (chunk := await shell.stdout.read(2**20)):
                    why = await reading_fault or "Try again."
                    raise ToolError(f"The search ended before it was done. {why}")
                output += chunk
            else:
                has_failed = output.endswith(b"1")
                del output[-len(mark) - 1 :]
                return Finished(bytes(output), await reading_fault, has_failed, None)
    except TimeoutError:
        why_cut = f"stopped after {seconds} seconds"
    finally:
        reading_fault.cancel()
    return Finished(bytes(output), "", has_failed, why_cut)


async def _read_fault(stream: asyncio.StreamReader, mark: bytes) -> str:
    """Reads up to the mark, and gives the start of what came."""
    start = end = b""
    while not end.endswith(mark, 0, -1) and (chunk := await stream.read(2**16)):
        start = (start + chunk)[: FAULT_LIMIT + len(mark)]
        end = (end + chunk)[-len(mark) - 1 :]
    return start.partition(mark)[0][:FAULT_LIMIT].decode(errors="replace").strip()
