"""Takes a question in either format to its run, and sends the answer.

It knows the habits of the official SDKs, Open WebUI and LibreChat.
"""

import logging
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from roost.core.budget import Usage
from roost.core.errors import RoostError
from roost.core.rows import RunRow
from roost.core.settings.config import ResolvedAgent
from roost.doors.common import INTERNAL_ERROR, EventStream, run_headers
from roost.doors.openai.errors import FINAL
from roost.doors.openai.replies import AttendedStream, Reply, Unanswered, WaitingRequest
from roost.engine.engine import Caller
from roost.features.completions.answer import Piece
from roost.features.completions.queries import PAUSE_SECONDS
from roost.features.completions.sessions import Completions, Question
from roost.features.completions.side_requests import side_answer

logger = logging.getLogger(__name__)
# What tells apart the people and chats behind one token.
CHAT_HEADERS = ("x-chat-id", "x-openwebui-chat-id", "x-openwebui-user-id")
# Where the Python SDK and the others tell how long they wait for an answer.
TIMEOUT_HEADERS = ("x-stainless-read-timeout", "x-stainless-timeout")
SDK_TIMEOUT_SECONDS = 600
# The SDKs pause for half a second before their first retry.
FIRST_RETRY_SECONDS = 2


@dataclass(frozen=True)
class Exchange:
    """Holds one request for an answer."""

    completions: Completions
    request: Request
    caller: Caller
    resolved: ResolvedAgent
    question: Question
    user: object
    key: str | None

    async def submit(self) -> RunRow:
        headers = self.request.headers
        chat = [self.user, *map(headers.get, CHAT_HEADERS)]
        return await self.completions.submit(
            self.caller, self.resolved, self.question, chat, self.key, retry_timeout(headers)
        )

    async def answer(
        self, reply_for: Callable[[str, float], Reply], stream: bool, background: bool = False
    ) -> Response:
        """Starts the run and sends its answer. `reply_for` takes the run's id and its start."""
        request, question = self.request, self.question
        if (text := side_answer(question.instructions, question.dialogue)) is not None:
            return _at_once(reply_for(str(uuid.uuid4()), time.time()), text, stream)
        run = await self.submit()
        reply, headers = reply_for(run.id, run.created_at), run_headers(run.id, run.session_id)
        retry_id = None if retry_timeout(request.headers) is None else str(uuid.uuid4())
        # No client retries a stream that has begun. One with a key may come back at any time.
        seconds = 0 if stream else return_seconds(request.headers)
        patience = None if self.key or background else seconds
        waiting = WaitingRequest(self.completions, self.caller, run, reply, retry_id, patience)
        try:
            if retry_id:
                await self.completions.note_retry(run, retry_id)
            if stream:
                return AttendedStream(waiting, headers)
            await waiting.attend(self.caller.engine.ended(run.id), request.receive)
            if await request.is_disconnected():
                return Response(status_code=FINAL)
            return JSONResponse(await waiting.whole(self.resolved.agent), headers=headers)
        except Exception as error:
            refusal = _refusal(error)
            shown = {"error": str(refusal), "code": refusal.code}
            return JSONResponse(shown, refusal.status, headers | {"x-should-retry": "false"})


def _at_once(reply: Reply, text: str, stream: bool) -> Response:
    pieces: list[Piece] = [("content", text)]
    if not stream:
        return JSONResponse(reply.whole(pieces, Usage(), "stop"))
    frames = reply.opening() + reply.more(pieces) + reply.closing(Usage(), "stop")
    return Response(frames, media_type=EventStream.media_type)


def _refusal(error: Exception) -> RoostError:
    """Makes an error final, since a retry would start a second run once the first is stored."""
    if isinstance(error, Unanswered):
        return error
    if not isinstance(error, RoostError):
        logger.error("An answer could not be sent", exc_info=error)
        error = INTERNAL_ERROR
    return RoostError(str(error), error.code, FINAL)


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
