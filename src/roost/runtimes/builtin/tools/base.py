"""What a tool is to the loop."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from roost.core.base import Json
from roost.core.events import Artifact
from roost.core.messages import File
from roost.core.policy import Access
from roost.core.runtime import Turn
from roost.providers.calls import ToolSchema


class ToolError(Exception):
    """A call that went wrong. The model is told the message."""


@dataclass(frozen=True)
class Output:
    text: str
    is_error: bool = False
    images: list[File] = field(default_factory=list)
    artifact: Artifact | None = None


Action = Callable[[], Awaitable[Output]]


@dataclass(frozen=True)
class Tool:
    schema: ToolSchema
    access: Access
    parallel: bool
    """It changes nothing, so it may run beside others."""
    prepare: Callable[[Json, Turn], Action]
    """Check the arguments without acting, so that nobody is asked about a call that cannot run."""


@dataclass(frozen=True)
class Offer:
    """The tools of one run."""

    tools: dict[str, Tool]
    skills: list[str]
    mcp_servers: list[Json]
    """Each as {name, status}, where the status is `connected` or `failed`."""
    warnings: list[str]
