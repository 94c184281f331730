"""Asks the model, runs its tool calls, and asks again until it is done."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from pathlib import Path

from pydantic_core import to_json

from roost.core.budget import Usage
from roost.core.errors import RunFailed
from roost.core.events import Assistant, Event, Init, Notice, Resumed
from roost.core.messages import Message, ToolUse
from roost.core.runtime import Context, Turn
from roost.gateway import git_variables
from roost.gateway.endings import FAULTS
from roost.gateway.server import Gateway
from roost.providers.calls import Answer, HistoryMessage, ModelCall, ProviderError, ToolSchema
from roost.providers.client import ModelClient
from roost.providers.meter import BYTES_A_TOKEN, AnswerCut
from roost.providers.windows import ServedWindows
from roost.runtimes.builtin import hooks
from roost.runtimes.builtin.dispatch import ToolDispatcher
from roost.runtimes.builtin.histories import Histories
from roost.runtimes.builtin.history import Journal
from roost.runtimes.builtin.model_calls import ModelCaller, fault_of, has_calls
from roost.runtimes.builtin.prompt import system_prompt, time_tag
from roost.runtimes.builtin.recovery import Recovery
from roost.runtimes.builtin.window import Window, WindowSize, size_of
from roost.sandbox.launcher import Launcher
from roost.tools.base import ToolSet
from roost.tools.toolbox import Toolbox

MAX_CUT_CALLS = 3


class BuiltinRuntime:
    def __init__(self, home: Path, launcher: Launcher, client: ModelClient) -> None:
        self._client = client
        self._toolbox = Toolbox(launcher)
        self._windows = ServedWindows(client)
        self._histories = Histories()

    async def close(self) -> None:
        await self._toolbox.close()

    async def run(self, turn: Turn, context: Context) -> AsyncGenerator[Event, None]:
        sandboxes = self._toolbox.sandboxes
        try:
            offer = await self._toolbox.offer(turn)
            names = [*offer.tools, *(operation.name for operation in turn.operations)]
            yield Init(tools=names, skills=offer.skills, mcp_servers=offer.mcp_servers)
            size = await size_of(turn, self._windows)
            system, warnings = await system_prompt(turn, names, size.tokens)
            for warning in [*offer.warnings, *warnings]:
                yield Notice(message=warning)
            if turn.confinement or git_variables.is_relayed(turn):
                sandboxes.of(turn).begin(context, Gateway(self._client))
            journal = Journal(turn, context, self._histories.of(turn.session_id, turn.checkpoints))
            loop = Loop(turn, context, journal, self._client, offer, system, size)
            await loop.open()
            await loop.work()
        finally:
            await sandboxes.end(turn)


@dataclass(eq=False, repr=False)
class Loop:
    _turn: Turn
    _context: Context
    _journal: Journal
    _client: ModelClient
    _offer: ToolSet
    _system: str
    _size: WindowSize

    def __post_init__(self) -> None:
        turn = self._turn
        self._model = turn.agent.model or ""
        self._history = self._journal.history
        self._caller = ModelCaller(self._client, turn, self._context)
        self._schemas = [tool.schema for tool in self._offer.tools.values()]
        self._schemas += [ToolSchema(o.name, o.description, o.parameters) for o in turn.operations]
        overhead = len(to_json([self._system, self._schemas])) // BYTES_A_TOKEN
        self._window = Window(turn, self._journal, self._caller, self._size, overhead)
        self._dispatcher = ToolDispatcher(turn, self._journal, self._offer.tools)
        self._cut_calls = 0
        self._output_schema = turn.output_schema

    async def open(self) -> None:
        turn, history = self._turn, self._history
        if history.run_id != turn.run_id:
            await hooks.fire(turn, "SessionStart")
            if refusal := await hooks.fire(turn, "UserPromptSubmit", toolInput=turn.message.text):
                raise RunFailed(refusal, "hook_refused")
            prompt = HistoryMessage(role="user", content=turn.message.content)
            recap = await self._context.recap() if turn.has_past and not turn.checkpoints else ""
            time = time_tag(turn.timezone)
            entry = {"run": turn.run_id, "message": prompt, "time": time, "recap": recap}
            await self._journal.write({"kind": "prompt", **entry})
        elif history.has_ended and not history.failure and turn.corrections > history.corrections:
            prompt = HistoryMessage(role="user", content=turn.message.content)
            entry = {"message": prompt, "number": turn.corrections}
            await self._journal.write({"kind": "correction", **entry})
        elif turn.crashed and not history.calls and not history.has_ended:
            # The crash cut a model call short, and the provider bills for that too.
            self._caller.meter.charge(self._model, Usage(input_tokens=self._window.tokens))

    async def work(self) -> None:
        history, limit = self._history, self._turn.agent.turn_limit
        try:
            while not history.has_ended:
                if history.calls:
                    await self._dispatcher.run_open_calls(self._window.size)
                if history.turns >= limit:
                    message = f"The run made its maxTurns of {limit} model calls."
                    raise RunFailed(message, "max_turns")
                await self._window.make_room()
                await self._take_turn()
            if history.failure:
                raise history.failure
        except RunFailed:
            await hooks.fire(self._turn, "SessionEnd")
            raise
        await hooks.fire(self._turn, "Stop")
        await hooks.fire(self._turn, "SessionEnd")

    async def _take_turn(self) -> None:
        """Asks until an answer, or the lack of one, is stored."""
        window = self._window
        recovery = Recovery(self._journal, window, self._caller, bool(self._turn.agent.fallback))
        while True:
            call, shown = self._call(recovery.added), self._caller.shown
            try:
                answer = await self._caller.whole_answer(
                    call, window.tokens, window.size, recovery.waits_out_500, is_shown=True
                )
            except ProviderError as error:
                if error.is_about_output_schema and self._output_schema is not None:
                    self._output_schema = None  # The message states it, and the engine checks it.
                    continue
                step = await recovery.after_error(call, error)
                if step == "withdraw":
                    await self._give_up(error, None, withdraws=True)
                if step != "again":
                    raise
            except AnswerCut as cut:
                if cut.answer:
                    await self._give_up(cut, cut.answer)
                raise
            else:
                if not await recovery.should_replace(call, answer):
                    await self._keep(answer)
                    return
            if self._caller.shown > shown:
                await self._context.emit(Resumed(message="The answer starts again."))

    def _call(self, added: list[HistoryMessage]) -> ModelCall:
        agent = self._turn.agent
        return ModelCall(
            model=self._model,
            system=self._system,
            messages=[*self._history.messages, *added],
            tools=self._schemas,
            max_output_tokens=agent.max_output_tokens,
            effort=agent.effort,
            thinking=agent.thinking,
            output_schema=self._output_schema,
        )

    async def _keep(self, answer: Answer) -> None:
        fault = fault_of(answer)
        self._cut_calls = self._cut_calls + 1 if answer.stop != "end" else 0
        if not fault and self._cut_calls > MAX_CUT_CALLS:
            fault = RunFailed(FAULTS["output_cut"], "output_cut")
        if fault:
            await self._give_up(fault, answer, withdraws=answer.stop == "refusal")
            return
        usage = answer.usage or Usage()
        message = Message(role="assistant", content=answer.message.content)
        events: list[Event] = [Assistant(message=message, usage=usage)]
        if answer.stop != "end":
            events.append(Notice(message="A tool call was cut off at the model's output limit."))
        entry = {"message": answer.message, "broken": answer.broken, "tokens": usage.total}
        is_last = not has_calls(answer) and not self._turn.agent.hooks
        await self._journal.write({"kind": "answer", **entry}, *events, before_end=is_last)

    async def _give_up(
        self, failure: RunFailed, answer: Answer | None, withdraws: bool = False
    ) -> None:
        """Stores the failure and what the model did say. None of its tool calls runs."""
        events: list[Event] = []
        blocks = answer.message.content if answer else []
        if answer and (content := [block for block in blocks if not isinstance(block, ToolUse)]):
            message = Message(role="assistant", content=content)
            events.append(Assistant(message=message, usage=answer.usage or Usage()))
        entry = {"code": failure.code, "error": str(failure), "withdraws": withdraws}
        text = answer.message.text if answer else ""
        await self._journal.write({"kind": "unanswered", "text": text, **entry}, *events)
