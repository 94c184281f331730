"""Serves `/v1/chat/completions` and `/v1/models`.

It knows the habits of the official SDKs, Open WebUI and LibreChat.
"""

import json
import logging
import re
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Header, Request, Response
from fastapi.responses import JSONResponse

from roost.core.base import Json
from roost.core.budget import Usage
from roost.core.errors import RoostError
from roost.core.settings.agent import Agent
from roost.doors.common import INTERNAL_ERROR, EventStream, caller_of, run_headers
from roost.doors.openai.errors import FINAL
from roost.doors.openai.replies import AttendedStream, CompletionReply, Unanswered, WaitingRequest
from roost.engine.access import authorize
from roost.engine.agents.catalog import Catalog
from roost.engine.agents.status import AgentStatus
from roost.engine.engine import Engine
from roost.engine.operations.agents import AgentOperations
from roost.features.completions.history import WITH_DOCUMENTS
from roost.features.completions.queries import PAUSE_SECONDS
from roost.features.completions.request import ChatMessage, CompletionRequest
from roost.features.completions.sessions import Completions

logger = logging.getLogger(__name__)
# What tells apart the people and chats behind one token.
CHAT_HEADERS = ("x-chat-id", "x-openwebui-chat-id", "x-openwebui-user-id")
# Where the Python SDK and the others tell how long they wait for an answer.
TIMEOUT_HEADERS = ("x-stainless-read-timeout", "x-stainless-timeout")
SDK_TIMEOUT_SECONDS = 600
# The SDKs pause for half a second before their first retry.
FIRST_RETRY_SECONDS = 2
TITLE_WORDS = 6
_TASK = "### Task:"
_TITLE = "Provide a concise, 5-word-or-less title for the conversation"
_USER_LINE = re.compile(r"^(?:USER|User): (.*)", re.MULTILINE)


def router(
    engine: Engine, catalog: Catalog, agents: AgentOperations, completions: Completions
) -> APIRouter:
    routes = APIRouter(prefix="/v1")

    @routes.get("/models")
    async def list_models(request: Request) -> Json:
        """List the agents that the caller can give work to, in OpenAI's format."""
        caller = caller_of(request, engine, "openai")
        ready = await agents.list_agents(caller)
        usable = (agent for agent in ready if caller.principal.has("member", agent.namespace))
        return {"object": "list", "data": [_model(agent) for agent in usable]}

    @routes.get("/models/{agent_id}")
    async def get_model(request: Request, agent_id: str) -> Json:
        """Show one agent, in OpenAI's format."""
        caller = caller_of(request, engine, "openai")
        return _model(await agents.get_agent(caller, agent_id=agent_id))

    @routes.post("/chat/completions")
    async def complete(
        request: Request,
        body: CompletionRequest,
        idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
    ) -> Response:
        """Make one run of the agent that `model` names, in OpenAI's format."""
        caller = caller_of(request, engine, "openai")
        resolved = authorize.agent(catalog, caller.principal, body.model, "member")
        body.check()
        if (text := side_answer(resolved.agent, body.dialogue)) is not None:
            reply = CompletionReply(body, str(uuid.uuid4()), time.time())
            if not body.stream:
                return JSONResponse(reply.whole({"content": text}, Usage()))
            frames = reply.chunk({"role": "assistant", "content": text}) + reply.end(Usage())
            return Response(frames, media_type=EventStream.media_type)
        chat = [body.user, *map(request.headers.get, CHAT_HEADERS)]
        timeout = retry_timeout(request.headers)
        run = await completions.submit(caller, resolved, body, chat, idempotency_key, timeout)
        reply = CompletionReply(body, run.id, run.created_at)
        headers = run_headers(run.id, run.session_id)
        retry_id = None if timeout is None else str(uuid.uuid4())
        # No client retries a stream that has begun. One with a key may come back at any time.
        seconds = 0 if body.stream else return_seconds(request.headers)
        patience = None if idempotency_key else seconds
        waiting = WaitingRequest(completions, caller, run, reply, retry_id, patience)
        try:
            if retry_id:
                await completions.note_retry(run, retry_id)
            if body.stream:
                return AttendedStream(waiting, headers)
            await waiting.attend(engine.ended(run.id), request.receive)
            if await request.is_disconnected():
                return Response(status_code=FINAL)
            return JSONResponse(await waiting.whole(resolved.agent), headers=headers)
        except Exception as error:
            refusal = _refusal(error)
            shown = {"error": str(refusal), "code": refusal.code}
            return JSONResponse(shown, refusal.status, headers | {"x-should-retry": "false"})

    return routes


def _refusal(error: Exception) -> RoostError:
    """Makes an error final, since a retry would start a second run once the first is stored."""
    if isinstance(error, Unanswered):
        return error
    if not isinstance(error, RoostError):
        logger.error("An answer could not be sent", exc_info=error)
        error = INTERNAL_ERROR
    return RoostError(str(error), error.code, FINAL)


def _model(agent: AgentStatus) -> Json:
    return {
        "id": agent.id,
        "object": "model",
        "created": 0,
        "owned_by": agent.namespace,
        "name": agent.name,
        "description": agent.description,
    }


def retry_timeout(headers: Mapping[str, str]) -> float | None:
    """Gives how long the try before this one would have waited, or None if this is the first."""
    if headers.get("x-stainless-retry-count", "0") == "0":
        return None
    for name in TIMEOUT_HEADERS:
        with suppress(ValueError):
            return float(headers.get(name, ""))
    return SDK_TIMEOUT_SECONDS


def return_seconds(headers: Mapping[str, str]) -> float:
    """Gives how long a client may take to retry a request. Only the SDKs mark their retries."""
    count = headers.get("x-stainless-retry-count")
    if count is None:
        return 0
    return FIRST_RETRY_SECONDS if count == "0" else PAUSE_SECONDS


def side_answer(agent: Agent, dialogue: list[ChatMessage]) -> str | None:
    """Answers a client's own request for a title, tags or the like, if this is one.

    Such a request quotes the chat, so an agent that can act might do what the chat says again.
    """
    if len(dialogue) != 1 or _only_talks(agent):
        return None
    text = dialogue[0].text
    is_task = text.startswith(_TASK) and "<chat_history>" in text
    if not text.startswith(_TITLE) and (not is_task or WITH_DOCUMENTS.match(text)):
        return None
    typed = _USER_LINE.findall(text) or ["New chat"]
    title = " ".join(typed[0][:100].split()[:TITLE_WORDS])
    if not is_task:
        return title
    task = text.partition("<chat_history>")[0]
    known = {"title": title, "queries": typed[-1:], "prompt": typed[-1]}
    return json.dumps({key: value for key, value in known.items() if f'"{key}"' in task})


def _only_talks(agent: Agent) -> bool:
    acts = agent.policy.offered != [] or agent.packs or agent.delegates or agent.may_schedule
    return agent.kind.is_own_loop and not (acts or agent.memory or agent.has_one_session)
