"""Tokens, money and the limits on them."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat

from roost.core.base import Record, Settings


class Usage(Record):
    """Token counts. `input_tokens` leaves out the two cached kinds, as Anthropic's does."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0

    @property
    def total(self) -> int:
        cached = self.cache_creation_input_tokens + self.cache_read_input_tokens
        return self.input_tokens + cached + self.output_tokens

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: count + getattr(other, name) for name, count in self})


class Charge(Record):
    """What one model call used. `usd` is None when the model has no known price."""

    model: str
    usage: Usage
    usd: float | None
    milliseconds: int = 0


class Amount(Record):
    """A share of a budget."""

    usd: float = 0
    tokens: int = 0


class RunBudget(Settings):
    run_usd: NonNegativeFloat | None = None
    """The most that one run may cost."""
    run_tokens: Annotated[int, Field(ge=0, le=10**15)] | None = None
    """The most tokens, in and out, that one run may use."""

    @property
    def counts_usd(self) -> bool:
        return any(limit is not None for name, limit in self if name.endswith("_usd"))


class Budget(RunBudget):
    day_usd: NonNegativeFloat | None = None
    """The most that all runs may cost in a UTC day."""
    month_usd: NonNegativeFloat | None = None
    """The most that all runs may cost in a UTC month."""
