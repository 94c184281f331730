"""Checks a caller's request, and stores it as a run."""

import base64
import hashlib
import mimetypes
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from roost.core import traces
from roost.core.access import EVERYONE, Principal
from roost.core.base import Json
from roost.core.errors import Forbidden, NotFound, RoostError
from roost.core.messages import Block, File, Message, Text
from roost.core.permissions.policy import is_stricter
from roost.core.rows import ApprovalRow, RunRow, SessionRow
from roost.core.run import PRIORITIES, UNFINISHED, Attachment, RunOptions, RunRequest, too_large
from roost.core.settings.agent import Agent
from roost.core.settings.config import ResolvedAgent
from roost.engine.access import authorize
from roost.engine.access.principals import Principals
from roost.engine.agents.catalog import Catalog
from roost.engine.coordinator import Coordinator
from roost.engine.runs.approvals import ApprovalAnswer, decide
from roost.engine.runs.settings import EffectiveSettings, SettingsRequest, effective_settings
from roost.engine.sessions.workspaces import Workspaces, settled
from roost.store import locks, run_tree, runs, sessions, spend
from roost.store.checkpoints import Checkpoints
from roost.store.db.backend import Job
from roost.store.db.database import Database
from roost.store.db.statements import lock

MEDIA_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
# Text is logged, redacted and signed, at up to four bytes a character. No model reads this much.
MAX_TEXT_CHARACTERS = 12_000_000
SUMMARY_CHARACTERS = 80
RUN_SUMMARY_CHARACTERS = 240


@dataclass(frozen=True)
class Submission:
    """Asks for one run."""

    resolved: ResolvedAgent
    sender: Principal
    message: Message
    options: RunOptions
    session_id: str | None
    idempotency_key: str | None = None
    fingerprint: str | None = None
    retry_of: str | None = None
    parent: RunRow | None = None
    origin: str | None = None
    """What starts it: `schedule:ID`, `webhook:ID`, `task`, or a door's name."""
    sent_by: str | None = None
    """The agent that sends it for `sender`."""
    via: str = ""
    own_key: bool | None = None
    """None takes it from the agent."""
    priority: int = 0
    expires_at: float | None = None
    owes_answer: bool = False
    awaited: bool = False
    precondition: Job[None] | None = None
    """It raises to refuse the run, in the transaction that would store it.

    On PostgreSQL that holds the locks of the session and the parent's tree, and no others.
    """
    on_store: Callable[[Connection, RunRow], None] | None = None
    """It stores more in that transaction."""
    traceparent: str = ""
    chain: str = ""
    """Its callers on other nodes. A task from a `parent` has that run's."""
    title: str = ""
    """What the summary is made from, if not the whole message."""
    session_name: str | None = None
    """In place of `session_id`: the sender's own name for a session, which its first use opens."""
    unattended: bool = False
    """A schedule or a webhook starts it. A task from a `parent` is as that run is."""
    run_id: str | None = None
    """The id that the run is to have, if that has to be known before."""

    def earlier(self, connection: Connection) -> RunRow | None:
        """Gives the run that this same request already made."""
        if not (key := self.idempotency_key):
            return None
        lock(connection, locks.of_key(self.sender.name, key))
        run = runs.with_key(connection, self.sender.name, key)
        if run and run.fingerprint != self.fingerprint:
            message = "This Idempotency-Key was used for a different request. Send a new key."
            raise RoostError(message, "idempotency_conflict", 409)
        return run

    def session(self, connection: Connection) -> SessionRow | None:
        """Gives the session that the run goes into, unless it needs a new one."""
        agent, session_id = self.resolved.agent, self.session_id
        if name := self.session_name:
            session_id = runs.named_session(connection, self.sender.name, agent.address, name)
        if session_id is None:
            if agent.has_one_session:
                return sessions.shared(connection, agent.namespace, agent.address)
            return None
        session = authorize.session(connection, self.sender, session_id)
        if (session.namespace, session.agent_id) != (agent.namespace, agent.address):
            raise NotFound("session")
        return session

    def locked_session(self, connection: Connection) -> SessionRow | None:
        """Gives the session as `session` does, and locks it and the parent's tree."""
        agent, names = self.resolved.agent, []
        if self.session_name or (agent.has_one_session and self.session_id is None):
            name = "" if agent.has_one_session else f"{self.sender.name}/{self.session_name}"
            names.append(locks.of_session_name(agent.address, name))
        if self.parent:
            names.append(locks.of_tree(self.parent.root_run_id))
        lock(connection, *names)
        if session := self.session(connection):
            lock(connection, locks.of_session(session.id))
            if not session.summary:  # Another run may have begun it before the lock was given.
                return sessions.find(connection, session.id)
        return session


