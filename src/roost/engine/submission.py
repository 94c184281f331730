"""From a caller's request to a stored run."""

import base64
import hashlib
import mimetypes
import time
import uuid
from dataclasses import dataclass

from sqlalchemy import Connection

from roost.config.prices import price
from roost.core.budget import Usage
from roost.core.config import ResolvedAgent
from roost.core.errors import NotFound, RoostError
from roost.core.messages import Block, File, Message, Text
from roost.core.run import Attachment, RunOptions, RunRequest
from roost.engine.parts import Parts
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

    def __post_init__(self) -> None:
        budget, endpoint = self.options.budget, self.resolved.endpoint
        model = self.resolved.agent.model or ""
        if budget and budget.counts_usd and endpoint and price(endpoint, model, Usage()) is None:
            raise RoostError(
                f"Invalid request: {model} has no known price, so budget.runUsd cannot hold. "
                "Use runTokens, or add the model to its provider's prices."
            )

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
        agent, run_id = self.resolved.agent, str(uuid.uuid4())
        session_id = self._continue(connection) or self._new_session(connection, parts)
        run = runs.add(
            connection,
            {
                "id": run_id,
                "root_run_id": run_id,
                "session_id": session_id,
                "namespace": agent.namespace,
                "agent_id": agent.id,
                "owner": self.owner,
                "retry_of": self.retry_of,
                "idempotency_key": self.idempotency_key,
                "fingerprint": self.fingerprint,
                "options": self.options.model_dump(exclude_none=True),
                "created_at": time.time(),
            },
        )
        parts.checkpoints.add_message(connection, session_id, run_id, self.message)
        spend.count_run(connection, run, agent.model or "")
        return run

    def _continue(self, connection: Connection) -> str | None:
        if self.session_id is not None:
            session, agent = sessions.find(connection, self.session_id), self.resolved.agent
            if (session.namespace, session.agent_id) != (agent.namespace, agent.id):
                raise NotFound("session")
            sessions.change(connection, session.id, updated_at=time.time())
        return self.session_id

    def _new_session(self, connection: Connection, parts: Parts) -> str:
        agent, session_id, now = self.resolved.agent, str(uuid.uuid4()), time.time()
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
                "always_allowed": [],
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
