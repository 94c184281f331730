"""Declares Slack's settings."""

from pydantic import Field

from roost.core.settings.channel import ChannelSettings


class Slack(ChannelSettings):
    bot_token: str = Field(min_length=1, repr=False)
    """The Bot User OAuth Token, which starts with xoxb-. Usually ${secret:NAME}."""
    app_token: str = Field(min_length=1, repr=False)
    """An app-level token with connections:write, which starts with xapp-."""
    api_url: str = "https://slack.com/api"
    """Where the Web API is."""
