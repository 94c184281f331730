"""Gives the tools with which agents, and people's own clients, hand work to agents."""

import asyncio
import json
import os
import re
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal, Unpack

from pydantic import Field
from sqlalchemy import Connection

from roost.core.access import EVERYONE, SYSTEM, Principal, inbox_owner
from roost.core.base import Json, Record, omitted
from roost.core.errors import NotFound, RoostError, RunFailed
from roost.core.events import Assistant, Event, Init, ToolOutput, ToolResult, ToolStarted
from roost.core.messages import Message, Text, ToolUse
from roost.core.output import OutputSchema, as_json
from roost.core.rows import MessageRow, RunColumns, RunRow
from roost.core.run import DEFAULT_TTL_SECONDS, UNFINISHED, Priority, Seconds, State
from roost.core.runtime import Turn
from roost.core.settings.agent import Agent
from roost.core.settings.config import ResolvedAgent
from roost.engine.access import authorize
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.agents.status import AgentStatuses
from roost.engine.engine import Caller, Engine
from roost.engine.feature import Feature, RunEnd
from roost.engine.operation import operation, operations_of
from roost.engine.runs.context import RunContext
from roost.engine.runs.runtimes import EngineRuntime
from roost.engine.runs.submit import Submission, Submitter
from roost.engine.runs.tools import AgentTool, Invocation
from roost.engine.sessions.workspace_git import WorkspaceGit
from roost.engine.signals import Signals
from roost.features.delegation import rules, work
from roost.identity.key import NodeKey
from roost.store import messages, runs, sessions
from roost.store.db.database import Database, retry_on_outage

NOTE_LEFT = "message"
"""A note was left for an agent that fetches its tasks. The subject has its address and sender."""
MAX_UNREAD = 50
Alias = Annotated[str, Field(description="An agent's id, as get_all_status lists it.")]
Words = Annotated[str, Field(min_length=1, max_length=100_000)]
Status = Literal["idle", "working", "blocked", "error", "waiting_input", "offline"]
ROUTED_CALL_ID = "routed"
# An address can hold a colon, so in English the alias ends at the first one before a space.
_FORMS = (
    re.compile(r"send task to\s+(?P<alias>[^\n]{1,200}?)\s*:\s+(?P<task>\S.*)", re.I | re.S),
    re.compile(r"给\s*(?P<alias>[^\n]{1,200}?)\s*发任务\s*[:\uff1a]\s*(?P<task>\S.*)", re.S),
)


class Task(Record):
    task_id: str
    alias: str
    state: State
    text: str
    """The answer. Of a task that did not complete, the last that it said."""
    output: Any = omitted()
    """The answer as a value, if it had an output schema."""
    error: str | None
    code: str | None
    cost_usd: float | None
    note: str | None = None
    branch: str | None = omitted()
    files: list[str] | None = omitted()
    """Those that it has changed in its clone, if it has one."""


class Peer(Record):
    alias: str
    description: str
    status: str
    task: str | None


