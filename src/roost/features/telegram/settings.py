"""Declares Telegram's settings."""

from pydantic import Field

from roost.core.settings.channel import ChannelSettings


class Telegram(ChannelSettings):
    """Names the Telegram bot that Roost polls. No other program may poll it or set a webhook."""

    token: str = Field(min_length=1, repr=False)
    """The bot's token from BotFather, usually written as `${secret:NAME}`."""
    api_url: str = "https://api.telegram.org"
    """The address of the Bot API. The token goes only there, and no redirect is followed."""
