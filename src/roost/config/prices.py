"""What a model costs and how much it reads, from the data that ships with genai-prices."""

import time
from datetime import UTC, datetime
from decimal import Decimal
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
    if rate := _flat_rate(endpoint.price_list, model, int(time.time() // 60)):
        return _own_price(rate, usage)
    return _listed_price(*found, usage)


def context_window(endpoint: Endpoint, model: str) -> int | None:
    """The model's window in tokens. On the operator's machine that depends on how it is run."""
    found = None if endpoint.free else _find(endpoint.price_list, model)
    return found[1].context_window if found else None


def _listed_price(provider: "Provider", info: "ModelInfo", usage: Usage) -> float:
    from genai_prices import Usage as Tokens

    tokens = Tokens(
        input_tokens=usage.total - usage.output_tokens,  # genai-prices counts cached tokens in
        cache_write_tokens=usage.cache_creation_input_tokens,
        cache_read_tokens=usage.cache_read_input_tokens,
        output_tokens=usage.output_tokens,
    )
    return float(info.calc_price(tokens, provider).total_price)


@lru_cache(maxsize=256)
def _flat_rate(price_list: str | None, model: str, minute: int) -> Price | None:
    """None for tiers and fees. Asking genai-prices for each call takes a tenth of a run's CPU.

    It is asked again each `minute`, since some prices follow the time of day.
    """
    found = _find(price_list, model)
    assert found
    listed = vars(found[1].get_prices(datetime.now(UTC))).values()
    if _listed_price(*found, Usage()) or not all(isinstance(x, Decimal | None) for x in listed):
        return None
    million = (Usage(**{kind: 1_000_000}) for kind in Usage.model_fields)
    input, output, cache_write, cache_read = (_listed_price(*found, usage) for usage in million)
    return Price(input=input, output=output, cache_write=cache_write, cache_read=cache_read)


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
