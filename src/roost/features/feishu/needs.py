"""Lists the scopes and the subscriptions that the app needs."""

from typing import NamedTuple

MESSAGE_EVENT = "im.message.receive_v1"
PRESS_CALLBACK = "card.action.trigger"
OWN_SETTINGS_SCOPE = "application:application:self_manage"


class Scope(NamedTuple):
    name: str
    purpose: str
    instead: tuple[str, ...] = ()
    """Each of these does as well."""
    is_optional: bool = False


SCOPES = (
    Scope("im:message.p2p_msg:readonly", "hear direct messages", ("im:message.p2p_msg",)),
    Scope(
        "im:message.group_at_msg:readonly",
        "hear mentions",
        ("im:message.group_at_msg", "im:message.group_msg"),
    ),
    Scope("im:message:send_as_bot", "answer", ("im:message",)),
    Scope("im:message:readonly", "read files and quoted messages", ("im:message",)),
    Scope("im:resource", "send files", ("im:resource:upload",)),
    Scope("im:message.group_msg", "follow a group's thread without mentions", is_optional=True),
    Scope(OWN_SETTINGS_SCOPE, "check its subscriptions", is_optional=True),
    Scope("contact:contact.base:readonly", "look up who asks to be paired", is_optional=True),
    Scope("contact:user.base:readonly", "read that person's name", is_optional=True),
)
