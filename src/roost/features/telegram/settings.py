"""Declares Telegram's settings."""

from pydantic import Field

from roost.core.settings.channel import ChannelSettings


class Telegram(ChannelSettings):
    token: str = Field(min_length=1, repr=False)
    """From BotFather, usually as ${VARIABLE} or ${secret:NAME}."""
    api_url: str = "https://api.telegram.org"
    """Where the Bot API is."""