class Checked(NamedTuple):
    session_id: str | None
    """It is None if the run is to open a session."""
    settings: EffectiveSettings


@dataclass(frozen=True)
class Submitter:
    """Stores what callers send: new runs, and decisions on approvals."""

    database: Database
    catalog: Catalog
    principals: Principals
    checkpoints: Checkpoints
    workspaces: Workspaces
    coordinator: Coordinator

    async def check(self, asked: Submission) -> Checked:
        """Refuses what is not allowed, or could only fail later."""
        if len(asked.message.text) > MAX_TEXT_CHARACTERS:
            most = f"{MAX_TEXT_CHARACTERS:,} characters"
            raise too_large(f"A message and its text files may have {most} together")
        agent, parent, session = asked.resolved.agent, asked.parent, None
        authorize.group_agent(asked.sender, agent)
        if asked.session_id is not None or asked.session_name or agent.has_one_session:
            session = await self.database.read(partial(_usable_session, asked))
        changes = session.changes if session else {}
        given = authorize.session_mode(agent, changes)
        authorize.mode(asked.sender, agent, given, asked.options.permission_mode)
        above = []
        if parent:
            above = [parent, *await self.database.read(lambda c: run_tree.ancestors(c, parent))]
        authorize.call_chain(
            self.catalog, agent, parent.chain if parent else asked.chain, asked.via
        )
        request = SettingsRequest(asked.sender.name, agent.address, changes, asked.options, above)
        settings = effective_settings(self.catalog, self.principals, request)
        if asked.options.output_schema is not None and "output_schema" in agent.kind.not_taken:
            raise RoostError(f"An agent of runtime {agent.runtime_name} takes no output schema.")
        if refusal := agent.kind.refusal(agent, asked.options, asked.message):
            raise refusal
        return Checked(session.id if session else None, settings)

    def store(
        self,
        connection: Connection,
        asked: Submission,
        on_open: Callable[[Connection, RunRow, SessionRow], None] | None = None,
    ) -> RunRow:
        """Stores the run and its message. If need be it opens a session, and calls `on_open`."""
        agent, user, parent = asked.resolved.agent, asked.sender.name, asked.parent
        session = asked.locked_session(connection)
        if asked.precondition:
            asked.precondition(connection)
        # Only now is the session's lock held: it went with the reads of a replica's precondition.
        run_id, now = asked.run_id or str(uuid.uuid4()), time.time()
        trace = None
        if parent:
            runs.change(connection, parent.id, has_children=True)
            trace = traces.child_position(parent.id, parent.trace)
        elif self.catalog.config.tracing:
            trace = traces.root_position(run_id, asked.traceparent)
        start = self._start_of_message(asked)
        summary = " ".join(start[:SUMMARY_CHARACTERS].split())
        is_new = session is None
        if session is None:
            owner = asked.sender.group or user
            session = self.new_session(connection, agent, owner, now, {}, summary)
        elif session.summary:
            sessions.change(connection, session.id, updated_at=now)
        else:  # One that was opened with no message begins now.
            sessions.change(connection, session.id, updated_at=now, created_at=now, summary=summary)
        row = RunRow(
            id=run_id,
            session_id=session.id,
            namespace=agent.namespace,
            agent_id=agent.address,
            owner=user,
            session_owner=session.owner,
            performer=agent.address,
            summary=" ".join(start.split()),
            own_key=asked.resolved.is_defined if asked.own_key is None else asked.own_key,
            unattended=parent.unattended if parent else asked.unattended,
            retry_of=asked.retry_of,
            chain=parent.chain if parent else asked.chain,
            session_name=asked.session_name,
            idempotency_key=asked.idempotency_key,
            fingerprint=asked.fingerprint,
            options=asked.options.model_dump(exclude_none=True),
            created_at=now,
            sender=asked.sent_by or user,
            root_run_id=parent.root_run_id if parent else run_id,
            parent_run_id=parent.id if parent else None,
            lineage=parent.lineage + run_tree.path(parent.id) if parent else "",
            trace=trace,
            origin=asked.origin,
            via=asked.via,
            priority=asked.priority,
            expires_at=asked.expires_at,
            owes_answer=asked.owes_answer,
            awaited=asked.awaited,
        )
        number = runs.add(connection, row)
        if asked.retry_of:
            runs.add_retry(connection, asked.retry_of, run_id)
        self.checkpoints.add_message(connection, session.id, run_id, asked.message)
        run = self.coordinator.place(connection, row, session)._replace(number=number())
        if asked.on_store:
            asked.on_store(connection, run)
        if is_new and on_open:
            on_open(connection, run, session)
        # Last, since every run of this agent and user waits for that row until the commit.
        spend.count_run(connection, run, agent.model or "")
        return run

    def new_session(
        self,
        connection: Connection,
        agent: Agent,
        user: str,
        now: float,
        changes: Json,
        summary: str,
    ) -> SessionRow:
        session_id, owner = str(uuid.uuid4()), EVERYONE if agent.has_one_session else user
        session = SessionRow(
            id=session_id,
            namespace=agent.namespace,
            agent_id=agent.address,
            owner=owner,
            summary=summary,
            cwd=str(self.workspaces.path(settled(agent, changes), owner, session_id)),
            runtime=agent.runtime_name,
            model=agent.model,
            changes=changes,
            choices={},
            always_allowed=[],
            checkpoints_of=f"{agent.address}/{agent.runtime_name}",
            created_at=now,
            updated_at=now,
        )
        sessions.add(connection, session)
        return session

    def store_decision(
        self, connection: Connection, approval: ApprovalRow, decided: ApprovalAnswer
    ) -> ApprovalRow:
        return decide(connection, self.checkpoints, self.catalog.secrets, approval, decided)

    async def again(
        self, sender: Principal, run: RunRow, resolved: ResolvedAgent, attended: bool
    ) -> Submission:
        """Makes the submission that sends a run's message again, to its own agent or another."""
        agent, place = resolved.agent, (run.session_id, run.id)
        message = await self.database.read(lambda c: self.checkpoints.message(c, *place))
        if agent.namespace != run.namespace:
            # The logs there do not know this namespace's secrets, and would show them in full.
            hide = self.catalog.secrets.redactor(run.namespace).text
            content = [
                Text(text=hide(b.text)) if isinstance(b, Text) else b for b in message.content
            ]
            message = message.model_copy(update={"content": content})
        session_id = run.session_id if agent.address == run.agent_id else None
        options = RunOptions.model_validate(run.options)
        if options.approvals != "deny":  # The retry's door says who can be asked, not the first.
            approvals = agent.approvals or ("wait" if attended else None)
            options = options.model_copy(update={"approvals": approvals})
        again = Submission(resolved, sender, message, options, session_id, retry_of=run.id)
        parent = await self.database.read(lambda c: _sender_of_task(c, sender, run))
        return _in_place_of(run, parent, again) if parent else again

    def _start_of_message(self, asked: Submission) -> str:
        text, enough = (asked.title or asked.message.text).lstrip(), 100 * SUMMARY_CHARACTERS
        redactor = self.catalog.secrets.redactor(asked.resolved.agent.namespace)
        shown = redactor.text(text[:enough], len(text) > enough)
        return shown[:RUN_SUMMARY_CHARACTERS] + ("…" if shown[RUN_SUMMARY_CHARACTERS:] else "")


