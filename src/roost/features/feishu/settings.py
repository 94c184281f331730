"""Declares the settings of Feishu and Lark."""

from pydantic import Field

from roost.core.settings.channel import ChannelSettings

FEISHU_URL = "https://open.feishu.cn"
LARK_URL = "https://open.larksuite.com"


class Feishu(ChannelSettings):
    app_id: str = Field(min_length=1)
    """The App ID, which starts with cli_."""
    app_secret: str = Field(min_length=1, repr=False)
    """The App Secret, usually as ${secret:NAME}."""
    api_url: str = FEISHU_URL
    """Where the Open API is. For Lark, that is https://open.larksuite.com."""
