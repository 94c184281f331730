"""Declares a webhook as the configuration defines it."""

from pydantic import Field

from roost.core.base import Settings
from roost.core.settings.triggers import Id, Prompt


class Webhook(Settings):
    """Starts a run for each signed delivery to /v1/webhooks/ID."""

    id: Id
    """The webhook's name in its route: up to 64 letters, digits, `-` and `_`."""
    agent: str
    """An agent of this file, but no root agent. Outside the default namespace it is NAMESPACE:ID.
    """
    secret: str = Field(repr=False)
    """What the sender signs with, as `${NAME}` or `${secret:NAME}`. It has 8 characters or more."""
    message: Prompt
    """What the agent is to do, in up to 32,000 characters. The payload follows it."""
    events: list[str] | None = Field(None, min_length=1)
    """The events that start a run, each as EVENT or EVENT.ACTION, such as `push` or
    `issues.opened`. The default is all but `ping`."""

    def takes(self, event: str, action: str | None) -> bool:
        if self.events is None:
            return event != "ping"
        return event in self.events or (action is not None and f"{event}.{action}" in self.events)
