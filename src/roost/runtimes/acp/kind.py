"""Declares the coding agents that speak ACP."""

from dataclasses import dataclass

from roost.core.permissions.policy import Policy
from roost.core.settings.agent import Agent
from roost.core.settings.kinds import ADDED_PROGRAM
from roost.core.settings.provider import Api
from roost.runtimes.kind import MODEL_LIMITS, ProgramKind

MOST_FORMATS: tuple[Api, ...] = ("openai", "openai-responses", "anthropic")


@dataclass
class AcpKind(ProgramKind):
    """Declares one coding agent. Its profile says how it is started."""

    runtime_class = "roost.runtimes.acp.runtime:AcpRuntime"
    keeps_process = takes_corrections = True
    name: str
    description: str = ""
    api_formats: tuple[Api, ...] = ()
    maker: str | None = None
    aliases: tuple[str, ...] = ()
    login_alias: str | None = None
    lacks: tuple[str, ...] = ()
    """The settings that it does not take, beside those that no program takes."""

    def __post_init__(self) -> None:
        self.not_taken += self.lacks
        if self.name != ADDED_PROGRAM:
            self.coding_agent, self.is_open_to_api, self.reports_tools = self.name, True, True

    def has_modes(self, agent: Agent) -> bool:
        return True

    def unasked(self, agent: Agent) -> list[str]:
        from roost.runtimes.acp.profiles import profile_of

        return profile_of(agent).unasked(agent)

    def unenforceable(self, agent: Agent, policy: Policy) -> str | None:
        from roost.runtimes.acp.profiles import profile_of

        return profile_of(agent).unenforceable(agent, policy)


KINDS = [
    AcpKind(
        "claude",
        "Claude Code",
        ("anthropic",),
        maker="anthropic",
        aliases=("claude-agent-sdk", "claude-code", "claude-acp", "claude-code-cli"),
        login_alias="claude-code-cli",
        lacks=("context_window",),
    ),
    AcpKind(
        "codex",
        "Codex",
        ("openai-responses",),
        maker="openai",
        aliases=("codex-sdk",),
        lacks=("max_output_tokens",),
    ),
    AcpKind("grok", "Grok Build", MOST_FORMATS, "xai", ("grok-build", "grok-build-acp", "xai")),
    AcpKind("pi", "Pi", MOST_FORMATS),
    AcpKind("opencode", "OpenCode", ("openai", "openai-responses")),
    AcpKind("gemini", "Gemini CLI", ("gemini",), "gemini", lacks=MODEL_LIMITS),
    AcpKind(ADDED_PROGRAM, lacks=MODEL_LIMITS),
]
