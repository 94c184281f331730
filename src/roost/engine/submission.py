"""From a caller's request to a stored run."""

import base64
import hashlib
import mimetypes
import time
import uuid
from dataclasses import dataclass

from sqlalchemy import Connection

from roost.core.config import ResolvedAgent
from roost.core.errors import NotFound, RoostError
from roost.core.messages import Block, File, Message, Text
from roost.core.run import Attachment, RunOptions, RunRequest
from roost.engine.parts import Parts
from roost.engine.terms import terms_of
from roost.store import runs, sessions, spend
from roost.store.pages import AnyRow

MEDIA_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
SUMMARY_CHARACTERS = 80


@dataclass(frozen=True)
class Submission:
    resolved: ResolvedAgent
    owner: str
    message: Message
    options: RunOptions
    session_id: str | None
    idempotency_key: str | None = None
    fingerprint: str | None = None
    retry_of: str | None = None

    async def check(self, parts: Parts) -> None:
        """Refuse now what could only fail later."""
        agent, session_id, changes = self.resolved.agent, self.session_id, {}
        if session_id is not None:
            session = await parts.database.read(lambda c: sessions.find(c, session_id))
            if (session.namespace, session.agent_id) != (agent.namespace, agent.id):
                raise NotFound("session")
            changes = session.changes
        terms_of(parts, agent.id, agent.id, changes, self.options)

    def earlier(self, connection: Connection) -> AnyRow | None:
        """The run that this same request already made."""
        run = self.idempotency_key and runs.with_key(connection, self.owner, self.idempotency_key)
        if not run:
            return None
        if run.fingerprint != self.fingerprint:
            message = "This Idempotency-Key was used for a different request. Send a new key."
            raise RoostError(message, "idempotency_conflict", 409)
        return run

    def store(self, connection: Connection, parts: Parts) -> AnyRow:
        agent, run_id, now = self.resolved.agent, str(uuid.uuid4()), time.time()
        if session_id := self.session_id:
            sessions.change(connection, sessions.find(connection, session_id).id, updated_at=now)
        else:
            session_id = self._new_session(connection, parts, now)
        run = runs.add(
            connection,
            {
                "id": run_id,
                "root_run_id": run_id,
                "session_id": session_id,
                "namespace": agent.namespace,
                "agent_id": agent.id,
                "owner": self.owner,
                "performer": agent.id,
                "retry_of": self.retry_of,
                "idempotency_key": self.idempotency_key,
                "fingerprint": self.fingerprint,
                "options": self.options.model_dump(exclude_none=True),
                "created_at": now,
            },
        )
        parts.checkpoints.add_message(connection, session_id, run_id, self.message)
        spend.count_run(connection, run, agent.model or "")
        return run

    def _new_session(self, connection: Connection, parts: Parts, now: float) -> str:
        agent, session_id = self.resolved.agent, str(uuid.uuid4())
        opening = self.message.text.lstrip()[:SUMMARY_CHARACTERS]
        sessions.add(
            connection,
            {
                "id": session_id,
                "namespace": agent.namespace,
                "agent_id": agent.id,
                "owner": self.owner,
                "summary": " ".join(opening.split()),
                "cwd": str(parts.workspaces.path(agent, self.owner, session_id)),
                "runtime": agent.runtime_name,
                "model": agent.model,
                "changes": {},
                "choices": {},
                "always_allowed": [],
                "checkpoints_of": f"{agent.id}/{agent.runtime_name}",
                "created_at": now,
                "updated_at": now,
            },
        )
        return session_id


def from_request(
    resolved: ResolvedAgent, owner: str, request: RunRequest, attended: bool, key: str | None
) -> Submission:
    """`attended` says whether someone at this door is likely to see an approval."""
    approvals = request.approvals or resolved.agent.approvals or ("wait" if attended else "deny")
    options = RunOptions(
        permission_mode=request.permission_mode, approvals=approvals, budget=request.budget
    )
    content = [Text(text=request.message), *map(_block, request.attachments)]
    fingerprint = None
    if key:
        asked = resolved.agent.id + request.model_dump_json(include=set(RunRequest.model_fields))
        fingerprint = hashlib.sha256(asked.encode()).hexdigest()
    message = Message(role="user", content=content)
    return Submission(resolved, owner, message, options, request.session_id, key, fingerprint)


def _block(attachment: Attachment) -> Block:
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