@dataclass(frozen=True)
class Delegation(Feature):
    database: Database
    catalog: Catalog
    principals: Principals
    key: NodeKey
    signals: Signals
    submitter: Submitter
    statuses: AgentStatuses
    git: WorkspaceGit

    def runtimes(self) -> list[EngineRuntime]:
        return [DirectRoute()]

    def tools(self, engine: Engine, agent: ResolvedAgent) -> list[AgentTool]:
        """Gives its operations. `delegates` alone limits them, so each counts as only reading."""
        return [
            each.as_tool(engine, self.principals, "read", repeatable=each.name != "send_message")
            for each in (operations_of(self) if agent.agent.delegates else [])
        ]

    def preface(self, connection: Connection, run: RunRow, message: Message) -> Iterator[Text]:
        """Gives the notes that were left for the agent, unless no model is to read the message."""
        for row in [] if routed(message) else messages.take(connection, run, run.session_owner):
            text = self.key.decrypt(row.sealed, row.agent_id).decode()
            yield Text(text=f"(A message from {row.sender}, left earlier: {text})\n")

    def run_ended(self, connection: Connection, end: RunEnd) -> None:
        if not end.has_begun:
            messages.give_back(connection, end.run.id)
        for answer in rules.take_answers(connection, self.catalog, self.git.workspaces, end.run):
            end.new_runs.append(self.submitter.store(connection, answer))

    @operation("anyone", reads_only=True)
    async def get_all_status(self, caller: Caller) -> list[Peer]:
        """List the agents that you may send tasks to, with what each is for and is doing."""
        found = rules.targets(self.catalog, caller.principal, self._sender(caller))
        states = await self.statuses.of_agents(caller.engine, await self._audience(caller), found)
        return [
            Peer(alias=one.id, description=one.description, status=one.presence, task=one.task)
            for one in states
        ]

    @operation("anyone")
    async def send_task(
        self,
        caller: Caller,
        alias: Alias,
        task: Words,
        wait: bool = True,
        priority: Priority = "normal",
        ttl_seconds: Seconds = DEFAULT_TTL_SECONDS,
        continue_task: str | None = None,
        from_task: str | None = None,
        output_schema: OutputSchema | None = None,
    ) -> Task:
        """Give another agent a task, and wait for its answer.

        It sees nothing of your conversation, so say all that it needs. With wait=false you get the
        task's id at once. A task that has not started after ttl_seconds expires.
        continue_task, an earlier task's id, sends this to the same conversation and files.
        from_task gives the agent its own copy of the files as that task left them, as for a review.
        With output_schema, a JSON Schema, the result's output is the answer as a value.
        """
        engine, person, invocation = caller.engine, caller.principal, caller.invocation
        resolved = rules.target(self.catalog, person, self._sender(caller), alias)
        task = self._redacted_for(resolved.agent, caller, task)
        after = f"/{continue_task}/{from_task}" if continue_task or from_task else ""
        rest = after if output_schema is None else f"{after}/{as_json(output_schema)}"
        asked = rules.task(person, invocation, resolved, task, wait, priority, ttl_seconds, rest)
        options = asked.options.model_copy(update={"output_schema": output_schema})
        asked = replace(asked, options=options)
        if after:
            asked = await self._following(caller, asked, continue_task, from_task)
        run = await engine.accept(caller.marked(asked))
        if wait and invocation is None:
            # It returns at an approval too, which is this person's to decide.
            await engine.get(run.id, _wait_seconds(None) or 0)
        elif wait and invocation:
            await engine.recover(run.session_id)
            async with invocation.waiting():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._answered(engine, run), _wait_seconds(invocation))
            run = await self.database.read(partial(rules.latest, task_id=run.id))
            await self._change(run.id, awaited=False)
        return await self._task(caller, run.id)

    @operation("anyone", reads_only=True)
    async def get_task(self, caller: Caller, task_id: str) -> Task:
        """Show how a task stands, with its answer once it has one."""
        task = await self.database.read(lambda c: _own_task(c, caller, task_id))
        return await self._task(caller, task.id)

    @operation("anyone")
    async def cancel_task(self, caller: Caller, task_id: str) -> Task:
        """Cancel a task, and all that it has passed on."""
        task = await self.database.read(lambda c: _own_task(c, caller, task_id))
        await caller.engine.cancel(caller.principal, task.id)
        return await self._task(caller, task.id)

    @operation("anyone")
    async def send_message(
        self, caller: Caller, alias: Alias, message: Annotated[Words, Field(max_length=10_000)]
    ) -> Json:
        """Leave an agent a note. It is shown at that agent's next turn, and starts none."""
        person, sender = caller.principal, self._sender(caller)
        agent = rules.target(self.catalog, person, sender, alias).agent
        owner = EVERYONE if agent.has_one_session else person.group or person.name
        if agent.kind.pulls_tasks:
            owner = inbox_owner(person.name)
        text = self._redacted_for(agent, caller, message)
        name = sender.principal if sender else person.name
        note = self.note(agent.namespace, agent.address, owner, name, text)
        store = partial(self.database.write, partial(_add_note, note))
        await (retry_on_outage(store) if caller.invocation else store())
        if agent.kind.pulls_tasks:
            self.signals.send(NOTE_LEFT, json.dumps([agent.address, name]))
        return {"ok": True}

    @operation("anyone")
    async def report_status(
        self, caller: Caller, status: Status, task: Annotated[str, Field(max_length=10_000)] = ""
    ) -> Json:
        """Say in a line what you are doing, for those who look at the agents' status."""
        if caller.invocation is None:
            raise RoostError("Only an agent has a status to report.")
        await self.store_report(caller.invocation.run, status, task)
        return {"ok": True}

    def note(self, namespace: str, address: str, owner: str, sender: str, text: str) -> MessageRow:
        return MessageRow(
            namespace=namespace,
            agent_id=address,
            owner=owner,
            sender=sender,
            sealed=self.key.encrypt(text.encode(), address),
            shown=self.catalog.secrets.redactor(namespace).text(text),
            created_at=time.time(),
        )

    async def store_report(self, run: RunRow, status: Status, task: str) -> None:
        said = task if status == "working" else f"{status}: {task}"
        line = " ".join(self.catalog.secrets.redactor(run.namespace).text(said).split())[:200]
        await self._change(run.id, reported=line)

    async def _answered(self, engine: Engine, task: RunRow) -> None:
        """Waits for the end of a task, and of any that takes its place meanwhile."""
        await engine.ended(task.id)
        latest = await self.database.read(partial(rules.latest, task_id=task.id))
        if latest.id != task.id and latest.awaited:
            await asyncio.shield(engine.recover(latest.session_id))
            await self._answered(engine, latest)

    async def _following(
        self, caller: Caller, asked: Submission, continue_task: str | None, from_task: str | None
    ) -> Submission:
        """Makes a task go on in an earlier one's session, or start from that one's work."""
        if continue_task and from_task:
            raise RoostError("Give continue_task or from_task, not both.")
        read, agent = self.database.read, asked.resolved.agent
        earlier = await read(lambda c: _own_task(c, caller, continue_task or from_task or ""))
        if continue_task:
            if earlier.agent_id != agent.address:
                raise RoostError(f"That task was for {earlier.agent_id}. Give that as the alias.")
            return replace(asked, session_id=earlier.session_id)
        if earlier.state in UNFINISHED:
            raise RoostError("That task has not ended. Wait for its answer.", "session_busy", 409)
        session = await read(lambda c: sessions.find(c, earlier.session_id))
        return replace(asked, on_store=await work.starting_from(self.git, session, agent))

    def _sender(self, caller: Caller) -> Agent | None:
        """Gives the calling agent as it is now, so that an edit to `delegates` holds at once."""
        invocation = caller.invocation
        return self.catalog.agent(invocation.run.performer).agent if invocation else None

    async def _audience(self, caller: Caller) -> Principal:
        """Gives whoever reads the caller's session, and so reads what its tools say."""
        if caller.invocation is None or caller.invocation.run.namespace == SYSTEM:
            return caller.principal
        run = caller.invocation.run
        session = await self.database.read(lambda c: sessions.find(c, run.session_id))
        return Principal(name=session.owner, roles={session.namespace: "viewer"})

    def _redacted_for(self, target: Agent, caller: Caller, text: str) -> str:
        """Hides the sender's secrets from another namespace or node, which would log them."""
        run = caller.invocation.run if caller.invocation else None
        if run is None or (
            run.namespace == target.namespace and not target.kind.calls_other_server
        ):
            return text
        return self.catalog.secrets.redactor(run.namespace).text(text)

    async def _change(self, run_id: str, **columns: Unpack[RunColumns]) -> None:
        def change(connection: Connection) -> None:
            runs.lock_for(connection, run_id)
            runs.change(connection, run_id, **columns)

        await self.database.write(change, exclusive=False)

    async def _task(self, caller: Caller, run_id: str) -> Task:
        run, note = await caller.engine.get(run_id), None
        if run.state in UNFINISHED and caller.invocation:
            note = "Its answer will come as a new message after this turn."
        elif run.state in UNFINISHED:
            waits = "It waits for a person to decide an approval (`roost approvals list`). "
            note = (waits if run.approvals else "") + "Ask for it later with get_task."
        elif caller.invocation:
            await self._change(run_id, owes_answer=False)
        branch, files = work.work_of(self.git.workspaces, run.session_id)
        return Task(
            task_id=run.run_id,
            alias=run.agent_id,
            state=run.state,
            text=run.text,
            output=run.output,
            error=run.error,
            code=run.code,
            cost_usd=run.cost_usd,
            note=note,
            branch=branch,
            files=files,
        )


