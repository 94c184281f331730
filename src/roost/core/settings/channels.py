"""Lists the chat services. Each has a folder in features/ with the name of its field."""

from roost.core.base import Settings
from roost.core.settings.channel import ChannelSettings
from roost.features.feishu.settings import Feishu
from roost.features.slack.settings import Slack
from roost.features.telegram.settings import Telegram


class Channels(Settings):
    """Connects the node to chat services.

    `roost init telegram`, `roost init slack` and `roost init feishu` write these settings. Each
    takes `${VARIABLE}` and `${secret:NAME}`, and a change needs no restart.
    """

    telegram: Telegram | None = None
    """The Telegram bot. It needs the extra `telegram`."""
    slack: Slack | None = None
    """The Slack app. It needs the extra `slack`."""
    feishu: Feishu | None = None
    """The Feishu or Lark app. It needs no extra."""

    def named(self) -> dict[str, ChannelSettings]:
        """Gives the settings of those that the configuration has."""
        return {name: settings for name, settings in self if settings}


CHANNELS = tuple(Channels.model_fields)
