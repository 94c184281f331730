"""Gives the tools with which an outside program works as an inbox agent, as in CommHub."""

import json
import re
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from pydantic import Field
from sqlalchemy import Connection

from roost.core.access import Principal, inbox_owner
from roost.core.base import Json
from roost.core.errors import Forbidden, NotFound, RoostError
from roost.core.rows import MessageRow, RunRow
from roost.core.run import MAX_MESSAGE_CHARACTERS, UNFINISHED
from roost.core.runtime import Outcome
from roost.core.settings.agent import Agent, address_of
from roost.engine.access import authorize
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller, Stopping
from roost.engine.feature import Feature, RunEnd
from roost.engine.operation import operation
from roost.engine.runs.context import recap
from roost.engine.runs.output import asking, schema_of
from roost.engine.runs.runtimes import EngineRuntime
from roost.engine.signals import Signals
from roost.features.delegation.tasks import NOTE_LEFT, Delegation, Status
from roost.features.inbox import queries
from roost.features.inbox.inboxes import PRIORITY_NAMES, Inbox, Inboxes
from roost.features.inbox.leader import at_leader, stream_at_leader
from roost.features.inbox.worker import WorkerReply
from roost.features.remote_hosts import queries as hosts
from roost.identity.key import NodeKey
from roost.store import messages, runs
from roost.store.checkpoints import Checkpoints
from roost.store.db.database import Database

ROOST = "system:roost"
Id = Annotated[str, Field(min_length=1, max_length=200)]
Alias = Annotated[Id, Field(description="The inbox agent that you work as.")]
MESSAGE_ID = re.compile(r"m(\d{1,18})-\d+")


