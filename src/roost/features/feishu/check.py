"""Asks Feishu whether the app is set up as Roost needs it."""

from roost.core.base import Json
from roost.features.channels.channel import Checked, Refused
from roost.features.feishu.api import Api, FeishuRefused, route
from roost.features.feishu.needs import MESSAGE_EVENT, OWN_SETTINGS_SCOPE, PRESS_CALLBACK, SCOPES

GRANTED = 1
NO_BOT = "The app has no bot yet. Under Add Features, add Bot, and publish a version."
NOT_CHECKED = f"Whether the app has {MESSAGE_EVENT} and {PRESS_CALLBACK} could not be checked"
WHILE_CONNECTED = (
    "While `roost serve` runs, choose the persistent connection under Events & Callbacks"
)
NO_EVENT = (
    f"The published app is not subscribed to the event {MESSAGE_EVENT}, so it hears nothing. "
    f"{WHILE_CONNECTED}, Event Configuration. Add the event, and publish a version."
)
NO_CALLBACK = (
    f"The callback {PRESS_CALLBACK} does not come over the connection, so buttons fail. "
    f"{WHILE_CONNECTED}, Callback Configuration. Add the callback, and publish a version."
)


async def find_bot(api: Api) -> Json:
    """Gives the bot's `open_id` and `app_name`."""
    try:
        bot: Json = (await api.call("GET", "bot/v3/info")).get("bot") or {}
    except FeishuRefused as refusal:
        raise Refused(f"{NO_BOT} {refusal}") from None
    if not bot.get("open_id"):
        raise Refused(NO_BOT)
    return bot


async def check_app(api: Api, app_id: str) -> Checked:
    """Opens no connection, which would take messages from a running server."""
    name = (await find_bot(api))["app_name"]
    listed = (await api.call("GET", "application/v6/scopes")).get("scopes") or []
    granted = {
        one["scope_name"]
        for one in listed
        if one["grant_status"] == GRANTED and one.get("scope_type") != "user"
    }
    problems: list[str] = []
    notes: list[str] = []
    for scope in SCOPES:
        if not granted & {scope.name, *scope.instead}:
            (notes if scope.is_optional else problems).append(
                f"The app needs the scope {scope.name} to {scope.purpose}. "
                "Add it under Permissions & Scopes, and publish a version."
            )
    try:
        return Checked(name, problems, notes, await _missing_subscriptions(api, app_id))
    except FeishuRefused as refusal:
        cause = f": {refusal}" if OWN_SETTINGS_SCOPE in granted else "."
        return Checked(name, problems, [*notes, NOT_CHECKED + cause])


async def _missing_subscriptions(api: Api, app_id: str) -> list[str]:
    path = route("application/v6/applications/{}", app_id)
    app, events = (await api.call("GET", path, lang="en_us"))["app"], []
    if published := app.get("online_version_id"):
        version = await api.call("GET", path + route("/app_versions/{}", published), lang="en_us")
        events = [one["event_type"] for one in version["app_version"].get("event_infos") or []]
    callbacks = app.get("callback_info") or {}
    has_callback = PRESS_CALLBACK in (callbacks.get("subscribed_callbacks") or [])
    missing = [] if MESSAGE_EVENT in events else [NO_EVENT]
    if not has_callback or callbacks.get("callback_type") == "webhook":
        missing.append(NO_CALLBACK)
    return missing
