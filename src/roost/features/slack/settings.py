"""Declares Slack's settings."""

from pydantic import Field

from roost.core.settings.channel import ChannelSettings


class Slack(ChannelSettings):
    """Names the Slack app through which Roost connects, over Socket Mode."""

    bot_token: str = Field(min_length=1, repr=False)
    """The Bot User OAuth Token (`xoxb-…`), from the app's OAuth & Permissions. It goes only to
    `apiUrl` and to hosts under slack.com and slack-gov.com."""
    app_token: str = Field(min_length=1, repr=False)
    """An app-level token (`xapp-…`) with `connections:write`, from the app's Basic Information."""
    api_url: str = "https://slack.com/api"
    """The address of Slack's Web API."""
