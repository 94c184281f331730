"""Sums what a run has done so far from its events and charges."""

from typing import Any

from pydantic import BaseModel, Field

from roost.core.base import omitted
from roost.core.budget import Charge, Usage
from roost.core.events import Assistant, Event, ToolResult, User
from roost.core.messages import Message, ToolReturn
from roost.core.run import UNFINISHED, Landing, State, StepStatus

# The events that make up a transcript.
MESSAGE_TYPES = ("user", "assistant", "tool_result")


class Said(Message):
    sender: str | None = None
    """Who sent it, on a message from outside the session."""


def as_message(event: Event) -> Said:
    """Gives an event of MESSAGE_TYPES as a transcript holds it."""
    if isinstance(event, User | Assistant):
        return Said(**dict(event.message), sender=getattr(event, "sender", None))
    assert isinstance(event, ToolResult)
    result = event.result
    returned = ToolReturn(
        tool_use_id=result.tool_use_id,
        tool_name=result.tool_name,
        content=result.output,
        is_error=result.is_error,
    )
    return Said(role="user", content=[returned])


class Progress(BaseModel):
    text: str = ""
    turns: int = 0
    messages: int = 0
    usage: Usage = Usage()
    model_usage: dict[str, Usage] = Field(default_factory=dict)
    priced_usd: float = 0
    unpriced: bool = False
    api_ms: int = 0
    duration_ms: int = 0
    """Working time, over all attempts."""
    first_token_ms: int | None = None
    """From the run's acceptance to the agent's first output."""
    has_denials: bool = False
    undecided: list[str] = Field(default_factory=list)
    """The tools whose calls were refused for want of a person's decision."""
    warned: list[str] = Field(default_factory=list)
    """The budgets whose warning is in the log."""
    error: str | None = None
    code: str | None = None
    steps: list[StepStatus] | None = omitted()
    landed: Landing | None = omitted()
    output: Any = omitted()
    faults: list[str] | None = omitted()
    """What was wrong with each answer that missed the output schema and was asked for again."""

    @property
    def cost_usd(self) -> float | None:
        return None if self.unpriced else round(self.priced_usd, 10)

    def steps_at(self, state: State) -> list[StepStatus]:
        """Gives a workflow's steps. One that was under way has ended with the run."""
        if state in UNFINISHED:
            return self.steps or []
        ended = {"state": "cancelled" if state == "cancelled" else "failed"}
        return [
            step.model_copy(update=ended) if step.state in ("running", "waiting") else step
            for step in self.steps or []
        ]

    def add_message(self, event: Event) -> None:
        self.messages += 1
        if isinstance(event, Assistant):
            self.turns += 1
            self.text = event.message.text or self.text

    def add_charge(self, charge: Charge) -> None:
        self.usage += charge.usage
        earlier = self.model_usage.get(charge.model)
        self.model_usage[charge.model] = earlier + charge.usage if earlier else charge.usage
        self.priced_usd += charge.usd or 0
        self.unpriced |= charge.usd is None
        self.api_ms += charge.milliseconds
