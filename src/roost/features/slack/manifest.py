"""Declares the Slack app that Roost needs, and says what an existing app lacks of it."""

from collections.abc import Collection, Iterator

from roost.core.base import Json

COMMAND = "/roost"
SCOPES = {
    "app_mentions:read": "hear a mention",
    "channels:history": "follow a thread in a public channel",
    "chat:write": "answer",
    "commands": f"offer {COMMAND}",
    "files:read": "read a file",
    "files:write": "send a file",
    "groups:history": "follow a thread in a private channel",
    "im:history": "hear a direct message",
    "im:write": "write to a person first",
    "mpim:history": "follow a thread in a group message",
    "users:read": "show who asks to be paired",
}
# Each event, and the scope without which Slack does not send it.
EVENTS = {
    "app_mention": "app_mentions:read",
    "message.channels": "channels:history",
    "message.groups": "groups:history",
    "message.im": "im:history",
    "message.mpim": "mpim:history",
}
MANIFEST = {
    "display_information": {"name": "Roost", "description": "Your AI agents"},
    "features": {
        "bot_user": {"display_name": "roost", "always_online": True},
        "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
        "slash_commands": [
            {"command": COMMAND, "description": "Give Roost a command", "usage_hint": "help"}
        ],
    },
    "oauth_config": {"scopes": {"bot": list(SCOPES)}},
    "settings": {
        "socket_mode_enabled": True,
        "interactivity": {"is_enabled": True},
        "event_subscriptions": {"bot_events": list(EVENTS)},
    },
}


def missing_scopes(granted: Collection[str]) -> Iterator[str]:
    for scope, purpose in SCOPES.items():
        if scope not in granted:
            event = "".join(f", which {one} needs" for one in EVENTS if EVENTS[one] == scope)
            yield (
                f"The bot lacks the scope {scope}{event}, so it cannot {purpose}. "
                "Add the scope under OAuth & Permissions, and install the app again."
            )


def missing_settings(manifest: Json) -> Iterator[str]:
    """Says what an app's own manifest lacks, apart from scopes, which only a token proves."""
    settings, features = manifest.get("settings", {}), manifest.get("features", {})
    subscribed = settings.get("event_subscriptions", {}).get("bot_events", [])
    for event, scope in EVENTS.items():
        if event not in subscribed:
            yield (
                f"The app is not subscribed to {event}, so it cannot {SCOPES[scope]}. "
                "Add that bot event under Event Subscriptions."
            )
    if not settings.get("socket_mode_enabled"):
        yield "Socket Mode is off, so nothing arrives. Turn it on under Socket Mode."
    if not settings.get("interactivity", {}).get("is_enabled"):
        yield "Buttons do not work. Turn on Interactivity, under Interactivity & Shortcuts."
    home = features.get("app_home", {})
    if not home.get("messages_tab_enabled") or home.get("messages_tab_read_only_enabled"):
        yield "Nobody can write to the bot. Under App Home, allow messages from the Messages Tab."
