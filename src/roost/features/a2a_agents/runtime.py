"""Plugs `runtime: a2a` into the engine: the limits that go with a task, and its cancel."""

import asyncio
import importlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from functools import cache, partial

from sqlalchemy import Connection

from roost.core.budget import Amount
from roost.core.errors import RunFailed
from roost.core.events import Event, Notice
from roost.core.messages import Message
from roost.core.permissions.policy import is_stricter
from roost.core.rows import RunRow
from roost.core.run import RunOptions
from roost.core.runtime import Turn
from roost.core.settings.a2a import A2A, DelegatedLimits, RemoteCost
from roost.core.settings.agent import Agent
from roost.core.settings.config import ResolvedAgent
from roost.core.settings.sandbox import Confinement
from roost.engine.access import authorize
from roost.engine.agents.catalog import Catalog
from roost.engine.feature import Feature
from roost.engine.runs import budgets
from roost.engine.runs.context import RunContext
from roost.engine.runs.event_log import RunLog
from roost.engine.runs.recorder import Recorder
from roost.engine.runs.runtimes import EngineRuntime
from roost.features.a2a_agents.kind import A2AKind
from roost.features.a2a_agents.task_state import RemoteTaskState
from roost.store import runs, sessions
from roost.store.checkpoints import Checkpoints

CANCEL_SECONDS = 6
# A remote task cannot come back for more, so it takes much of a budget that others also draw on.
SHARE = 0.5
NO_EXTENSION = "the remote agent is not a Roost, so no limit reaches it and no cost comes back"


@dataclass(frozen=True)
class A2AAgents(Feature, EngineRuntime):
    """Sends the runs of `runtime: a2a` to the remote agent."""

    catalog: Catalog
    checkpoints: Checkpoints

    def runtimes(self) -> list[EngineRuntime]:
        return [self]

    def takes(self, agent: Agent, message: Message | None) -> bool:
        return isinstance(agent.kind, A2AKind)

    async def run(self, turn: Turn, context: RunContext) -> AsyncGenerator[Event, None]:
        await asyncio.to_thread(_load_sdk)
        from roost.features.a2a_agents.client import http_client
        from roost.features.a2a_agents.remote_task import RemoteTask

        run, log, locks = context.run, context.log, budgets.locks_of(context.limits)

        async def reserve(is_roost: bool, sent: DelegatedLimits | None) -> DelegatedLimits:
            if not is_roost:
                _check_unbounded(run, turn, context)
                return DelegatedLimits()
            if sent is None:
                sent = DelegatedLimits(
                    callers=authorize.onward_chain(self.catalog, run),
                    permission_mode=turn.policy.mode,
                )
                return await log.commit(lambda c: _reserve(c, run, context.limits, sent), locks)
            await log.commit(partial(_hold, run=run, bounds=sent), locks)
            return sent

        assert turn.agent.a2a
        confinement = self._confinement(self.catalog.agent(run.performer))
        async with http_client(turn.agent.a2a, confinement) as http:
            await RemoteTask(turn, context, http, reserve).perform()
        return
        yield  # The task records its events with its checkpoints, so none is yielded.

    async def abandon(self, run: RunRow, log: RunLog, recorder: Recorder) -> None:
        """Cancels the remote task, which an attempt before a restart may have started."""
        found = self.catalog.get(run.performer)
        if found is None or found.problem or (server := found.agent.a2a) is None:
            return

        def stored(connection: Connection) -> RemoteTaskState | None:
            if sessions.find(connection, run.session_id).checkpoints_of != f"{run.performer}/{A2A}":
                return None
            entries = self.checkpoints.entries(connection, run.session_id)
            return RemoteTaskState.model_validate(entries[-1]) if entries else None

        state = await log.commit(stored)
        if state is None or state.run_id != run.id or not state.is_open:
            return
        await asyncio.to_thread(_load_sdk)
        from roost.features.a2a_agents import remote_task
        from roost.features.a2a_agents.client import A2AClient, http_client

        try:
            async with (
                asyncio.timeout(CANCEL_SECONDS),
                http_client(server, self._confinement(found)) as http,
            ):
                charge = await remote_task.abandon(await A2AClient.open(http, server), state)
        except (RunFailed, TimeoutError) as error:
            why = f"The remote task could not be cancelled, and may still run. {error}"
            recorder.record(Notice(message=why.strip()))
            charge = remote_task.charge_of(RemoteCost())
        recorder.charge(charge, Amount())

    def _confinement(self, found: ResolvedAgent) -> Confinement | None:
        """Limits an address that a namespace's admin chose to those that a sandbox can reach."""
        if not found.is_defined:
            return None
        config = self.catalog.config
        return Confinement(
            sandbox=config.sandbox,
            state=self.catalog.home,
            writable=[],
            network="public",
            private_addresses=config.private_addresses,
        )


def _check_unbounded(run: RunRow, turn: Turn, context: RunContext) -> None:
    """Refuses a run with a limit of its own or its agent's. Wider limits only warn."""
    asked = budgets.limits_of("The request's", RunOptions.model_validate(run.options).budget, {})
    for limit in (*asked, *budgets.agent_limits(turn.agent)):
        raise RunFailed(f"{limit.name} cannot hold: {NO_EXTENSION}.", "unenforceable")
    if is_stricter(mode := turn.policy.mode, "default"):
        raise RunFailed(f"The permission mode {mode} cannot hold: {NO_EXTENSION}.", "unenforceable")
    if context.limits:
        context.record(Notice(message=f"This run is outside every budget: {NO_EXTENSION}."))


def _reserve(
    connection: Connection, run: RunRow, limits: list[budgets.BudgetLimit], bounds: DelegatedLimits
) -> DelegatedLimits:
    left: dict[str, float] = {}
    for balance in budgets.balances(connection, run.id, limits):
        limit = balance.limit
        is_own = limit.period == "run" and limit.run_id is None
        amount = max(0, balance.left) * (1 if is_own else SHARE)
        left[limit.unit] = min(amount, left.get(limit.unit, amount))
    tokens = int(left["tokens"]) if "tokens" in left else None
    bounds = bounds.model_copy(update={"run_usd": left.get("usd"), "run_tokens": tokens})
    _hold(connection, run, bounds)
    return bounds


def _hold(connection: Connection, run: RunRow, bounds: DelegatedLimits) -> None:
    runs.change(
        connection, run.id, held_usd=bounds.run_usd or 0, held_tokens=bounds.run_tokens or 0
    )


@cache
def _load_sdk() -> None:
    importlib.import_module("roost.features.a2a_agents.remote_task")
