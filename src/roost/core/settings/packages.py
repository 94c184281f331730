"""Declares the operator's settings for Guard, which judges every call of a package's tool."""

import os
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from roost.core.base import Settings
from roost.core.permissions.policy import Access, Policy, Ruling
from roost.core.settings.sandbox import DOMAIN

# In an agent's home, the folder of the files that packages returned.
PACKAGE_FILES = "package-files"
Action = Literal["allow", "prompt", "deny"]
ActionType = Literal[
    "read",
    "compute",
    "write_local",
    "network_egress",
    "write_external",
    "delete",
    "execute",
    "credential_use",
    "unknown",
]


def guarded(policy: Policy, tool: str, access: Access, action: Action) -> Ruling:
    """Applies a policy to a call that Guard has judged. `disallowedTools` and `plan` win."""
    if action == "deny" or (policy.mode == "plan" and access != "read"):
        return "refuse"
    # `auto` leans on the agent's sandbox, which does not hold what a pack sends or deletes.
    unsandboxed = policy.model_copy(update={"sandboxed": False})
    return unsandboxed.rule(tool, "read" if action == "allow" else "other")


def _is_a_domain(name: str) -> str:
    if not DOMAIN.fullmatch(name):
        raise ValueError("must be a name such as api.example.com or *.example.com")
    return name


class RateLimit(Settings):
    burst_size: PositiveInt | None = None
    """Calls a second."""
    calls_per_minute: PositiveInt | None = None
    calls_per_hour: PositiveInt | None = None


class AgentOverride(Settings):
    pre_approved_actions: list[ActionType] | None = None
    """Action types that run unasked, in place of the manifest's list."""
    llm_access: bool | None = None
    """Grants or denies the model, whatever the manifest says. The host's ceiling still holds."""


class Guard(Settings):
    strict: bool = False
    """Stricter defaults, which `actions` and `toolOverrides` can only tighten."""
    actions: dict[ActionType, Action] = {}
    """What happens to a call of each action type."""
    tool_overrides: dict[str, Action] = {}
    """By PACKAGE/TOOL, in place of what its action types give."""
    agent_overrides: dict[str, AgentOverride] = {}
    """By the name of an agent's package."""
    allowed_domains: dict[str, list[Annotated[str, AfterValidator(_is_a_domain)]]] = {}
    """By package: more hosts for one that declares a restricted network."""
    workspace_readers: list[str] = []
    """Packages that may read their caller's workspace, though their manifests do not ask to."""
    rate_limits: dict[str, RateLimit] = {}
    """By package, or `default`."""
    timeout_seconds: PositiveFloat = 60
    """The longest that one call of a tool may take."""
    memory_mb: int = Field(1024, ge=32, le=2**30)
    """The memory that each process of a package may take."""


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
