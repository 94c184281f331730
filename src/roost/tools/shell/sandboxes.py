"""Keeps the shells and the network connections of each run of the built-in loop."""

import asyncio
import json
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from subprocess import PIPE

from roost.core.runtime import Context, Turn
from roost.gateway import git_variables
from roost.gateway.egress import Egress, Refusals
from roost.gateway.server import AgentEndpoint, Gateway
from roost.sandbox.instance import python
from roost.sandbox.launcher import Launcher
from roost.tools.base import ToolError
from roost.tools.files.search_shell import SearchShell
from roost.tools.shell import shell


class RunSandbox:
    def __init__(self, launcher: Launcher, turn: Turn) -> None:
        self.refusals = Refusals()
        self.skill_folders: list[Path] = []
        """The shell may read these too, since they may hold scripts."""
        self._search_shell: SearchShell | None = None
        self._launcher = launcher
        self._turn = turn
        self._tag = f"{turn.run_id}/shell"
        self._shell: asyncio.subprocess.Process | None = None
        self._git: tuple[Gateway, Context] | None = None
        self._endpoint: AgentEndpoint | None = None
        self._own_egress: Egress | None = None
        self._admitted: set[Egress] = set()
        self._stack = AsyncExitStack()

    @property
    def search_shell(self) -> SearchShell:
        if self._search_shell is None:
            self._search_shell = SearchShell(self._launcher, self._turn.run_id)
        return self._search_shell

    def begin(self, context: Context, gateway: Gateway) -> None:
        """Starts to report refusals, and lets git reach the agent's repositories, if it has any."""
        self.refusals.send_to(context.record)
        if git_variables.is_relayed(self._turn):
            self._git = gateway, context

    async def git_endpoint(self) -> AgentEndpoint | None:
        """Gives git's route to GitHub. It opens on first use, so a run without git pays nothing."""
        if self._git and self._endpoint is None:
            gateway, context = self._git
            endpoint = await gateway.open(None, self._turn.confinement)
            self._stack.push_async_callback(endpoint.close)
            # The loop offers the engine's tools itself, under its hooks.
            turn = self._turn.model_copy(update={"operations": []})
            self._stack.enter_context(endpoint.serving(turn, context))
            endpoint.refusals.send_to(context.record)
            self._endpoint = endpoint
        return self._endpoint

    def admit(self, egress: Egress) -> None:
        """Lets an MCP server's proxy work until this run ends."""
        if egress not in self._admitted:
            self._admitted.add(egress)
            self._stack.enter_context(egress.serving(self.refusals))

    async def run(self, turn: Turn, command: str, cwd: Path, take: Callable[[bytes], None]) -> int:
        """Runs a command for its exit code. A cancel, or an error in `take`, ends the sandbox."""
        try:
            process = await self._started(turn)
            assert process.stdin and process.stdout and process.stderr
            process.stdin.write(f"{json.dumps([['bash', '-c', command], str(cwd)])}\n".encode())
            try:
                while True:
                    head = await process.stdout.readexactly(shell.HEAD.size)
                    kind, number = shell.HEAD.unpack(head)
                    if kind != b"o" or not 0 < number <= shell.PIECE:
                        return int(number)
                    take(await process.stdout.readexactly(number))
            except EOFError:
                await self._end_shell()
                said = (await process.stderr.read(2000)).decode(errors="replace")
                why = said.strip() or "One cause is that Roost's configuration was saved."
                raise ToolError(f"The sandbox ended before the command did. {why}") from None
        except BaseException:
            await self._end_shell()
            raise

    async def close(self) -> None:
        await self._stack.aclose()
        await self._end_shell()
        if self._search_shell:
            await self._search_shell.aclose()

    async def _started(self, turn: Turn) -> asyncio.subprocess.Process:
        assert turn.confinement
        if self._shell and self._shell.returncode is None:
            return self._shell
        endpoint = await self.git_endpoint()
        if endpoint is None and self._own_egress is None:
            egress = Egress(turn.confinement)
            self._stack.callback(egress.close)
            await egress.listen()
            self._own_egress = egress
            self.admit(egress)
        program, route = Path(shell.__file__), endpoint or self._own_egress
        assert route
        self._shell = await self._launcher.start(
            [python(turn.confinement), "-I", "-S", "-Xutf8", str(program)],
            tag=self._tag,
            cwd=turn.workspace,
            home=turn.home,
            env=git_variables.environment(turn, endpoint) | turn.agent.env,
            stdin=PIPE,
            confinement=turn.confinement.granting(readable=[program, *self.skill_folders]),
            socket=route.socket,
        )
        return self._shell

    async def _end_shell(self) -> None:
        process, self._shell = self._shell, None
        if process and process.stdin:
            process.stdin.close()
        await self._launcher.end(self._tag)


class Sandboxes:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._runs: dict[str, RunSandbox] = {}

    def of(self, turn: Turn) -> RunSandbox:
        if turn.run_id not in self._runs:
            self._runs[turn.run_id] = RunSandbox(self._launcher, turn)
        return self._runs[turn.run_id]

    async def end(self, turn: Turn) -> None:
        if sandbox := self._runs.pop(turn.run_id, None):
            await sandbox.close()
