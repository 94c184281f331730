"""Declares what the settings of every chat service have."""

from pydantic import field_validator

from roost.core.base import Settings
from roost.core.settings.provider import is_http_url


class ChannelSettings(Settings):
    """A field with `repr=False` is a secret. Every text field takes variables."""

    api_url: str

    @field_validator("api_url")
    @classmethod
    def _is_an_address(cls, url: str) -> str:
        if "${" not in url and not is_http_url(url):
            raise ValueError("must be an address that starts with http:// or https://")
        return url

    def secrets(self) -> list[str]:
        fields = type(self).model_fields
        return [getattr(self, name) for name, field in fields.items() if not field.repr]
