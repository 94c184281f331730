"""An agent as people define it."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from roost.core.base import Settings
from roost.core.budget import Budget
from roost.core.functions import Function, FunctionTool, Hook, HookEvent, HookGroup, as_tool
from roost.core.policy import PermissionMode, Policy

DEFAULT_NAMESPACE = "default"


class McpServer(Settings):
    transport: Literal["stdio", "http", "sse"] = "stdio"
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = Field({}, repr=False)
    url: str | None = None
    headers: dict[str, str] = Field({}, repr=False)
    timeout_seconds: PositiveFloat = 300
    """The longest that one call may take."""


class WebSearch(Settings):
    searxng_url: str | None = None
    brave_key: str | None = Field(None, repr=False)


class ThinkingSettings(Settings):
    type: Literal["adaptive", "enabled", "disabled"]
    budget_tokens: PositiveInt | None = None


class Agent(Settings):
    """A named definition: runtime, model, prompt, tools and limits."""

    id: str
    """The agent's name in routes and commands."""
    name: str | None = None
    description: str = ""
    runtime: Annotated[Any, Field(json_schema_extra={"type": "string"})] = "builtin"
    """What performs a run. In Python it can also be an object that implements `Runtime`."""
    provider: str | None = None
    """A name under `providers`, a preset, or `local`."""
    model: str | None = None
    effort: str | None = None
    thinking: ThinkingSettings | None = None
    system_prompt: str | None = None
    system_prompt_file: str | None = None
    max_turns: PositiveInt | None = None
    """Model calls a run. Default: 10 for the built-in loop, 50 otherwise."""
    max_output_tokens: PositiveInt | None = None
    context_window: PositiveInt | None = None
    """Tokens. Default: the model's own where it is known."""
    timeout_seconds: PositiveFloat = 3600
    """Working time a run. Waiting on a person does not count."""
    cwd: str | None = None
    """The workspace, relative to the configuration. Default: a folder for each agent and user."""
    workspace: Literal["shared", "clone"] = "shared"
    """With `clone`, each session gets its own git clone of `cwd`, on its own branch."""
    env: dict[str, str] = Field({}, repr=False)
    permission_mode: PermissionMode = "default"
    tools: list[str | Function] | None = None
    """The tools that are offered. Default: all of the runtime's own."""
    allowed_tools: list[str] = []
    """Tools that run without asking. Globs work."""
    disallowed_tools: list[str] = []
    """Tools that never run."""
    approvals: Literal["wait", "deny"] | None = None
    """Whether a person is asked. The default depends on the door."""
    mcp_servers: dict[str, McpServer] = {}
    skills: list[str] | None = None
    """The skills that are offered. Default: all that are found."""
    web_search: WebSearch | None = None
    hooks: dict[HookEvent, list[Hook | HookGroup]] = {}
    sandbox: Literal["auto", "required", "off"] = "auto"
    network: Literal["public", "none"] | list[str] = "public"
    mounts: list[str] = []
    budget: Budget = Budget()
    fallback: str | None = None
    delegates: Literal["*"] | list[str] = []
    namespace: str = DEFAULT_NAMESPACE
    shared_session: bool = False

    @property
    def runtime_name(self) -> str:
        return self.runtime if isinstance(self.runtime, str) else type(self.runtime).__name__

    @property
    def turn_limit(self) -> int:
        return self.max_turns or (10 if self.runtime == "builtin" else 50)

    @property
    def functions(self) -> list[FunctionTool]:
        return [as_tool(entry) for entry in self.tools or [] if not isinstance(entry, str)]

    @property
    def policy(self) -> Policy:
        servers = [f"mcp__{name}__*" for name in self.mcp_servers]
        allowed, offered = self.allowed_tools, None
        if self.tools is not None:
            names = [entry for entry in self.tools if isinstance(entry, str)]
            offered = [*names, *(function.name for function in self.functions), *servers]
        elif allowed:
            # As in open-agent-runtime: these and the MCP servers' tools, unasked, and no others.
            allowed = [*allowed, *servers]
            offered = [*allowed, "Skill"] if self.skills else allowed
        return Policy(
            mode=self.permission_mode,
            allowed=allowed,
            disallowed=self.disallowed_tools,
            offered=offered,
        )