@dataclass(frozen=True)
class InboxOperations(Feature):
    database: Database
    catalog: Catalog
    checkpoints: Checkpoints
    key: NodeKey
    signals: Signals
    inboxes: Inboxes
    delegation: Delegation

    def runtimes(self) -> list[EngineRuntime]:
        return [self.inboxes]

    def run_ended(self, connection: Connection, end: RunEnd) -> None:
        """Leaves a message for a worker whose task has ended without its reply."""
        run, address = end.run, end.run.performer
        end.after_commit.append(partial(self.inboxes.forget, run))
        if not self.inboxes.is_unanswered(run):
            return
        text = f"Task {run.id} has ended: {run.state}. Stop working on it."
        note = self.delegation.note(run.namespace, address, inbox_owner(ROOST), ROOST, text)
        messages.add(connection, note)
        hint = {"type": "task_ended", "task_id": run.id, "status": run.state}
        end.after_commit.append(partial(self.inboxes[address].worker.tell, hint))
        end.after_commit.append(partial(self.signals.send, NOTE_LEFT, json.dumps([address, ROOST])))

    @operation("anyone")
    @at_leader
    async def report_status(
        self,
        caller: Caller,
        status: Status,
        alias: Alias | None = None,
        resume_id: Id | None = None,
        task: Annotated[str | None, Field(max_length=10_000)] = None,
    ) -> Json:
        """As an inbox agent's worker, say that you are there and what you are doing.

        Call it every few minutes. resume_id names your process, and a new one replaces the old.
        """
        agent = await self._worked_as(caller, alias)
        inbox = self.inboxes[agent.address]
        inbox.report(resume_id, is_leaving=status == "offline")
        # With several tasks it is not known whose the words are, and heartbeats say idle.
        if len(held := inbox.held()) == 1 and status not in ("idle", "offline"):
            await self.delegation.store_report(held[0].run, status, task or "")
        count = len(inbox.waiting())
        count += await self.database.read(lambda c: queries.count(c, agent.address))
        alias = alias or agent.id
        return {"ok": True, "resume_id": resume_id, "alias": alias, "inbox_count": count}

    @operation("anyone", reads_only=True)
    @at_leader
    async def get_inbox(
        self, caller: Caller, alias: Alias, limit: Annotated[int, Field(ge=1, le=100)] = 10
    ) -> Json:
        """As an inbox agent's worker, list the tasks and messages that are not acknowledged."""
        agent = await self._worked_as(caller, alias)
        waiting = self._hear_from(agent).waiting()[:limit]

        def read(connection: Connection) -> list[Json]:
            found: list[tuple[int, float, Json]] = []
            for run in waiting:
                message = self.checkpoints.message(connection, run.session_id, run.id)
                text = asking(message, schema_of(run, agent)).text
                more = {
                    "task_id": run.id,
                    "context": recap(connection, run) or None,
                    "meta": {"session_id": run.session_id},
                }
                entry = _entry(agent, run, run.id, "task", run.priority, text) | more
                found.append((-run.priority, run.created_at, entry))
            for row in queries.oldest(connection, agent.address, limit):
                text = self.key.decrypt(row.sealed, agent.address).decode()
                entry = _entry(agent, row, queries.id_of(row), "message", 0, text)
                found.append((0, row.created_at, entry))
            return [entry for *_, entry in sorted(found, key=lambda each: each[:2])[:limit]]

        return {"ok": True, "messages": await self.database.read(read)}

    @operation("anyone")
    @at_leader
    async def ack_inbox(self, caller: Caller, alias: Alias, message_id: Id) -> Json:
        """As an inbox agent's worker, take a task, or mark a message as read.

        Work on a task only if this succeeds.
        """
        agent = await self._worked_as(caller, alias)
        inbox = self._hear_from(agent)
        if match := MESSAGE_ID.fullmatch(message_id):
            key = (agent.address, int(match[1]), message_id)
            if not await self.database.write(lambda c: queries.remove(c, *key)):
                raise _not_in_inbox("It is unknown, or was acknowledged before.")
            return {"ok": True}
        if (delivery := inbox.known(message_id)) and not delivery.is_claimed:
            await delivery.acknowledge()
            if delivery.was_held:
                inbox.remind()
                return {"ok": True}
            if caller.engine.is_stopping:
                raise Stopping
        run = await self._find(message_id)
        if not run or run.performer != agent.address or (run.state == "queued" and not delivery):
            raise _not_in_inbox("It is unknown.")
        if run.state in UNFINISHED:
            raise _not_in_inbox("It was acknowledged before.")
        raise _not_in_inbox(f"The task has ended: {run.state}.")

    @operation("anyone")
    @at_leader
    async def send_reply(
        self,
        caller: Caller,
        in_reply_to: Id,
        text: Annotated[str, Field(max_length=MAX_MESSAGE_CHARACTERS)],
        status: Literal["replied", "failed", "cancelled"] = "replied",
    ) -> Json:
        """As an inbox agent's worker, end a task. The answer goes to whoever sent that task."""
        run = await self._own_task(caller, in_reply_to)
        agent = self.catalog.agent(run.performer).agent
        inbox, engine = self._hear_from(agent), caller.engine
        if run.state not in UNFINISHED:
            raise await _too_late(caller, run.id)
        if run.state == "queued" and not inbox.known(run.id):
            raise _no_task()
        delivery, reply = inbox.delivery(run), WorkerReply(text=text, failed=status == "failed")
        if status == "cancelled":
            inbox.forget(run.id)  # So that the worker is not told of its own cancel.
            await engine.cancel_all(id=run.id)
        else:
            delivery.answer(reply)
        ended = await engine.outcome(run.id)
        inbox.forget(run.id)
        inbox.remind()
        is_replied = ended.state == "completed" or ended.code == "worker_failed"
        if not (ended.state == status or (is_replied and delivery.reply is reply)):
            raise await _too_late(caller, run.id)
        return {"ok": True, "message_id": run.id, "session_status": "idle"}

    async def delegate(
        self, caller: Caller, task_id: str | None, name: str, given: Json
    ) -> Outcome:
        """Uses one of the delegation tools as the agent, within a task that its worker has."""
        return Outcome(**await self._delegate(caller, task_id=task_id, name=name, given=given))

    @partial(at_leader, is_repeatable=False)
    async def _delegate(self, caller: Caller, task_id: str | None, name: str, given: Json) -> Json:
        if task_id:
            agent = self.catalog.agent((await self._own_task(caller, task_id)).performer).agent
        else:
            agent = await self._worked_as(caller, None)
        held = [each for each in self._hear_from(agent).held() if task_id in (None, each.run.id)]
        if not agent.delegates:
            raise Forbidden(f"{agent.address} may send to nobody. Give it `delegates`.")
        if not held:
            raise Forbidden("A worker can use this tool only in a task that it has acknowledged.")
        if len(held) > 1:
            raise RoostError("You have several tasks. Name the one this is for in parent_task_id.")
        return (await held[0].call(name, given)).model_dump()

    async def listen(self, caller: Caller, alias: str) -> AsyncGenerator[list[Json], None]:
        agent = await self._worked_as(caller, alias)
        greeting = {"type": "connected", "session": alias, "network_id": agent.namespace}
        return self._hints(caller, address=agent.address, greeting=greeting)

    @stream_at_leader
    def _hints(self, _: Caller, address: str, greeting: Json) -> AsyncGenerator[list[Json], None]:
        return self.inboxes[address].hints(greeting)

    async def workable(self, caller: Caller) -> list[str]:
        """Lists the addresses of the inbox agents that the caller may work as."""
        own = await self._bound_to(caller.principal)
        return [
            address
            for address, found in self.catalog.resolved.agents.items()
            if found.agent.kind.pulls_tasks
            if address == own or caller.principal.has("admin", found.agent.namespace)
        ]

    async def _worked_as(self, caller: Caller, alias: str | None) -> Agent:
        """Finds the caller's agent. An alias only picks among those that it may work as."""
        principal, own = caller.principal, await self._bound_to(caller.principal)
        if own:
            if own not in await self.workable(caller):
                message = f"A host's token works only as the inbox agent {own}. There is none."
                raise Forbidden(message)
            agent = self.catalog.agent(own).agent
            if alias is not None and agent.neighbour(alias) != own:
                raise Forbidden(f"This token works as {agent.id}, and as no other agent.")
        elif alias is None:
            raise RoostError("Only an agent has a status to report. A worker gives its alias.")
        else:
            agent = authorize.agent(self.catalog, principal, alias, "admin").agent
        if not agent.kind.pulls_tasks:
            raise RoostError(f"{agent.address} does not have `runtime: inbox`.", "not_inbox", 409)
        return agent

    async def _bound_to(self, principal: Principal) -> str | None:
        """Gives the address that a host's token stands for."""
        if principal.kind != "host":
            return None
        host = await self.database.read(lambda c: hosts.find(c, principal.name))
        return address_of(host.namespace, host.name)

    def _hear_from(self, agent: Agent) -> Inbox:
        inbox = self.inboxes[agent.address]
        inbox.worker.hear()
        return inbox

    async def _find(self, run_id: str) -> RunRow | None:
        with suppress(NotFound):
            return await self.database.read(lambda c: runs.find(c, run_id))
        return None

    async def _own_task(self, caller: Caller, run_id: str) -> RunRow:
        """Finds a run of an inbox agent that the caller may work as."""
        run = await self._find(run_id)
        if run is None or run.performer not in await self.workable(caller):
            raise _no_task()
        return run


def _no_task() -> RoostError:
    return RoostError("No task with this id was given to you.", "reply_task_not_found", 404)


def _not_in_inbox(why: str) -> RoostError:
    return RoostError(f"That id is not in the inbox. {why}", "not_in_inbox", 409)


async def _too_late(caller: Caller, run_id: str) -> RoostError:
    run = await caller.engine.get(run_id)
    message = f"The task has already ended ({run.state}), so this reply is not stored."
    return RoostError(f"{message} {run.error or ''}".strip(), "reply_task_terminal", 409)


def _entry(
    agent: Agent, row: RunRow | MessageRow, id: str, kind: str, priority: int, text: str
) -> Json:
    return {
        "id": id,
        "type": kind,
        "priority": PRIORITY_NAMES[priority],
        "content": text,
        "context": None,
        "from_session": row.sender,
        "created_at": time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(row.created_at)),
        "network_id": agent.namespace,
        "meta": None,
    }
