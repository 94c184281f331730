"""The built-in loop: ask the model, run its tool calls, and ask again until it is done."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from pydantic_core import to_json

from roost.config.prices import context_window
from roost.core.budget import Usage
from roost.core.errors import RunFailed
from roost.core.events import Assistant, Compact, Event, Init, Notice
from roost.core.messages import Message, Text
from roost.core.provider import LOCAL, Endpoint
from roost.core.runtime import Context, Turn
from roost.gateway.meter import BYTES_A_TOKEN, Meter
from roost.gateway.server import Gateway
from roost.providers.calls import Answer, HistoryMessage, ModelCall, ProviderError, ToolSchema
from roost.providers.client import LOCAL_CONTEXT_WINDOW, ModelClient
from roost.runtimes import git
from roost.runtimes.builtin import hooks
from roost.runtimes.builtin.asking import Asker
from roost.runtimes.builtin.compaction import compact
from roost.runtimes.builtin.dispatch import Dispatcher
from roost.runtimes.builtin.journal import Journal
from roost.runtimes.builtin.tools.base import Offer
from roost.runtimes.builtin.tools.shell_line import ShellLine
from roost.runtimes.builtin.tools.toolbox import Toolbox

DEFAULT_WINDOW = 128_000
ANSWER_ROOM_TOKENS = 20_000
MAX_OVERFLOWS = 2
STOP_NOTICES = {
    "length": "The answer was cut off at the model's output limit. Raise maxOutputTokens.",
    "refusal": "The provider refused to finish this answer.",
}


class BuiltinRuntime:
    def __init__(self, client: ModelClient, toolbox: Toolbox) -> None:
        self._client = client
        self._toolbox = toolbox

    async def run(self, turn: Turn, context: Context) -> AsyncGenerator[Event, None]:
        try:
            async with aclosing(self._run(turn, context)) as events:
                async for event in events:
                    yield event
        finally:
            await self._toolbox.sandboxes.end(turn)

    async def _run(self, turn: Turn, context: Context) -> AsyncGenerator[Event, None]:
        assert turn.endpoint is not None
        offer = await self._toolbox.offer(turn)
        names = [*offer.tools, *(operation.name for operation in turn.operations)]
        yield Init(tools=names, skills=offer.skills, mcp_servers=offer.mcp_servers)
        for warning in offer.warnings:
            yield Notice(message=warning)
        if turn.confinement:
            self._toolbox.sandboxes.of(turn).refusals.send_to(context.record)
        if git.needs_line(turn):
            self._toolbox.sandboxes.of(turn).line = ShellLine(Gateway(self._client), turn, context)
        loop = Loop(turn, context, turn.endpoint, self._client, offer)
        await loop.open()
        try:
            async with aclosing(loop.work()) as events:
                async for event in events:
                    yield event
            await hooks.fire(turn, "Stop")
        except RunFailed:
            await hooks.fire(turn, "SessionEnd")
            raise
        await hooks.fire(turn, "SessionEnd")


class Loop:
    def __init__(
        self, turn: Turn, context: Context, endpoint: Endpoint, client: ModelClient, offer: Offer
    ) -> None:
        agent = turn.agent
        self._turn = turn
        self._model = agent.model or ""
        self._recap = context.recap
        self._journal = Journal(turn, context)
        self._history = self._journal.history
        self._meter = Meter(context, endpoint)
        self._asker = Asker(client, endpoint, self._meter)
        self._schemas = [tool.schema for tool in offer.tools.values()]
        self._schemas += [ToolSchema(o.name, o.description, o.parameters) for o in turn.operations]
        self._system = agent.system_prompt or "You are a helpful assistant."
        if offer.tools.keys() & {"Read", "Write", "Edit", "Glob", "Grep", "Bash"}:
            self._system += f"\n\nYour workspace, where tools run, is {turn.workspace}"
        self._overhead = len(to_json([self._system, self._schemas])) // BYTES_A_TOKEN
        known = (
            LOCAL_CONTEXT_WINDOW
            if endpoint.name == LOCAL
            else context_window(endpoint, self._model)
        )
        window = agent.context_window or known or DEFAULT_WINDOW
        self._room = window - min(ANSWER_ROOM_TOKENS, window // 4)
        self._dispatcher = Dispatcher(turn, self._journal, offer.tools, window)

    async def open(self) -> None:
        turn, history = self._turn, self._history
        if history.run_id != turn.run_id:
            await hooks.fire(turn, "SessionStart")
            if refusal := await hooks.fire(turn, "UserPromptSubmit", toolInput=turn.message.text):
                raise RunFailed(refusal, "hook_refused")
            content = turn.message.content
            if turn.has_past and not history.messages and (recap := await self._recap()):
                content = [Text(text=recap), *content]
            prompt = HistoryMessage(role="user", content=content)
            await self._journal.write({"kind": "prompt", "run": turn.run_id, "message": prompt})
        elif turn.crashed and not history.calls and not history.is_answered:
            # The crash cut a model call short, and the provider bills for that too.
            self._meter.charge(self._model, Usage(input_tokens=history.tokens(self._overhead)))

    async def work(self) -> AsyncGenerator[Event, None]:
        history, limit = self._history, self._turn.agent.turn_limit
        overflows = 0
        while not history.is_answered:
            if history.calls:
                await self._dispatcher.run_open_calls()
            if history.turns >= limit:
                raise RunFailed(f"The run made its maxTurns of {limit} model calls.", "max_turns")
            try:
                if history.tokens(self._overhead) > self._room and len(history.messages) > 1:
                    yield Compact(phase="start")
                    await self._compact()
                tokens = history.tokens(self._overhead)
                async with aclosing(self._asker.ask(self._call(), tokens)) as items:
                    async for item in items:
                        if isinstance(item, Answer):
                            await self._keep(item)
                        else:
                            yield item
            except RunFailed as error:
                kind = error.kind if isinstance(error, ProviderError) else None
                if kind == "overflow" and overflows < MAX_OVERFLOWS and len(history.messages) > 1:
                    # The window is smaller than it was thought to be.
                    overflows += 1
                    self._room = min(self._room, history.tokens(self._overhead)) * 2 // 3
                    continue
                if kind == "rejected" and history.accepted < history.prompt:
                    # An earlier run was cancelled before the provider had judged what it added.
                    await self._journal.write({"kind": "rejected", "before": history.prompt})
                    continue
                if kind == "rejected" and history.turns:
                    await self._journal.write({"kind": "rejected", "before": len(history.messages)})
                await self._journal.write({"kind": "failed"})
                raise

    def _call(self) -> ModelCall:
        agent = self._turn.agent
        return ModelCall(
            model=self._model,
            system=self._system,
            messages=self._history.messages,
            tools=self._schemas,
            max_output_tokens=agent.max_output_tokens,
            effort=agent.effort,
            thinking=agent.thinking,
        )

    async def _keep(self, answer: Answer) -> None:
        usage, content = answer.usage or Usage(), answer.message.content
        events: list[Event] = [
            Assistant(message=Message(role="assistant", content=content), usage=usage)
        ]
        if answer.stop in STOP_NOTICES:
            events.append(Notice(message=STOP_NOTICES[answer.stop]))
        elif not content:
            events.append(Notice(message="The model gave an empty answer."))
        entry = {"message": answer.message, "broken": answer.broken, "tokens": usage.total}
        await self._journal.write({"kind": "answer", **entry}, *events)

    async def _compact(self) -> None:
        await hooks.fire(self._turn, "PreCompact")
        room = max(self._room - self._overhead, self._room // 4)
        entry, summary = await compact(self._history, room, self._asker, self._model)
        await self._journal.write(entry, Compact(phase="end", summary=summary))
        await hooks.fire(self._turn, "PostCompact")
