"""Starts the agent process that serves one session, and keeps it between runs."""

import asyncio
import contextlib
import math
import os
import shlex
import uuid
from pathlib import Path

import psutil
from pydantic_core import to_json

from roost.core.errors import ConfigError, RunFailed
from roost.core.runtime import Turn
from roost.core.settings.agent import Launch
from roost.gateway import git_variables
from roost.gateway.server import AgentEndpoint, Gateway
from roost.runtimes.acp import prompt_content
from roost.runtimes.acp.connection import AcpConnection
from roost.runtimes.acp.conversation import AcpConversation
from roost.runtimes.acp.profiles import profile_of
from roost.runtimes.acp.profiles.base import ProcessStart, ProfileInput
from roost.runtimes.programs import session_files
from roost.runtimes.programs.locate import files_of
from roost.runtimes.programs.logins import lend
from roost.sandbox import files
from roost.sandbox.launcher import Launcher
from roost.tools.skills import Skill

IDLE_SECONDS = 600
MAX_IDLE = 8


def settings_of(turn: Turn, skills: list[Skill]) -> object:
    """Gives all that a process is started with. When it changes, the process is restarted."""
    listed = [(skill.folder, skill.description, skill.for_model) for skill in skills]
    places = turn.workspace, files.number_of(turn.workspace), turn.home, turn.confinement
    given = listed, turn.operations, turn.git, turn.memory
    return turn.agent, turn.endpoint, turn.policy, turn.mode, turn.launch, places, given


class AgentProcess:
    conversation: AcpConversation
    """Set by `start`."""

    def __init__(self, turn: Turn, skills: list[Skill], launcher: Launcher) -> None:
        self.session_id = turn.session_id
        self.settings = settings_of(turn, skills)
        self.profile = profile_of(turn.agent)
        self.gateway: AgentEndpoint | None = None
        self.runs: set[str] = set()
        """Those that it has served."""
        self.is_reusable = False
        """It is between prompts, and nothing has gone wrong."""
        self._skills = skills
        self.launcher = launcher
        self._connection: AcpConnection | None = None
        self._workers: list[psutil.Process] = []
        self._tag = f"{turn.session_id}.{uuid.uuid4().hex[:8]}"
        self._home = turn.home
        self._folder = turn.home / ".roost" / "processes" / self._tag
        self._sign_in = contextlib.ExitStack()
        self._witness: Path | None = None
        """A folder that goes when the session is deleted."""

    @property
    def is_alive(self) -> bool:
        """Says whether it runs. It asks the system, since the event loop hears of an exit late."""
        if self._connection is None or self._connection.is_broken:
            return False
        try:
            processes = [psutil.Process(self._connection.child.pid), *self._workers]
            # The child was looked up just now, but a worker's id may be a stranger's by now.
            is_same = all(worker.is_running() for worker in self._workers)
            return is_same and all(p.status() != psutil.STATUS_ZOMBIE for p in processes)
        except psutil.Error:
            return False

    async def open_gateway(self, turn: Turn, server: Gateway) -> None:
        endpoint = turn.endpoint if turn.endpoint and turn.endpoint.name != "login" else None
        if endpoint or turn.confinement or turn.operations or git_variables.is_relayed(turn):
            self.gateway = await server.open(endpoint, turn.confinement)

    async def start(self, turn: Turn, home: Path, resume: str | None) -> None:
        name = f"{self.profile.title or turn.agent.runtime_name} (agent {turn.agent.id})"
        lent = [skill.folder for skill in self._skills if not skill.in_workspace]
        signed_in = self._sign_in.enter_context(lend(home, turn))
        try:
            start, setup, launch = await asyncio.to_thread(self._prepare, turn, home)
            child = await self.launcher.start(
                [launch.command, *launch.args],
                tag=self._tag,
                cwd=turn.workspace,
                home=turn.home,
                env=launch.env | signed_in,
                stdin=asyncio.subprocess.PIPE,
                confinement=turn.confinement and turn.confinement.granting(readable=lent),
                socket=self.gateway.socket if self.gateway else None,
            )
        except (OSError, ValueError) as error:
            raise RunFailed(f"{name} cannot be started: {error}", "runtime_unavailable") from None
        self._connection = AcpConnection(name, child)
        self.conversation = AcpConversation(self._connection, self.profile, start, setup)
        await self.conversation.open(resume)
        if self.profile.worker:
            self._workers = await asyncio.to_thread(_children, child.pid, self.profile.worker)

    async def settle(self) -> None:
        """Makes the workspace safe for the user's own git, at the end of a run."""
        await self.launcher.settle(self._tag)

    async def stop(self) -> None:
        if self._connection:
            self._connection.close()
        if self.gateway:
            await self.gateway.close()
        with self._sign_in:
            await self.launcher.end(self._tag)
        await asyncio.to_thread(files.remove_folders, self._home, self._folder.parent, self._tag)
        if self._witness and not os.path.lexists(self._witness):
            # An agent may write its transcript once more as it exits.
            await asyncio.to_thread(session_files.remove, self._home, self.session_id)

    def _prepare(self, turn: Turn, home: Path) -> tuple[ProcessStart, ProfileInput, Launch]:
        runtime = turn.agent.runtime_name
        program = files_of(home, runtime, turn.launch)
        launch = program.launch
        turn.home.mkdir(0o700, parents=True, exist_ok=True)
        metered = self.gateway if self.gateway and self.gateway.endpoint else None
        # What a crash left.
        files.remove_folders(turn.home, self._folder.parent, f"{turn.session_id}.")
        attachments = prompt_content.attachments_of(turn)
        kept = turn.home / session_files.CONVERSATIONS / turn.session_id
        for folder in (self._folder, attachments, kept / "exists"):
            files.make_folder(turn.home, folder)
        self._witness = kept / "exists"
        start = ProcessStart(
            turn=turn,
            folder=self._folder,
            kept=kept,
            url=metered.url if metered else None,
            token=metered.token if metered else "",
            system_prompt=prompt_content.system_prompt(turn, self.profile, self._skills),
            lent=[attachments, *(skill.folder for skill in self._skills)],
            has_skills=bool(self._skills),
        )
        setup = self.profile.setup(start)
        for path, content in setup.files.items():
            data = content.encode() if isinstance(content, str) else to_json(content)
            files.write(turn.home, path, data)
        for path, target in setup.links.items():
            files.make_folder(turn.home, target.parent if target.suffix else target)
            files.link(turn.home, path, target)
        env = git_variables.environment(turn, self.gateway) | self._write_scripts(program.others)
        env |= launch.env | turn.agent.env | setup.env
        if "PATH" in turn.agent.env:
            env["PATH"] += f":{launch.env['PATH']}"
        return start, setup, Launch(command=launch.command, args=launch.args + setup.args, env=env)

    def _write_scripts(self, command_lines: dict[str, list[str]]) -> dict[str, str]:
        """Makes a script of each command line, since its variable can name only one file."""
        for variable, words in command_lines.items():
            script = f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n'
            files.write(self._home, self._folder / variable, os.fsencode(script), 0o700)
        return {variable: str(self._folder / variable) for variable in command_lines}


