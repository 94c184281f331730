"""Follows a session on the server, and turns its entries into the blocks that show them."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from roost.cli.attach.blocks import (
    Block,
    CallBlock,
    Diff,
    Note,
    PlanBlock,
    StepBlock,
    TurnBlock,
    Words,
)
from roost.cli.base import route
from roost.cli.ui import workflows
from roost.cli.ui.output import duration, money
from roost.cli.ui.run_view import DECISIONS
from roost.core import events
from roost.core.errors import RoostError
from roost.core.messages import File, Message, Text, Thinking, ToolUse
from roost.core.run import Attachment, RunRequest, SessionStatus, TranscriptEntry, TranscriptPage
from roost.transport import Transport

RECONNECT_SECONDS = 0.5


class Timeline:
    def __init__(self, me: str, is_open: bool = False) -> None:
        self.blocks: list[Block] = []
        self.is_open = is_open
        self._me = me
        self._partial: list[Words] = []
        self._calls: dict[tuple[str, str], CallBlock] = {}
        """The latest with each id, by run."""
        self._asked: dict[str, CallBlock] = {}

    def add(self, block: Block) -> None:
        block.is_open = self.is_open
        self.blocks.append(block)

    def unfold(self, is_open: bool) -> None:
        self.is_open = is_open
        for block in self.blocks:
            block.is_open = is_open

    def put_before(self, entries: list[TranscriptEntry]) -> None:
        """Adds an older page, newest entry first. A call that starts there may end in this one."""
        older = Timeline(self._me, self.is_open)
        for entry in reversed(entries):
            older.take(entry)
        for key, start in older._calls.items():
            if start.result is None and (end := self._calls.get(key)):
                end.input, end.decision = end.input or start.input, end.decision or start.decision
                end.touch()
                older.blocks.remove(start)
        if not self.blocks:
            self._partial = older._partial
        self.blocks[:0] = older.blocks
        self._calls, self._asked = older._calls | self._calls, older._asked | self._asked

    def take(self, entry: TranscriptEntry) -> None:
        run = entry.run_id
        match event := events.from_fields(entry.type, entry.data):
            case events.PartialMessage(partial=events.Delta(type=kind, text=text)):
                self._add_delta(text, kind == "thinking")
            case events.User(message=message, sender=sender):
                files = [f"\n[{b.name}]" for b in message.content if isinstance(b, File)]
                colour = "cyan" if sender == self._me else "magenta"
                self.add(TurnBlock(sender, message.text + "".join(files), colour))
            case events.Assistant(message=message):
                self._add_message(run, message)
            case events.ToolStarted():
                self._call(run, event.tool_use_id, event.tool_name).input = event.input
            case events.ToolResult(result=result):
                self._call(run, result.tool_use_id, result.tool_name).result = result
            case events.ApprovalRequested() if workflows.is_change(event.tool_name, event.input):
                pass  # Its step says that it waits, and the card shows the change.
            case events.ApprovalRequested() if event.run_id == run:
                call = self._call(run, event.tool_use_id, event.tool_name)
                self._asked[event.approval_id] = call
                call.input = call.input or event.input
            case events.ApprovalResolved():
                self._add_decision(event)
            case events.Resumed():
                self._drop_partial()
                self.add(Note([(event.message, "yellow")]))
            case events.Result():
                self._partial = []
                self.add(_ending(event))
            case _:
                if aside := _aside(event):
                    self.add(aside)

    def _add_delta(self, text: str, is_thinking: bool) -> None:
        if not self._partial or self._partial[-1].is_thinking != is_thinking:
            self._partial.append(Words("", is_thinking))
            self.add(self._partial[-1])
        self._partial[-1].text += text
        self._partial[-1].touch()

    def _add_message(self, run: str, message: Message) -> None:
        """Puts whole text into the block that its deltas had, which someone may be reading."""
        for part in message.content:
            if isinstance(part, ToolUse):
                self._call(run, part.id, part.name).input = part.input
            elif isinstance(part, Text | Thinking):
                text = part.text if isinstance(part, Text) else part.thinking
                is_thinking = isinstance(part, Thinking)
                if self._partial and self._partial[0].is_thinking == is_thinking:
                    words = self._partial.pop(0)
                    words.text = text
                    words.touch()
                else:
                    self._drop_partial()
                    self.add(Words(text, is_thinking))
        self._drop_partial()

    def _drop_partial(self) -> None:
        while self._partial:
            words = self._partial.pop()
            words.text = ""
            words.touch()

    def _call(self, run: str, call_id: str, name: str) -> CallBlock:
        """Gives a call's block. A provider may give a later call the id of one that has ended."""
        call = self._calls.get((run, call_id))
        if call is None or call.result:
            call = self._calls[run, call_id] = CallBlock(name, None)
            self.add(call)
        call.touch()
        return call

    def _add_decision(self, event: events.ApprovalResolved) -> None:
        is_answer = event.answer and event.decision != "deny"
        words = "Answered" if is_answer else DECISIONS[event.decision]
        words += f" by {event.decided_by}" if event.decided_by else ""
        if call := self._asked.pop(event.approval_id, None):
            call.decision = words
            call.touch()
        else:
            self.add(Note([(words, "dim")], is_apart=False))


