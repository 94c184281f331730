"""Holds a hub's assignment to this host's own configuration, and keeps its secrets here."""

import asyncio
import re
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from cryptography.exceptions import InvalidTag
from pydantic_core import from_json, to_json

from roost.config.resolving import secret_values
from roost.config.resolving.resolve import with_overrides
from roost.core.base import Json
from roost.core.budget import Amount, Budget, Charge
from roost.core.errors import RoostError, RunFailed
from roost.core.events import Event
from roost.core.permissions.calls import ruling
from roost.core.permissions.policy import Policy
from roost.core.runtime import Before, Call, Context, Git, Outcome, Runtime, Turn, Verdict
from roost.core.settings.agent import Agent
from roost.core.settings.config import ResolvedAgent, ResolvedConfig
from roost.core.settings.sandbox import Confinement
from roost.host.remote_protocol import MAX_HOST_MESSAGE, Assign
from roost.host.worker.attempt import Job, redactor_of
from roost.host.worker.host import ELSEWHERE
from roost.host.worker.offers import models_of, offered, problem_of, shown
from roost.identity.key import NodeKey
from roost.redaction.redactor import Redactor
from roost.runtimes.confinement import check_required, confinement_of
from roost.sandbox.launcher import Launcher

TOOL_NAME = re.compile(r"[A-Za-z_][\w-]{0,127}", re.ASCII)
MAX_CHECKPOINT_BYTES = MAX_HOST_MESSAGE * 5 // 8


class CheckpointCipher:
    """Encrypts checkpoints, so that the hub stores them and can neither read nor write one."""

    def __init__(self, key: NodeKey, agent_id: str, session_id: str) -> None:
        self._key = key
        self._owner = f"{agent_id}/{session_id}"

    def encrypt(self, entry: Json) -> Json:
        if len(plain := to_json(entry)) > MAX_CHECKPOINT_BYTES:
            limit = f"{MAX_CHECKPOINT_BYTES // 2**20} MiB"
            raise RunFailed(f"One step of the run is over {limit}. Send less.", "too_large")
        return {"sealed": b64encode(self._key.encrypt(plain, self._owner)).decode()}

    def decrypt(self, entries: list[Json]) -> list[Json]:
        """Gives the entries after the last that is not this host's, as after a move."""
        opened: list[Json] = []
        for entry in entries:
            try:
                opened.append(from_json(self._key.decrypt(b64decode(entry["sealed"]), self._owner)))
            except (InvalidTag, KeyError, TypeError, ValueError):
                opened.clear()
        return opened


class Folders(Protocol):
    def agent_home(self, agent: Agent, owner: str) -> Path: ...

    async def prepare(
        self, node: ResolvedConfig, agent: Agent, owner: str, session_id: str, run_id: str
    ) -> Path: ...

    def widened(self, confinement: Confinement | None, workspace: Path) -> Confinement | None: ...


