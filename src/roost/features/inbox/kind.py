"""Declares `runtime: inbox`."""

from typing import TYPE_CHECKING

from roost.core.errors import RoostError
from roost.core.permissions.policy import Policy
from roost.core.settings.agent import Agent, settings_other_than
from roost.core.settings.config import ResolvedAgent
from roost.core.settings.kinds import RuntimeKind

if TYPE_CHECKING:
    from roost.core.messages import Message
    from roost.core.run import RunOptions

OUTSIDE = (
    "Its worker runs outside Roost, so no budget, tool list or permission mode holds for it, "
    "and what it spends is not counted."
)


class InboxKind(RuntimeKind):
    name = "inbox"
    description = "An outside program, which pulls its tasks"
    # All else is up to the worker, which Roost neither starts nor watches.
    not_taken = settings_other_than("delegates", "output_schema")
    is_external = pulls_tasks = True
    why_no_switch = "With runtime inbox, only the worker chooses what does the work."
    why_not_on_host = "An inbox belongs on the hub, where its worker pulls from."

    def why_not_taken(self, runtime: str) -> str:
        return "cannot hold for runtime inbox, whose worker runs outside Roost. Remove it."

    def unenforceable(self, agent: Agent, policy: Policy) -> str | None:
        if policy.mode == agent.permission_mode:
            return None
        return f"The permission mode {policy.mode} cannot hold for {agent.address}. {OUTSIDE}"

    def refusal(self, agent: Agent, options: "RunOptions", message: "Message") -> RoostError | None:
        if options.budget and options.budget.model_dump(exclude_none=True):
            why = f"A budget cannot hold for {agent.address}: its model calls do not pass Roost."
            return RoostError(f"{why} Send the task without one.", "unenforceable")
        if any(block.type == "file" for block in message.content):
            why = "An inbox holds only text. Send the task without images or PDFs."
            return RoostError(why, "unsupported_attachment", 415)
        return None

    def caveats(self, found: ResolvedAgent) -> list[str]:
        return [OUTSIDE]


KINDS = [InboxKind()]
