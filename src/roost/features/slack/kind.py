"""Describes Slack to the channels' core."""

import json
import re

from roost.features.channels.kind import ChannelKind, Question
from roost.features.slack.manifest import COMMAND, MANIFEST
from roost.features.slack.settings import Slack

BOT_TOKEN_ADVICE = "Copy the Bot User OAuth Token (xoxb-…) from the app's OAuth & Permissions."
APP_TOKEN_ADVICE = (
    "Under the app's Basic Information, generate an app-level token (xapp-…) "
    "with the scope connections:write."
)


class SlackKind(ChannelKind):
    name = "slack"
    title = "Slack"
    channel_class = "roost.features.slack.channel:SlackChannel"
    library = "slack_sdk"
    command_mark = "!"
    command_hint = (
        f"On Slack, type ! for the slash, as in !status. {COMMAND} status works outside threads."
    )
    first_steps = f"""\
1. At https://api.slack.com/apps, choose Create New App, From a manifest, and paste this:

{json.dumps(MANIFEST, indent=2)}

2. {APP_TOKEN_ADVICE}
3. Under Install App, install it to your workspace. That shows the Bot User OAuth Token (xoxb-…)."""
    questions = (
        Question("appToken", "The app-level token (xapp-…)", secret="SLACK_APP"),
        Question("botToken", "The Bot User OAuth Token (xoxb-…)", secret="SLACK_BOT"),
    )
    last_steps = "To use it in a channel, type /invite @roost there, and then mention it."

    def problem(self, settings: Slack) -> str | None:
        if not re.fullmatch(r"xoxb-[\w-]+", settings.bot_token, re.ASCII):
            return f"`channels.slack.botToken` is not a bot's token. {BOT_TOKEN_ADVICE}"
        if not re.fullmatch(r"xapp-[\w-]+", settings.app_token, re.ASCII):
            return f"`channels.slack.appToken` is not an app-level token. {APP_TOKEN_ADVICE}"
        return None


KIND = SlackKind()