def _sender_of_task(connection: Connection, person: Principal, run: RunRow) -> RunRow | None:
    """Gives the run that sent this task, if the person may add to its work and its spend."""
    if run.parent_run_id and run.fingerprint:
        with suppress(NotFound, Forbidden):
            return authorize.own_run(connection, person, run.parent_run_id)
    return None


def _in_place_of(task: RunRow, parent: RunRow, again: Submission) -> Submission:
    """Puts the repeat of a task into that task's tree, where it gives the answer that is owed."""
    agent, options = again.resolved.agent, again.options
    if options.permission_mode and is_stricter(agent.permission_mode, options.permission_mode):
        options = options.model_copy(update={"permission_mode": agent.permission_mode})
    return replace(
        again,
        options=options,
        parent=parent,
        origin="task",
        fingerprint=task.fingerprint,
        sent_by=task.sender,
        via=task.via,
        priority=task.priority,
        owes_answer=True,
        # In a shared session it might queue behind the very run that waits for it.
        awaited=task.awaited and task.state in UNFINISHED and not agent.has_one_session,
        on_store=lambda connection, _: runs.change(connection, task.id, owes_answer=False),
    )


def _usable_session(asked: Submission, connection: Connection) -> SessionRow | None:
    """Gives the session, whose history never passes between an admin's agent and the node's."""
    session = asked.session(connection)
    began = runs.began_on_own_key(connection, session.id) if session else None
    if session and began not in (None, asked.resolved.is_defined):
        raise RoostError(
            f"Session {session.id} was with another agent that had this id. "
            "Start a new session, or delete this one if it is shared.",
            "agent_replaced",
            409,
        )
    return session


