"""Draws the screen, and acts on its keys."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from textual.app import App, ComposeResult
from textual.containers import HorizontalGroup
from textual.widgets import Static

from roost.cli.attach import files
from roost.cli.attach.blocks import Diff, Note, TurnBlock
from roost.cli.attach.card import ApprovalCard
from roost.cli.attach.composer import (
    SPIN_SECONDS,
    Composer,
    Menu,
    Option,
    activity_lines,
    settings_line,
)
from roost.cli.attach.pane import Lines, Pane
from roost.cli.attach.text import Line, line
from roost.cli.attach.timeline import Feed
from roost.cli.base import route
from roost.core.errors import RoostError
from roost.core.run import COMMAND, Approval, Attachment, CommandReply, Decision
from roost.transport import Transport

FRAME_SECONDS = 0.04
WITH_MESSAGE = ("plan", "build", "fresh", "steer", "skills")
AWAY = " The server is away. Reconnecting… "
SEND_HINT = "Send a message, or / for commands"
VIEWER_HINT = "You are a viewer here, so you can only watch"
KEYS = """

/attach FILE... sends files with the next message, and /unattach takes them off.
Enter sends. Ctrl-J starts a new line. Up and Down recall what you sent.
Tab leads to an approval. Esc stops the run. Ctrl-O unfolds and folds.
PgUp and PgDn scroll. Ctrl-] detaches, and the work goes on."""


class Attached(App[RoostError]):
    """Shows a session, and exits with the refusal that ended it, if one did."""

    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False

    def __init__(
        self, transport: Transport, session_id: str, me: str, commands: dict[str, str]
    ) -> None:
        super().__init__()
        self.theme = "ansi-dark"  # The terminal's own colours, light or dark.
        self.feed = Feed(transport, session_id, me)
        self._transport = transport
        self._me = me
        self._commands = commands | files.COMMANDS
        self._files: list[Attachment] = []
        self._attached = Lines()
        self._pane = Pane("conversation")
        self._composer = Composer(self._takes_key)
        self._card = ApprovalCard(self._composer, self._decide)
        self._activity = Lines()
        self._choices = Lines()
        self._settings = Lines()
        self._prompt = HorizontalGroup(Static("›", id="mark"), self._composer, id="prompt")  # noqa: RUF001
        self._menu: Menu | None = None
        self._completing = ""
        self._is_stale = asyncio.Event()
        self._in_order = asyncio.Lock()
        self._is_paging = False

    def compose(self) -> ComposeResult:
        yield from (self._pane, self._card, self._activity, self._attached, self._prompt)
        yield from (self._choices, self._settings)

    def on_mount(self) -> None:
        self._prompt.border_subtitle = " Ctrl-O unfolds · Ctrl-] detaches "
        self._composer.focus()
        self.run_worker(self._paint_always())
        self.run_worker(self._follow(self.feed), group="feed", exclusive=True)
        self.set_interval(SPIN_SECONDS, self._spin)

    def on_pane_moved(self) -> None:
        self._is_stale.set()

    def on_text_area_changed(self) -> None:
        self._complete()
        self._is_stale.set()

    async def _follow(self, feed: Feed) -> None:
        try:
            self._composer.sent[:0] = await feed.open()
            self._pane.show(feed.timeline.blocks)
            await feed.follow(self._is_stale.set)
        except RoostError as error:
            self.exit(error)

    async def _paint_always(self) -> None:
        """Paints changes, and leaves most of the time to the keyboard however fast they come."""
        while True:
            self._is_stale.clear()
            start = time.monotonic()
            self._paint()
            await asyncio.sleep(max(FRAME_SECONDS, 2 * (time.monotonic() - start)))
            await self._is_stale.wait()

    def _paint(self) -> None:
        feed, now = self.feed, self.feed.status
        self._pane.lay_out()
        if self._pane.is_near_start and feed.older and feed.is_connected and not self._is_paging:
            self._is_paging = True
            self.run_worker(self._page_back())
        can_send = now is None or now.can_send
        self._card.ask(now.approvals if now else [])
        self._card.paint(can_send)
        self._spin()
        self._attached.display = bool(self._files)
        self._attached.put(line(("  Attached  ", "dim"), (files.names_of(self._files), "cyan")))
        self._choices.display, self._settings.display = bool(self._menu), not self._menu
        if self._menu:
            self._choices.put(self._menu.drawn())
        elif now:
            self._settings.put(settings_line(now, self.size.width - 2))
        hints = {"deny": "Say why not", "allow_once": "Your answer"}
        usual = SEND_HINT if can_send else VIEWER_HINT
        self._composer.placeholder = hints.get(self._card.writing or "", usual)
        below = f" ↓ {self._pane.below:,} more lines " if self._pane.below else ""
        title = below if feed.is_connected else AWAY
        if title != (self._prompt.border_title or ""):
            self._prompt.border_title = title
        self._prompt.set_class(not feed.is_connected, "away")

    def _spin(self) -> None:
        if now := self.feed.status:
            self._activity.put(activity_lines(now, self._me))

    async def _page_back(self) -> None:
        try:
            await self.feed.fetch_page()
        except RoostError:  # The stream tells of it, and ends or reconnects.
            await asyncio.sleep(1)
        self._is_paging = False
        self._is_stale.set()

    def _takes_key(self, key: str) -> bool:
        self._is_stale.set()
        is_quit = key in ("ctrl+c", "ctrl+d") and not self._composer.text
        if is_quit or key == "ctrl+right_square_bracket":
            self.exit()
            return True
        self._complete()  # Keys can come faster than the news of what they changed.
        if self._menu and self._menu_takes(self._menu, key):
            return True
        now = self.feed.status
        if now and now.can_send and self._card.takes_key(key):
            return True
        actions: dict[str, Callable[[], object]] = {
            "enter": self._send,
            "escape": self._stop,
            "ctrl+c": self._composer.take,
            "ctrl+o": lambda: self.feed.timeline.unfold(not self.feed.timeline.is_open),
            "pageup": partial(self._pane.turn_page, -1),
            "pagedown": partial(self._pane.turn_page, 1),
            "ctrl+end": partial(self._pane.show, self._pane.blocks),
        }
        if action := actions.get(key):
            action()
        return action is not None

    def _menu_takes(self, menu: Menu, key: str) -> bool:
        if key in ("up", "down"):
            menu.move(1 if key == "down" else -1)
            return True
        if key == "tab" and self._completing:
            self._composer.put(f"{menu.options[menu.at or 0].label} ")
        elif key == "enter":
            menu.pick()
        elif self._completing and key != "escape":
            return False
        self._menu = None
        return key in ("tab", "enter", "escape")

    def _complete(self) -> None:
        text = self._composer.text
        is_new_message = not (self._card.writing or self._composer.is_recalled)
        typed = text if is_new_message and re.fullmatch(r"/\w*", text) else ""
        if typed == self._completing:
            return
        self._completing = typed
        names = [name for name in self._commands if typed and name.startswith(typed[1:].lower())]
        names.sort(key=lambda name: name != typed[1:])
        options = [Option(f"/{n}", partial(self._send, f"/{n}"), self._commands[n]) for n in names]
        self._menu = Menu(options) if options else None

    def _send(self, completed: str = "") -> None:
        if completed == "/attach":  # It is of no use without names.
            return self._composer.put("/attach ")
        if completed:
            self._composer.put(completed)
        if (text := self._composer.take()).strip() or self._files:
            self._pane.show(self._pane.blocks)
            self._attempt(partial(self._deliver, text.rstrip()), text)

    async def _deliver(self, text: str) -> None:
        """Acts on what was typed. The files stay attached until a run has them."""
        command = COMMAND.fullmatch(text)
        name, words = (command[1].lower(), command[2] or "") if command else ("", "")
        if name == "attach":
            self._files += await asyncio.to_thread(files.read_files, words, len(self._files))
        elif name == "unattach":
            self._files = []
        elif command:
            await self._command(text, self._files if words and name in WITH_MESSAGE else [])
        elif text or self._files:
            await self.feed.send(text or f"Attached: {files.names_of(self._files)}", self._files)
            self._files = []

    async def _command(self, text: str, attached: Sequence[Attachment] = ()) -> None:
        feed = self.feed
        path = route("/v1/sessions/{}/commands", feed.session_id)
        body = {"text": text, "attachments": [file.model_dump() for file in attached]}
        reply = CommandReply.model_validate(await self._transport.request("POST", path, body))
        if attached:
            self._files = []
        if reply.session_id != feed.session_id:
            self.feed = Feed(self._transport, reply.session_id, self._me)
            self.run_worker(self._follow(self.feed), group="feed", exclusive=True)
        elif reply.text:
            self._show(text, reply)
        if reply.draft and not self._composer.text:
            self._composer.put(reply.draft)

    def _show(self, command: str, reply: CommandReply) -> None:
        options = [
            Option(one["label"], partial(self._attempt, partial(self._command, one["command"])))
            for one in reply.choices
        ]
        # A picker must not take the Enter of something that was typed meanwhile.
        if options and not self._composer.text:
            current = (n for n, option in enumerate(options) if option.label.startswith("✓"))
            self._completing, self._menu = "", Menu(options, next(current, None))
            if "\n" not in reply.text:
                self._menu.title = reply.text
                return
        self.feed.timeline.add(TurnBlock(command, "", "blue"))
        text = reply.text + KEYS if command == "/help" else reply.text
        self._note((text, None), is_apart=False)
        if reply.code:
            self.feed.timeline.add(Diff(reply.code, most=400))

    def _stop(self) -> None:
        now = self.feed.status
        if not (now and now.can_send):
            return
        if now.runs:
            self._attempt(partial(self._transport.cancel, now.runs[0].run_id))
        elif now.open_tasks:
            self._attempt(partial(self._command, "/cancel"))

    def _decide(self, approval: Approval, decision: Decision, answer: str | None) -> None:
        self._attempt(partial(self._transport.decide, approval.approval_id, decision, answer))

    def _attempt(self, work: Callable[[], Awaitable[object]], typed: str = "") -> None:
        """Does work in turn, so that messages keep their order. What is refused is not lost."""

        async def attempt() -> None:
            try:
                async with self._in_order:
                    await work()
            except RoostError as error:
                if error.code != "run_ended":
                    self._note((str(error), "red"))
                if typed and not self._composer.text:
                    self._composer.put(typed)
            self._is_stale.set()

        self.run_worker(attempt())

    def _note(self, words: Line, is_apart: bool = True) -> None:
        self.feed.timeline.add(Note([words], is_apart))
