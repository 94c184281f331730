"""Chooses the tools that the built-in loop offers to a run."""

from collections.abc import Callable
from functools import cache, partial

from roost.core.runtime import Turn
from roost.sandbox.launcher import Launcher
from roost.tools.base import QUESTION_TOOL, Tool, ToolError, ToolSet, encodable
from roost.tools.conversation import question_tool, todo_tool
from roost.tools.files.edit import edit_tool, write_tool
from roost.tools.files.read import read_tool
from roost.tools.files.search import glob_tool, grep_tool
from roost.tools.functions import function_tool
from roost.tools.mcp.servers import McpServers
from roost.tools.shell.bash import bash_tool
from roost.tools.shell.sandboxes import Sandboxes
from roost.tools.skills import find_skills, skill_tool
from roost.tools.web import can_search, fetch_tool, search_tool


class Toolbox:
    def __init__(self, launcher: Launcher) -> None:
        self.sandboxes = Sandboxes(launcher)
        makers: dict[str, Callable[[], Tool]] = {
            "Read": read_tool,
            "Write": write_tool,
            "Edit": edit_tool,
            "Glob": partial(glob_tool, self.sandboxes),
            "Grep": partial(grep_tool, self.sandboxes),
            "Bash": partial(bash_tool, launcher, self.sandboxes),
            "WebFetch": partial(fetch_tool, sandboxes=self.sandboxes),
            "WebSearch": search_tool,
            "TodoWrite": todo_tool,
            QUESTION_TOOL: question_tool,
        }
        self._builtin = {name: cache(make) for name, make in makers.items()}
        self._servers = McpServers(launcher, self.sandboxes)

    async def offer(self, turn: Turn) -> ToolSet:
        agent, offers = turn.agent, turn.policy.offers
        offer = ToolSet({}, [], [], [])
        for name, make in self._builtin.items():
            if offers(name) and (name != "WebSearch" or can_search(turn)):
                offer.tools[name] = make()
        if offers("Skill"):
            skills, warnings = await find_skills(turn)
            offer.warnings.extend(map(encodable, warnings))
            offer.skills.extend(skill.id for skill in skills if skill.for_model)
            if skills:
                offer.tools["Skill"] = skill_tool(skills)
            if skills and turn.confinement:
                outside = [skill.folder for skill in skills if not skill.in_workspace]
                self.sandboxes.of(turn).skill_folders = outside
        for function in agent.functions:
            try:
                if offers(function.name):
                    offer.tools[function.name] = function_tool(function)
            except ToolError as error:
                offer.warnings.append(f"The tool {function.name} is left out: {error}")
        if agent.mcp_servers:
            await self._servers.add_to(offer, turn)
        return offer

    async def close(self) -> None:
        await self._servers.close()