def from_request(
    resolved: ResolvedAgent,
    sender: Principal,
    request: RunRequest,
    attended: bool,
    key: str | None,
    origin: str | None = None,
    traceparent: str = "",
) -> Submission:
    """Makes a submission. `attended` says whether the run may wait for an approval."""
    approvals = request.approvals or resolved.agent.approvals or ("wait" if attended else None)
    options = RunOptions(
        permission_mode=request.permission_mode,
        approvals=approvals,
        budget=request.budget,
        output_schema=request.output_schema,
    )
    content = [Text(text=request.message), *map(as_block, request.attachments)]
    fingerprint = None
    if key:
        asked = resolved.agent.address + request.model_dump_json(
            include=set(RunRequest.model_fields)
        )
        fingerprint = hashlib.sha256(asked.encode()).hexdigest()
    message = Message(role="user", content=content)
    expires_at = request.ttl_seconds and time.time() + request.ttl_seconds
    return Submission(
        resolved,
        sender,
        message,
        options,
        request.session_id,
        key,
        fingerprint,
        origin=origin,
        traceparent=traceparent,
        title=request.message,
        priority=PRIORITIES[request.priority],
        expires_at=expires_at,
    )


def as_block(attachment: Attachment) -> Block:
    name = attachment.name
    media_type = attachment.media_type or mimetypes.guess_type(name)[0]
    if media_type in MEDIA_TYPES:
        return File(name=name, media_type=media_type, data=attachment.data)
    try:
        text = base64.b64decode(attachment.data).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise RoostError(
            f"The attachment {name} is not UTF-8 text, a PDF, or a PNG, JPEG, GIF or WebP image.",
            "unsupported_attachment",
            415,
        ) from None
    return Text(text=f"\n\nAttached file {name}:\n{text}")
