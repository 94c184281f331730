"""Declares the settings of the GitHub App through which agents use repositories."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from roost.core.base import Settings


def _is_a_repository(name: str) -> str:
    found = re.fullmatch(r"[\w-]{1,100}/([\w.-]{1,100})", name, re.ASCII)
    if not found or found[1] in (".", "..") or name.lower().endswith(".git"):
        raise ValueError("must be OWNER/NAME, such as acme/shop, with no address and no .git")
    return name


Repository = Annotated[str, AfterValidator(_is_a_repository)]


class GitHub(Settings):
    """A GitHub App, as which agents work in their `repositories`.

    A fault in this section makes only the agents that have `repositories` unavailable.
    """

    app_id: PositiveInt | str
    """The App's id, or its client id."""
    private_key: str | None = Field(None, repr=False)
    """The App's key in PEM form, usually as `${NAME}` or `${secret:NAME}`. A backslash followed by
    n stands for a line end."""
    private_key_file: str | None = None
    """The .pem file, relative to the configuration, in place of `privateKey`. File tools and the
    sandbox hide it, and a change to it is reloaded."""
    url: str = "https://github.com"
    """Where git finds the repositories."""
    api_url: str | None = None
    """The address of the API. By default it is `url` with `api.` before github.com or NAME.ghe.com,
    and /api/v3 under any other `url`."""

    @model_validator(mode="after")
    def _has_one_key(self) -> Self:
        if (self.private_key is None) == (self.private_key_file is None):
            raise ValueError("needs either `privateKey` or `privateKeyFile`")
        return self
