"""Says where one clone and its source are, and how git and commands may run in each."""

import asyncio
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import STDOUT
from typing import NamedTuple

from roost.core.events import Event
from roost.core.settings.agent import Agent, is_owners
from roost.core.settings.config import ResolvedConfig
from roost.core.settings.sandbox import Confinement
from roost.engine.clones.git import Git, GitFailed, Sandboxed
from roost.engine.clones.mirror import MIRRORS, Mirror
from roost.engine.clones.state import Kept, State
from roost.gateway.egress import egress
from roost.sandbox import backends
from roost.sandbox.confine import confine
from roost.sandbox.launcher import Launcher

OUTPUT_CHARACTERS = 16_000
USER_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")


class Ran(NamedTuple):
    code: int | None
    """None if its time ran out."""
    output: str
    """The end of what it printed, with no secret redacted."""


@dataclass(frozen=True)
class Place:
    node: ResolvedConfig
    home: Path
    """ROOST_HOME."""
    launcher: Launcher
    agent: Agent
    owner: str
    agent_home: Path
    path: Path

    @property
    def kept(self) -> Kept:
        return Kept.of(self.path)

    @property
    def branch(self) -> str:
        return f"roost/{self.path.name}"

    @property
    def store(self) -> Git:
        return Git(self.kept.store)

    def state(self) -> State:
        if state := self.kept.state():
            return state
        raise GitFailed("The session has no clone yet.")

    def mirror(self, state: State) -> Mirror:
        return Mirror(self.path.parent / MIRRORS / state.mirror)

    def in_clone(self, *, writes: bool = False, folder: Path | None = None) -> Git:
        """Gives git in the clone. It is sandboxed wherever it can be, whatever the agent is now."""
        folder, agent = folder or self.path, self.agent
        shared = [self.kept.store, *shared_objects(self.path)]

        def confinement(home: Path) -> Confinement | None:
            if not agent.kind.is_sandboxed(agent) and backends.problem(self.node.config.sandbox):
                return None
            writable = [home, folder] if writes else [home]
            return confine(self.node, self.home, writable=writable, readable=[folder, *shared])

        return Git(folder, sandboxed=Sandboxed(self.launcher, confinement))

    def in_source(self, source: Path, folder: Path | None = None, *, writes: bool = False) -> Git:
        """Gives git in the user's repository, or in a `folder` that belongs to it."""
        env = {name: os.environ[name] for name in USER_VARIABLES if name in os.environ}
        if not is_open_to_a_sandbox(self.node, source):
            return Git(folder or source, env | {"GIT_ALLOW_PROTOCOL": "none"})
        readable = [source, *map(Path, self.agent.mounts)]

        def confinement(home: Path) -> Confinement:
            writable = [home, source] if writes else [home]
            return confine(self.node, self.home, writable=writable, readable=readable)

        return Git(folder or source, {}, Sandboxed(self.launcher, confinement))

    async def run(
        self,
        command: str,
        *,
        tag: str,
        env: Mapping[str, str] | None = None,
        seconds: float | None = None,
        record: Callable[[Event], None] | None = None,
        home: Path | None = None,
    ) -> Ran:
        """Runs a shell command as the agent would, and ends all that it started.

        `record` is told of refused connections. The agent's own `home` has its package caches.
        """
        home, tag, output = home or self.agent_home, f"{tag}/{uuid.uuid4()}", bytearray()
        home.mkdir(0o700, parents=True, exist_ok=True)
        confinement = await asyncio.to_thread(self._agents_confinement, home)
        async with AsyncExitStack() as stack:
            socket = None
            if confinement:
                socket = await stack.enter_async_context(egress(confinement, record))
            stack.push_async_callback(self.launcher.end, tag)
            process = await self.launcher.start(
                ["bash", "-c", command],
                tag=tag,
                cwd=self.path,
                home=home,
                env={**identity(self.state()), **self.agent.env, **(env or {})},
                stderr=STDOUT,
                confinement=confinement,
                socket=socket,
            )
            reading = asyncio.create_task(_read_end(process, output))
            stack.callback(reading.cancel)
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    # `wait` alone would also wait for a process that it left in the background.
                    while process.returncode is None:
                        await asyncio.sleep(0.02)
            code = process.returncode
            await self.launcher.end(tag)
            await asyncio.wait([reading], timeout=1)
        return Ran(code, output.decode(errors="replace")[-OUTPUT_CHARACTERS:])

    def _agents_confinement(self, home: Path) -> Confinement | None:
        agent = self.agent
        if not agent.kind.is_sandboxed(agent):
            return None
        return confine(
            self.node,
            self.home,
            writable=[self.path, home],
            readable=[*map(Path, agent.mounts), *shared_objects(self.path)],
            network=agent.network,
            memory_mb=agent.limits.memory_mb,
            processes=agent.limits.processes,
            for_owner=is_owners(agent, self.owner),
        )


def shared_objects(clone: Path) -> Sequence[Path]:
    """Gives what git has to be able to read beside a clone."""
    state = Kept.of(clone).state()
    return [clone.parent / MIRRORS / state.mirror] if state else []


def identity(state: State) -> dict[str, str]:
    parts = {"NAME": state.author.name, "EMAIL": state.author.email}
    return {f"GIT_{who}_{part}": parts[part] for who in ("AUTHOR", "COMMITTER") for part in parts}


def is_open_to_a_sandbox(node: ResolvedConfig, source: Path) -> bool:
    """Says whether a sandboxed agent can write the repository, and so make git run commands."""
    for agent in (found.agent for found in node.agents.values()):
        if agent.cwd and agent.workspace == "shared":
            overlaps = source.is_relative_to(agent.cwd) or Path(agent.cwd).is_relative_to(source)
            if overlaps and agent.kind.is_sandboxed(agent):
                return True
    return False


async def _read_end(process: asyncio.subprocess.Process, output: bytearray) -> None:
    assert process.stdout
    while piece := await process.stdout.read(2**16):
        output += piece
        del output[: -4 * OUTPUT_CHARACTERS]
