"""Declares where an agent's model calls go."""

from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat

from roost.core.base import Json, Record, Settings

Api = Literal["anthropic", "openai", "openai-responses", "gemini"]
LOCAL = "local"
LOGIN = "login"
STARTER_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        whole = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
    return whole and text.isprintable() and " " not in text


class Price(Settings):
    """A model's price, in USD for a million tokens."""

    input: NonNegativeFloat
    """The price of input that is not cached."""
    output: NonNegativeFloat
    """The price of output, which includes thinking."""
    cache_read: NonNegativeFloat | None = None
    """The price of input that is read from the cache. The default is the input price."""
    cache_write: NonNegativeFloat | None = None
    """The price of input that is written to the cache. The default is the input price."""


class Provider(Settings):
    """A model provider. It has a `preset`, or else both `api` and `baseUrl`."""

    preset: str | None = None
    """A known provider, whose API format, address and key variable are the defaults. An entry with
    its own address gets a preset's key only if it names the preset here."""
    api: Api | None = None
    """The API format that the provider speaks. With no `preset`, the default model is that of
    `anthropic`, `openai` or `gemini`, by this format."""
    base_url: str | None = None
    """The address, as the API's official SDK takes it: with /v1 for `openai`, and without for
    `anthropic`. A query in it is kept, and redirects are not followed."""
    api_key: str | None = Field(None, repr=False)
    """The key, usually as `${NAME}` or `${secret:NAME}`. It is sent in the header that the API
    format expects. A provider with no key is called without one."""
    auth_token: str | None = Field(None, repr=False)
    """A token that is sent as a bearer in every API format, in place of a key."""
    headers: dict[str, str] = Field({}, repr=False)
    """Headers that are added to each request. The values take `${NAME}`, and are secrets."""
    extra_body: Json = {}
    """Fields that are merged into each request's body. A null removes a field."""
    prices: dict[str, Price] = {}
    """Prices by model, for a model whose price Roost does not know or for which you pay another. A
    price may be 0. With these prices, a provider's web search costs $0.01, an hour's cache write
    costs twice `input`, and all service tiers cost the same."""


class Endpoint(Record):
    """A provider with its preset and variables filled in.

    `local` gets its URL when it starts. `login` has none, and its `auth_token` is a plan token.
    """

    name: str
    api: Api
    base_url: str
    api_key: str | None = Field(None, repr=False)
    auth_token: str | None = Field(None, repr=False)
    headers: dict[str, str] = Field({}, repr=False)
    extra_body: Json = {}
    service: str | None = None
    """The preset whose service this is, known by its address or by `preset`."""
    has_responses: bool = False
    """It also serves the Responses API, for the models that need that."""
    prices: dict[str, Price] = {}
    price_list: str | None = None
    """The provider's id in genai-prices. None looks the model up by its name alone."""
    free: bool = False
    """The model runs on the operator's machine, so its price is 0."""
    private_addresses: list[str] | None = None
    """When set, only these and public addresses are dialled."""
