"""What a model costs and how much it reads, from the data that ships with genai-prices."""

from functools import lru_cache
from typing import TYPE_CHECKING

from roost.core.budget import Usage
from roost.core.provider import LOGIN, Endpoint, Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider


def price(endpoint: Endpoint, model: str, usage: Usage) -> float | None:
    """The USD that one model call costs, or None when the model has no known price."""
    if model in endpoint.prices:
        return _own_price(endpoint.prices[model], usage)
    if endpoint.free:
        return 0.0
    if endpoint.name == LOGIN or (found := _find(endpoint.price_list, model)) is None:
        return None
    from genai_prices import Usage as Tokens

    provider, info = found
    tokens = Tokens(
        input_tokens=usage.total - usage.output_tokens,  # genai-prices counts cached tokens in
        cache_write_tokens=usage.cache_creation_input_tokens,
        cache_read_tokens=usage.cache_read_input_tokens,
        output_tokens=usage.output_tokens,
    )
    return float(info.calc_price(tokens, provider).total_price)


def context_window(endpoint: Endpoint, model: str) -> int | None:
    """The model's window in tokens. On the operator's machine that depends on how it is run."""
    found = None if endpoint.free else _find(endpoint.price_list, model)
    return found[1].context_window if found else None


def _own_price(rate: Price, usage: Usage) -> float:
    cache_read = rate.input if rate.cache_read is None else rate.cache_read
    cache_write = rate.input if rate.cache_write is None else rate.cache_write
    return (
        usage.input_tokens * rate.input
        + usage.cache_read_input_tokens * cache_read
        + usage.cache_creation_input_tokens * cache_write
        + usage.output_tokens * rate.output
    ) / 1_000_000


@lru_cache(maxsize=1024)
def _find(price_list: str | None, model: str) -> "tuple[Provider, ModelInfo] | None":
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(model, None, price_list, None)
    except LookupError:
        return None
