"""Plugs installed packages into the engine: their runtime, their tools and their operations."""

import asyncio
from functools import partial
from importlib import import_module

from pydantic_core import to_json

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.runtime import Call, OperationTool, Turn
from roost.core.settings.config import ResolvedAgent
from roost.engine.agents.catalog import Catalog
from roost.engine.engine import Caller, Engine
from roost.engine.feature import Feature
from roost.engine.operation import operation
from roost.engine.runs.runtimes import EngineRuntime
from roost.engine.runs.tools import AgentTool, Invocation
from roost.features.packages.runtime import PackageRuntime
from roost.packages.guard.rules import Rates
from roost.packages.inspection import in_full, summary
from roost.packages.install import consent
from roost.packages.lockfile import Installed, find, installed
from roost.packages.run.environment import PackageEnvironment, PackageEnvironments
from roost.packages.run.process import started
from roost.packages.run.tools import LIST_TOOLS, PackTool, entry_tool, tools_of
from roost.providers.client import ModelClient
from roost.sandbox.launcher import Launcher


class Packages(Feature):
    """Runs the installed packages. They are the machine's, so only its owner may list them."""

    def __init__(self, catalog: Catalog, launcher: Launcher, models: ModelClient) -> None:
        self._catalog = catalog
        self._launcher = launcher
        self._environments = PackageEnvironments(
            catalog.home, lambda: catalog.resolved, catalog.secrets.get, catalog.secrets.redactor
        )
        self._runtime = PackageRuntime(launcher, models, self._environments)
        self._rates = Rates()

    @operation("owner", "GET /v1/packages")
    async def list_packages(self, caller: Caller) -> list[Json]:
        """List the installed packages."""
        return [summary(package) for package in installed(self._catalog.home).values()]

    @operation("owner", "GET /v1/packages/{package}")
    async def inspect_package(self, caller: Caller, package: str) -> Json:
        """Show a package's trust, permissions and risk, and what policy would decide."""
        home, config = self._catalog.home, self._catalog.config
        found, others = find(home, package), installed(home)
        agents = [one.agent for one in self._catalog.configured.agents.values()]
        users = [agent.address for agent in agents if package in (agent.package, *agent.packs)]
        users += [one.name for one in others.values() if package in one.manifest.needs]
        more = {"usedBy": users, "update": consent.newest(found)}
        return await asyncio.to_thread(in_full, found, config, others) | more

    def runtimes(self) -> list[EngineRuntime]:
        return [self._runtime]

    def tools(self, engine: Engine, agent: ResolvedAgent) -> list[AgentTool]:
        """Offers packs in one way to package agents, the built-in loop and coding agents."""
        package, names = agent.agent.package, agent.agent.packs
        if not (package or names):
            return []
        packages = installed(self._catalog.home)
        caller = packages.get(package or "")
        if caller and caller.manifest.agent:
            allowed = caller.manifest.agent.tool_access.allowed_packages
            names = list(packages) if allowed is None else allowed
        elif caller:
            names = [caller.name]
        packs = [packages[name] for name in names if name in packages]
        tools = [tool for pack in packs for tool in tools_of(pack)]
        if caller:  # A model always names its tool.
            tools += [tool for tool in map(entry_tool, packs) if tool and tool.covers]
        return [
            AgentTool(
                _offer(tool),
                partial(self._call, tool, caller),
                judge=partial(self._judge, tool, caller),
            )
            for tool in tools
        ]

    def _judge(self, tool: PackTool, caller: Installed | None, turn: Turn, call: Call) -> Call:
        judgement = tool.judge(call.input, turn, caller, self._catalog.config)
        judged = {"access": tool.access, "guard": judgement.action, "reason": judgement.reason}
        return call.model_copy(update=judged)

    async def _call(
        self, tool: PackTool, caller: Installed | None, invocation: Invocation, arguments: Json
    ) -> object:
        turn, package = invocation.turn, tool.package
        settings = self._catalog.config.guard
        if installed(self._catalog.home).get(package.name) != package:
            why = f"{package.name} was removed or replaced during this run. Start another."
            raise RoostError(why, "package_changed")
        by_agent = caller is None or caller.manifest.agent is not None
        self._rates.take(settings, turn.agent.namespace, package.name, by_agent)
        if package.manifest.mcp_server:  # The SDK takes about a second to import.
            await asyncio.to_thread(import_module, "roost.features.packages.mcp")
        seconds = settings.timeout_seconds
        async with self._environments.open(package, turn, seconds) as environment:
            try:
                async with asyncio.timeout(seconds):
                    value = await self._perform(*tool.meant(arguments), environment, invocation)
            except TimeoutError:
                why = f"gave no answer in {seconds:g} s (`guard.timeoutSeconds`), and was ended."
                raise RoostError(f"{package.name} {why}", "timeout") from None
        # A model reads text as it is, and a package must be able to tell "1" from 1.
        return to_json(value).decode() if caller else value

    async def _perform(
        self,
        tool: PackTool,
        arguments: Json,
        environment: PackageEnvironment,
        invocation: Invocation,
    ) -> object:
        package, turn, context = tool.package, invocation.turn, invocation.context
        if package.manifest.mcp_server:
            from roost.features.packages.mcp import call_server

            return await call_server(self._launcher, tool, arguments, environment, turn, context)
        entrypoint = tool.tool.entrypoint or package.manifest.entrypoint
        job = {"entrypoint": entrypoint, "arguments": arguments}
        async with started(self._launcher, package, environment, turn, context, job) as process:
            result = await process.receive()
            if result.get("type") != "result":
                raise process.broken("a request, which only an agent may")
            if "error" in result:
                raise process.failure(result, "tool_error")
            return result.get("value")


def _offer(one: PackTool) -> OperationTool:
    tool, manifest = one.tool, one.package.manifest
    description = tool.description or manifest.summary or tool.name
    if manifest.mcp_server and tool is not LIST_TOOLS and "properties" not in tool.input_schema:
        description += f" {PackTool(one.package, LIST_TOOLS).name} gives its arguments."
    parameters = {"properties": {}, **tool.input_schema, "type": "object"}
    return OperationTool(
        name=one.name, description=description, parameters=parameters, access=one.access
    )
