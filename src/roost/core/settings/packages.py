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
    """Limits how often one namespace calls a pack. The counts are kept in memory."""

    burst_size: PositiveInt | None = None
    """The most calls in a second. The default is 20, or 10 for `run_tool` and with `strict`."""
    calls_per_minute: PositiveInt | None = None
    """The most calls in a minute. The default is 120, 60 for `run_tool`, and 30 with `strict`."""
    calls_per_hour: PositiveInt | None = None
    """The most in an hour. The default is 2,000, 1,000 for `run_tool`, and 500 with `strict`."""


class AgentOverride(Settings):
    """Replaces what the manifest of an installed agent asks for."""

    pre_approved_actions: list[ActionType] | None = None
    """The action types that run unasked. This replaces the manifest's list, which counts only for
    a trusted package. A run with a stricter permission mode than its agent's uses neither list."""
    llm_access: bool | None = None
    """Grants or denies model calls, whatever the manifest says. `agentSandbox.llm` still holds."""


class Guard(Settings):
    """Configures Guard, which judges each call of an installed pack's tool.

    Guard gives a tool action types by its name and its manifest. A call is then allowed, asked
    about (`prompt`) or denied, by the harshest verdict of those types.
    """

    strict: bool = False
    """Denies `write_external`, `delete`, `execute` and `unknown`, and asks about `write_local`.
    `actions` and `toolOverrides` can then only tighten a verdict."""
    actions: dict[ActionType, Action] = {}
    """The verdict for each action type. By default `read`, `compute`, `write_local` and
    `network_egress` are allowed, and a person is asked about the others."""
    tool_overrides: dict[str, Action] = {}
    """The verdict for one tool, named as `PACK/TOOL`. It replaces that of its action types."""
    agent_overrides: dict[str, AgentOverride] = {}
    """What an installed agent may do, by the name of its package."""
    allowed_domains: dict[str, list[Annotated[str, AfterValidator(_is_a_domain)]]] = {}
    """More hosts that a package may reach, by its name, written as in an agent's `network`. They
    count only for a package that declares a `restricted` network."""
    workspace_readers: list[str] = []
    """The packages that may read the caller's workspace, though their manifests do not ask to."""
    rate_limits: dict[str, RateLimit] = {}
    """How often a pack may be called, by its name. The entry `default` is for every pack."""
    timeout_seconds: PositiveFloat = 60
    """The longest that one call of a tool may take."""
    memory_mb: int = Field(1024, ge=32, le=2**30)
    """The memory that each process of a package may take. It does not limit their sum, and does
    not hold for an MCP server outside the sandbox."""


# From least to most.
Trust = Literal["unverified", "verified", "trusted", "curated"]
TRUST_LEVELS: tuple[Trust, ...] = get_args(Trust)


def is_community(trust: Trust) -> bool:
    return trust in ("unverified", "verified")


class LlmCeiling(Settings):
    """Caps a community agent's model calls. The lower of this and its `llm_access` holds."""

    enabled: bool = True
    """False refuses every model call of a community agent."""
    max_calls: NonNegativeInt = 20
    """The most model calls in one run. One more is refused with `max_turns`."""
    max_input_chars: NonNegativeInt = 24_000
    """The most characters that one call may send. More give `llm_input_too_long`."""
    max_output_chars: NonNegativeInt = 24_000
    """The most characters that one call may receive. More give `llm_output_too_long`."""
    allowed_models: list[str] | None = None
    """The models that a community agent may use. By default it may use any."""


class AgentSandbox(Settings):
    """Says whether community packages run: those whose trust is `unverified` or `verified`."""

    enabled: bool = False
    """Lets community packages run, in the sandbox. So does `ROOST_AGENT_SANDBOX=1`."""
    llm: LlmCeiling = LlmCeiling()
    """The caps on a community agent's model calls."""

    @property
    def is_on(self) -> bool:
        return self.enabled or os.environ.get("ROOST_AGENT_SANDBOX", "").strip() == "1"
