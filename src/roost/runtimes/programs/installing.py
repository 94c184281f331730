"""Runs an installer, and puts the folder that it builds in place whole or not at all."""

import asyncio
import fcntl
import os
import shutil
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from roost.config.data.programs import installed_in
from roost.config.loading.faults import printable
from roost.core.errors import RoostError

INSTALL_SECONDS = 1800
LOCK_RETRY_SECONDS = 0.2


class Step(NamedTuple):
    """Says what an install is doing."""

    text: str
    fraction: float | None = None
    """How much of this step is done, where that is known."""
    detail: str = ""


Report = Callable[[Step], None]


def ignore(step: Step) -> None:
    """Takes the reports of an install that nobody watches."""


@asynccontextmanager
async def scratch_folder(home: Path, name: str, report: Report) -> AsyncIterator[Path]:
    """Gives an empty folder to build in, once no other process is installing the same thing."""
    scratch = installed_in(home, f".{name}.partial")
    try:
        home.mkdir(0o700, parents=True, exist_ok=True)
        scratch.parent.mkdir(0o700, exist_ok=True)
        with open(scratch.with_name(f".{name}.lock"), "w") as lock:
            while not _try_to_lock(lock.fileno()):
                report(Step(f"Waiting for another install of {name}"))
                await asyncio.sleep(LOCK_RETRY_SECONDS)
            await asyncio.to_thread(shutil.rmtree, scratch, True)  # what a killed install left
            scratch.mkdir()
            try:
                yield scratch
            finally:
                await asyncio.to_thread(shutil.rmtree, scratch, True)
    except OSError as error:
        raise RoostError(printable(f"{name} was not installed: {error}")) from None


def put_in_place(built: Path, target: Path, scratch: Path) -> None:
    if os.path.lexists(target):
        target.rename(scratch / "replaced")
    built.rename(target)


async def run_installer(
    command: list[str], cwd: Path, env: dict[str, str], is_progress: Callable[[str], bool]
) -> list[str] | None:
    """Runs pip or npm. If it fails, gives the lines of its output that `is_progress` left."""
    process = await asyncio.create_subprocess_exec(
        *command,
        cwd=cwd,
        env=env,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,
        limit=2**24,
    )
    assert process.stdout
    said = []
    try:
        async with asyncio.timeout(INSTALL_SECONDS):
            async for raw in process.stdout:
                line = raw.decode(errors="replace").strip()
                if line and not is_progress(line):
                    said.append(printable(line))
            return said if await process.wait() else None
    except TimeoutError:
        return [f"It took more than {INSTALL_SECONDS // 60} minutes."]
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


def _try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
