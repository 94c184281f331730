"""Holds the runs of inbox agents until an outside program fetches them."""

import json
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from functools import partial

from roost.core.base import Json
from roost.core.errors import RunFailed
from roost.core.events import Event, Init
from roost.core.messages import Message
from roost.core.rows import RunRow
from roost.core.run import PRIORITIES, RunOptions
from roost.core.runtime import Turn
from roost.core.settings.agent import Agent
from roost.engine.agents.catalog import Catalog
from roost.engine.runs.context import RunContext
from roost.engine.runs.event_log import RunLog
from roost.engine.runs.queue import Queue, WorkTimer
from roost.engine.runs.runtimes import EngineRuntime
from roost.engine.signals import STOPPING, Signals, wait_for_event
from roost.features.delegation.tasks import NOTE_LEFT
from roost.features.inbox.leader import LEADER_CHANGED, Leader
from roost.features.inbox.worker import REPLACED, Delivery, Worker
from roost.store.checkpoints import Checkpoints

KEEPALIVE_SECONDS = 15
RELOAD_POLL_SECONDS = 1
PRIORITY_NAMES = {number: name for name, number in PRIORITIES.items()}


class Inbox:
    """Holds one agent's runs. A restart rebuilds it from the runs and their checkpoints."""

    def __init__(self, signals: Signals) -> None:
        self.worker = Worker(signals.note_change)
        self.deliveries: dict[str, Delivery] = {}
        self._offered: dict[str, Delivery] = {}

    def delivery(self, run: RunRow) -> Delivery:
        return self.deliveries.setdefault(run.id, Delivery(run, self.worker))

    def known(self, run_id: str) -> Delivery | None:
        """Gives the run if the worker can know of it, unlike one that is still behind another."""
        found = self.deliveries.get(run_id)
        return found if found and (run_id in self._offered or found.taken.is_set()) else None

    def waiting(self) -> list[RunRow]:
        """Lists the runs that are not acknowledged, the most urgent and then the oldest first."""
        found = (each.run for each in self._offered.values() if not each.taken.is_set())
        return sorted(found, key=lambda run: (-run.priority, run.number))

    def held(self) -> list[Delivery]:
        return [each for each in self.deliveries.values() if each.taken.is_set()]

    async def offer(self, run: RunRow, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """Returns once a worker has acknowledged the run, or it is wanted here no more."""
        delivery = self._offered[run.id] = self.delivery(run)
        try:
            if not delivery.taken.is_set():
                self.worker.tell(self._hint_of(run))
            while is_wanted() and not delivery.taken.is_set():
                await wait_for_event(delivery.taken, RELOAD_POLL_SECONDS)
        finally:
            del self._offered[run.id]

    def report(self, resume_id: str | None, is_leaving: bool) -> None:
        if resume_id:
            self.worker.introduce(resume_id)
        self.worker.hear()
        for delivery in self.held():
            delivery.holder = delivery.holder or self.worker.resume_id
            if delivery.holder != self.worker.resume_id and self.worker.resume_id:
                delivery.lose(REPLACED)
            elif is_leaving:
                delivery.lose("The worker took this task and went offline")
        if is_leaving:
            self.worker.leave()

    def remind(self) -> None:
        """Tells the worker of a task that waits, since it looks only when it is told."""
        if waiting := self.waiting():
            self.worker.tell(self._hint_of(waiting[0]))

    def forget(self, run_id: str) -> None:
        if delivery := self.deliveries.pop(run_id, None):
            delivery.settled.set()

    async def hints(self, greeting: Json) -> AsyncGenerator[list[Json], None]:
        """Yields the hints for a worker in batches. An empty batch is a heartbeat."""
        with self.worker.listening() as stream:
            stream.tell(greeting)
            self.remind()
            while not stream.is_over:
                hints = await stream.take(KEEPALIVE_SECONDS)
                if not hints:
                    self.remind()
                yield hints

    def _hint_of(self, run: RunRow) -> Json:
        return {
            "type": "new_task",
            "inbox_count": len(self._offered),
            "priority": PRIORITY_NAMES[run.priority],
            "from": run.sender,
        }


@dataclass(eq=False, repr=False)
class Inboxes(EngineRuntime):
    """Performs the runs of inbox agents, by offering each to the agent's worker."""

    _catalog: Catalog
    _checkpoints: Checkpoints
    _queue: Queue
    _signals: Signals
    leader: Leader

    def __post_init__(self) -> None:
        self._by_address: dict[str, Inbox] = defaultdict(partial(Inbox, self._signals))
        self._signals.listen(NOTE_LEFT, self._tell_of_note)
        self._signals.listen(LEADER_CHANGED, self._reset_workers)
        self._signals.listen(STOPPING, self._close)

    def __getitem__(self, address: str) -> Inbox:
        return self._by_address[address]

    def takes(self, agent: Agent, message: Message | None) -> bool:
        return agent.kind.pulls_tasks

    def is_offline(self, agent: Agent) -> bool:
        if (online := self.leader.online_elsewhere()) is not None:
            return agent.address not in online
        return not self[agent.address].worker.is_online

    async def wait_for_start(
        self, run: RunRow, log: RunLog, timer: WorkTimer, is_new: bool
    ) -> None:
        """Keeps the run queued, where it can expire, until a worker acknowledges it."""

        def is_wanted() -> bool:
            found = self._catalog.get(run.performer)
            return found is not None and found.agent.kind.pulls_tasks

        agent = self._catalog.agent(run.performer).agent
        # The engine refuses this itself only when the worker is offline.
        if is_new and self._queue.queued > self._catalog.config.server.max_queued:
            raise RunFailed("The queue is full. Raise server.maxQueued, or wait.", "queue_full")
        message = await log.commit(lambda c: self._checkpoints.message(c, run.session_id, run.id))
        # A reload may have made it an inbox agent since the run was accepted.
        if refusal := agent.kind.refusal(agent, RunOptions.model_validate(run.options), message):
            raise RunFailed(str(refusal), refusal.code)
        async with timer.waiting():
            await self[run.performer].offer(run, is_wanted)

    async def run(self, turn: Turn, context: RunContext) -> AsyncGenerator[Event, None]:
        yield Init()
        run, inbox = context.run, self[context.run.performer]
        await inbox.delivery(run).perform(turn, context, partial(inbox.offer, run))

    def online(self) -> list[str]:
        return [address for address, inbox in self._by_address.items() if inbox.worker.is_online]

    def is_unanswered(self, run: RunRow) -> bool:
        """Says whether a worker has had the run, and has not replied."""
        inbox = self._by_address.get(run.performer)
        delivery = inbox.deliveries.get(run.id) if inbox else None
        return delivery is not None and delivery.was_held and not delivery.reply

    def forget(self, run: RunRow) -> None:
        if inbox := self._by_address.get(run.performer):
            inbox.forget(run.id)

    def _tell_of_note(self, subject: str) -> None:
        address, sender = json.loads(subject)
        self[address].worker.tell({"type": "new_message", "from": sender})

    def _reset_workers(self, _: str) -> None:
        for inbox in self._by_address.values():
            inbox.worker.reset()

    def _close(self, _: str) -> None:
        for inbox in self._by_address.values():
            for run_id in list(inbox.deliveries):
                inbox.forget(run_id)
            if inbox.worker.stream:
                inbox.worker.stream.end()
