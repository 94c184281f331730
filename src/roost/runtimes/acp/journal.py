"""The one checkpoint of a session: the agent's conversation, and how far the last run got."""

from pydantic import BaseModel

from roost.core.events import Event
from roost.core.runtime import Call, Context, Turn


class State(BaseModel):
    runtime: str
    conversation: str | None = None
    run: str | None = None
    """The last run whose prompt the agent has taken up."""
    is_answered: bool = False
    asked: dict[str, Call] = {}
    """The calls that wait for a verdict, and so have not run."""
    started: dict[str, Call] = {}
    """The other calls that have no result yet."""
    granted: list[Call] = []
    """Allowed by a person while the agent was gone. Each is good for one repeat."""
    news: list[str] = []
    """What became of the calls that a restart left open, in words for the model."""


class Journal:
    def __init__(self, turn: Turn, context: Context) -> None:
        runtime, last = turn.agent.runtime_name, turn.checkpoints[-1] if turn.checkpoints else {}
        self.context = context
        self.state = State(**last) if last.get("runtime") == runtime else State(runtime=runtime)
        self.is_resumed = self.state.run == turn.run_id
        if not self.is_resumed:
            self.state = State(runtime=runtime, conversation=self.state.conversation)

    async def write(self, *events: Event) -> None:
        await self.context.checkpoint(self.state.model_dump(mode="json"), *events, replace=True)