def _add_note(note: MessageRow, connection: Connection) -> None:
    if messages.unread(connection, note.agent_id, note.owner) >= MAX_UNREAD:
        message = f"{note.agent_id} has {MAX_UNREAD} unread messages."
        raise RoostError(message, "too_many_messages", 429)
    messages.add(connection, note)


def _wait_seconds(invocation: Invocation | None) -> float | None:
    """Gives how long to wait for a task, since other programs give up on a slow tool call."""
    if seconds := os.environ.get("ROOST_TASK_WAIT_SECONDS"):
        return float(seconds)
    if invocation is None or invocation.turn.agent.kind.pulls_tasks:
        return 50
    kind = invocation.turn.agent.kind
    return (
        240
        if (kind.is_program or kind.is_remote) and invocation.call_id != ROUTED_CALL_ID
        else None
    )


def _own_task(connection: Connection, caller: Caller, task_id: str) -> RunRow:
    """Finds the task. An agent knows only those that were sent from its own session."""
    with suppress(NotFound):
        run = authorize.run(connection, caller.principal, task_id)
        if caller.invocation is None:
            return run
        parent = runs.find(connection, run.parent_run_id or "")
        if parent.session_id == caller.invocation.run.session_id:
            latest = rules.latest(connection, run.id)
            return latest if caller.principal.sees(latest.namespace, latest.session_owner) else run
    raise NotFound("task")