@dataclass
class Assignments:
    resolved: ResolvedConfig
    """Replaced on a reload."""
    home: Path
    key: NodeKey
    launcher: Launcher
    folders: Folders
    runtime: Runtime
    conversation: str | None = None
    """A coding agent's own, for a session that has none yet to go on with."""
    running: Counter[str] = field(default_factory=Counter)
    """The attempts under way in each session."""

    def job_for(self, assign: Assign) -> Job:
        node = self.resolved
        secrets = secrets_of(node)
        found = offered(node).get(assign.agent_id)
        budgeted = assign.budgeted or bool(found and found.agent.budget != Budget())
        return Job(assign.agent_id, budgeted, secrets, partial(self._run, node, assign, secrets))

    async def _run(
        self, node: ResolvedConfig, assign: Assign, secrets: list[str], hub: Context
    ) -> AsyncGenerator[Event, None]:
        cipher = CheckpointCipher(self.key, assign.agent_id, assign.session_id)
        self.running[assign.session_id] += 1
        try:
            turn = await self._turn(node, assign, cipher)
            context = RemoteContext(hub, turn.policy, cipher, redactor_of(*secrets))
            async with aclosing(self.runtime.run(turn, context)) as events:
                async for event in events:
                    yield event
        finally:
            self.running -= Counter([assign.session_id])
            await self.launcher.end(assign.run_id)

    async def _turn(self, node: ResolvedConfig, assign: Assign, cipher: CheckpointCipher) -> Turn:
        found = self._agent(node, assign)
        agent, owner = found.agent, assign.session_owner
        policy = _tightened(agent.policy, assign.policy, agent.kind.is_sandboxed(agent))
        if why := agent.kind.unenforceable(agent, policy):
            raise RunFailed(why, "unenforceable")
        check_required(node, found)
        workspace = await self.folders.prepare(node, agent, owner, assign.session_id, assign.run_id)
        home = self.folders.agent_home(agent, owner)
        confinement = confinement_of(node, self.home, found, workspace, home, owner)
        name, email = assign.committer or ("", "")
        return Turn(
            run_id=assign.run_id,
            session_id=assign.session_id,
            session_owner=owner,
            agent=agent,
            endpoint=found.endpoint,
            policy=policy,
            message=assign.prompt,
            sender=assign.sender,
            checkpoints=await self._checkpoints(agent, assign, cipher),
            attempt=assign.attempt,
            crashed=assign.crashed,
            has_past=assign.has_past,
            output_schema=assign.output_schema,
            corrections=assign.corrections,
            timezone=assign.timezone,
            mode=assign.mode,
            launch=found.launch,
            memory=assign.memory if agent.memory else "",
            operations=[tool for tool in assign.operations if TOOL_NAME.fullmatch(tool.name)],
            git=Git(name=name, email=email, url=None) if name else None,
            workspace=workspace,
            home=home,
            hidden=[self.home, *node.hidden],
            code=node.code,
            confinement=self.folders.widened(confinement, workspace),
        )

    def _agent(self, node: ResolvedConfig, assign: Assign) -> ResolvedAgent:
        found = offered(node).get(assign.agent_id)
        if found is None or problem_of(self.home, found):
            cause = f"{assign.agent_id} cannot run on its host. `roost doctor` there says why."
            raise RunFailed(cause, "agent_unavailable")
        if assign.model is None:
            return found
        if (model := models_of(node, found).get(assign.model)) is None:
            raise RunFailed("The host's file does not name that model.", "agent_unavailable")
        try:
            return with_overrides(node, found.agent.address, {"model": model})
        except RoostError as error:
            raise RunFailed(str(error), "agent_unavailable") from None

    async def _checkpoints(
        self, agent: Agent, assign: Assign, cipher: CheckpointCipher
    ) -> list[Json]:
        opened = await asyncio.to_thread(cipher.decrypt, assign.checkpoints)
        if assign.checkpoints and not opened and assign.attempt > 1:
            raise ELSEWHERE.as_error()
        if not opened and self.conversation and agent.kind.has_modes(agent):
            return [{"runtime": agent.runtime_name, "conversation": self.conversation}]
        return opened


def secrets_of(node: ResolvedConfig) -> list[str]:
    known = [*secret_values.of_node(node)]
    known += (secret for found in node.agents.values() for secret in secret_values.of_agent(found))
    return sorted(set(filter(None, known)))


def _tightened(own: Policy, hubs: Policy, sandboxed: bool) -> Policy:
    """Combines two policies. Where the hub's is no stricter, this is `own` word for word."""
    both = own.within(hubs)
    lists = {
        name: None if names is None else list(dict.fromkeys(names))
        for name, names in both
        if name in ("allowed", "disallowed", "offered")
    }
    return both.model_copy(update=lists | {"sandboxed": sandboxed})


@dataclass(eq=False, repr=False)
class RemoteContext:
    _hub: Context
    _ceiling: Policy
    _cipher: CheckpointCipher
    _redactor: Redactor

    async def approve(self, call: Call) -> Verdict:
        """Asks the hub even about a call that is refused here, since it lists the refused calls."""
        asked = call.model_copy(update={"input": self._redactor.json(call.input)})
        verdict = await self._hub.approve(asked)
        is_refused = ruling(self._ceiling, call) == "refuse"
        if verdict.allowed and call.kind == "tool" and is_refused:
            return Verdict(allowed=False, text=f"{call.tool_name} is not allowed on this host.")
        return verdict

    async def checkpoint(
        self, entry: Json, *events: Event, replace: bool = False, before: Before = None
    ) -> None:
        await self._hub.checkpoint(self._cipher.encrypt(entry), *events, replace=replace)

    async def emit(self, event: Event) -> None:
        await self._hub.emit(event)

    def record(self, event: Event) -> None:
        self._hub.record(event)

    async def call_operation(self, call_id: str, name: str, arguments: Json) -> Outcome:
        return await self._hub.call_operation(call_id, name, self._redactor.json(arguments))

    async def recap(self) -> str:
        return await self._hub.recap()

    async def reserve(self, need: Amount, wish: Amount) -> Amount:
        return await self._hub.reserve(need, wish)

    def settle(self, charge: Charge, held: Amount) -> None:
        self._hub.settle(charge.model_copy(update={"model": shown(charge.model)}), held)

    def expect(self, charges: list[Charge]) -> None:
        self._hub.expect([one.model_copy(update={"model": shown(one.model)}) for one in charges])