def _children(pid: int, word: str) -> list[psutil.Process]:
    found = []
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if word in child.cmdline():
                    found.append(child)
    return found


class Pool:
    def __init__(self) -> None:
        self._idle: dict[str, tuple[AgentProcess, asyncio.TimerHandle]] = {}
        self._stopping: dict[asyncio.Task[None], str] = {}
        self._is_closed = False
        self._seconds = _idle_seconds()

    async def take(
        self, session_id: str, settings: object, resume: str | None, last_run: str | None
    ) -> AgentProcess | None:
        """Gives the session's process if it still fits, and otherwise stops it."""
        if session_id in self._idle:
            process = self._remove(session_id)
            fits = process.settings == settings and process.conversation.id == resume
            # In a cluster, the conversation may have gone on at another replica.
            if fits and last_run in (None, *process.runs) and process.is_alive:
                return process
            self._stop(process)
        await self._stopped(session_id)
        return None

    async def give_back(self, process: AgentProcess) -> None:
        if self._is_closed or not process.is_reusable:
            self._stop(process)
            await self._stopped(process.session_id)
            return
        process.conversation.connection.ignore()
        timer = asyncio.get_running_loop().call_later(
            self._seconds, self._retire, process.session_id
        )
        self._idle[process.session_id] = process, timer
        if len(self._idle) > MAX_IDLE:
            self._retire(next(iter(self._idle)))
        await process.settle()

    async def close(self) -> None:
        self._is_closed = True
        for session_id in list(self._idle):
            self._retire(session_id)
        await asyncio.gather(*self._stopping)

    def _remove(self, session_id: str) -> AgentProcess:
        process, timer = self._idle.pop(session_id)
        timer.cancel()
        return process

    def _retire(self, session_id: str) -> None:
        self._stop(self._remove(session_id))

    def _stop(self, process: AgentProcess) -> None:
        """Stops a process in a task of its own, which a cancelled run cannot cut short."""
        task = asyncio.create_task(process.stop())
        self._stopping[task] = process.session_id
        task.add_done_callback(self._stopping.pop)

    async def _stopped(self, session_id: str) -> None:
        if tasks := [task for task, owner in self._stopping.items() if owner == session_id]:
            await asyncio.wait(tasks)


def _idle_seconds() -> float:
    written = os.environ.get("ROOST_AGENT_IDLE_SECONDS") or str(IDLE_SECONDS)
    try:
        seconds = float(written)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ConfigError(f"ROOST_AGENT_IDLE_SECONDS is {written!r}. Give a number of seconds.")
    return seconds
