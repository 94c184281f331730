"""Describes Telegram to the channels' core."""

import re

from roost.features.channels.kind import ChannelKind, Question
from roost.features.telegram.settings import Telegram


class TelegramKind(ChannelKind):
    name = "telegram"
    title = "Telegram"
    channel_class = "roost.features.telegram.channel:TelegramChannel"
    library = "aiogram"
    thread = "topic"
    first_steps = """\
1. In Telegram, send /newbot to @BotFather. It answers with a token.
2. For a topic to each session, turn on topics (threaded mode) in the bot's settings there.
3. For groups, send it /setprivacy and choose Disable, before you add the bot to one."""
    questions = (Question("token", "The bot's token", secret="TELEGRAM_TOKEN"),)

    def problem(self, settings: Telegram) -> str | None:
        if re.fullmatch(r"\d{1,20}:[\w-]+", settings.token, re.ASCII):
            return None
        return "`channels.telegram.token` is not a bot's token. Copy all of it from BotFather."


KIND = TelegramKind()
