"""Counts tokens and money, and declares the limits on them."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat

from roost.core.base import Record, Settings, omitted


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

    def counts(self) -> "Usage":
        """Gives only the four counts."""
        return self

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: getattr(self, name) + getattr(other, name) for name in COUNTS})


COUNTS = frozenset(Usage.model_fields)


class DetailedUsage(Usage):
    """Holds the usage of a call whose price does not follow from its four counts."""

    hour_cache_tokens: int = 0
    """Those of the cache writes that are kept for an hour."""
    web_searches: int = 0
    tier: str = ""
    """A speed or a service tier other than the usual one."""
    usd: float | None = None
    """The cost, as the provider reports it."""
    model: str = ""
    """The model that answered, if it is another than the one that was asked."""
    other_calls: list["DetailedUsage"] = []
    """Calls that the provider made by itself, such as a compaction. The counts leave them out."""

    def counts(self) -> Usage:
        return Usage() + self


class Charge(Record):
    """Holds what one model call used. `usd` is None when the model has no known price."""

    model: str
    usage: Usage
    usd: float | None
    milliseconds: int = 0
    assumed_usd: float = omitted(0)
    """What a call with no known price counts as, in the budget of unattended runs."""


class Amount(Record):
    """Holds a share of a budget."""

    usd: float = 0
    tokens: int = 0


class RunBudget(Settings):
    """The limits on one run. Every other budget above the run holds too."""

    run_usd: NonNegativeFloat | None = None
    """The most that one run may cost, in US dollars."""
    run_tokens: Annotated[int, Field(ge=0, le=10**15)] | None = None
    """The most tokens, in and out, that one run may use."""

    @property
    def counts_usd(self) -> bool:
        return any(limit is not None for name, limit in self if name.endswith("_usd"))


class Budget(RunBudget):
    """Limits on spend. A run fails with `budget_exceeded` when any budget above it is spent."""

    day_usd: NonNegativeFloat | None = None
    """The most that all runs together may cost in a UTC day, in US dollars."""
    month_usd: NonNegativeFloat | None = None
    """The most that all runs together may cost in a UTC month, in US dollars."""


class UnattendedBudget(Settings):
    """The limit on runs that schedules and webhooks start."""

    day_usd: NonNegativeFloat | None = 10
    """The most that these runs may cost in a UTC day, in US dollars. Null means no limit."""
