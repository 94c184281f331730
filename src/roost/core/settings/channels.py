"""Lists the chat services. Each has a folder in features/ with the name of its field."""

from roost.core.base import Settings
from roost.core.settings.channel import ChannelSettings
from roost.features.feishu.settings import Feishu
from roost.features.slack.settings import Slack
from roost.features.telegram.settings import Telegram


class Channels(Settings):
    telegram: Telegram | None = None
    slack: Slack | None = None
    feishu: Feishu | None = None

    def named(self) -> dict[str, ChannelSettings]:
        """Gives the settings of those that the configuration has."""
        return {name: settings for name, settings in self if settings}


CHANNELS = tuple(Channels.model_fields)
