"""Keeps a session's one checkpoint, and resumes from it a run whose agent was lost."""

import json

from pydantic import BaseModel

from roost.core.events import Event, ToolOutput, ToolResult
from roost.core.messages import clip
from roost.core.runtime import INTERRUPTED, Call, Context, Turn
from roost.gateway.run_usage import RunUsage
from roost.runtimes.acp.profiles.base import Profile

TO_REPEAT = "The call was allowed, but the agent was restarted before it ran."
QUOTED_INPUT_CHARACTERS = 2000
QUOTED_TEXT_CHARACTERS = 20_000
AFTER_LOSS = (
    "Please continue. If you were writing a message, nobody saw it: write it from its start."
)
AFTER_STOP = (
    "Please continue with its very next character, even if that is a space. Repeat nothing, and "
    "do not mention the restart."
)


class AcpState(BaseModel):
    runtime: str
    conversation: str | None = None
    run: str | None = None
    """The last run whose prompt the agent has taken up."""
    corrections: int = 0
    """How often that run had been asked for a better answer."""
    is_answered: bool = False
    has_acted: bool = False
    """That run has made a tool call."""
    memory: str = ""
    """A digest of the notes that the conversation was last told."""
    unfinished: str = ""
    """The start of the message that the agent was writing when its host stopped."""
    cost_usd: float = 0
    """What the agent last reported for the whole conversation."""
    turns: int = 0
    """The model calls that count towards that run's `maxTurns`."""
    asked: dict[str, Call] = {}
    """The calls that wait for a verdict, and so have not run."""
    started: dict[str, Call] = {}
    """The other calls that have no result yet."""
    granted: list[Call] = []
    """Allowed by a person while the agent was gone. Each is good for one repeat."""
    news: list[str] = []
    """What became of the calls that a restart left open, in words for the model."""
    versions: dict[str, str] = {}
    """By its real path, the version of each file that the agent has last seen."""


class AcpJournal:
    def __init__(self, turn: Turn, context: Context) -> None:
        runtime, last = turn.agent.runtime_name, turn.checkpoints[-1] if turn.checkpoints else {}
        self.context = context
        self._usage: RunUsage | None = None
        self.state = (
            AcpState(**last) if last.get("runtime") == runtime else AcpState(runtime=runtime)
        )
        self.last_run = self.state.run
        is_same_run = self.state.run == turn.run_id
        self.is_resumed = is_same_run and self.state.corrections == turn.corrections
        if not self.is_resumed:
            kept = self.state.model_dump(include={"conversation", "versions", "cost_usd", "memory"})
            kept["turns"] = self.state.turns if is_same_run else 0
            self.state = AcpState(runtime=runtime, corrections=turn.corrections, **kept)

    def count_on(self, usage: RunUsage) -> None:
        """Has `usage` go on from the stored count of turns, and each write store its count."""
        self._usage, usage.earlier_turns = usage, self.state.turns

    async def write(self, *events: Event) -> None:
        if self._usage:
            self.state.turns = self._usage.turns
        await self.context.checkpoint(self.state.model_dump(mode="json"), *events, replace=True)


def result(call: Call, output: str, is_error: bool = True) -> ToolResult:
    shown = ToolOutput(
        tool_use_id=call.id, tool_name=call.tool_name, output=output, is_error=is_error
    )
    return ToolResult(result=shown)


async def settle_open_calls(journal: AcpJournal) -> None:
    """Gives each open call a result in the log, and notes what the agent has to be told."""
    state = journal.state
    for call in list(state.started.values()):
        del state.started[call.id]
        state.news.append(f"{_name(call)} had started. Its outcome is unknown: check first.")
        await journal.write(result(call, INTERRUPTED))
    for call in list(state.asked.values()):
        verdict = await journal.context.approve(call)
        del state.asked[call.id]
        if verdict.allowed and call.kind == "tool":
            state.granted.append(call)
            state.news.append(
                f"{_name(call)} did not run. It is allowed: make it again, unchanged."
            )
            await journal.write(result(call, TO_REPEAT))
        else:
            outcome = "was answered" if verdict.allowed else "did not run"
            state.news.append(f"{_name(call)} {outcome}: {verdict.text}")
            await journal.write(result(call, verdict.text, not verdict.allowed))


def may_repeat(journal: AcpJournal, profile: Profile) -> bool:
    """Says whether to send the message again, since some agents forget one with no answer.

    That is safe while the run has called no tool, which only a known agent is sure to report.
    """
    return profile.is_known and not (journal.state.has_acted or journal.state.news)


def continuation(journal: AcpJournal) -> str:
    request = AFTER_LOSS
    if unfinished := journal.state.unfinished:
        request = f"{delivered(unfinished)}\n{AFTER_STOP}"
    return "\n".join(["You were interrupted by a restart.", *journal.state.news, request])


def _name(call: Call) -> str:
    given = clip(json.dumps(call.input, ensure_ascii=False), QUOTED_INPUT_CHARACTERS)
    return f"Your {call.tool_name} call with {given}"


def delivered(said: str) -> str:
    """Quotes an unfinished message, which some agents leave out of their history."""
    quoted = clip(said, QUOTED_TEXT_CHARACTERS)
    return f"This much of your message has been delivered:\n<delivered>{quoted}</delivered>"
