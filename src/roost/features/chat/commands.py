"""Performs the slash commands that act on one session."""

import asyncio
import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from roost.core.errors import Forbidden, RoostError
from roost.core.permissions.policy import MODE_ALIASES, MODES, Mode
from roost.core.rows import RunRow
from roost.core.run import RunRequest, Session, SessionChanges
from roost.core.settings.agent import Agent, is_owners
from roost.core.settings.kinds import runtime_names
from roost.engine.access import authorize
from roost.engine.agents.catalog import Catalog
from roost.engine.agents.status import AgentStatuses
from roost.engine.engine import Caller
from roost.engine.operations.sessions import PER_RUNTIME, SessionOperations
from roost.engine.sessions.follow import QUEUE_SHOWN, SessionFollower
from roost.features.chat.changes import ChangeCommands
from roost.features.chat.outgoing import Choice, OutgoingMessage
from roost.features.mcp_oauth import chat as mcp_chat
from roost.features.mcp_oauth.operations import McpSignIns
from roost.runtimes.programs import locate
from roost.store import run_tree, runs, sessions
from roost.store.db.database import Database
from roost.tools import skills
from roost.tools.files.workspace import Workspace

RESET = "reset"
RUN_ID = re.compile(r"[0-9a-f-]{36}")
PLAN_MODES = ("plan", "planning", "read-only")
EFFORTS = ("low", "medium", "high")


