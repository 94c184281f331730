"""Serves `/v1/models`, `/v1/chat/completions` and `/v1/responses`."""

from contextlib import aclosing
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Request, Response
from fastapi.responses import JSONResponse

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.rows import RunRow
from roost.core.run import UNFINISHED
from roost.doors.common import MAX_KEY_CHARACTERS, caller_of, run_headers
from roost.doors.openai.answering import Exchange
from roost.doors.openai.chat_reply import ChatReply
from roost.doors.openai.replies import AttendedStream, WaitingRequest
from roost.doors.openai.response_reply import ResponseReply
from roost.engine.access import authorize
from roost.engine.agents.catalog import Catalog
from roost.engine.agents.status import AgentStatus
from roost.engine.engine import Engine
from roost.engine.operations.agents import AgentOperations
from roost.features.completions.answer import CompletionText, Piece
from roost.features.completions.request import CompletionRequest
from roost.features.completions.response_request import ResponseRequest, check_query
from roost.features.completions.responses import ResponseDetails, Responses
from roost.features.completions.sessions import Completions, Question

IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=MAX_KEY_CHARACTERS)]


def router(
    engine: Engine, catalog: Catalog, agents: AgentOperations, completions: Completions
) -> APIRouter:
    routes = APIRouter(prefix="/v1")
    responses = Responses(completions.database, completions.checkpoints)

    @routes.get("/models")
    async def list_models(request: Request) -> Json:
        """List the ready agents that the caller can give work to, in OpenAI's format."""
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
        request: Request, body: CompletionRequest, idempotency_key: IdempotencyKey = None
    ) -> Response:
        """Make one run of the agent that `model` names, in OpenAI's chat format.

        `content` is all that the agent said. `reasoning_content` has its thinking, a line for each
        tool call, and warnings. `usage` sums the run's model calls. The headers `X-Run-ID` and
        `X-Session-ID` name the run and its session. The request headers `X-Chat-ID`,
        `X-OpenWebUI-Chat-Id` and `X-OpenWebUI-User-Id` keep chats apart, as `user` does.

        `tools`, `temperature`, `max_tokens`, `reasoning_effort` and unknown fields are ignored,
        since the agent's own tools and settings hold. `n` above 1, a required tool, `stop`,
        `logprobs` and audio give 400.
        """
        caller = caller_of(request, engine, "openai")
        resolved = authorize.agent(catalog, caller.principal, body.model, "member")
        body.check()
        question = Question(body.dialogue, body.instructions, body.output_schema())
        asked = Exchange(
            completions, request, caller, resolved, question, body.user, idempotency_key
        )
        return await asked.answer(partial(ChatReply, body), bool(body.stream))

    @routes.post("/responses")
    async def respond(
        request: Request, body: ResponseRequest, idempotency_key: IdempotencyKey = None
    ) -> Response:
        """Make one run of the agent that `model` names, in OpenAI's Responses format.

        The response's id is `resp_` and the run's id. Its output is one `message` item, and one
        `reasoning` item if the agent thought or called tools. It lasts as long as the session that
        the header `X-Session-ID` names, so delete that session to delete the response.

        A field or an item that an agent cannot honour gives 400 `unsupported_parameter`, with its
        name in `param`. Among them are `tools`, `temperature`, `max_output_tokens`,
        `reasoning.effort`, `store: false`, `conversation` and a `file_id`. Those that change
        nothing are taken: `parallel_tool_calls`, `prompt_cache_key`, `truncation: auto`,
        `reasoning.summary: auto` and `include: [reasoning.encrypted_content]`.
        """
        caller = caller_of(request, engine, "openai")
        resolved = authorize.agent(catalog, caller.principal, body.model, "member")
        question, details = await responses.question(caller.principal, resolved.agent.address, body)
        user = body.user or body.safety_identifier
        asked = Exchange(completions, request, caller, resolved, question, user, idempotency_key)
        if body.background and not body.stream:
            return await _as_it_stands(engine, await asked.submit(), details)
        reply_for = partial(ResponseReply, details)
        return await asked.answer(reply_for, bool(body.stream), bool(body.background))

    @routes.get("/responses/{response_id}")
    async def get_response(
        request: Request, response_id: str, stream: bool = False, starting_after: int = -1
    ) -> Response:
        """Show a response as it stands, or stream it from its start. Leaving cancels nothing.

        With `stream=true`, `starting_after=N` takes a stream up again after its event N. A run that
        was cut or that the model refused is `incomplete`, and any other failure is `failed`.
        """
        caller = caller_of(request, engine, "openai")
        check_query(request.query_params.multi_items())
        run, details = await responses.find(caller.principal, response_id)
        if not stream:
            return await _as_it_stands(engine, run, details)
        reply = ResponseReply(details, run.id, run.created_at, starting_after)
        waiting = WaitingRequest(completions, caller, run, reply, None, None)
        return AttendedStream(waiting, run_headers(run.id, run.session_id))

    @routes.post("/responses/{response_id}/cancel")
    async def cancel_response(request: Request, response_id: str) -> Response:
        """Cancel a response. One that has ended stays as it is."""
        run, details = await responses.find(request.user, response_id)
        try:
            await engine.cancel(request.user, run.id)
        except RoostError as error:
            if error.code != "run_ended":
                raise
        return await _as_it_stands(engine, run, details)

    return routes


async def _as_it_stands(engine: Engine, row: RunRow, details: ResponseDetails) -> Response:
    """Gives a response without waiting. It has its output once the run has ended."""
    run, answer = await engine.get(row.id), CompletionText(deltas=True)
    pieces: list[Piece] = []
    if run.state not in UNFINISHED:
        async with aclosing(engine.follow(row)) as batches:
            pieces = [piece async for batch in batches for piece in answer.feed(batch)]
    response = ResponseReply(details, row.id, row.created_at).as_of(pieces, run)
    return JSONResponse(response, headers=run_headers(row.id, row.session_id))


def _model(agent: AgentStatus) -> Json:
    return {
        "id": agent.id,
        "object": "model",
        "created": 0,
        "owned_by": agent.namespace,
        "name": agent.name,
        "description": agent.description,
    }
