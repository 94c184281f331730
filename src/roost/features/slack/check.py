"""Asks Slack whether the app is set up as Roost needs it."""

import os
import re

from roost.features.channels.channel import BadCredentials, Checked, Refused
from roost.features.slack import manifest
from roost.features.slack.api import Api
from roost.features.slack.connection import Socket

CONFIG_TOKEN = "SLACK_CONFIG_TOKEN"
CONFIG_TOKEN_ADVICE = (
    "generate an app configuration token at https://api.slack.com/apps, "
    f"and run `roost doctor` with it in {CONFIG_TOKEN}."
)
NOT_CHECKED = (
    f"The app has to be subscribed to {', '.join(manifest.EVENTS)}. "
    f"Slack does not show that to a bot. To have it checked, {CONFIG_TOKEN_ADVICE}"
)
TWO_APPS = "`botToken` and `appToken` belong to different apps. Copy both from the same one."


async def check_app(api: Api, socket: Socket, app_token: str) -> Checked:
    bot = await api.call("auth.test")
    name, scopes = f"@{bot['user']}", re.findall(r"[\w:.]+", bot.headers.get("X-OAuth-Scopes", ""))
    problems = list(manifest.missing_scopes(scopes))
    try:
        await socket.address()  # Connecting would take messages from a running server.
    except BadCredentials as error:
        problems.append(str(error))
    if "users:read" not in scopes:  # Without it, Slack does not say which app this is.
        return Checked(name, problems)
    app = (await api.call("bots.info", bot=bot["bot_id"]))["bot"]["app_id"]
    if (named := re.match(r"xapp-\d+-(A\w+)-", app_token)) and named[1] != app:
        problems.append(TWO_APPS)
    if config_token := os.environ.get(CONFIG_TOKEN, "").strip():
        return Checked(name, problems + await _check_manifest(api, app, config_token))
    return Checked(name, problems, [NOT_CHECKED])


async def _check_manifest(api: Api, app: str, token: str) -> list[str]:
    try:
        exported = await api.call("apps.manifest.export", token, app_id=app)
    except Refused as refusal:
        problem = f"The app's subscriptions cannot be read ({refusal})."
        return [f"{problem} A token lasts 12 hours: {CONFIG_TOKEN_ADVICE}"]
    return list(manifest.missing_settings(exported["manifest"]))
