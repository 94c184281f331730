"""Every tool that the built-in loop can offer."""

from collections.abc import Callable
from functools import cache, partial

from roost.core.runtime import Turn
from roost.runtimes.builtin.tools.base import QUESTION_TOOL, Offer, Tool
from roost.runtimes.builtin.tools.bash import bash_tool
from roost.runtimes.builtin.tools.conversation import question_tool, todo_tool
from roost.runtimes.builtin.tools.edit import edit_tool, write_tool
from roost.runtimes.builtin.tools.read import read_tool
from roost.sandbox.launcher import Launcher


class Toolbox:
    def __init__(self, launcher: Launcher) -> None:
        makers: dict[str, Callable[[], Tool]] = {
            "Read": read_tool,
            "Write": write_tool,
            "Edit": edit_tool,
            "Bash": partial(bash_tool, launcher),
            "TodoWrite": todo_tool,
            QUESTION_TOOL: question_tool,
        }
        self._builtin = {name: cache(make) for name, make in makers.items()}

    async def offer(self, turn: Turn) -> Offer:
        tools = {name: make() for name, make in self._builtin.items() if turn.policy.offers(name)}
        return Offer(tools, [], [], [])

    async def close(self) -> None:
        self._builtin.clear()