def routed(message: Message) -> dict[str, str]:
    """Gives the arguments of `send_task`, or none unless the message is one of the forms."""
    if len(message.content) != 1:
        return {}
    found = (form.fullmatch(message.text.strip()) for form in _FORMS)
    return next((match.groupdict() for match in found if match), {})


class DirectRoute(EngineRuntime):
    """Calls `send_task` in the agent's place, with no model call, and gives the task's answer."""

    def takes(self, agent: Agent, message: Message | None) -> bool:
        return bool(agent.delegates and not agent.kind.pulls_tasks and message and routed(message))

    async def run(self, turn: Turn, context: RunContext) -> AsyncGenerator[Event, None]:
        arguments: Json = routed(await context.recorder.load_message())
        if turn.output_schema is not None:
            arguments["output_schema"] = turn.output_schema
        yield Init(tools=["send_task"])
        if not context.recorder.progress.turns:
            use = ToolUse(id=ROUTED_CALL_ID, name="send_task", input=arguments)
            yield Assistant(message=Message(role="assistant", content=[use]))
            yield ToolStarted(tool_use_id=ROUTED_CALL_ID, tool_name="send_task", input=arguments)
        outcome = await context.call_operation(ROUTED_CALL_ID, "send_task", arguments)
        failed = outcome.code is not None
        yield ToolResult(
            result=ToolOutput(
                tool_use_id=ROUTED_CALL_ID,
                tool_name="send_task",
                output=outcome.text,
                is_error=failed,
            )
        )
        if outcome.code:
            raise RunFailed(outcome.text, outcome.code)
        task = json.loads(outcome.text)
        has_failed = task["state"] != "completed" and not task["note"]
        said = task["note"] or task["text"]
        if said or not has_failed:
            yield Assistant(message=Message(role="assistant", content=[Text(text=said)]))
        if has_failed:
            raise RunFailed(
                f"The task for {task['alias']} ended {task['state']}. {task['error'] or ''}",
                "task_failed",
            )
