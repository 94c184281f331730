"""Performs the runs of every agent that speaks ACP."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack, aclosing
from functools import partial
from hashlib import sha256
from pathlib import Path

from roost.core.base import Json
from roost.core.errors import RunFailed
from roost.core.events import Event, Init, Notice
from roost.core.messages import Block, Text, clip
from roost.core.runtime import Context, Turn
from roost.gateway.server import Gateway
from roost.providers.calls import ProviderError
from roost.providers.client import ModelClient
from roost.providers.errors import Outage
from roost.runtimes.acp import prompt_content
from roost.runtimes.acp.calls import engine_tools
from roost.runtimes.acp.conversation import AcpConversation
from roost.runtimes.acp.journal import AcpJournal, continuation, may_repeat, settle_open_calls
from roost.runtimes.acp.process import AgentProcess, Pool, settings_of
from roost.runtimes.acp.profiles.base import own_server
from roost.runtimes.acp.prompt import AcpPrompt
from roost.sandbox.launcher import Launcher
from roost.tools.base import encodable
from roost.tools.files import images
from roost.tools.skills import Skill, find_skills

SHORT_RECAP_CHARACTERS = 2000


class AcpRuntime:
    def __init__(self, home: Path, launcher: Launcher, models: ModelClient) -> None:
        self._home = home
        self._launcher = launcher
        self._gateway_server = Gateway(models)
        self._pool = Pool()
        self._first_start: defaultdict[tuple[Path, str], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._started: set[tuple[Path, str]] = set()

    async def run(self, turn: Turn, context: Context) -> AsyncGenerator[Event, None]:
        journal = AcpJournal(turn, context)
        if journal.state.is_answered:
            return
        await settle_open_calls(journal)
        skills, warnings = await find_skills(turn) if turn.policy.offers("Skill") else ([], [])
        converse = partial(self._converse, turn, journal, skills, warnings)
        async with aclosing(_answer_or_repair(turn, journal, converse)) as events:
            async for event in events:
                yield event

    async def _converse(
        self,
        turn: Turn,
        journal: AcpJournal,
        skills: list[Skill],
        warnings: list[str],
        recap: str | None,
    ) -> AsyncGenerator[Event, None]:
        """Has one process answer. With `recap`, it is a trial of a new conversation."""
        context, resume = journal.context, journal.state.conversation
        settings = settings_of(turn, skills)
        warm = await self._pool.take(turn.session_id, settings, resume, journal.last_run)
        process = warm or AgentProcess(turn, skills, self._launcher)
        process.runs.add(turn.run_id)
        try:
            with ExitStack() as stack:
                if not warm:
                    await process.open_gateway(turn, self._gateway_server)
                gateway, refusal = process.gateway, process.profile.refusal
                usage = (
                    stack.enter_context(gateway.serving(turn, context, refusal))
                    if gateway
                    else None
                )
                if usage:
                    journal.count_on(usage)
                    usage.outage = Outage(bool(turn.agent.fallback), is_brief=recap is not None)
                servers, turn = (
                    list(turn.agent.mcp_servers),
                    engine_tools.with_server(turn, gateway),
                )
                if not warm:
                    await self._start(process, turn, resume)
                    warnings = warnings + process.conversation.warnings
                prompt = AcpPrompt(turn, process, skills, journal, usage)
                prompt.send(await _content(turn, process.conversation, journal, recap))
                # While the agent is already at work.
                context.record(_init(process.conversation, skills, servers))
                for warning in warnings if recap is None else []:  # A trial would repeat them.
                    context.record(Notice(message=encodable(warning)))
                if gateway:
                    gateway.refusals.send_to(context.record)
                async with aclosing(prompt.answer()) as events:
                    async for event in events:
                        yield event
        finally:
            await self._pool.give_back(process)

    async def close(self) -> None:
        """Stops the idle processes. One that is in a run is stopped when the run ends."""
        await self._pool.close()
        await self._gateway_server.close()

    async def _start(self, process: AgentProcess, turn: Turn, resume: str | None) -> None:
        """Starts an agent's first process alone, since OpenCode fails if two make its database."""
        place = turn.home, turn.agent.runtime_name
        async with self._first_start[place]:
            if place not in self._started:
                await process.start(turn, self._home, resume)
                self._started.add(place)
                return
        await process.start(turn, self._home, resume)


