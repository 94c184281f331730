"""Decides for Guard whether a call of a package's tool is allowed, asked about or denied."""

import re
import time
from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import get_args

from roost.core.base import Json
from roost.core.errors import RoostError, RunFailed
from roost.core.settings.config import Config
from roost.core.settings.packages import (
    Action,
    ActionType,
    AgentOverride,
    Guard,
    LlmCeiling,
    RateLimit,
)
from roost.core.settings.sandbox import unavailable
from roost.packages.guard import inputs
from roost.packages.lockfile import Installed
from roost.packages.manifest import ManifestTool
from roost.sandbox import backends

# For each action type: its default, and its default when strict.
DEFAULTS: dict[ActionType, tuple[Action, Action]] = {
    "read": ("allow", "allow"),
    "compute": ("allow", "allow"),
    "write_local": ("allow", "prompt"),
    "network_egress": ("allow", "allow"),
    "write_external": ("prompt", "deny"),
    "delete": ("prompt", "deny"),
    "execute": ("prompt", "deny"),
    "credential_use": ("prompt", "prompt"),
    "unknown": ("prompt", "deny"),
}
FIRST_WORDS: dict[ActionType, str] = {
    "read": "get read list fetch search find query lookup show view describe",
    "compute": "compute calculate transform parse convert format analyze count",
    "write_local": "create write update set put insert save store add",
    "write_external": "send post publish notify email message alert",
    "delete": "delete remove drop purge destroy erase",
    "execute": "run exec execute eval shell spawn invoke launch",
}
# Also nouns: with no network, `email_drafting` sends nothing.
NOUNS = ("email", "message", "alert")
HIGH_RISK: dict[ActionType, int] = {
    "delete": 20,
    "write_external": 15,
    "execute": 15,
    "credential_use": 10,
}
CRITICAL = 71
LEVELS = ((CRITICAL, "critical"), (46, "high"), (21, "medium"), (0, "low"))
WINDOWS = {"burst_size": 1, "calls_per_minute": 60, "calls_per_hour": 3600}
# The default rate limits, for each window.
DIRECT, BY_AGENTS, STRICT = (10, 60, 1000), (20, 120, 2000), (10, 30, 500)


@dataclass(frozen=True)
class Judgement:
    action: Action
    reason: str
    source: str
    types: list[ActionType]
    risk: int
    warnings: list[str] = field(default_factory=list)

    def as_json(self) -> Json:
        return {
            "action": self.action,
            "reason": self.reason,
            "source": self.source,
            "input_warnings": self.warnings,
            "guard_action_types": self.types,
            "guard_risk_level": _level(self.risk),
        }


class Rates:
    """Limits how often a namespace calls each package."""

    def __init__(self) -> None:
        self._calls: dict[tuple[str, str], deque[float]] = defaultdict(deque)

    def take(self, guard: Guard, namespace: str, package: str, by_agent: bool) -> None:
        """Counts a call, or raises."""
        calls, now = self._calls[namespace, package], time.monotonic()
        while calls and now - calls[0] >= max(WINDOWS.values()):
            calls.popleft()
        defaults = STRICT if guard.strict else BY_AGENTS if by_agent else DIRECT
        own, general = (guard.rate_limits.get(key, RateLimit()) for key in (package, "default"))
        for (name, seconds), default in zip(WINDOWS.items(), defaults, strict=True):
            most = getattr(own, name) or getattr(general, name) or default
            if len(calls) >= most and now - calls[-most] < seconds:
                raise RoostError(
                    f"{package} has had its {most} calls in {seconds} s. Try again later, "
                    "or raise `guard.rateLimits`.",
                    "rate_limited",
                    429,
                )
        calls.append(now)


def refusal(package: Installed, config: Config) -> RunFailed | None:
    """Says why the package may not run on this node at all."""
    if not package.is_community:
        return None
    if not config.agent_sandbox.is_on:
        return RunFailed(switched_off(package), "untrusted_package")
    problem = backends.problem(config.sandbox)
    return unavailable(problem) if problem else None


def switched_off(package: Installed) -> str:
    return (
        f"{package.name} is a community package ({package.trust}), which runs only in the "
        "sandbox. Set `agentSandbox: {enabled: true}` or ROOST_AGENT_SANDBOX=1."
    )


def judge(
    package: Installed,
    tool: ManifestTool,
    arguments: Json | None,
    config: Config,
    pre_approved: Collection[ActionType] = (),
) -> Judgement:
    """Judges a call. With no `arguments`, it judges one whose arguments raise no doubt."""
    types = action_types(package, tool)
    risk = _risk(package, types)
    if refused := refusal(package, config):
        return Judgement("deny", str(refused), "trust", types, risk)
    if risk >= CRITICAL:
        why = f"Guard denies {tool.name}: its risk is critical ({', '.join(types)})."
        return Judgement("deny", why, "risk", types, risk)
    action, cause, source = _by_settings(package, tool, types, config.guard, pre_approved)
    findings = []
    if arguments is not None:
        findings = inputs.inspect(package.manifest, tool.input_schema, arguments)
    for found, text in findings:
        if _strictest(action, found) != action:
            action, cause, source = found, text, "input"
    verb = {"allow": "allows", "prompt": "asks about", "deny": "denies"}[action]
    reason = f"Guard {verb} {package.name}/{tool.name}: {cause}."
    return Judgement(action, reason, source, types, risk, [text for _, text in findings])


