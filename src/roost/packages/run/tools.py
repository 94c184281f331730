"""Gives the tools of installed packs the names that agents and policies know them by."""

import hashlib
import re
from dataclasses import dataclass, replace
from typing import get_args

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.permissions.policy import Access, is_stricter
from roost.core.permissions.rules import matches
from roost.core.runtime import Turn
from roost.core.settings.config import Config
from roost.core.settings.packages import Action
from roost.packages.guard import rules
from roost.packages.lockfile import Installed
from roost.packages.manifest import ManifestTool

# Providers take 64 characters, and a coding agent puts `mcp__roost__` first.
NAME_LIMIT = 52
# An MCP package's manifest need not give its tools' arguments, nor even their names.
LIST_TOOLS = ManifestTool(
    name="list_tools",
    description="List this package's tools, with their arguments.",
    action_type="read",
)
CALL_TOOL = ManifestTool(
    name="call_tool",
    description="Call one of the tools that list_tools gives.",
    input_schema={
        "type": "object",
        "properties": {"tool": {"type": "string"}, "arguments": {"type": "object"}},
        "required": ["tool"],
    },
)


@dataclass(frozen=True)
class PackTool:
    package: Installed
    tool: ManifestTool
    covers: tuple["PackTool", ...] = ()
    """For a pack's entrypoint, the tools whose work it may do."""

    @property
    def name(self) -> str:
        start, own = f"pack__{self.package.name}__", self.tool.name
        safe = re.sub(r"[^\w-]", "_", own, flags=re.ASCII)
        if safe == own and len(start + own) <= NAME_LIMIT:
            return start + own
        room = max(0, NAME_LIMIT - len(start) - 7)
        return f"{start}{safe[:room]}_{hashlib.sha256(own.encode()).hexdigest()[:6]}"

    @property
    def access(self) -> Access:
        if self.covers:
            return "read" if all(one.access == "read" for one in self.covers) else "other"
        types = rules.action_types(self.package, self.tool)
        is_harmless = self.tool is not CALL_TOOL and set(types) <= {"read", "compute"}
        return "read" if is_harmless else "other"

    def meant(self, arguments: Json) -> tuple["PackTool", Json]:
        """Gives the tool and the arguments behind a call, which for `call_tool` are its own."""
        if self.tool is not CALL_TOOL:
            return self, arguments
        name, inner = arguments.get("tool"), arguments.get("arguments") or {}
        if not (isinstance(name, str) and 0 < len(name) < 256 and isinstance(inner, dict)):
            raise RoostError("call_tool takes `tool`, a name, and `arguments`, an object.")
        return PackTool(self.package, ManifestTool.model_construct(name=name)), inner

    def judge(
        self, arguments: Json, turn: Turn, caller: Installed | None, config: Config
    ) -> rules.Judgement:
        """Has Guard judge a call. `caller` is the turn's own package."""
        approved = rules.pre_approved(caller, config.guard) if caller else []
        if caller and not caller.manifest.agent:  # The owner calls the connector by its name.
            approved = ["credential_use"]
        if is_stricter(turn.policy.mode, turn.agent.permission_mode):
            approved = []
        try:
            meant, inner = self.meant(arguments)
        except RoostError as error:
            return rules.Judgement("deny", str(error), "input", [], 0)
        if self.covers:
            judgements = (one.judge(arguments, turn, caller, config) for one in self.covers)
            judgement = max(judgements, key=lambda one: get_args(Action).index(one.action))
        else:
            judgement = rules.judge(self.package, meant.tool, inner, config, approved)
        if matches(meant.name, turn.policy.disallowed):
            why = f"{meant.name} is not allowed for this agent."
            return replace(judgement, action="deny", reason=why, source="agent")
        return judgement


def tools_of(package: Installed) -> list[PackTool]:
    manifest = package.manifest
    tools = [] if manifest.agent else manifest.capabilities.tools
    if manifest.mcp_server and not tools:
        tools = [LIST_TOOLS, CALL_TOOL]
    elif manifest.mcp_server and all(tool.name != LIST_TOOLS.name for tool in tools):
        lacks_schema = any("properties" not in tool.input_schema for tool in tools)
        tools = [*tools, LIST_TOOLS] if lacks_schema else tools
    return [PackTool(package, tool) for tool in tools]


def entry_tool(package: Installed) -> PackTool | None:
    """Gives the tool for a call that names none: a pack's only one, or else its entrypoint."""
    manifest = package.manifest
    declared = [] if manifest.agent else manifest.capabilities.tools
    if len(declared) == 1:
        return PackTool(package, declared[0])
    if manifest.kind != "toolpack" or not manifest.entrypoint:
        return None
    own = (None, manifest.entrypoint, f"{manifest.entrypoint}:run")
    if len(there := [tool for tool in declared if tool.entrypoint in own]) == 1:
        return PackTool(package, there[0])
    name = "run"
    while any(tool.name == name for tool in declared):
        name += "_"
    return PackTool(package, ManifestTool(name=name), tuple(tools_of(package)))


def find_tool(package: Installed, name: str | None, arguments: Json) -> tuple[PackTool, Json]:
    """Finds a tool. With no name it takes `entry_tool`."""
    manifest, offered = package.manifest, tools_of(package)
    if manifest.agent:
        raise RoostError(f"{package.name} is an agent, and not a tool pack.", "not_executable")
    if name is None and (entry := entry_tool(package)):
        return entry, arguments
    if name and offered[-1].tool is CALL_TOOL and name not in (LIST_TOOLS.name, CALL_TOOL.name):
        return offered[-1], {"tool": name, "arguments": arguments}
    for one in offered:
        if one.tool.name == name:
            return one, arguments
    problem = f"has no tool named {name[:100]!r}" if name else "has several tools, so name one"
    names = ", ".join(one.tool.name for one in offered)
    raise RoostError(f"{package.name} {problem}. Its tools: {names}.", "tool_not_found")
