"""Performs the runs that start a process for each turn: `command` and `grok-build-cli`."""

import asyncio
import tempfile
from asyncio.subprocess import Process
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from pathlib import Path

from roost.core.errors import RunFailed
from roost.core.events import Assistant, Event
from roost.core.messages import File
from roost.core.runtime import Context, Turn
from roost.core.settings.agent import Launch
from roost.core.settings.provider import LOGIN
from roost.gateway import git_variables
from roost.gateway.endings import CODES, FAULTS
from roost.gateway.run_usage import RunUsage
from roost.gateway.server import Gateway
from roost.providers.client import ModelClient
from roost.providers.errors import Outage
from roost.runtimes.command.grok import GrokTurn
from roost.runtimes.command.plain import PlainTurn
from roost.runtimes.programs import locate, logins
from roost.sandbox.launcher import Launcher

CHUNK_BYTES = 64 * 1024
STDERR_BYTES = 4000
POLL_SECONDS = 0.02


class CommandRuntime:
    def __init__(self, home: Path, launcher: Launcher, models: ModelClient) -> None:
        self._home = home
        self._launcher = launcher
        self._gateway_server = Gateway(models)

    async def run(self, turn: Turn, context: Context) -> AsyncGenerator[Event, None]:
        agent = turn.agent
        last = next((one for one in reversed(turn.checkpoints) if one.get("kind") == "command"), {})
        if last.get("run") == turn.run_id:
            if last.get("completed"):
                return
            why = "was interrupted, outcome unknown. Check what it did before you retry."
            raise RunFailed(f"The command of agent {agent.id} {why}", "interrupted")
        if refusal := agent.kind.unenforceable(agent, turn.policy):
            raise RunFailed(refusal, "policy_unenforceable")
        if any(isinstance(block, File) for block in turn.message.content):
            why = "takes only text. Put the file in its workspace, and name it in the message."
            raise RunFailed(f"Agent {agent.id} {why}", "invalid_request")
        work: PlainTurn | GrokTurn = PlainTurn(turn)
        if agent.kind.coding_agent:
            work = GrokTurn(turn, last.get("session"))
        launch = self._locate(turn)
        for event in work.opening():
            yield event
        prompt = turn.message.text
        if turn.has_past and not work.resumes and (recap := await context.recap()):
            prompt = f"{recap}\n\n{prompt}"
        if turn.memory:
            prompt = f"{turn.memory}\n\n{prompt}"
        async with AsyncExitStack() as stack:
            gateway = usage = None
            endpoint = turn.endpoint if turn.endpoint and turn.endpoint.name != LOGIN else None
            if endpoint or turn.confinement or turn.operations or git_variables.is_relayed(turn):
                gateway = await self._gateway_server.open(endpoint, turn.confinement)
                stack.push_async_callback(gateway.close)
                usage = stack.enter_context(gateway.serving(turn, context))
                gateway.refusals.send_to(context.record)
            if usage:
                usage.outage = Outage(has_fallback=bool(agent.fallback))
            signed_in = stack.enter_context(logins.lend(self._home, turn))
            env = git_variables.environment(turn, gateway) | launch.env | signed_in
            launch = launch.model_copy(update={"env": env})
            launch, stdin = await asyncio.to_thread(work.prepare, launch, prompt, gateway)
            entry = {"kind": "command", "run": turn.run_id, "session": work.session}
            await context.checkpoint(entry, replace=True)
            stack.push_async_callback(self._launcher.end, turn.run_id)
            process = await self._start(turn, launch, stdin, gateway.socket if gateway else None)
            try:
                async with aclosing(self._follow(turn, process, work, usage)) as events:
                    async for event in events:
                        yield _metered(event, usage)
            except RunFailed:
                for event in work.closing():
                    yield _metered(event, usage)
                raise
            closing = [_metered(event, usage) for event in work.closing()]
        await context.checkpoint({**entry, "completed": True}, *closing, replace=True)

    async def close(self) -> None:
        await self._gateway_server.close()

    def _locate(self, turn: Turn) -> Launch:
        """Finds the command, on the PATH in the agent's `env` if there is one."""
        launch, env = turn.launch, turn.agent.env
        if launch:
            launch = launch.model_copy(update={"env": launch.env | env})
        found = locate.locate(self._home, turn.agent.runtime, launch)
        return found if launch else found.model_copy(update={"env": found.env | env})

    async def _start(self, turn: Turn, launch: Launch, stdin: str, socket: Path | None) -> Process:
        # A file and not a pipe, so that it does not matter whether or when the program reads it.
        with tempfile.TemporaryFile() as file:
            file.write(stdin.encode())
            file.seek(0)
            try:
                return await self._launcher.start(
                    [launch.command, *launch.args],
                    tag=turn.run_id,
                    cwd=turn.workspace,
                    home=turn.home,
                    env=launch.env,
                    stdin=file,
                    confinement=turn.confinement,
                    socket=socket,
                )
            except (OSError, ValueError) as error:
                why = f"cannot start {launch.command}: {error}."
                if isinstance(error, OSError) and error.filename == launch.command:
                    why += " A script needs a valid #! line."
                raise RunFailed(f"Agent {turn.agent.id} {why}", "runtime_unavailable") from None

    async def _follow(
        self, turn: Turn, process: Process, work: PlainTurn | GrokTurn, usage: RunUsage | None
    ) -> AsyncGenerator[Event, None]:
        assert process.stdout and process.stderr
        stderr = asyncio.create_task(_tail(process.stderr))
        ended = asyncio.create_task(self._end_in_time(turn, process, usage))
        try:
            while True:
                chunk = await process.stdout.read(CHUNK_BYTES)
                while usage and not usage.endings.empty():
                    for event in work.next_call(usage.endings.get_nowait()):
                        yield event
                for event in work.read(chunk):
                    yield event
                if not chunk:
                    break
            await ended
            said = await stderr
        finally:
            stderr.cancel()
            ended.cancel()
        if usage and usage.failure:
            raise usage.failure
        if usage and (fault := _fault(usage, work.is_silent)):
            raise fault
        if work.failure and (work.failure.code != "runtime_crashed" or not process.returncode):
            raise work.failure
        if status := process.returncode:
            how = f"exited with status {status}" if status > 0 else f"died of signal {-status}"
            quoted = f"Its stderr ends:\n{said}" if said else "It wrote nothing to stderr."
            raise RunFailed(f"Agent {turn.agent.id} {how}. {quoted}", "runtime_crashed")

    async def _end_in_time(self, turn: Turn, process: Process, usage: RunUsage | None) -> None:
        """Ends all that holds the pipes, once the process exits or the gateway stops the run."""
        stopped = asyncio.create_task(usage.stopped()) if usage else asyncio.Future[RunFailed]()
        try:
            # `Process.wait` would also wait for the pipes, which a child may keep open.
            while process.returncode is None and not stopped.done():
                await asyncio.wait([stopped], timeout=POLL_SECONDS)
        finally:
            stopped.cancel()
        await self._launcher.end(turn.run_id)


def _fault(usage: RunUsage, is_silent: bool) -> RunFailed | None:
    """Gives the last model call's fault. A second try would repeat all that the program did."""
    if usage.latest is None:
        return None
    code = CODES.get(usage.latest.ending)
    if code is None and is_silent and not usage.latest.scanner.text_bytes():
        return RunFailed("The model gave an empty answer.", "empty_answer")
    return RunFailed(FAULTS[code], code) if code else None


async def _tail(stream: asyncio.StreamReader) -> str:
    tail = b""
    while chunk := await stream.read(CHUNK_BYTES):
        tail = (tail + chunk)[-STDERR_BYTES:]
    return tail.decode(errors="replace").strip()


def _metered(event: Event, usage: RunUsage | None) -> Event:
    if usage and isinstance(event, Assistant):
        return event.model_copy(update={"usage": usage.take_usage()})
    return event
