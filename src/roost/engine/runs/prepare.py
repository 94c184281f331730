"""Gathers what an attempt starts from."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from sqlalchemy import Connection

from roost.config.timezone import node_timezone
from roost.core.access import is_shared
from roost.core.base import Json
from roost.core.errors import RunFailed
from roost.core.messages import Message, Text
from roost.core.permissions.rules import matches
from roost.core.rows import ApprovalRow, RunRow, SessionColumns, SessionRow
from roost.core.run import RunOptions
from roost.core.runtime import Git, Turn
from roost.core.settings.agent import Agent
from roost.core.settings.config import Config, ResolvedAgent
from roost.engine.access import authorize
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.clones.state import Opening
from roost.engine.feature import Briefing, Feature, overriding
from roost.engine.runs import budgets
from roost.engine.runs.approvals import Approvals
from roost.engine.runs.confinements import Confinements
from roost.engine.runs.context import RunContext
from roost.engine.runs.event_log import RunLog
from roost.engine.runs.output import asking, schema_of
from roost.engine.runs.queue import LARGE_BYTES, WorkTimer
from roost.engine.runs.recorder import Recorder
from roost.engine.runs.settings import (
    EffectiveSettings,
    SettingsRequest,
    effective_settings,
    live_policy,
)
from roost.engine.runs.tools import AgentTool
from roost.engine.sessions.step import StepSession
from roost.engine.sessions.workspaces import START, Workspaces, settled
from roost.identity.key import NodeKey
from roost.runtimes.confinement import check_required
from roost.store import run_tree, runs, sessions
from roost.store.approvals import granted
from roost.store.checkpoints import Checkpoints

ToolSource = Callable[[ResolvedAgent], Iterable[AgentTool]]


class Stored(NamedTuple):
    """Holds what an attempt needs from the database."""

    session: SessionRow
    message: Message
    checkpoints: list[Json]
    ancestors: Sequence[RunRow]
    preface: list[Text]
    briefings: list[Briefing]
    granted: Sequence[ApprovalRow]
    settings: EffectiveSettings | None = None
    """They are those that the run was checked against, if that was a moment ago."""


@dataclass
class Preparer:
    """Marks an attempt as begun, and makes the turn and the context that its runtime gets."""

    catalog: Catalog
    principals: Principals
    checkpoints: Checkpoints
    key: NodeKey
    workspaces: Workspaces
    features: Sequence[Feature]

    def __post_init__(self) -> None:
        self._confinements = Confinements(self.catalog.home)
        self._with_preface = overriding(self.features, Feature.preface)
        self._with_brief = overriding(self.features, Feature.brief)
        self._with_run_tools = overriding(self.features, Feature.tools_for_run)
        self._with_turn_ended = overriding(self.features, Feature.turn_ended)

    def recorder(self, run: RunRow, log: RunLog) -> Recorder:
        return Recorder(run, log, self.checkpoints, self.catalog.secrets, self.key)

    async def prepare(
        self,
        run: RunRow,
        log: RunLog,
        recorder: Recorder,
        timer: WorkTimer,
        tools_of: ToolSource,
        crashed: bool,
        stored: Stored | None,
    ) -> RunContext:
        """With `stored`, it leaves the mark to the next commit."""
        if stored:
            log.change(working=True, state="running")
        else:
            size, stored = await log.commit(lambda c: self._begin_if_small(c, run))
            await timer.make_room(size)
        stored = stored or await log.commit(
            lambda c: self._begin(c, run, *self._message_and_session(c, run))
        )
        catalog, session = self.catalog, stored.session
        if catalog.agent(run.agent_id).is_defined != run.own_key:
            raise RunFailed("Another agent has taken this one's id since.", "agent_replaced")
        options = RunOptions.model_validate(run.options)
        request = SettingsRequest(
            run.owner, run.agent_id, session.changes, options, stored.ancestors
        )
        derive = partial(effective_settings, catalog, self.principals, request, run.performer)
        settings, node = stored.settings, catalog.resolved
        if settings is None or settings.resolved is not node.agents.get(run.performer):
            settings = derive()
        resolved, agent, policy = settings.resolved, settings.resolved.agent, settings.policy
        check_required(node, resolved)
        limits = settings.limits + await budgets.admit_unattended(node.config, resolved, run, log)
        author = _git_of(node.config, resolved, catalog.did(node.agents[run.performer].agent))
        if step := StepSession.of(session.changes):
            workspace = self._workspace_of_step(step)
            timer.limit_to(step.timeout_seconds or timer.seconds)
        else:
            workspace = await self._workspace(run, session, agent, author, recorder)
        home = self.workspaces.agent_home(agent, session.owner)
        facts = {"model": agent.model, "cwd": str(workspace), "permission_mode": policy.mode}
        schema, faults = schema_of(run, catalog.agent(run.agent_id).agent), recorder.progress.faults
        message = asking(stored.message, schema if agent.kind.is_told_schema else None, faults)
        logged = _prefaced(stored.message, stored.preface)
        recorder.begin(run, logged, {**facts, "output_schema": schema})
        keeps_history = self._update_session(run, log, session, agent, workspace)

        told = [Text(text=one.before_message) for one in stored.briefings if one.before_message]
        preface = [*told, *stored.preface]
        if is_shared(session.owner) and not agent.root:
            preface = [*preface, Text(text=f"(From {run.sender}.) ")]
        tools = {
            tool.offer.name: tool
            for tool in tools_of(resolved)
            if tool.hidden or not matches(tool.offer.name, policy.disallowed)
            if tool.is_for is None or tool.is_for(run)
        }
        confinement = self._confinements.of(node, resolved, workspace, home, session.owner)
        turn = Turn(
            run_id=run.id,
            session_id=run.session_id,
            session_owner=session.owner,
            agent=agent,
            endpoint=resolved.endpoint,
            policy=policy,
            message=_prefaced(message, preface),
            output_schema=schema,
            corrections=len(faults or ()),
            sender=run.sender,
            timezone=self.principals.timezones.get(run.owner) or node_timezone(node.config),
            checkpoints=stored.checkpoints if keeps_history else [],
            attempt=run.attempt,
            crashed=crashed,
            has_past=session.created_at != run.created_at or recorder.progress.turns > 0,
            budgeted=bool(limits),
            mode=session.changes.get("mode") if run.performer == run.agent_id else None,
            launch=resolved.launch,
            memory="\n\n".join(one.system for one in stored.briefings),
            operations=[tool.offer for tool in tools.values() if not tool.hidden],
            git=author,
            secrets=recorder.redactor().secrets if agent.kind.is_program else [],
            workspace=workspace,
            home=home,
            hidden=[catalog.home, *node.hidden],
            code=node.code,
            confinement=self.workspaces.widened(confinement, workspace),
        )
        turn = await self._add_run_tools(run, turn, tools, recorder)
        approvals = Approvals(
            run,
            log,
            live_policy(catalog, policy, derive),
            options.approvals == "wait",
            set() if settings.tightened else _always_allowed(stored, agent),
            timer.waiting,
            self.checkpoints,
            recorder.redactor,
        )
        return RunContext(run, turn, log, recorder, self.checkpoints, approvals, limits, tools)

    async def _add_run_tools(
        self, run: RunRow, turn: Turn, tools: dict[str, AgentTool], recorder: Recorder
    ) -> Turn:
        """Adds the features' tools for this run to `tools`, and gives the turn that offers them."""
        for feature in self._with_run_tools:
            if found := await feature.tools_for_run(run, turn):
                disallowed = turn.policy.disallowed
                added = [one for one in found.tools if not matches(one.offer.name, disallowed)]
                tools |= {tool.offer.name: tool for tool in added}
                operations = [*turn.operations, *(tool.offer for tool in added)]
                turn = turn.model_copy(update={"operations": operations})
                recorder.add_servers(found.servers)
                for warning in found.warnings:
                    recorder.warn(warning)
        if hidden := turn.agent.oauth_servers:  # No runtime connects to these itself.
            own = {name: one for name, one in turn.agent.mcp_servers.items() if name not in hidden}
            agent = turn.agent.model_copy(update={"mcp_servers": own})
            turn = turn.model_copy(update={"agent": agent})
        return turn

    async def end_turn(self, turn: Turn) -> None:
        for feature in self._with_turn_ended:
            await feature.turn_ended(turn)

    def _begin_if_small(self, connection: Connection, run: RunRow) -> tuple[int, Stored | None]:
        """Gives the size of what there is to load, so that most runs need only one commit."""
        asked = self.checkpoints.ask_size(connection, run.session_id, run.id)
        message, session = self._message_and_session(connection, run)
        if (size := asked()) <= LARGE_BYTES:
            return size, self._begin(connection, run, message, session)
        # Text costs more than files do: it is also logged, and one emoji quadruples its size.
        return size + sys.getsizeof(message.text), None

    def _message_and_session(
        self, connection: Connection, run: RunRow
    ) -> tuple[Message, SessionRow]:
        message = self.checkpoints.ask_message(connection, run.session_id, run.id)
        session = sessions.ask_for(connection, run.session_id)
        return message(), session()

    def _begin(
        self, connection: Connection, run: RunRow, message: Message, session: SessionRow
    ) -> Stored:
        if run.state == "queued":
            runs.change(connection, run.id, working=True, state="running")
        else:
            runs.change(connection, run.id, working=True)
        entries = self.checkpoints.ask_entries(connection, run.session_id)
        return self.load(connection, run, message, session)._replace(checkpoints=entries())

    def load(
        self, connection: Connection, run: RunRow, message: Message, session: SessionRow
    ) -> Stored:
        """Gives all but the session's checkpoints, of which a new session has none."""
        preface = [
            text for one in self._with_preface for text in one.preface(connection, run, message)
        ]
        return Stored(
            session,
            message,
            [],
            run_tree.ancestors(connection, run),
            preface,
            [found for one in self._with_brief if (found := one.brief(connection, run, session))],
            granted(connection, session.id) if session.always_allowed else [],
        )

    async def _workspace(
        self, run: RunRow, session: SessionRow, agent: Agent, author: Git, recorder: Recorder
    ) -> Path:
        """Makes the workspace. A fallback keeps the same files, unless it has a folder itself."""
        own = agent if run.performer == run.agent_id else self.catalog.agent(run.agent_id).agent
        if agent.cwd in (None, own.cwd):
            agent = settled(own, session.changes)
        node, owner, start = self.catalog.resolved, session.owner, None
        if START in session.changes:
            other, tree = session.changes[START]
            start = self.workspaces.clone(node, agent, owner, other), tree
        opening = Opening(author, run.summary, start)
        path = await self.workspaces.prepare(node, agent, owner, session.id, run.id, opening)
        for warning in opening.warnings:
            recorder.warn(warning)
        return path

    def _workspace_of_step(self, step: StepSession) -> Path:
        if not (folder := self.workspaces.clones / step.folder).is_dir():
            why = "This session was a step of a workflow, and the clone that it worked in is gone."
            raise RunFailed(f"{why} Send the message to the workflow.", "workspace_error")
        return folder

    def _update_session(
        self, run: RunRow, log: RunLog, session: SessionRow, agent: Agent, workspace: Path
    ) -> bool:
        """Stores what now works in the session, and says whether its checkpoints are kept."""
        columns: SessionColumns = {}
        if run.performer == run.agent_id:
            columns = {"model": agent.model, "cwd": str(workspace), "runtime": agent.runtime_name}
        author = f"{agent.address}/{agent.runtime_name}"
        keeps_history = session.checkpoints_of == author or run.host is not None
        if not keeps_history:
            columns["checkpoints_of"] = author
            log.defer(lambda c: self.checkpoints.clear(c, session.id))
        if any(getattr(session, name) != value for name, value in columns.items()):
            log.defer(lambda c: sessions.change(c, session.id, **columns))
        return keeps_history


def _prefaced(message: Message, preface: list[Text]) -> Message:
    content = [*preface, *message.content]
    return message.model_copy(update={"content": content}) if preface else message


def _git_of(config: Config, resolved: ResolvedAgent, did: str) -> Git:
    public, agent = config.server.public_url, resolved.agent
    host = urlsplit(public).hostname if public else "localhost"
    url = resolved.github.url if resolved.github else None
    # Git drops these from a name, and refuses one that is then empty.
    name = re.sub(r"[<>\x00-\x1f]", "", agent.name or agent.id).strip(" .,:;\"\\'")
    return Git(name=name or "agent", email=f"{did.removeprefix('did:key:')}@{host}", url=url)


def _always_allowed(stored: Stored, agent: Agent) -> set[str]:
    """Gives the session's grants, but for those of users who could no longer give them."""
    rules, lapsed, kept = set(stored.session.always_allowed), set[str](), set[str]()
    for approval in stored.granted:
        group = kept if authorize.may_widen(approval.decided_by, agent) else lapsed
        group.update([approval.tool_name] if approval.rules is None else approval.rules)
    return rules - (lapsed - kept)
