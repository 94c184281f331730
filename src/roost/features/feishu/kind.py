"""Describes Feishu to the channels' core."""

import json
import re

from roost.features.channels.kind import ChannelKind, Question
from roost.features.feishu.needs import MESSAGE_EVENT, PRESS_CALLBACK, SCOPES
from roost.features.feishu.settings import FEISHU_URL, LARK_URL, Feishu

PERMISSIONS = {"scopes": {"tenant": [scope.name for scope in SCOPES], "user": []}}


class FeishuKind(ChannelKind):
    name = "feishu"
    title = "Feishu"
    channel_class = "roost.features.feishu.channel:FeishuChannel"
    first_steps = f"""\
1. At {FEISHU_URL}/app, or for Lark at {LARK_URL}/app, create a custom app.
2. Under Add Features, add Bot.
3. Under Permissions & Scopes, choose the batch import, and paste this:

{json.dumps(PERMISSIONS, indent=2)}

4. Under Version Management & Release, publish a version. Make it available to all who will use it.
5. Credentials & Basic Info shows the App ID and the App Secret."""
    questions = (
        Question("appId", "The App ID (cli_…)"),
        Question("appSecret", "The App Secret", secret="FEISHU"),
        Question("apiUrl", f"The API's address (for Lark, {LARK_URL})", default=FEISHU_URL),
    )
    last_steps = f"""\
The console saves the next steps only while `roost serve` runs. Under Events & Callbacks:
6. In Event Configuration, choose the persistent connection, and add {MESSAGE_EVENT}.
7. In Callback Configuration, choose it too, and add {PRESS_CALLBACK}. Buttons need that.
8. Publish a new version, and run `roost doctor`."""

    def problem(self, settings: Feishu) -> str | None:
        if re.fullmatch(r"cli_\w+", settings.app_id, re.ASCII):
            return None
        return "`channels.feishu.appId` is not an App ID, which starts with cli_."


KIND = FeishuKind()