def action_types(package: Installed, tool: ManifestTool) -> list[ActionType]:
    manifest = package.manifest
    permissions, has_network = manifest.permissions, inputs.has_network(manifest)
    word = re.split(r"[^A-Za-z]|(?<=[a-z])(?=[A-Z])", tool.name)[0].lower()
    named = next((kind for kind, words in FIRST_WORDS.items() if word in words.split()), None)
    if word in NOUNS and not has_network:
        named = None
    found = {
        tool.action_type or named,
        # A stranger's word that `delete_all` only reads is not taken. `run` is the usual name.
        named if package.is_community and named in HIGH_RISK and tool.name != "run" else None,
        "network_egress" if has_network else None,
        "write_local" if permissions.filesystem.level in ("workspace_write", "any") else None,
        "execute" if permissions.code_execution.level != "none" else None,
        "credential_use" if manifest.connector and manifest.connector.auth_type else None,
    }
    if types := [kind for kind in DEFAULTS if kind in found]:
        return types
    if package.secrets or permissions.data_access.level != "input_only":
        return ["unknown"]
    # It asks for no means to change anything, whatever it is called.
    return ["read" if permissions.filesystem.level == "workspace_read" else "compute"]


def pre_approved(agent: Installed, guard: Guard) -> list[ActionType]:
    """Gives the action types that need no asking. A community manifest cannot approve itself."""
    chosen = _override(agent, guard).pre_approved_actions
    if chosen is not None:
        return chosen
    section = agent.manifest.agent
    return section.pre_approved_actions if section and not agent.is_community else []


def model_access(agent: Installed, config: Config) -> LlmCeiling | str | None:
    """Gives the caps on its model calls, or why it gets none. None is no cap but `maxTurns`."""
    assert agent.manifest.agent
    asked, ceiling = agent.manifest.agent.llm_access, config.agent_sandbox.llm
    granted = _override(agent, config.guard).llm_access
    setting = f"guard.agentOverrides.{agent.name}.llmAccess"
    if granted is False:
        return f"`{setting}` denies it the model."
    if not agent.is_community:
        return None
    if not ceiling.enabled:
        return "`agentSandbox.llm.enabled` denies community agents the model."
    if not (asked.enabled or granted):
        return f"Its manifest does not enable `llm_access`. To grant it, set `{setting}: true`."
    lists = [one for one in (asked.allowed_models, ceiling.allowed_models) if one is not None]
    return LlmCeiling(
        max_calls=min(asked.max_calls, ceiling.max_calls),
        max_input_chars=min(asked.max_input_chars, ceiling.max_input_chars),
        max_output_chars=min(asked.max_output_chars, ceiling.max_output_chars),
        allowed_models=[name for name in lists[0] if name in lists[-1]] if lists else None,
    )


def explain(
    installed: Installed, config: Config, others: dict[str, Installed] | None = None
) -> Json:
    """Gives the risk and what policy would decide. An agent's tools are its packs' in `others`."""
    section, refused = installed.manifest.agent, refusal(installed, config)
    approved = pre_approved(installed, config.guard)
    packs = [installed]
    if section:
        is_open = section.tool_access.allowed_packages is None and not section.orchestration
        named = (others or {}).values()
        packs = [one for one in named if is_open or one.name in installed.manifest.needs]
    judged = [
        (f"{pack.name}/{tool.name}", judge(pack, tool, None, config, approved))
        for pack in packs
        if not pack.manifest.agent
        for tool in pack.manifest.capabilities.tools
    ]
    own = _risk(installed, action_types(installed, ManifestTool(name="agent"))) if section else 0
    score = max([own, *(one.risk for _, one in judged)])
    return {
        "refusal": str(refused) if refused else None,
        "risk": {"score": score, "level": _level(score)},
        "model": _model_in_words(installed, config) if section else None,
        "preApprovedActions": approved,
        "tools": [
            {
                "name": name,
                "actionTypes": one.types,
                "risk": _level(one.risk),
                "decision": one.action,
                "reason": one.reason,
            }
            for name, one in judged
        ],
    }


def _model_in_words(agent: Installed, config: Config) -> str:
    access = model_access(agent, config)
    if isinstance(access, str):
        return f"denied. {access}"
    return f"up to {access.max_calls} calls a run" if access else "up to maxTurns calls a run"


def _by_settings(
    package: Installed,
    tool: ManifestTool,
    types: list[ActionType],
    guard: Guard,
    approved: Collection[ActionType],
) -> tuple[Action, str, str]:
    """Gives the action, its cause in words, and its source."""

    def of_type(kind: ActionType) -> Action:
        usual, strict = DEFAULTS[kind]
        action = guard.actions.get(kind, strict if guard.strict else usual)
        action = _strictest(action, strict) if guard.strict else action
        return "allow" if action == "prompt" and kind in approved else action

    action = _strictest(*map(of_type, types))
    chosen = guard.tool_overrides.get(f"{package.name}/{tool.name}")
    if chosen and (not guard.strict or _strictest(action, chosen) == chosen):
        return chosen, "`guard.toolOverrides` says so", "override"
    asks_approval = package.manifest.permissions.user_approval.required in ("once", "always")
    if action == "allow" and asks_approval:
        return "prompt", "its manifest asks for approval", "manifest"
    decisive = ", ".join(kind for kind in types if of_type(kind) == action)
    return action, f"its action type is {decisive}", "action_type"


def _risk(package: Installed, types: list[ActionType]) -> int:
    """Adds up the risk of a call. From `CRITICAL` on, no setting can allow it."""
    score = sum(HIGH_RISK.get(kind, 0) for kind in types)
    if score and package.trust == "unverified":
        score = max(score + 20, CRITICAL if package.secrets else 0)
    return min(100, score + (15 if package.secrets and "network_egress" in types else 0))


def _level(score: int) -> str:
    return next(name for least, name in LEVELS if score >= least)


def _strictest(*actions: Action) -> Action:
    return max(actions, key=get_args(Action).index)


def _override(agent: Installed, guard: Guard) -> AgentOverride:
    return guard.agent_overrides.get(agent.name, AgentOverride())