def _init(conversation: AcpConversation, skills: list[Skill], servers: list[str]) -> Init:
    profile, turn = conversation.profile, conversation.start.turn
    tools = dict.fromkeys(profile.tools[own] for own in profile.offered(conversation.start))
    has_own = own_server(turn) in conversation.servers
    engines = [tool.name for tool in turn.operations if has_own]
    servers = [name for name in servers if name in conversation.servers]
    return Init(
        tools=[*filter(turn.policy.offers, tools), *(["Skill"] if skills else []), *engines],
        skills=[skill.id for skill in skills if skill.for_model],
        mcp_servers=[{"name": name, "status": "configured"} for name in servers],
        choices=conversation.choices,
    )


async def _content(
    turn: Turn, conversation: AcpConversation, journal: AcpJournal, recap: str | None
) -> list[Json]:
    parts: list[Block] = []
    if conversation.is_new:
        if recap is None and (turn.has_past or turn.checkpoints):
            recap = await journal.context.recap()
        parts += [Text(text=text) for text in (conversation.setup.first_message, recap) if text]
    told, journal.state.memory = journal.state.memory, sha256(turn.memory.encode()).hexdigest()
    if turn.memory and told != journal.state.memory and not conversation.is_new:
        # Some agents keep the system prompt that their conversation began with.
        parts.append(Text(text=turn.memory))
    if conversation.is_new or not journal.is_resumed or may_repeat(journal, conversation.profile):
        parts += turn.message.content
    if journal.is_resumed:
        parts.append(Text(text=continuation(journal)))
    profile, inline_types = conversation.profile, conversation.inline_types
    # Nearly every prompt is short text, for which a thread would cost more than it saves.
    if all(isinstance(part, Text) and "@" not in part.text for part in parts):
        return prompt_content.blocks(turn, profile, inline_types, parts)
    parts = await images.fit(parts)
    return await asyncio.to_thread(prompt_content.blocks, turn, profile, inline_types, parts)


async def _answer_or_repair(
    turn: Turn, journal: AcpJournal, converse: Callable[[str | None], AsyncGenerator[Event, None]]
) -> AsyncGenerator[Event, None]:
    """Yields the answer. `converse` takes a new conversation's recap, or None for the old one.

    An agent keeps its history to itself, so Roost cannot take out a part that the provider refuses.
    It starts anew from less and less of the past, and keeps the first conversation to be answered.
    """
    earlier = journal.state.model_copy()
    try:
        async with aclosing(converse(None)) as events:
            async for event in events:
                yield event
        return
    except RunFailed as failure:
        has_past = earlier.conversation or turn.has_past
        if not (has_past and _may_help(failure, turn, journal)):
            raise
        refusal = failure
    whole = await journal.context.recap()
    for recap in _recaps(whole, tried=None if earlier.conversation else whole):
        journal.state.conversation = None
        try:
            async with aclosing(converse(recap)) as events:
                async for event in events:
                    yield event
        except RunFailed as failure:
            if _may_help(failure, turn, journal):
                continue
            if not journal.state.has_acted and journal.state.turns == 0:
                refusal = failure
                break
            journal.context.record(Notice(message=_warning(refusal, recap)))
            raise
        journal.context.record(Notice(message=_warning(refusal, recap)))
        return
    # Nothing shows that the history was the cause, so it stays.
    journal.state.conversation, journal.state.cost_usd = earlier.conversation, earlier.cost_usd
    await journal.write()
    raise refusal


def _may_help(failure: RunFailed, turn: Turn, journal: AcpJournal) -> bool:
    """Says whether a new conversation may help. It is safe only before the first tool call."""
    if not isinstance(failure, ProviderError) or journal.is_resumed or journal.state.has_acted:
        return False
    if failure.kind == "transient":  # Servers also answer 500 to input that they cannot take.
        return failure.provider_status == 500 and not turn.agent.fallback
    return failure.kind != "quota" and failure.provider_status != 401


def _recaps(whole: str, tried: str | None) -> list[str]:
    """Lists the recaps to start from, in order. The last is empty."""
    found = dict.fromkeys([whole, clip(whole, SHORT_RECAP_CHARACTERS), ""])
    return [recap for recap in found if recap != tried]


def _warning(refusal: RunFailed, recap: str) -> str:
    kept = "from a recap, with no files and shortened texts" if recap else "without any of it"
    return f"The provider refused this session's history, so the agent goes on {kept}. {refusal}"
