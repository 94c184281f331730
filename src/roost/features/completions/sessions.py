"""Turns a request into a run, in the session that its history matches."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from roost.core.base import Json
from roost.core.messages import Block, Message, Text
from roost.core.rows import CompletionRow, RunRow
from roost.core.run import MAX_ATTACHMENTS, MAX_MESSAGE_CHARACTERS, Run, RunOptions, too_large
from roost.core.runtime import Outcome
from roost.core.settings.config import ResolvedAgent
from roost.engine.engine import Caller, Engine
from roost.engine.feature import Feature
from roost.engine.runs.submit import Submission
from roost.features.completions import history, queries
from roost.features.completions.answer import CompletionText, finish_reason
from roost.features.completions.queries import Match
from roost.features.completions.request import ChatMessage
from roost.store import events, locks
from roost.store.checkpoints import Checkpoints
from roost.store.db.database import Database
from roost.store.db.statements import lock

LATEST_RETRY = "retry/latest"


class AnswerTaken(Exception):
    """Says that another request has gone on from the same answer."""


class Previous(NamedTuple):
    """Holds the run that a request names as the one to go on from."""

    run_id: str
    match: Match | None
    """None if its session cannot be gone on in."""
    said: Callable[[], Awaitable[list[ChatMessage]]]
    """Reads the conversation up to its answer, for a new session."""


@dataclass(frozen=True)
class Question:
    """Holds what a request asks, in either format."""

    dialogue: list[ChatMessage]
    instructions: str
    output_schema: Json | None
    previous: Previous | None = None
    """With one, `dialogue` is only what follows it."""
    on_store: Callable[[Connection, RunRow], None] | None = None
    kind: str = ""
    """Its format, unless that is the chat's. A request is never a retry of one in another."""


@dataclass(frozen=True, kw_only=True)
class Completion(Submission):
    """Asks for a run, unless the request is a retry of one that has made it."""

    asked: str
    retry_timeout: float | None
    server_started_at: float

    def earlier(self, connection: Connection) -> RunRow | None:
        if self.idempotency_key:
            return super().earlier(connection)
        lock(connection, locks.of_key(self.sender.name, self.asked))
        request = connection, self.asked, self.fingerprint
        if self.retry_timeout is None:  # Not every client marks its retries.
            return queries.orphaned(*request, self.server_started_at)
        return queries.retried(*request, self.retry_timeout)


