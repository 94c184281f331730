"""Adds the installed packages to a node's agents."""

import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from roost.config.resolving.resolve import resolve_late
from roost.core.errors import RoostError
from roost.core.settings.agent import DEFAULT_NAMESPACE, Agent
from roost.core.settings.config import ResolvedAgent, ResolvedConfig
from roost.packages.guard.rules import switched_off
from roost.packages.lockfile import FRESH_SECONDS, Installed, installed

# `@NAME` addresses a package by its own name, for `run_tool`.
BY_NAME = "@"


class _Agents(dict[str, ResolvedAgent]):
    """Holds the agents, and also finds the unlisted `@NAME`. For a pack, that makes one call."""

    packages: dict[str, Installed]
    resolved: ResolvedConfig

    def __missing__(self, address: str) -> ResolvedAgent:
        name = address.removeprefix(BY_NAME)
        if name == address or name not in self.packages:
            raise KeyError(address)
        own = [one for one in self.values() if one.agent.package == name and not one.agent.root]
        own.sort(key=lambda one: one.agent.namespace != DEFAULT_NAMESPACE)
        return own[0] if own else _unlisted(address, self.packages[name], self.resolved)

    def get(self, address: str, default: Any = None, /) -> Any:
        try:
            return self[address]
        except KeyError:
            return default


class PackageAgents:
    """Completes a configuration with the agents that are installed at this moment."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._last: tuple[ResolvedConfig, object, ResolvedConfig] | None = None
        self._found: dict[str, Installed] | str = {}
        self._stale_at = 0.0

    def complete(self, resolved: ResolvedConfig) -> ResolvedConfig:
        now = time.monotonic()
        if now > self._stale_at:
            self._found, self._stale_at = self._packages(), now + FRESH_SECONDS
        packages = self._found
        if not (self._last and self._last[0] is resolved and self._last[1] == packages):
            self._last = resolved, packages, _with_packages(resolved, packages)
        return self._last[2]

    def _packages(self) -> dict[str, Installed] | str:
        """Gives the packages or the lockfile's fault, which must not stop the other agents."""
        try:
            return installed(self._home)
        except RoostError as error:
            return str(error)


def _with_packages(
    resolved: ResolvedConfig, packages: dict[str, Installed] | str
) -> ResolvedConfig:
    agents = _Agents(
        {key: _checked(one, packages, resolved) for key, one in resolved.agents.items()}
    )
    agents.packages, agents.resolved = {} if isinstance(packages, str) else packages, resolved
    named = {found.agent.package for found in agents.values()}
    for name, package in agents.packages.items():
        if package.manifest.agent and name not in named and name not in agents:
            agents[name] = _unlisted(name, package, resolved)
    return replace(resolved, agents=agents)


def _unlisted(address: str, package: Installed, resolved: ResolvedConfig) -> ResolvedAgent:
    agent = Agent(id=address, runtime="package", package=package.name)
    found = replace(resolve_late(agent, resolved), is_unlisted=True)
    return _as_installed(found, package, resolved)


def _checked(
    found: ResolvedAgent, packages: dict[str, Installed] | str, resolved: ResolvedConfig
) -> ResolvedAgent:
    agent = found.agent
    if not (agent.package or agent.packs):
        return found
    if isinstance(packages, str):
        return replace(found, problem=packages)
    own = [agent.package] if agent.package else []
    if problem := _lack(own, packages, "an agent") or _lack(agent.packs, packages, "a tool pack"):
        return replace(found, problem=problem)
    return _as_installed(found, packages[agent.package], resolved) if agent.package else found


def _lack(names: Iterable[str], packages: dict[str, Installed], kind: str) -> str | None:
    for name in names:
        if name not in packages:
            return f"The package {name} is not installed. `roost install` adds it."
        if bool(packages[name].manifest.agent) != (kind == "an agent"):
            return (
                f"The package {name} is not {kind}. Agents go in `package`, and tools in `packs`."
            )
    return None


def _as_installed(
    found: ResolvedAgent, package: Installed, resolved: ResolvedConfig
) -> ResolvedAgent:
    agent, manifest, problem = found.agent, package.manifest, found.problem
    sandbox, seconds = agent.sandbox, agent.timeout_seconds
    if package.is_community:
        sandbox = "required"
    if manifest.agent:
        seconds = min(seconds, manifest.agent.limits.max_runtime_seconds)
        if package.is_community and not resolved.config.agent_sandbox.is_on:
            problem = switched_off(package)
    settings = {
        "name": agent.name or manifest.name or None,
        "description": agent.description or manifest.summary,
        "sandbox": sandbox,
        "timeout_seconds": seconds,
    }
    return replace(found, agent=agent.model_copy(update=settings), problem=problem)
