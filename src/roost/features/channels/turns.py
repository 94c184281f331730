"""Shows one run in one chat: a status message while it works, then its answer."""

import asyncio
import math
import re
import time
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from roost.core.errors import NotFound
from roost.core.events import (
    Assistant,
    Delta,
    Event,
    Init,
    Notice,
    PartialMessage,
    Resumed,
    Step,
    ToolStarted,
)
from roost.core.rows import RunRow
from roost.core.run import UNFINISHED, Run
from roost.engine.signals import wait_for_event
from roost.features.channels import places
from roost.features.channels.delivery import Delivery
from roost.features.channels.outgoing import enqueue
from roost.features.channels.parts import Parts
from roost.features.channels.places import OwedTurn
from roost.features.chat.outgoing import Choice, OutgoingMessage
from roost.store import runs, sessions

# Every run is queued for a moment, which is not worth showing.
FIRST_SECONDS = 0.3
CLOCK_SECONDS = 15
SHOWN_CHARACTERS = 1500
FOLLOWED = ("system", "partial_message", "assistant", "tool_started", "step")
SUBJECTS = ("command", "file_path", "pattern", "url", "query", "alias")
FENCE = re.compile(r"^ *```", re.MULTILINE)


@dataclass
class TurnView:
    _parts: Parts
    _delivery: Delivery
    _turn: OwedTurn

    def __post_init__(self) -> None:
        self._said: list[str] = []
        self._saying = ""
        self._warnings: list[str] = []
        self._doing = ""
        self._started: float | None = None
        self._ended = asyncio.Event()

    async def tell(self, before: asyncio.Task[None] | None) -> None:
        """Follows the run, and stores its answer after that of the turn `before` it."""
        run = None
        with suppress(NotFound):  # Someone who has lost their access is told no more.
            await self._follow(await self._find())
            await self._find()
            run = await self._parts.engine.get(self._turn.run_id)
            if run.state in UNFINISHED:  # Roost is stopping.
                return
            if before and run.state != "cancelled":
                await asyncio.wait([before])
        await self._parts.database.write(lambda c: self._finish(c, run))
        self._parts.has_news.set()

    async def _find(self) -> RunRow:
        turn = self._turn
        if not await self._parts.may_read(turn.place, turn.run_id):
            raise NotFound("run")
        return await self._parts.database.read(lambda c: runs.find(c, turn.run_id))

    async def _follow(self, run: RunRow) -> None:
        # Apart, so that reading the log never waits for the service.
        showing = asyncio.create_task(self._keep_status())
        try:
            async with aclosing(self._parts.engine.follow(run)) as batches:
                async for batch in batches:
                    for logged in batch:
                        if logged.type in FOLLOWED:
                            self._take(logged.parse())
                        elif logged.type.startswith("approval"):
                            self._parts.has_news.set()
            self._ended.set()
            await showing
        finally:
            showing.cancel()

    def _take(self, event: Event) -> None:
        if isinstance(event, Init):
            self._started = time.monotonic()
        elif isinstance(event, Notice):
            self._warnings.append(event.message)
        elif isinstance(event, Resumed):
            self._saying = ""
        elif isinstance(event, PartialMessage):
            if isinstance(event.partial, Delta) and event.partial.type == "text":
                self._saying, self._doing = self._saying + event.partial.text, ""
        elif isinstance(event, Assistant) and event.message.text.strip():
            self._said.append(event.message.text)
            self._saying = self._doing = ""
        elif isinstance(event, ToolStarted):
            subject = next((event.input[name] for name in SUBJECTS if name in event.input), "")
            self._doing = f"{event.tool_name} {str(subject)[:200]}"
        elif isinstance(event, Step):
            self._doing = event.text

    async def _keep_status(self) -> None:
        shown, pause = "", FIRST_SECONDS
        while not await wait_for_event(self._ended, pause):
            pause = self._delivery.edit_seconds(self._turn.place)
            with suppress(NotFound):
                state = (await self._find()).state
                is_new = state in UNFINISHED and (text := self._status(state)) != shown
                if is_new and await self._show(text, state):
                    shown = text

    def _status(self, state: str) -> str:
        if state == "queued":
            return "🕓 Queued"
        heading = "❓ Waiting for you" if state == "waiting" else "⏳ Working"
        seconds = int(time.monotonic() - self._started) if self._started else 0
        if state == "running" and (seconds := seconds - seconds % CLOCK_SECONDS):
            heading += f", {_clock(seconds)}"
        words = _end_of(self._saying.strip() or "".join(self._said[-1:]).strip())
        doing = " ".join(self._doing.replace("`", "'").split())[:200]
        return "\n\n".join(filter(None, [heading, words, doing and f"▸ `{doing}`"]))

    async def _show(self, text: str, state: str) -> bool:
        turn = self._turn
        label, command = ("Remove", "unqueue") if state == "queued" else ("Cancel", "cancel")
        choice = Choice(label, f"/{command} {turn.run_id}")
        message = await self._delivery.show_status(turn, text, choice)
        if message and not turn.status_message:
            self._turn = turn._replace(status_message=message)
            store = partial(places.set_status_message, turn=turn, message=message)
            await self._parts.database.write(store)
        return bool(message)

    def _finish(self, connection: Connection, run: Run | None) -> None:
        place, status = self._turn.place, self._turn.status_message
        if not places.end_turn(connection, self._turn):
            return
        messages = []
        if run and (self._said or self._started or run.state != "cancelled"):
            is_current = places.session_at(connection, place) == run.session_id
            if not is_current:
                summary = sessions.find(connection, run.session_id).summary
                heading = f"From {run.agent_id}, in the session “{summary}”:"
                messages.append(OutgoingMessage(text=heading))
            messages += [OutgoingMessage(text=text, is_markdown=True) for text in self._answer()]
            messages += [OutgoingMessage(text=notes)] if (notes := self._notes(run)) else []
            source = {"written_in" if is_current else "session_id": run.session_id}
            messages = [one.model_copy(update=source) for one in messages]
        if status:  # Last, so that a limit on deleting never holds the answer back.
            outcome = "" if self._parts.channel.limits.can_delete else _outcome(run)
            messages.append(OutgoingMessage(text=outcome, replaces=status))
        for message in messages:
            enqueue(connection, self._parts.key, place, message)

    def _answer(self) -> list[str]:
        """Gives what was said along the way, and then the answer."""
        return list(filter(None, ["\n\n".join(self._said[:-1]), *self._said[-1:]]))

    def _notes(self, run: Run) -> str:
        notes = [f"⚠️ {warning}" for warning in list(dict.fromkeys(self._warnings))[:10]]
        if run.state == "cancelled":
            notes.append("The run was cancelled.")
        elif run.state != "completed":
            notes.append(f"❌ The run {run.state}. {run.error or ''}")
        elif not self._said:
            notes.append("The run ended with nothing said.")
        return "\n".join(notes)


def _outcome(run: Run | None) -> str:
    if run and run.state == "completed":
        return f"✅ Done in {_clock(math.ceil(run.duration_ms / 1000))}"
    return run.state.capitalize() if run else "Ended"


def _clock(seconds: int) -> str:
    return f"{seconds // 60}:{seconds % 60:02}"


def _end_of(markdown: str) -> str:
    """Gives as much of the end as a status shows, with each block of code opened and closed."""
    left_out, shown = markdown[:-SHOWN_CHARACTERS], markdown[-SHOWN_CHARACTERS:]
    if left_out:
        shown = "```\n" * (len(FENCE.findall(left_out)) % 2) + f"…{shown}"
    return shown + "\n```" * (len(FENCE.findall(shown)) % 2)
