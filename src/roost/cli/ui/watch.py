"""Shows a run until it ends, and asks for its approvals."""

import asyncio
from collections import deque
from collections.abc import Awaitable
from contextlib import aclosing, suppress
from typing import Any

from roost.cli.signals import first_signal
from roost.cli.ui import prompts
from roost.cli.ui.output import print_json, say
from roost.cli.ui.run_view import RunView
from roost.core.errors import RoostError
from roost.core.events import ApprovalRequested, ApprovalResolved, Event, Step, ToolStarted
from roost.core.run import Run
from roost.transport import Transport

# How long a step's end waits for the rest of its run's events.
CATCH_UP_SECONDS = 5


class Watcher:
    def __init__(self, transport: Transport, as_json: bool) -> None:
        self._transport = transport
        self._view = None if as_json else RunView()
        self._asking: tuple[str, asyncio.Task[None]] | None = None
        self._held: deque[Event] = deque()
        """Events that wait until the open prompt has gone."""
        self._step: tuple[str, asyncio.Task[None]] | None = None
        """The run of a workflow's step, and the task that shows its calls."""

    async def watch(self, run_id: str) -> Run:
        """Shows the run from its start. Leaving cancels nothing."""
        try:
            mode = "raw" if self._view else "block"
            async with aclosing(self._transport.follow(run_id, mode)) as events:
                async for event in events:
                    if self._view and isinstance(event, Step):
                        await self._follow_step(event)
                    await self._take(event)
        finally:
            if self._step:
                self._step[1].cancel()
            await self._stop_asking()
            if self._view:
                self._view.pause()
        run = await self._transport.get_run(run_id)
        if self._view:
            self._view.close(run)
        else:
            print_json(run.model_dump(mode="json"))
        return run

    async def own(self, submitting: Awaitable[str]) -> tuple[Run, int]:
        """Watches a new run, which a signal or a closed pipe cancels. Also gives the exit code."""
        signalled = first_signal()
        run_id = await submitting
        watching = asyncio.create_task(self.watch(run_id))
        either: list[asyncio.Future[Any]] = [watching, signalled]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        try:
            if not watching.done():
                await self._stop_asking()
                await self._cancel(run_id)
            run = await watching
        except BrokenPipeError:
            await self._cancel(run_id)
            raise
        finally:
            watching.cancel()
        return run, signalled.result() if signalled.done() else exit_code(run)

    async def _cancel(self, run_id: str) -> None:
        try:
            await self._transport.cancel(run_id)
        except RoostError as error:
            if error.code != "run_ended":
                if self._view:
                    self._view.pause()
                say(f"Run {run_id} was not cancelled.", "red")
                raise

    async def _follow_step(self, step: Step) -> None:
        run_id = step.run_id if step.state == "running" else None
        if self._step and self._step[0] != run_id:
            (_, task), self._step = self._step, None
            with suppress(TimeoutError):
                await asyncio.wait_for(task, CATCH_UP_SECONDS)
        if run_id and not self._step:
            self._step = run_id, asyncio.create_task(self._take_calls(run_id))

    async def _take_calls(self, run_id: str) -> None:
        # The workflow's own stream tells of whatever goes wrong.
        with suppress(RoostError):
            async with aclosing(self._transport.follow(run_id, "block")) as events:
                async for event in events:
                    if isinstance(event, ToolStarted):
                        await self._take(event)

    async def _take(self, event: Event) -> None:
        self._held.append(event)
        if self._asking and _resolves(event, self._asking[0]):
            await self._stop_asking()
        while self._held and not self._asking:
            self._show(self._held.popleft())

    def _show(self, event: Event) -> None:
        if self._view:
            self._view.show(event)
        if not isinstance(event, ApprovalRequested):
            return
        prompts.describe(event)
        if any(_resolves(held, event.approval_id) for held in self._held):
            return
        if prompts.can_ask():
            task = asyncio.create_task(prompts.ask(self._transport, event))
            self._asking = event.approval_id, task
        else:
            prompts.say_how_to_decide(event)

    async def _stop_asking(self) -> None:
        if self._asking:
            (_, task), self._asking = self._asking, None
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task


def exit_code(run: Run) -> int:
    return 0 if run.state == "completed" else 1


def _resolves(event: Event, approval_id: str) -> bool:
    return isinstance(event, ApprovalResolved) and event.approval_id == approval_id
