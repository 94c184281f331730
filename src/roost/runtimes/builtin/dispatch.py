"""Runs the tool calls of one answer, each at most once."""

import asyncio
import itertools
import logging
from dataclasses import replace
from functools import partial

from roost.core.errors import RunFailed
from roost.core.events import Event, ToolOutput, ToolResult, ToolStarted
from roost.core.messages import ToolReturn, ToolUse, clip
from roost.core.permissions.calls import credentials
from roost.core.permissions.rules import matches
from roost.core.runtime import INTERRUPTED, Call, Turn
from roost.runtimes.builtin import hooks
from roost.runtimes.builtin.history import Journal
from roost.tools.base import QUESTION_TOOL, Action, Output, Tool, ToolError
from roost.tools.files.call_files import LEFT_OUT, with_places
from roost.tools.files.changes import version_at
from roost.tools.files.edit import Change

logger = logging.getLogger(__name__)
MAX_PARALLEL = 10
MAX_OUTPUT_CHARACTERS = 30_000
MIN_OUTPUT_CHARACTERS = 200
PATH_ARGUMENTS = {"Read": "file_path", "Write": "file_path", "Edit": "file_path"}
PATH_ARGUMENTS |= {"Glob": "path", "Grep": "path"}


class ToolDispatcher:
    def __init__(self, turn: Turn, journal: Journal, tools: dict[str, Tool]) -> None:
        self._turn = turn
        self._journal = journal
        self._tools = tools
        self._operations = {operation.name: operation for operation in turn.operations}
        self._failure: RunFailed | None = None

    async def run_open_calls(self, window: int) -> None:
        history = self._journal.history
        # One character for each token of the window: together they fill about a quarter of it.
        share = max(MIN_OUTPUT_CHARACTERS, window // len(history.calls))
        limit = min(MAX_OUTPUT_CHARACTERS, share)
        for parallel, calls in itertools.groupby(history.open_calls, self._is_parallel):
            gate = asyncio.Semaphore(MAX_PARALLEL if parallel else 1)
            async with asyncio.TaskGroup() as group:
                for call in calls:
                    group.create_task(self._run(call, gate, limit))
        if self._failure:
            raise self._failure

    def _is_parallel(self, call: ToolUse) -> bool:
        if call.name in self._operations:
            return self._operations[call.name].access == "read"
        return call.name in self._tools and self._tools[call.name].parallel

    async def _run(self, call: ToolUse, gate: asyncio.Semaphore, limit: int) -> None:
        async with gate:
            try:
                output = await self._perform(call)
            except ToolError as error:
                output = Output(str(error), is_error=True)
            await self._finish(call, output, limit)

    async def _perform(self, call: ToolUse) -> Output:
        history, context = self._journal.history, self._journal.context
        if call.id in history.started:
            if call.name in self._operations:  # The engine knows how far it got.
                return await self._call_operation(call)
            raise ToolError(INTERRUPTED)
        if call.id in history.broken:
            raise ToolError(f"The call was not run: {history.broken[call.id]}")
        asked = Call(id=call.id, tool_name=call.name, input=call.input)
        action: Action
        if operation := self._operations.get(call.name):
            access, action = operation.access, partial(self._call_operation, call)
        elif tool := self._tools.get(call.name):
            try:
                access, action = tool.access, tool.prepare(call.input, self._turn)
            except (OSError, ValueError) as error:
                raise ToolError(f"{call.name} cannot take these arguments: {error}") from None
        elif matches(call.name, self._turn.policy.disallowed):
            raise ToolError((await context.approve(asked)).text)
        else:
            known = ", ".join([*self._tools, *self._operations]) or "none"
            raise ToolError(f"There is no tool named {call.name}. The tools are: {known}.")
        about = {"toolName": call.name, "toolInput": call.input, "toolUseId": call.id}
        if refusal := await hooks.fire(self._turn, "PreToolUse", **about):
            raise ToolError(refusal)
        if call.name == QUESTION_TOOL:
            verdict = await context.approve(asked.model_copy(update={"kind": "question"}))
            return Output(verdict.text, is_error=not verdict.allowed)
        if isinstance(action, Change):
            action = replace(action, expected=await self._expected_version(str(action.path)))
        asked = await self._with_places(asked.model_copy(update={"access": access}))
        verdict = await context.approve(asked)
        if not verdict.allowed:
            raise ToolError(verdict.text)
        started = ToolStarted(tool_use_id=call.id, tool_name=call.name, input=call.input)
        await self._journal.write({"kind": "started", "id": call.id}, started)
        output = await self._act(action, call)
        if output.is_error:
            await hooks.fire(self._turn, "PostToolUseFailure", error=output.text, **about)
        else:
            await hooks.fire(self._turn, "PostToolUse", toolOutput=output.text, **about)
        return replace(output, is_secret=bool(credentials(asked)))

    async def _expected_version(self, path: str) -> str:
        """Gives the version that the model saw. An unread file must stay as it is now."""
        if path not in self._journal.versions:
            version = await asyncio.to_thread(version_at, path)
            await self._journal.write({"kind": "seen", "versions": {path: version}})
        return self._journal.versions[path]

    async def _with_places(self, call: Call) -> Call:
        if call.tool_name == "Bash":
            return await asyncio.to_thread(with_places, call, self._turn, [])
        key = PATH_ARGUMENTS.get(call.tool_name)
        return with_places(call, self._turn, [str(call.input.get(key) or ".")]) if key else call

    async def _call_operation(self, call: ToolUse) -> Output:
        outcome = await self._journal.context.call_operation(call.id, call.name, call.input)
        return Output(outcome.text, is_error=outcome.code is not None, images=outcome.images)

    async def _finish(self, call: ToolUse, output: Output, limit: int) -> None:
        text = clip(output.text, limit)
        result = ToolReturn(
            tool_use_id=call.id,
            tool_name=call.name,
            content=text,
            is_error=output.is_error,
            images=output.images,
        )
        shown = ToolOutput(
            tool_use_id=call.id,
            tool_name=call.name,
            output=LEFT_OUT if output.is_secret else text + " [image]" * len(output.images),
            is_error=output.is_error,
        )
        events: list[Event] = [ToolResult(result=shown)]
        if output.artifact and not output.is_secret:
            events.append(output.artifact.model_copy(update={"tool_use_id": call.id}))
        entry = {"kind": "result", "result": result, "versions": output.versions}
        await self._journal.write(entry, *events)

    async def _act(self, action: Action, call: ToolUse) -> Output:
        try:
            return await action()
        except (ToolError, RunFailed) as error:
            if isinstance(error, RunFailed) and error.code == "sandbox_unavailable":
                self._failure = error  # Only the owner can mend that.
            return Output(str(error), is_error=True)
        except Exception as error:
            logger.exception("The tool %s failed", call.name)
            return Output(f"{call.name} failed: {type(error).__name__}: {error}", is_error=True)
