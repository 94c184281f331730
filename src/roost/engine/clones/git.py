"""Runs git in one folder, in a sandbox where an agent could have written that folder."""

import asyncio
import fcntl
import os
import signal
import tempfile
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, NamedTuple, Self

from roost.core.errors import RoostError
from roost.core.settings.sandbox import Confinement
from roost.sandbox.launcher import Launcher

SECONDS = 600
MAX_BYTES = 256 * 2**20
LOCK_POLL_SECONDS = 0.02
# Git starts no hook or monitor, fetches nothing by itself, and takes each object for what it is.
SETTINGS = {"core.hooksPath": os.devnull, "core.fsmonitor": "false", "core.quotePath": "false"}
SETTINGS |= {"gc.auto": "0", "maintenance.auto": "false", "submodule.recurse": "false"}
VARIABLES = {"GIT_NO_REPLACE_OBJECTS": "1", "GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"}
VARIABLES |= {"GIT_LITERAL_PATHSPECS": "1", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
NO_USER_SETTINGS = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}


class GitFailed(RoostError):
    def __init__(self, message: str) -> None:
        super().__init__(message, "git_failed", 409)


class Sandboxed(NamedTuple):
    launcher: Launcher
    confinement: Callable[[Path], Confinement | None]
    """It takes the command's `HOME`, and may block."""


@dataclass(frozen=True)
class Git:
    """Runs git commands and scripts. Calling it runs one command, and gives what that prints."""

    folder: Path
    env: Mapping[str, str] = field(default_factory=lambda: NO_USER_SETTINGS)
    sandboxed: Sandboxed | None = None
    settings: Mapping[str, str] = field(default_factory=dict)

    def with_env(self, env: Mapping[str, str]) -> Self:
        return replace(self, env={**self.env, **env})

    async def __call__(self, *arguments: str, given: str = "", ok: Sequence[int] = (0,)) -> str:
        output = await self.run(["git", *arguments], given=os.fsencode(given), ok=ok)
        return os.fsdecode(output).removesuffix("\n")

    async def script(self, script: str, *arguments: str, given: str = "") -> str:
        return os.fsdecode(await self.run(bash(script, *arguments), given=os.fsencode(given)))

    async def run(
        self,
        command: Sequence[str],
        *,
        given: bytes | IO[bytes] = b"",
        into: IO[bytes] | None = None,
        home: Path | None = None,
        ok: Sequence[int] = (0,),
    ) -> bytes:
        """Runs a command. What it prints goes `into` a file, or else is the result."""
        with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile() as text:
            if isinstance(given, bytes):
                text.write(given)
                given = text
            given.seek(0)
            try:
                async with (
                    asyncio.timeout(SECONDS),
                    self._started(command, given, into, home or Path(name)) as process,
                ):
                    pipes = process.stdout, process.stderr
                    output, errors = await asyncio.gather(*map(_read, pipes))
                    code = await process.wait()
            except TimeoutError:
                raise GitFailed(f"git took more than {SECONDS} seconds.") from None
            except FileNotFoundError as error:
                raise GitFailed(f"{error.filename} was not found.") from None
        if code not in ok:
            # Whole lines, so that a secret in one can still be redacted.
            said = errors.decode(errors="replace").strip().splitlines()[-5:]
            raise GitFailed("git says: " + " ".join(line for line in said if len(line) < 1000))
        return output

    async def is_ancestor(self, older: str | None, newer: str | None) -> bool:
        """Says whether `newer` holds `older`. None is the commit before the first."""
        if not (older and newer):
            return older is None
        return not await self("rev-list", "--max-count=1", older, f"^{newer}")

    async def write_pack(self, wanted: Iterable[str], had: Iterable[str], into: IO[bytes]) -> bool:
        """Packs the objects that `wanted` needs beyond `had`, and says whether there are any."""
        revisions = "".join([*(f"{one}\n" for one in wanted), *(f"^{one}\n" for one in had)])
        options = "--objects", "--ignore-missing", "--missing=allow-promisor", "--stdin"
        objects = await self.run(["git", "rev-list", *options], given=revisions.encode())
        if objects:
            pack = ["git", "pack-objects", "-q", "--stdout", "--window=0", "--delta-base-offset"]
            await self.run(pack, given=objects, into=into)
        return bool(objects)

    async def send(self, target: "Git", wanted: Iterable[str], had: Iterable[str]) -> None:
        """Copies objects to another repository, so that neither has to see the other."""
        with tempfile.TemporaryFile() as pack:
            if await self.write_pack(wanted, had, pack):
                await target.run(["git", "index-pack", "--stdin"], given=pack)

    @asynccontextmanager
    async def _started(
        self, command: Sequence[str], given: IO[bytes], into: IO[bytes] | None, home: Path
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        env = self._variables()
        output, sandboxed = into or asyncio.subprocess.PIPE, self.sandboxed
        if sandboxed and (confinement := await asyncio.to_thread(sandboxed.confinement, home)):
            tag = f"git/{uuid.uuid4()}"
            try:
                yield await sandboxed.launcher.start(
                    command,
                    tag=tag,
                    cwd=self.folder,
                    home=home,
                    env=env | {"HOME": str(home)},
                    stdin=given,
                    stdout=output,
                    confinement=confinement,
                )
            finally:
                await sandboxed.launcher.end(tag)
            return
        process = await asyncio.create_subprocess_exec(
            *command,
            cwd=self.folder,
            env={"PATH": os.environ.get("PATH", os.defpath), "HOME": str(home)} | env,
            stdin=given,
            stdout=output,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        try:
            yield process
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)  # Git removes its locks as it ends.

    def _variables(self) -> dict[str, str]:
        settings = {**SETTINGS, **self.settings}
        env = {"GIT_CONFIG_COUNT": str(len(settings))}
        for number, (key, value) in enumerate(settings.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        ceiling = {"GIT_CEILING_DIRECTORIES": str(self.folder.parent)}
        return {**VARIABLES, **ceiling, **env, **self.env}


def bash(script: str, *arguments: str) -> list[str]:
    return ["bash", "-e", "-o", "pipefail", "-c", script, "git", *arguments]


def split(listing: str) -> list[str]:
    """Splits what git prints with -z."""
    return listing.split("\0")[:-1]


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[None]:
    """Holds a lock against other tasks, and against the other replicas that share the folder."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with path.open("a") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(LOCK_POLL_SECONDS)
        yield


async def _read(stream: asyncio.StreamReader | None) -> bytes:
    if stream is None:
        return b""
    try:
        await stream.readexactly(MAX_BYTES + 1)
    except asyncio.IncompleteReadError as whole:
        return whole.partial
    raise GitFailed(f"git printed over {MAX_BYTES // 2**20} MiB.")