def _ending(result: events.Result) -> Note:
    if result.state == "completed":
        cost = "cost unknown" if result.cost is None else money(result.cost)
        return Note([(f"{duration(result.duration_ms)} · {cost}", "dim")], is_apart=False)
    if result.state == "cancelled":
        return Note([("The run was cancelled.", "yellow")])
    return Note([(f"The run {result.state} ({result.code}): {' '.join(result.errors)}", "red")])


def _aside(event: events.Event) -> Block | None:
    match event:
        case events.Artifact(kind="diff", data={"diff": str(diff)}):
            return Diff(diff)
        case events.Artifact(kind="plan", data={"entries": list(entries)}):
            return PlanBlock([entry for entry in entries if isinstance(entry, dict)])
        case events.Workflow():
            return Note([(workflows.plan_line(event), "bold")])
        case events.Step():
            return StepBlock(event)
        case events.Notice():
            return Note([(f"Warning: {event.message}", "yellow")])
        case events.Compact(phase="start"):
            return Note([("Summarising the conversation, to make room.", "dim")])
    return None


class Feed:
    def __init__(self, transport: Transport, session_id: str, me: str) -> None:
        self.session_id = session_id
        self.timeline = Timeline(me)
        self.status: SessionStatus | None = None
        self.is_connected = True
        self.older: str | None = None
        self._transport = transport
        self._me = me
        self._after = ""
        self._has_status = asyncio.Event()

    async def open(self) -> list[str]:
        """Fetches the latest page, and gives what the person said on it."""
        self._after = (await self.fetch_page()).after
        turns = (block for block in self.timeline.blocks if isinstance(block, TurnBlock))
        return [turn.text for turn in turns if turn.sender == self._me]

    async def fetch_page(self) -> TranscriptPage:
        path = route("/v1/sessions/{}/transcript", self.session_id, before=self.older)
        page = TranscriptPage.model_validate(await self._transport.request("GET", path))
        self.timeline.put_before(page.entries)
        self.older = page.older
        return page

    async def send(self, text: str, files: list[Attachment]) -> None:
        await self._has_status.wait()
        assert self.status
        request = RunRequest(message=text, session_id=self.session_id, attachments=files)
        await self._transport.submit(self.status.session.agent_id, request, attended=True)

    async def follow(self, changed: Callable[[], None]) -> None:
        """Follows the session, however long the server is away. Only a refusal ends it."""
        path = route("/v1/sessions/{}/events", self.session_id)
        while True:
            try:
                async with aclosing(self._transport.frames(path, self._after)) as frames:
                    async for frame in frames:
                        self._take(frame)
                        changed()
            except RoostError as error:
                if error.status < 500:
                    raise
            self.is_connected = False
            changed()
            await asyncio.sleep(RECONNECT_SECONDS)

    def _take(self, frame: dict[str, str]) -> None:
        self.is_connected = True
        if frame.get("event") == "entry":
            self.timeline.take(TranscriptEntry.model_validate_json(frame["data"]))
            self._after = frame["id"]
        elif frame.get("event") == "status":
            before, self.status = self.status, SessionStatus.model_validate_json(frame["data"])
            self._has_status.set()
            if before is None and not self.timeline.blocks:
                self.timeline.add(_greeting(self.status))


def _greeting(status: SessionStatus) -> Note:
    session = status.session
    title = f"A new session with {session.agent_id}"
    caveats = [(caveat, "yellow") for caveat in status.caveats]
    return Note([(title, "bold"), (session.cwd, "dim"), *caveats])
