"""Declares the settings of Feishu and Lark."""

from pydantic import Field

from roost.core.settings.channel import ChannelSettings

FEISHU_URL = "https://open.feishu.cn"
LARK_URL = "https://open.larksuite.com"


class Feishu(ChannelSettings):
    """Names the Feishu or Lark app through which Roost connects, over the long connection."""

    app_id: str = Field(min_length=1)
    """The App ID (`cli_…`), from the app's Credentials & Basic Info."""
    app_secret: str = Field(min_length=1, repr=False)
    """The App Secret, usually written as `${secret:NAME}`. It goes only to `apiUrl`, as does the
    token that it buys, and no redirect is followed."""
    api_url: str = FEISHU_URL
    """The address of the Open API. For Lark, set it to `https://open.larksuite.com`."""