@dataclass(frozen=True)
class Completions(Feature):
    """Remembers which run answered which history, so that a chat stays in one session."""

    database: Database
    checkpoints: Checkpoints

    async def submit(
        self,
        caller: Caller,
        resolved: ResolvedAgent,
        question: Question,
        chat: list[object],
        key: str | None,
        retry_timeout: float | None,
    ) -> RunRow:
        """Starts the request's run. `chat` is whatever the client says about whose chat this is."""
        agent, dialogue, instructions = resolved.agent, question.dialogue, question.instructions
        previous, schema = question.previous, question.output_schema
        if len(instructions) > MAX_MESSAGE_CHARACTERS:
            raise too_large(
                f"System messages may have {MAX_MESSAGE_CHARACTERS:,} characters at most"
            )
        scope = history.digest(caller.principal.name, agent.address, chat)
        if previous:
            scope = history.digest(scope, previous.run_id)
        asked, told = history.identify(scope, dialogue), history.digest(instructions)
        rest = [one for one in (schema, question.kind) if one]

        async def accept(before: Match | None, retold: list[Block], new: list[Block]) -> RunRow:
            is_changed = before.completion.instructions != told if before else bool(instructions)
            lead = [_instructions(instructions, before is not None)] if is_changed else []
            had_more = bool(before and before.completion.has_more)
            row = CompletionRow(
                run_id="",  # It has none until it is stored.
                asked=asked,
                instructions=told,
                follows=before.completion.run_id if before else None,
                has_more=had_more or not agent.kind.is_own_loop,
            )

            def store(connection: Connection, run: RunRow) -> None:
                queries.add(connection, row._replace(run_id=run.id))
                if question.on_store:
                    question.on_store(connection, run)

            completion = Completion(
                resolved,
                caller.principal,
                Message(role="user", content=[*lead, *retold, *new]),
                RunOptions(approvals=agent.approvals, output_schema=schema),
                before.session_id if before else None,
                idempotency_key=key,
                fingerprint=history.digest(asked, told, dialogue[-1].text, *rest),
                title=history.as_typed(dialogue[-1]),
                precondition=partial(_take, row.follows),
                on_store=store,
                asked=asked,
                retry_timeout=retry_timeout,
                server_started_at=caller.engine.started_at,
            )
            return await caller.engine.accept(caller.marked(completion))

        for cut in [] if previous else history.cuts(scope, dialogue):
            if before := await self.database.read(partial(_match, cut=cut, told=told)):
                with suppress(AnswerTaken):
                    return await accept(before, [], history.content(cut.new))
        earlier, latest = history.split(dialogue, "user")
        new = history.content(latest)
        room = MAX_ATTACHMENTS + 1 - len(new)
        if previous:
            if previous.match:
                with suppress(AnswerTaken):
                    return await accept(previous.match, history.retell(earlier, room), new)
            earlier = await previous.said() + earlier
        retold = [] if agent.has_one_session else history.retell(earlier, room)
        return await accept(None, retold, new)

    async def finish(self, engine: Engine, row: RunRow, answer: CompletionText) -> Run:
        """Stores the ended run's answer. Call it before the client has all of it and asks again."""
        run = await engine.outcome(row.id)

        def write(connection: Connection) -> None:
            lock(connection, locks.of_session(row.session_id))
            if finish_reason(run):
                said = history.digest(history.bare(answer.text()))
                queries.answer(connection, run.run_id, said, answer.used_tools)
            elif not run.num_turns:
                queries.give_back(connection, run.run_id)

        await self.database.write(write, exclusive=False)
        return run

    async def note_retry(self, run: RunRow, retry_id: str) -> None:
        """Stores which retry waits for the run, so that no earlier try cancels it."""
        call = run.session_id, run.id, LATEST_RETRY, Outcome(text=retry_id)
        await self.database.write(lambda c: self.checkpoints.add_call(c, *call))

    async def latest_retry(self, run: RunRow) -> str | None:
        call = run.session_id, run.id, LATEST_RETRY
        latest = await self.database.read(lambda c: self.checkpoints.call(c, *call))
        return latest.text if latest else None


def _take(follows: str | None, connection: Connection) -> None:
    if follows and not queries.take(connection, follows):
        raise AnswerTaken


def _match(connection: Connection, cut: history.HistorySplit, told: str) -> Match | None:
    """Gives the completion that this history ends with, unless it could be another chat's."""
    alike = [
        row
        for row in queries.alike(connection, cut.asked, history.digest(cut.answer))
        if row.completion.answer or _so_far(connection, row).startswith(cut.answer)
    ]
    alike = [row for row in alike if row.completion.instructions == told] or alike
    # Sessions that hold nothing but this history can stand in for one another.
    differ = (
        row.completion.has_more or not row.completion.answer or row.completion.instructions != told
        for row in alike
    )
    if len(alike) > 1 and any(differ):
        return None
    return next((row for row in alike if not row.completion.taken), None)


def _so_far(connection: Connection, row: Match) -> str:
    """Gives the most that a client which left early can have received."""
    answer, last = CompletionText(deltas=True), 0
    while batch := events.after(connection, row.number, last):
        answer.feed(batch)
        last = batch[-1].id
    return history.bare(answer.text())


def _instructions(text: str, replaces: bool) -> Text:
    whose = "From the user's chat program" + (", in place of its earlier ones" if replaces else "")
    return Text(text=f"<instructions>\n{whose}:\n{text or '(none)'}\n</instructions>\n\n")
