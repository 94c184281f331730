"""How far an installed package is trusted, and what the node lets the others do."""

import os
from typing import Literal, get_args

from pydantic import NonNegativeInt

from roost.core.base import Settings

# From least to most.
Trust = Literal["unverified", "verified", "trusted", "curated"]
TRUST_LEVELS: tuple[Trust, ...] = get_args(Trust)


def is_community(trust: Trust) -> bool:
    return trust in ("unverified", "verified")


class LlmCeiling(Settings):
    """The most that a community agent's `llm_access` may ask for."""

    enabled: bool = True
    """False refuses every model call of a community agent."""
    max_calls: NonNegativeInt = 20
    """Model calls a run."""
    max_input_chars: NonNegativeInt = 24_000
    """Characters sent in one call."""
    max_output_chars: NonNegativeInt = 24_000
    """Characters received from one call."""
    allowed_models: list[str] | None = None
    """Default: any."""


class AgentSandbox(Settings):
    enabled: bool = False
    """Lets community packages run, in the sandbox. So does ROOST_AGENT_SANDBOX=1."""
    llm: LlmCeiling = LlmCeiling()

    @property
    def is_on(self) -> bool:
        return self.enabled or os.environ.get("ROOST_AGENT_SANDBOX", "").strip() == "1"