@dataclass(frozen=True)
class Commands:
    """Has a method for each command, which takes the words after the command's name."""

    database: Database
    catalog: Catalog
    follower: SessionFollower
    statuses: AgentStatuses
    sessions: SessionOperations
    changes: ChangeCommands
    mcp_sign_ins: McpSignIns

    async def run(self, name: str, caller: Caller, session: Session, words: str) -> OutgoingMessage:
        if name in PER_RUNTIME:
            return await self.setting(name, caller, session, words)
        methods = [self.agent, self.permissions, self.plan, self.build, self.status]
        methods += [self.cancel, self.queue, self.unqueue, self.changes.diff]
        methods += [self.changes.take, self.changes.merge, self.changes.discard]
        return await {one.__name__: one for one in methods}[name](caller, session, words)

    async def agent(self, caller: Caller, session: Session, words: str) -> OutgoingMessage:
        if words:
            runtime = None if words == RESET else words.lower()
            changed = await self._change(caller, session, runtime=runtime)
            return OutgoingMessage(text=f"Agent: {changed.agent_id} on {changed.runtime}")
        usable = await asyncio.to_thread(self._usable_runtimes, caller, session)
        return _picker("agent", "Which runtime?", usable, session.runtime)

    async def setting(
        self, name: str, caller: Caller, session: Session, words: str
    ) -> OutgoingMessage:
        if words:
            changed = await self._change(
                caller, session, **{name: None if words == RESET else words}
            )
            value = getattr(changed, name) or "as the agent has it"
            return OutgoingMessage(text=f"{name.title()}: {value}")
        known = session.choices.get(name)
        found = self.catalog.agent(session.agent_id, {"runtime": session.runtime})
        kind = found.agent.kind
        if name == "mode" and not kind.has_modes(found.agent):
            advice = "See /plan and /permissions."
            return OutgoingMessage(text=f"{session.runtime} has no modes. {advice}")
        if known is None and name == "model":
            others = (one for one in self.catalog.resolved.agents.values() if one.agent.model)
            seen = (one for one in others if caller.principal.has("viewer", one.agent.namespace))
            known = [str(one.agent.model) for one in seen if one.endpoint == found.endpoint]
        elif known is None:
            known = list(EFFORTS) if name == "effort" and not kind.is_program else []
        question = f"Which {name}? Or send /{name} NAME."
        if kind.is_program and not session.choices:
            question += " A coding agent lists its own once it has run."
        return _picker(name, question, [*known, RESET], getattr(session, name))

    async def permissions(self, caller: Caller, session: Session, words: str) -> OutgoingMessage:
        known = {mode.lower(): mode for mode in MODES} | MODE_ALIASES | {RESET: None}
        if words.lower() in known:
            changed = await self._change(caller, session, permission_mode=known[words.lower()])
            return OutgoingMessage(text=f"Permissions: {await self._mode(changed)}")
        question = "Which permission mode? They go from strict to loose."
        now, agent = await self._mode(session), self.catalog.agent(session.agent_id).agent
        offered = [mode for mode in MODES if mode == now or _may_choose(caller, agent, mode)]
        return _picker("permissions", question, offered, now)

    async def plan(self, caller: Caller, session: Session, words: str) -> OutgoingMessage:
        for mode in PLAN_MODES:
            if mode in session.choices.get("mode", []):
                return await self.setting("mode", caller, session, mode)
        return await self.permissions(caller, session, "plan")

    async def build(self, caller: Caller, session: Session, words: str) -> OutgoingMessage:
        undone = {"permission_mode": None} if session.permission_mode == "plan" else {}
        changed = await self._change(caller, session, mode=None, **undone)
        return OutgoingMessage(text=f"Planning is over. Permissions: {await self._mode(changed)}")

    async def status(self, caller: Caller, session: Session, words: str) -> OutgoingMessage:
        row = await self.database.read(lambda c: sessions.find(c, session.id))
        found = self.catalog.agent(session.agent_id, row.changes)
        shown, launch = self.statuses.status_of(found), "in the server"
        if found.agent.kind.is_remote:
            launch = "on another machine"
        elif found.agent.kind.is_program:
            launch = found.problem or session.runtime
            if not found.problem and caller.principal.is_owner and not caller.principal.group:
                program = locate.locate(self.catalog.home, found.agent.runtime, found.launch)
                launch = shlex.join([program.command, *program.args])
        usd, tokens, unpriced = await self.database.read(lambda c: run_tree.of_session(c, row.id))
        unknown = " and calls with no known price" if unpriced else ""
        unfinished = await self._unfinished(session)
        fields = {
            "Agent": f"{session.agent_id} on {shown.runtime}",
            "Launch": self.catalog.secrets.redactor(session.namespace).text(launch),
            "Mode": session.mode or "default",
            "Model": shown.model or "default",
            "Effort": found.agent.effort or "default",
            "Permissions": await self._mode(session),
            "Sandbox": "on" if shown.sandboxed else "off",
            "Spend": f"${usd:.4f}{unknown}, {tokens:,} tokens",
            "Runs": ", ".join(run.state for run in unfinished[:10]) or "none under way",
            "Workspace": session.cwd,
            "Session": session.id,
        }
        lines = [f"{name}: {value}" for name, value in fields.items()]
        return OutgoingMessage(text="\n".join([*lines, *shown.caveats]))

    async def cancel(self, caller: Caller, session: Session, words: str) -> OutgoingMessage:
        """Cancels the session's runs with all their tasks or, given a run's id, that run."""
        ended = await self.database.read(lambda c: runs.with_open_tasks(c, session.id))
        found = [*ended, *await self._unfinished(session)]
        if RUN_ID.fullmatch(words):
            found = [await caller.engine.find(caller.principal, words)]
        # The last first, so that none starts because the one before it has gone.
        count = await _cancel(caller, reversed(found))
        text = f"Cancelled {_count(count, 'run')}." if count else "Nothing is running."
        return OutgoingMessage(text=text)

    async def queue(self, caller: Caller, session: Session, words: str) -> OutgoingMessage:
        waiting = [run for run in await self._unfinished(session) if run.state == "queued"]
        lines, choices = [f"{_count(len(waiting), 'message')} in the queue."], []
        for number, run in enumerate(waiting[:QUEUE_SHOWN], 1):
            start = await self.database.read(partial(self.follower.preview, run=run))
            lines.append(f"{number}. {start}")
            choices.append(Choice(f"Remove {number}", f"/unqueue {run.id}"))
        return OutgoingMessage(text="\n".join(lines), choices=choices)

    async def unqueue(self, caller: Caller, session: Session, words: str) -> OutgoingMessage:
        waiting = [run for run in await self._unfinished(session) if run.state == "queued"]
        named = [run for n, run in enumerate(waiting, 1) if words in ("all", str(n), run.id)]
        if count := await _cancel(caller, named if words else waiting[-1:]):
            return OutgoingMessage(text=f"Removed {_count(count, 'message')}.")
        return OutgoingMessage(text="That is not in the queue. /queue shows what is.")

    async def mcp(self, caller: Caller, words: str) -> OutgoingMessage:
        """Acts on the caller's sign-ins to MCP servers, which takes no session."""
        return OutgoingMessage(text=await mcp_chat.reply(self.mcp_sign_ins, caller, words))

    async def steer(
        self, caller: Caller, session: Session, request: RunRequest, attended: bool, key: str | None
    ) -> RunRow:
        """Stops the turn and runs this next. The caller's own queued messages go behind it."""
        before = await self._unfinished(session)
        new = await caller.engine.submit(caller, session.agent_id, request, attended, key)
        ahead = [run for run in before if run.number < new.number]
        for run in ahead[1:]:
            if run.sender == caller.principal.name and await _cancel(caller, [run]):
                await caller.engine.retry(caller, run.id, None, True)
        await _cancel(caller, ahead[:1])
        return new

    def offered_skills(self, session: Session) -> dict[str, skills.Skill]:
        """Gives the skills that a person may pick. It reads files, so call it in a thread."""
        agent = self.catalog.agent(session.agent_id).agent
        wanted, path = agent.skills, Path(session.cwd)
        admits = Workspace(path, self._hidden()).admits
        found = [one for one in skills.bundled() if wanted is None or one.id in wanted]
        if not agent.kind.is_remote:
            found += skills.discover(path, wanted, admits, is_owners(agent, session.owner))[0]
        return {one.id: one for one in found if one.for_people}

    def with_skill(self, session: Session, name: str, request: str) -> str:
        """Adds the whole skill to a request, since not every runtime can look one up."""
        if (skill := self.offered_skills(session).get(name)) is None:
            raise RoostError(f"There is no skill {name}. /skills lists them.")
        args = request if skill.takes_arguments else ""
        if len(args) * skill.body.count("$") > skills.SIZE_LIMIT:
            # Each placeholder would repeat a long request.
            args = '"the request above"'
        return f"{request}\n\nFor this, follow the skill {name}:\n\n{skill.render(args)}"

    async def _change(self, caller: Caller, session: Session, **given: str | None) -> Session:
        asked = SessionChanges.model_validate(given)
        new: Session = await self.sessions.change_session(
            caller, session_id=session.id, asked=asked
        )
        return new

    def _hidden(self) -> list[Path]:
        return [self.catalog.home, *self.catalog.resolved.hidden]

    def _usable_runtimes(self, caller: Caller, session: Session) -> list[str]:
        names, usable = [*runtime_names(), *self.catalog.config.runtimes], []
        if not caller.principal.is_owner:
            agents = (
                one.agent for one in self.catalog.resolved.agents.values() if not one.is_defined
            )
            names = [one.runtime_name for one in agents if one.namespace == session.namespace]
        for name in dict.fromkeys([session.runtime, *names]):
            with suppress(RoostError):
                self.catalog.ready_agent(session.agent_id, {"runtime": name})
                usable.append(name)
        return usable

    async def _mode(self, session: Session) -> str:
        agent = self.catalog.agent(session.agent_id).agent
        if not session.id:  # It is not opened yet.
            return agent.permission_mode
        row = await self.database.read(lambda c: sessions.find(c, session.id))
        return authorize.session_mode(agent, row.changes)

    async def _unfinished(self, session: Session) -> Sequence[RunRow]:
        return await self.database.read(lambda c: runs.unfinished(c, session_id=session.id))


def _may_choose(caller: Caller, agent: Agent, mode: Mode) -> bool:
    with suppress(Forbidden):
        authorize.mode(caller.principal, agent, agent.permission_mode, mode)
        return True
    return False


def _picker(command: str, question: str, names: Iterable[str], now: str | None) -> OutgoingMessage:
    labels = {name: f"✓ {name}" if name == now else name for name in names}
    choices = [Choice(label, f"/{command} {name}") for name, label in labels.items()]
    return OutgoingMessage(text=question, choices=choices)


async def _cancel(caller: Caller, found: Iterable[RunRow]) -> int:
    """Cancels and counts the runs. Other people's are passed over, unless there are no others."""
    count, refusal = 0, None
    for run in found:
        try:
            await caller.engine.cancel(caller.principal, run.id)
            count += 1
        except RoostError as error:
            refusal = refusal if error.code == "run_ended" else error
    if refusal and not count:
        raise refusal
    return count


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"
